"""How much real detail a face has, when it is blurred or made of blocks."""

from typing import NamedTuple

import numpy as np

from facesr_jax.ops.resizing import resample
from facesr_jax.photo.alignment import Eyes, cut, face_middle, face_width

_NARROWEST_FACE = 10
# A sharp face keeps about half as much power above any frequency as in the octave below it.
_BLURRY_POWER_RATIO = 0.15
# Many good photographs are as soft as this.
_LEAST_BLUR = 2.6
_FEWEST_BLOCKS = 5
# 1 if every edge lies on the grid. Faces, and JPEG's blocks on them, stay far below.
_LEAST_ON_GRID = 0.6


class Blocks(NamedTuple):
    """The grid of a pixelated face: a block's side, and the (x, y) of any one block's corner."""

    side: float
    corner: np.ndarray


def blur_factor(grey: np.ndarray, eyes: Eyes) -> float:
    """Return how many of the photograph's pixels make one that carries real detail of the face."""
    face, width = _face(grey, eyes)[0], face_width(eyes)
    shrunk = max(len(face) / 512, 1)
    face = resample(face, (512, 512)) if len(face) > 512 else face
    window = np.hanning(len(face) + 2)[1:-1]
    power = np.abs(np.fft.rfft2((face - face.mean()) * np.outer(window, window))) ** 2
    frequency = 2 * np.maximum(
        np.abs(np.fft.fftfreq(len(face)))[:, None], np.fft.rfftfreq(len(face))
    )
    # Grain and rounding are white, and the finest band shows how strong they are.
    power -= np.median(power[frequency >= 0.8])
    for factor in np.geomspace(32, _LEAST_BLUR, 19):
        above = power[frequency > 1 / factor].sum()
        octave = power[(frequency > 0.5 / factor) & (frequency <= 1 / factor)].sum()
        if width / shrunk / factor >= _NARROWEST_FACE and above < _BLURRY_POWER_RATIO * octave:
            return float(factor * shrunk)
    return 1.0


def find_blocks(grey: np.ndarray, eyes: Eyes) -> Blocks | None:
    """Return the grid that a face's edges keep to, if there is one."""
    face, corner = _face(grey, eyes)
    length = 32 * len(face)
    edges = np.array([np.abs(np.diff(x, axis=1)).mean(axis=0) for x in (face, face.T)])
    combs = np.fft.rfft(edges / (edges.sum(axis=1, keepdims=True) + 1e-9), length)
    on_grid, frequency = np.abs(combs).min(axis=0), np.fft.rfftfreq(length)
    on_grid[frequency < _FEWEST_BLOCKS / len(face)] = 0
    if len(face) < 4 * _FEWEST_BLOCKS or on_grid.max() < _LEAST_ON_GRID:
        return None
    # The edges keep to every fraction of a block too, so the first peak is the one.
    first = np.argmax(on_grid >= _LEAST_ON_GRID)
    peak = first + on_grid[first : first + 32].argmax()
    side = 1 / float(frequency[peak])
    side = round(side) if abs(side - round(side)) < 0.01 * side else side
    phases = np.angle(edges @ np.exp(2j * np.pi * np.arange(1, len(face)) / side))
    return Blocks(side, corner + phases / (2 * np.pi) * side)


def _face(grey: np.ndarray, eyes: Eyes) -> tuple[np.ndarray, np.ndarray]:
    """Return the square that a face fills, and its (x, y)."""
    side = max(round(face_width(eyes)), 4)
    corner = np.round(face_middle(eyes) - side / 2).astype(int)
    return cut(grey, corner, (side, side)), corner
