"""Luma and chroma."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
"""ITU-R BT.601, as in Pillow and JPEG."""

_TO_LUMA_AND_CHROMA = np.array(
    [LUMA_WEIGHTS, ([0, 0, 1] - LUMA_WEIGHTS) / 1.772, ([1, 0, 0] - LUMA_WEIGHTS) / 1.402]
)


def luma(rgb: Float[Array, "*batch h w 3"]) -> Float[Array, "*batch h w"]:
    """Return the grey image that a colour one shows."""
    return (rgb * LUMA_WEIGHTS).sum(axis=-1)


def luma_of_planes(planes: Float[Array, "batch 3 *rest"]) -> Float[Array, " batch *rest"]:
    """Return the luma of pictures whose colours lie on the second axis."""
    return luma(jnp.moveaxis(planes, 1, -1))


def to_luma_and_chroma(rgb: Array, axis: int) -> Array:
    """Return JPEG's Y, Cb and Cr, the last two about 0, in place of the RGB on an axis."""
    return _mixed(_TO_LUMA_AND_CHROMA, rgb, axis)


def from_luma_and_chroma(planes: Array, axis: int) -> Array:
    """Undo `to_luma_and_chroma`."""
    return _mixed(np.linalg.inv(_TO_LUMA_AND_CHROMA), planes, axis)


def _mixed(matrix: np.ndarray, planes: Array, axis: int) -> Array:
    first, second, third = jnp.unstack(planes, axis=axis)
    return jnp.stack([a * first + b * second + c * third for a, b, c in matrix.tolist()], axis)


def as_grey(pixels: Float[np.ndarray, "h w *channels"]) -> Float[np.ndarray, "h w"]:
    """Return the luma of one grey or RGB picture, on the host."""
    return pixels if pixels.ndim == 2 else pixels @ LUMA_WEIGHTS


def as_rgb(pixels: Float[np.ndarray, "h w *channels"]) -> Float[np.ndarray, "h w 3"]:
    """Return one grey or RGB picture as RGB, on the host."""
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
