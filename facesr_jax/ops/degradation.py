"""The operator M that turns a sharp face into a tiny one, and the way back onto its input."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facesr_jax.numerics import einsum
from facesr_jax.ops import jpeg
from facesr_jax.ops.linear import separable
from facesr_jax.ops.resizing import centre_offsets, cubic, resize_matrix
from facesr_jax.settings import fixed, pytree, traced, unknown_name

Kind = Literal["bicubic", "gaussian", "area", "mean-bicubic", "unknown"]

# Standard deviations on the 0-255 scale: rounding to 8 bits, and how far an input of the kind
# `unknown` may lie from the bicubic reduction that stands in for it.
_ROUNDING_NOISE = 12**-0.5
_UNKNOWN_NOISE = 12.0
# Frequencies that M passes with less than this share of their power are not fully inverted.
_WEAKEST_TRUSTED_POWER = 0.01


@pytree
class Degradation:
    """Blur and reduce: low = M high + noise.

    Attributes:
        scale: How many times smaller the input is, along each axis.
        kind: The kernel. `unknown` is bicubic as an operator, but `simulate` draws from a mix of
            kernels, noise and JPEG, and `project` trusts the input much less.
        blur: Standard deviation of the `gaussian` kernel, in high-resolution pixels.
        noise: Standard deviation of the input's noise, on the 0-255 scale.
    """

    scale: int = fixed(4, least=2, most=8)
    kind: Kind = fixed("bicubic")
    blur: float = traced(1.6, least=0.1, most=64)
    noise: float = traced(0.0, most=255)

    def __call__(self, high: Float[ArrayLike, "*batch H W"]) -> Float[Array, "*batch h w"]:
        """Return M high, with no noise or rounding."""
        high = jnp.asarray(high)
        if not jnp.issubdtype(high.dtype, jnp.floating):
            raise ValueError(f"pixels must be floats in [0, 1], not {high.dtype}; divide by 255")
        return separable(high, *map(self.matrix, high.shape[-2:]))

    def adjoint(self, low: Float[Array, "*batch h w"]) -> Float[Array, "*batch H W"]:
        """Return Mᵀ low."""
        return separable(low, *(self.matrix(size * self.scale).T for size in low.shape[-2:]))

    def mirror(self, high: Float[Array, "*batch H W"]) -> Float[Array, "*batch H W"]:
        """Flip images left to right in such a way that M of them is the flipped input."""
        flipped = high[..., ::-1]
        if self.kind == "mean-bicubic" and self.scale % 2 == 0:
            # An even mean filter sits half a pixel off centre, and flipping doubles that.
            return jnp.concatenate([flipped[..., :1], flipped[..., :-1]], axis=-1)
        return flipped

    def matrix(self, size: int) -> np.ndarray | Array:
        """Return the factor of M for an axis of `size` high-resolution pixels."""
        # A degradation that is used on its own has not been through `fit`'s checks.
        if self.kind not in get_args(Kind):
            raise unknown_name("Degradation.kind", self.kind, get_args(Kind))
        if self.scale not in range(2, 9):
            raise ValueError(
                f"Degradation.scale must be a whole number from 2 to 8, not {self.scale}"
            )
        reduced, remainder = divmod(size, self.scale)
        if remainder:
            raise ValueError(
                f"a side of {size} pixels is no multiple of the scale {self.scale}; "
                "crop with facesr_jax.ops.crop_to_multiple"
            )
        if self.kind == "gaussian":
            return _gaussian_matrix(size, reduced, self.blur)
        if self.kind == "mean-bicubic":
            return _mean_bicubic_matrix(size, self.scale)
        return resize_matrix(size, reduced, "area" if self.kind == "area" else "bicubic")

    def project(
        self, estimate: Float[Array, "*batch H W"], low: Float[Array, "*batch h w"]
    ) -> Float[Array, "*batch H W"]:
        """Return x + Mᵀ(M Mᵀ + ridge)⁻¹(low - M x): the nearest image that explains `low`.

        The ridge is `doubt`, so a residual that noise accounts for is mostly left alone. Under a
        strong blur it is raised until no frequency is amplified much.
        """
        residual = low - self(estimate)
        # Scaled so that M Mᵀ passes a constant image unchanged.
        factors = [self.matrix(size) * self.scale**0.5 for size in estimate.shape[-2:]]
        grams, bases, powers = zip(*map(_spectrum, factors), strict=True)
        power = jnp.outer(*powers).astype(residual.dtype)
        ridge = self.doubt(residual) + jax.nn.relu(_WEAKEST_TRUSTED_POWER - power[0, 0])

        def solve(_: object, right: Array) -> Array:
            spectrum = separable(right, *(basis.T for basis in bases))
            return separable(spectrum / (power + ridge), *bases)

        # Differentiating the equation avoids `eigh`'s gradient, which repeated eigenvalues break.
        weights = jax.lax.custom_linear_solve(
            lambda z: separable(z, *grams) + ridge * z, residual, solve, symmetric=True
        )
        return estimate + self.scale**2 * self.adjoint(weights)

    def doubt(self, residual: Float[Array, "*batch h w"]) -> Float[Array, "*batch 1 1"]:
        """Return the power of the input's noise over the power of the real error in `residual`."""
        inherent = _UNKNOWN_NOISE if self.kind == "unknown" else _ROUNDING_NOISE
        noise_power = (self.noise**2 + inherent**2) / 255**2
        observed = jnp.mean(residual**2, axis=(-2, -1), keepdims=True)
        # The floor keeps the ratio and its gradient finite when the residual vanishes.
        ratio = jnp.asarray(noise_power / (observed + 1e-3 * noise_power), residual.dtype)
        return ratio * (1 + ratio)

    def simulate(
        self, key: PRNGKeyArray, high: Float[Array, "*batch H W"]
    ) -> Float[Array, "*batch h w"]:
        """Return inputs as a file would hold them: reduced, with noise, clipped, in 8 bits."""
        mix_key, noise_key = jax.random.split(key)
        if self.kind == "unknown":
            flat = high.reshape(-1, *high.shape[-2:])
            keys = jax.random.split(mix_key, len(flat))
            low = jax.vmap(_draw_unknown, (0, 0, None))(keys, flat, self.scale)
            low = low.reshape(*high.shape[:-2], *low.shape[-2:])
        else:
            low = self(high)
        low += self.noise / 255 * jax.random.normal(noise_key, low.shape, low.dtype)
        return jnp.round(jnp.clip(low, 0, 1) * 255) / 255


