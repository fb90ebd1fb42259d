"""Resizing as two small matrices, with the conventions of Pillow's `Image.resize`."""

import itertools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from PIL import Image

from facesr_jax.kernels import compiled
from facesr_jax.ops.linear import separable

Method = Literal["nearest", "area", "bilinear", "bicubic", "lanczos"]

# Pillow makes three copies of a result on its way to an array, so a large one comes in bands.
_BAND_PIXELS = 2**22


def cubic(offset: Any) -> Any:
    """Return Keys' cubic kernel with a = -0.5, which Pillow and MATLAB both use."""
    x = abs(offset)
    inner, outer = (1.5 * x - 2.5) * x**2 + 1, -0.5 * (x - 1) * (2 - x).clip(0) ** 2
    return x.__array_namespace__().where(x < 1, inner, outer)


def _box(offset: np.ndarray) -> np.ndarray:
    return ((offset > -0.5) & (offset <= 0.5)).astype(float)


KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "nearest": _box,
    "area": _box,
    "bilinear": lambda x: np.maximum(1 - np.abs(x), 0),
    "bicubic": cubic,
    "lanczos": lambda x: np.where(np.abs(x) < 3, np.sinc(x) * np.sinc(x / 3), 0.0),
}


def centre_offsets(source: int, target: int) -> Float[np.ndarray, "target source"]:
    """Return how far each source pixel's centre lies past each target's, in source pixels."""
    centres = (np.arange(target) + 0.5) * source / target
    return np.arange(source) + 0.5 - centres[:, None]


def resize_matrix(
    source: int, target: int, method: Method = "bicubic", *, antialias: bool = True
) -> Float[np.ndarray, "target source"]:
    """Return the matrix that resizes one axis. Taps outside the image are dropped."""
    width = max(source / target, 1) if antialias and method != "nearest" else 1
    weights = KERNELS[method](centre_offsets(source, target) / width)
    return weights / weights.sum(axis=1, keepdims=True)


def window_matrix(
    source: int, start: float, length: float, target: int
) -> Float[np.ndarray, "target source"]:
    """Return the bicubic matrix that resizes a stretch of one axis. Edge pixels repeat."""
    centres = (start + (np.arange(target) + 0.5) * length / target).clip(0.5, source - 0.5)
    weights = cubic((np.arange(source) + 0.5 - centres[:, None]) / max(length / target, 1))
    return weights / weights.sum(axis=1, keepdims=True)


def gaussian_matrix(source: int, target: int, sigma: ArrayLike) -> Float[Array, "target source"]:
    """Return the matrix that reduces one axis under a Gaussian, in source pixels."""
    return jax.nn.softmax(-0.5 * (jnp.asarray(centre_offsets(source, target)) / sigma) ** 2, axis=1)


@compiled
def resize(
    images: Float[Array, "*batch h w"], shape: tuple[int, int], method: Method = "bicubic"
) -> Float[Array, "*batch H W"]:
    """Resize images to `shape`, given as (height, width)."""
    height, width = images.shape[-2:]
    down, across = resize_matrix(height, shape[0], method), resize_matrix(width, shape[1], method)
    return separable(images, down, across)


def enlarge(
    images: Float[Array, "*batch h w"], scale: int, method: Method = "bicubic"
) -> Float[Array, "*batch H W"]:
    """Interpolate images to `scale` times their size."""
    height, width = images.shape[-2:]
    return resize(images, (height * scale, width * scale), method)


def resample(
    pixels: np.ndarray,
    shape: tuple[int, ...],
    *,
    box: np.ndarray | None = None,
    kernel: Image.Resampling = Image.Resampling.BICUBIC,
) -> np.ndarray:
    """Resize grey or colour floats on the host: all, or [[left, top], [right, bottom]] of them."""
    planes, size = np.atleast_3d(pixels), pixels.shape[1::-1]
    (left, top), (right, bottom) = ((0, 0), size) if box is None else box.clip(0, size)
    made = np.empty((*shape, planes.shape[-1]), np.float32)
    height, width = made.shape[:2]
    bands = list(itertools.pairwise([*range(0, height, max(_BAND_PIXELS // width, 1)), height]))
    for number in range(planes.shape[-1]):
        image = Image.fromarray(np.asarray(planes[..., number], np.float32))
        for start, stop in bands:
            first, last = (top + (bottom - top) * row / height for row in (start, stop))
            band = image.resize((width, stop - start), kernel, (left, first, right, last))
            made[start:stop, :, number] = np.asarray(band)
    return made.reshape(*shape, *pixels.shape[2:])
