"""Resizing as two small matrices, with the conventions of Pillow's `Image.resize`."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.ops.linear import separable

Method = Literal["nearest", "area", "bilinear", "bicubic", "lanczos"]


def cubic(offset: np.ndarray) -> np.ndarray:
    """Return Keys' cubic kernel with a = -0.5, which Pillow and MATLAB both use."""
    x = np.abs(offset)
    inner = (1.5 * x - 2.5) * x**2 + 1
    outer = -0.5 * (x - 1) * (x - 2) ** 2
    return np.where(x < 1, inner, np.where(x < 2, outer, 0.0))


def _box(offset: np.ndarray) -> np.ndarray:
    return ((offset > -0.5) & (offset <= 0.5)).astype(float)


_KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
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
    weights = _KERNELS[method](centre_offsets(source, target) / width)
    return weights / weights.sum(axis=1, keepdims=True)


def gaussian_matrix(source: int, target: int, sigma: ArrayLike) -> Float[Array, "target source"]:
    """Return the matrix that reduces one axis under a Gaussian, in source pixels."""
    return jax.nn.softmax(-0.5 * (jnp.asarray(centre_offsets(source, target)) / sigma) ** 2, axis=1)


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
