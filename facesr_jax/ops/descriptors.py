"""Turn the window around each patch into the vector by which it is compared."""

import math

import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import einsum, map_pieces
from facesr_jax.ops.patches import Grid, extract

# How far apart, in input pixels, the pixels of an enlarged image are still correlated.
_SMOOTHNESS = 0.8


class Descriptor:
    """A window's centre-weighted pixels, or how much of each smooth pattern they hold.

    An enlarged image has far fewer degrees of freedom than pixels, so a few dozen patterns keep
    nearly all of every distance. They are fixed, so faces can be enrolled without a new fit.

    Args:
        grid: The windows.
        scale: High-resolution pixels for each input pixel.
        focus: How much less a window's edge counts than its middle, as a natural logarithm.
        dimensions: Patterns that are kept; 0 keeps the pixels.
    """

    def __init__(self, grid: Grid, scale: int, focus: float, dimensions: int) -> None:
        emphasis = np.exp(-focus * np.linspace(-1, 1, len(grid.taps)) ** 2)
        scales = np.sqrt(emphasis / emphasis.mean())
        self._grid, self._scales = grid, np.outer(scales, scales).reshape(-1, 1)
        self._patterns = None
        if 0 < dimensions < len(self._scales):
            self._patterns = self._scales * _smooth_patterns(grid.taps / scale, scales, dimensions)
        self.width = len(self._scales) if self._patterns is None else dimensions

    def of_images(self, images: Float[Array, "batch H W"]) -> Float[Array, "batch R C d"]:
        """Describe every window of the grid."""

        def describe(images: Array) -> Array:
            windows = extract(images, self._grid)
            pixels = windows.reshape(*windows.shape[:3], -1)
            if self._patterns is None:
                return pixels * self._scales.ravel().astype(pixels.dtype)
            return einsum("brct,td->brcd", pixels, self._patterns.astype(pixels.dtype))

        floats = len(self._scales) * math.prod(map(self._grid.count, images.shape[1:]))
        return map_pieces(describe, images, floats)

    def of_columns(self, pixels: Float[Array, "taps n"]) -> Float[Array, "d n"]:
        """Describe windows that are already cut out, one to a column."""
        if self._patterns is None:
            return pixels * self._scales.astype(pixels.dtype)
        return einsum("dt,tn->dn", self._patterns.T.astype(pixels.dtype), pixels)


def _smooth_patterns(taps: np.ndarray, scales: np.ndarray, count: int) -> np.ndarray:
    """Return the principal axes of weighted windows of a smooth random image."""
    correlation = np.exp(-0.5 * ((taps[:, None] - taps) / _SMOOTHNESS) ** 2)
    powers, axes = np.linalg.eigh(scales[:, None] * correlation * scales)
    down, across = np.divmod(np.argsort(-np.kron(powers, powers), kind="stable")[:count], len(taps))
    return (axes[:, None, down] * axes[:, across]).reshape(-1, count)