def _spectrum(factor: np.ndarray | Array) -> tuple[Array, Array, Array]:
    """Return a factor's Gram matrix, its eigenvectors and its eigenvalues, smallest first."""
    if isinstance(factor, np.ndarray):
        powers, basis = np.linalg.eigh(factor @ factor.T)
        return jnp.asarray(factor @ factor.T), jnp.asarray(basis), jnp.asarray(powers)
    gram = einsum("ik,jk->ij", factor, factor)
    basis = jnp.linalg.eigh(jax.lax.stop_gradient(gram))[1]
    return gram, basis, einsum("ik,ij,jk->k", basis, gram, basis)


def _gaussian_matrix(size: int, reduced: int, blur: ArrayLike) -> Array:
    return jax.nn.softmax(-0.5 * (jnp.asarray(centre_offsets(size, reduced)) / blur) ** 2, axis=1)


def _mean_bicubic_matrix(size: int, scale: int) -> np.ndarray:
    """Return a zero-padded mean filter, then MATLAB's bicubic reduction with clamped edges."""
    lag = np.arange(size) - np.arange(size)[:, None]
    mean = ((lag >= -((scale - 1) // 2)) & (lag <= scale // 2)) / scale
    taps = np.arange(-2 * scale, size + 2 * scale)
    weights = cubic((taps + 0.5) / scale - (np.arange(size // scale)[:, None] + 0.5))
    return weights / weights.sum(axis=1, keepdims=True) @ mean[np.clip(taps, 0, size - 1)]


def _draw_unknown(key: PRNGKeyArray, high: Float[Array, "H W"], scale: int) -> Float[Array, "h w"]:
    """Reduce one image as some resizer or camera might."""
    kernel_key, blur_key, noise_key, level_key, quality_key, chance_key = jax.random.split(key, 6)
    blur = scale * jax.random.uniform(blur_key, minval=0.2, maxval=0.55)
    # Most images are shrunk with antialiasing, so those kernels get the larger shares.
    shares = jnp.array([0.24, 0.2, 0.18, 0.07, 0.07, 0.06, 0.1, 0.08])
    kernel = jax.random.choice(kernel_key, len(shares), p=shares)

    def factor(size: int) -> Array:
        reduced = size // scale
        choices: list[np.ndarray | Array] = [
            resize_matrix(size, reduced, "bicubic"),
            resize_matrix(size, reduced, "area"),
            resize_matrix(size, reduced, "lanczos"),
            resize_matrix(size, reduced, "bilinear"),
            _gaussian_matrix(size, reduced, blur),
            resize_matrix(size, reduced, "bilinear", antialias=False),
            resize_matrix(size, reduced, "nearest"),
            np.eye(size)[::scale],
        ]
        return jnp.stack(choices)[kernel]

    low = separable(high, *map(factor, high.shape))
    is_noisy, is_jpeg = jax.random.bernoulli(chance_key, 0.25, (2,))
    level = is_noisy * jax.random.uniform(level_key, maxval=7 / 255)
    low = jnp.clip(low + level * jax.random.normal(noise_key, low.shape), 0, 1).astype(high.dtype)
    quality = jax.random.uniform(quality_key, minval=60, maxval=95)
    return jnp.where(is_jpeg, jpeg.compress(low, quality), low)
