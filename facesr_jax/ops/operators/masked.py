"""Inputs with pixels missing."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from facesr_jax.ops.filters import gaussian_blur
from facesr_jax.ops.operators.base import High, Low, Operator
from facesr_jax.ops.operators.wrapper import Wrapper
from facesr_jax.settings import floats, pytree

# A hole is filled from the nearest of these blurs that reaches pixels which were seen.
_FILL_BLURS = ((0.6, 1.0), (2.0, 1e-2), (8.0, 1e-4))


@pytree
class Masked(Wrapper):
    """Another operator, of whose pixels only some are seen. The rest are 0.

    Attributes:
        operator: How the whole input would come about.
        mask: True where a pixel was seen. The others are ignored, even if they are NaN.
    """

    operator: Operator
    mask: Shaped[ArrayLike, "h w"] = floats()

    def __call__(self, high: High) -> Low:
        """Return M high, with no noise or rounding."""
        return self._seen(self.operator(high))

    @property
    def observed(self) -> Bool[Array, "*frames h w"]:
        """The mask, less any pixels that the inner operator misses."""
        own, inner = jnp.asarray(self.mask) != 0, self.operator.observed
        return own if inner is None else own & inner

    def preview(self, low: Low) -> Float[Array, "*batch h w"]:
        """Return the input with each hole filled from the pixels around it."""
        low, weights = self._seen(low), self._seen(jnp.ones_like(low))
        sums, totals = (
            sum(share * gaussian_blur(x, sigma) for sigma, share in _FILL_BLURS)
            + 1e-8 * x.mean(axis=(-2, -1), keepdims=True)
            for x in (low, weights)
        )
        return self.operator.preview(low + (1 - weights) * sums / (totals + 1e-16))

    def residual(self, estimate: High, low: Low) -> Low:
        """Return low - M estimate where it was seen."""
        return self._seen(self.operator.residual(estimate, low))

    def mirror(self, high: High) -> High:
        """Flip as the inner operator does."""
        return self.operator.mirror(high)

    def simulate(self, key: PRNGKeyArray, high: High) -> Low:
        """Return the inner operator's inputs, with the holes left at 0."""
        return self._seen(self.operator.simulate(key, high))

    def simulate_planes(self, key: PRNGKeyArray, planes: Array) -> Low:
        """Return the same for colour planes."""
        return self._seen(self.operator.simulate_planes(key, planes))

    def _seen(self, low: Low) -> Low:
        mask = jnp.asarray(self.mask)
        if mask.ndim < 2 or mask.shape != low.shape[-mask.ndim :]:
            raise ValueError(
                f"the mask has the shape {mask.shape}, but an input is "
                f"{low.shape[-2]}x{low.shape[-1]}; give it one entry for each input pixel"
            )
        return jnp.where(mask != 0, low, 0)
