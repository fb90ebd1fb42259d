"""Locality-constrained regression on context patches (the LcR and TLcR family of Jiang et al.)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.kernels import einsum, materialise, solve_positive, weighted_sum
from facesr_jax.ops.exemplars import HIDDEN_PENALTY, Bank, Matches
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.ops.patches import assemble
from facesr_jax.settings import pytree, static, traced
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Diagnostics, Hidden
from facesr_jax.stages.patch_search import PatchSearch


@pytree
class LocalRegression(PatchSearch):
    """Minimise |y - Σ w_k y_k|² + locality * Σ (d_k² w_k)² / mean(d²) over weights that sum to 1.

    y_k are the nearest training patches around the same position, at distances d_k from the
    input's patch y. The same weights then mix the neighbours' details. It has `PatchSearch`'s
    settings too.

    Attributes:
        neighbours: Patches in each regression (K), each the nearest of one group of candidates.
        locality: Penalty on the weights of distant neighbours (τ).
    """

    stride: int = static(5, most=128)
    focus: float = static(2.0, least=0, most=20)
    neighbours: int = static(192, most=4096)
    locality: float = traced(0.9, least=1e-3)

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of the search bank or of one face's neighbours."""
        return Bank.floats(self.grid(scale), shape, faces, self.radius, self.neighbours)

    def apply(
        self,
        arrays: Arrays,
        degradation: Operator,
        low: Low,
        estimate: High,
        hidden: Hidden = None,
    ) -> tuple[High, Diagnostics]:
        """Add the regressed detail to the estimate."""
        mid, contrast = self.mid_band(degradation, estimate)
        bank, k = self.bank(arrays, degradation), self.group_count(self.neighbours)

        def regress(found: Matches, offsets: Array, is_hidden: Array) -> tuple[Array, Array]:
            weights, closeness = self._weights(offsets, is_hidden)
            found = Matches(*(x.T for x in found))
            mixed = weighted_sum(bank.details, weights.T, found)
            return mixed, weighted_sum(lambda x: (bank.details(x) - mixed) ** 2, closeness.T, found)

        patches = bank.search(mid, k, regress, hidden=hidden, groups=k)
        high, variance = (assemble(x, bank.grid, mid.shape[1:]) for x in patches)
        return estimate + contrast * high, {"spread": contrast * jnp.sqrt(variance + 1e-8)}

    def _weights(self, offsets: Float[Array, "n k d"], is_hidden: Array) -> tuple[Array, Array]:
        """Return the regression weights, and shares that fall with distance."""
        distance = einsum("nkd,nkd->nk", offsets, offsets) + 1e-4
        usual, width = distance.mean(axis=1, keepdims=True), offsets.shape[2]
        slack = usual / (self.locality * distance**2 * (1 + HIDDEN_PENALTY * is_hidden))
        # Woodbury's identity turns the k x k system into a smaller d x d one.
        # With the sum on its last axis, the product is shared between a CPU's cores.
        weighted = materialise(
            lambda: jnp.hstack([(slack[..., None] * offsets).mT, slack[:, None]])
        )()
        system, pull = jnp.split(einsum("nik,nkj->nij", weighted, offsets), [width], axis=1)
        shift = solve_positive(system + jnp.eye(width), pull)[:, 0]
        weights = slack * (1 - einsum("nkd,nd->nk", offsets, shift))
        return weights / weights.sum(axis=1)[:, None], slack / slack.sum(axis=1)[:, None]
