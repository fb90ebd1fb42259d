"""How wrong a picture may be where its pixels were never seen."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from facesr_jax.ops.filters import gaussian_blur
from facesr_jax.ops.resizing import enlarge

# For fine and for coarse detail: its blur in input pixels, then its weight and the power of the
# missing share. They were fitted to eleven masks on training faces of ORL, FEI and FairFace.
_BANDS = ((1.0, 1.0, 0.37), (2.5, 3.1, 3.2))
# Far from any seen pixel, the whole picture's detail stands in for that nearby.
_WHOLE_SHARE = 0.05


def filling_error(
    preview: Float[Array, "*batch h w"], observed: Bool[Array, "*frames h w"], scale: int
) -> Float[Array, "*batch H W"]:
    """Return the expected error that holes add, at `scale` times their size.

    A hole is taken to hide as much detail as the pixels around it show, and more the deeper it is.
    """
    seen = observed.reshape(-1, *observed.shape[-2:]).any(axis=0).astype(preview.dtype)
    variance = jnp.zeros_like(preview)
    for sigma, weight, power in _BANDS:
        support = gaussian_blur(seen, sigma)
        detail = seen * (preview - gaussian_blur(seen * preview, sigma) / (support + 1e-6)) ** 2
        whole = detail.sum(axis=(-2, -1), keepdims=True) / jnp.maximum(seen.sum(), 1)
        nearby = gaussian_blur(detail, 2 * sigma) + _WHOLE_SHARE * whole
        nearby /= gaussian_blur(seen, 2 * sigma) + _WHOLE_SHARE
        variance += weight * (1 - seen) * (1 - support).clip(0) ** power * nearby
    return enlarge(jnp.sqrt(variance + 1e-12), scale, "bilinear")
