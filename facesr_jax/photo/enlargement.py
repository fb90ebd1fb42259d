"""Tell that a picture was enlarged before, and get the small one back.

The network takes what interpolation has stretched, such as a JPEG's blocks, for soft detail, and
would sharpen it into scars. In the small picture it knows them for what they are.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from facesr_jax.ops.colour import as_grey
from facesr_jax.ops.resizing import KERNELS, resample

_METHODS = ("bicubic", "bilinear", "lanczos")
_LEAST_FACTOR, _MOST_FACTOR = 1.7, 12
_FEWEST_PIXELS = 16
_LINES = 96
_ROUNDING = 1 / 12 / 255**2
# The right grid leaves at most this share of what one that lies half a step off does.
_MOST_UNEXPLAINED = 0.4
# Detail that is stronger than this anywhere, such as a caption, came after any enlargement.
_MOST_LOST = 7 / 255
_MOST_IN_FINEST_BAND = 3 / 255
_PATCH = 8


class Original(NamedTuple):
    """The small picture, and where it lies in the enlarged one: [[left, top], [right, bottom]].

    It reaches a little past the edges if the enlarged one was cropped.
    """

    pixels: np.ndarray
    box: np.ndarray

    @property
    def steps(self) -> np.ndarray:
        """The width and the height of one of its pixels."""
        return (self.box[1] - self.box[0]) / self.pixels.shape[1::-1]

    def outward(self, points: np.ndarray) -> np.ndarray:
        """Return where some of its points, as (x, y), lie in the enlarged picture."""
        return self.box[0] + points * self.steps

    def inward(self, points: np.ndarray) -> np.ndarray:
        """Undo `outward`."""
        return (points - self.box[0]) / self.steps


class _Grid(NamedTuple):
    """Small pixels along one axis: their size, and any place where one begins."""

    size: int
    step: float
    edge: float

    @property
    def start(self) -> float:
        return -(-self.edge % self.step)

    @property
    def pixels(self) -> int:
        return math.ceil((self.size - self.start) / self.step - 1e-6)

    def fitted(self, lines: np.ndarray, method: str) -> tuple[np.ndarray, Any]:
        """Return the small pixels that best explain each column, and the matrix that enlarges."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        places = (np.arange(self.size)[:, None] + 0.5 - self.start) / self.step - 0.5
        near = np.floor(places).astype(int) + np.arange(-2, 4)
        taps = KERNELS[method](near - places) * (near >= 0) * (near < self.pixels)
        taps /= taps.sum(axis=1, keepdims=True)
        where = np.arange(self.size).repeat(6), near.clip(0, self.pixels - 1).ravel()
        matrix = sparse.csr_array((taps.ravel(), where), dtype=lines.dtype)
        # A pixel that was mostly cropped away takes after its neighbour.
        steps = sparse.eye(self.pixels - 1, self.pixels, 1) - sparse.eye(
            self.pixels - 1, self.pixels
        )
        normal = sparse.csc_array(matrix.T @ matrix + 1e-3 * steps.T @ steps, dtype=lines.dtype)
        return splu(normal).solve(matrix.T @ lines), matrix

    def unexplained(self, lines: np.ndarray, method: str) -> float:
        small, matrix = self.fitted(lines, method)
        return float(np.mean((matrix @ small - lines) ** 2))


def original_of(seen: np.ndarray) -> Original | None:
    """Return the picture that a grey or RGB one was interpolated from, if there was one."""
    if min(seen.shape[:2]) < _LEAST_FACTOR * _FEWEST_PIXELS:
        return None
    found = []
    for image in (seen, seen.swapaxes(0, 1)):
        chosen = np.unique(np.linspace(0, image.shape[1] - 1, _LINES).astype(int))
        if not (fit := _grid_of(as_grey(image[:, chosen]).astype(float))):
            return None
        found.append(fit)
    (down, first), (across, second) = found
    planes = []
    for plane in np.moveaxis(np.atleast_3d(seen), -1, 0):
        short, taller = down.fitted(plane, first)
        small, wider = across.fitted(short.T, second)
        lost = (taller @ (wider @ small).T - plane) ** 2
        patches = [max(size // _PATCH, 1) for size in plane.shape]
        if resample(lost, tuple(patches), kernel=Image.Resampling.BOX).max() > _MOST_LOST**2:
            return None
        planes.append(small.T.clip(0, 1))
    box = np.array([[x.start, x.start + x.pixels * x.step] for x in (across, down)]).T
    return Original(np.dstack(planes).reshape(down.pixels, across.pixels, *seen.shape[2:]), box)


def _grid_of(lines: np.ndarray) -> tuple[_Grid, str] | None:
    """Return the grid and the method by which some columns were enlarged."""
    size = len(lines)
    spectra = np.fft.rfft(np.vstack([lines, lines[::-1]]), axis=0)[:size] / (2 * size) ** 0.5
    if np.mean(np.abs(spectra[-size // 4 :]) ** 2) > _MOST_IN_FINEST_BAND**2:
        return None
    step, edge = _period(spectra)
    # Where only a part has detail, the period is not exact enough to count the pixels.
    wholes = (_Grid(size, size / (round(size / step) + n), 0.0) for n in (-1, 0, 1))
    whole = min(wholes, key=lambda x: x.unexplained(lines, _METHODS[0]))
    grids = whole, _Grid(size, step, edge)
    misses = {(x, method): x.unexplained(lines, method) for x in grids for method in _METHODS}
    # Most were not cropped, and a grid that is free to shift fits a little better by chance.
    grid, method = min(misses, key=lambda pair: misses[pair] * (1 if pair[0] == whole else 1.3))
    off = grid._replace(edge=grid.edge + grid.step / 2)
    least_off = min(off.unexplained(lines, method) for method in _METHODS)
    is_found = max(misses[grid, method], _ROUNDING / 2) < _MOST_UNEXPLAINED * least_off
    return (grid, method) if is_found else None


def _period(spectra: np.ndarray) -> tuple[float, float]:
    """Return the period with which the columns' fine detail rises and falls, and where it is least.

    Interpolation repeats each frequency at a higher one, and the two beat (Gallagher, 2005).
    """
    size, power = len(spectra), np.mean(np.abs(spectra) ** 2, axis=1, keepdims=True)
    noise = max(np.quantile(power, 0.05), _ROUNDING)
    # Each frequency that stands above the noise gets the same strength, at two samples a pixel.
    gains = np.sqrt((power - noise).clip(0)) / (power + 2 * noise)
    strengths = np.abs(np.fft.irfft(spectra * gains, 4 * size, axis=0)[: 2 * size]).mean(axis=1)
    beats = np.fft.rfft(strengths - strengths.mean(), 64 * size)
    frequencies = np.fft.rfftfreq(64 * size, 0.5)
    least = max(1 / _MOST_FACTOR, _FEWEST_PIXELS / size)
    peak = np.argmax(np.abs(beats) * (least <= frequencies) * (frequencies <= 1 / _LEAST_FACTOR))
    step = 1 / max(float(frequencies[peak]), least)
    return step, 0.5 + step * (0.5 - float(np.angle(beats[peak])) / (2 * np.pi))
