"""Luma, and colour images rebuilt around a new luma."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.ops.resizing import resize

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
"""ITU-R BT.601, as in Pillow and JPEG."""


def luma(rgb: Float[Array, "*batch h w 3"]) -> Float[Array, "*batch h w"]:
    """Return the grey image that a colour one shows."""
    return (rgb * LUMA_WEIGHTS).sum(axis=-1)


def recolour(
    grey: Float[Array, "*batch H W"], rgb: Float[Array, "*batch h w 3"]
) -> Float[Array, "*batch H W 3"]:
    """Return the colour image with the luma `grey` and the interpolated chroma of `rgb`."""
    chroma = jnp.moveaxis(rgb - luma(rgb)[..., None], -1, 0)
    return grey[..., None] + jnp.moveaxis(resize(chroma, (grey.shape[-2], grey.shape[-1])), 0, -1)
