"""Run a model that takes any size on crops of many sizes, and on large pictures, in a few programs.

Crops are packed side by side on a square canvas. The network takes the gaps between them for the
world beyond each one's edge, so a crop gives the same result there as alone.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import check_pixels
from facesr_jax.kernels import across_devices
from facesr_jax.model import Model
from facesr_jax.ops.colour import LUMA_WEIGHTS
from facesr_jax.ops.resizing import resample
from facesr_jax.pipeline import calibrated, explained
from facesr_jax.stages import LearnedPrior
from facesr_jax.stages.arrays import in_precision

Region = tuple[slice, slice]

_SIDES = (80, 160, 256)
# The network sees further, but what lies beyond this hardly changes a pixel.
_HALO = 12
_MOST_SMALL_CANVASES = 3


class Sharpened(NamedTuple):
    """A result, grey or RGB as its input was, and its luma's expected error."""

    image: Float[np.ndarray, "H W *channels"]
    uncertainty: Float[np.ndarray, "H W"]


class Tile(NamedTuple):
    """What is read of a picture, and the part of that whose result is kept, in input pixels."""

    window: Region
    kept: Region

    def inner(self, scale: int) -> Region:
        """Return where the kept part lies in the window, at `scale` times the size."""
        rows, columns = (
            slice((k.start - w.start) * scale, (k.stop - w.start) * scale)
            for w, k in zip(self.window, self.kept, strict=True)
        )
        return rows, columns


def scaled(region: Region, scale: int) -> Region:
    """Return the same region of a picture that is `scale` times the size."""
    rows, columns = (slice(part.start * scale, part.stop * scale) for part in region)
    return rows, columns


def tiles_of(shape: tuple[int, ...]) -> list[Tile]:
    """Return overlapping tiles that each fit a canvas, and whose kept parts make up the picture."""

    def along(size: int) -> list[tuple[slice, slice]]:
        cuts = [0, *range(_SIDES[-1] - _HALO, size - _HALO, _SIDES[-1] - 2 * _HALO), size]
        return [
            (slice(max(start - _HALO, 0), min(stop + _HALO, size)), slice(start, stop))
            for start, stop in itertools.pairwise(cuts)
        ]

    pairs = itertools.product(along(shape[0]), along(shape[1]))
    return [Tile((down[0], across[0]), (down[1], across[1])) for down, across in pairs]


def is_local(model: Model) -> bool:
    """Return whether a model is one network, which reads nothing but each pixel's surroundings."""
    return model.shape is None and [
        isinstance(stage, LearnedPrior) and stage.is_local for stage in model.stages
    ] == [True]


def hallucinate_crops(model: Model, crops: Sequence[ArrayLike]) -> list[np.ndarray]:
    """Return the results for a list of grey or RGB images, each of any size.

    With the built-in model this compiles at most three programs, and works in tiles. Unlike
    `hallucinate` it runs on the host, so it has no gradient.
    """
    images = [check_pixels(np.asarray(crop), "each crop") for crop in crops]
    if model.shape is not None:
        raise ValueError("this model takes one size alone; stack the crops and call hallucinate")
    for image in images:
        if image.shape[2:] not in ((), (3,)):
            raise ValueError(f"each crop must be [h, w] or [h, w, 3], not {image.shape}")
    results = dict(sharpened_crops(model, images))
    return [results[number].image for number in range(len(images))]


def sharpened_crops(
    model: Model, crops: Sequence[np.ndarray], estimates: Sequence[np.ndarray] | None = None
) -> Iterator[tuple[int, Sharpened]]:
    """Yield each crop's place in the list and its result, in any order.

    A local model starts from `estimates` if they are given, and otherwise from bicubic.
    """
    scale = model.degradation.scale
    if not is_local(model):
        for number, crop in enumerate(crops):
            made = explained(model, crop.astype(np.float32), None, crop.ndim == 3)
            yield number, Sharpened(np.asarray(made.image), np.asarray(made.uncertainty))
        return
    small = [n for n, crop in enumerate(crops) if max(crop.shape[:2]) <= _SIDES[-1]]
    starts = estimates and [estimates[n] for n in small]
    for number, result in _on_canvases(model, [crops[n] for n in small], starts):
        yield small[number], result
    for number in sorted(set(range(len(crops))) - set(small)):
        crop, tiles = crops[number], tiles_of(crops[number].shape)
        shape = scale * crop.shape[0], scale * crop.shape[1]
        whole = Sharpened(np.empty(shape + crop.shape[2:], "f"), np.empty(shape, "f"))
        starts = estimates and [estimates[number][scaled(tile.window, scale)] for tile in tiles]
        for index, result in _on_canvases(model, [crop[tile.window] for tile in tiles], starts):
            for target, part in zip(whole, result, strict=True):
                target[scaled(tiles[index].kept, scale)] = part[tiles[index].inner(scale)]
        yield number, whole


def _on_canvases(
    model: Model, crops: Sequence[np.ndarray], estimates: Sequence[np.ndarray] | None
) -> Iterator[tuple[int, Sharpened]]:
    scale, shapes = model.degradation.scale, [(crop.shape[0], crop.shape[1]) for crop in crops]
    side = next(side for side in _SIDES if side >= max(map(max, shapes), default=0))
    if side == _SIDES[0] and len(_packed(shapes, side)) > _MOST_SMALL_CANVASES:
        side = _SIDES[1]
    canvases, at_once = _packed(shapes, side), jax.local_device_count()
    for first in range(0, len(canvases), at_once):
        placed = [
            (row, number, region)
            for row, canvas in enumerate(canvases[first : first + at_once])
            for number, region in canvas.items()
        ]
        starts = np.zeros((at_once, 3, side * scale, side * scale), np.float32)
        inside = np.zeros((at_once, side, side), bool)
        for row, number, region in placed:
            shape = scale * shapes[number][0], scale * shapes[number][1]
            start = estimates[number] if estimates else resample(crops[number], shape)
            starts[row, :, *scaled(region, scale)] = np.atleast_3d(start).transpose(2, 0, 1)
            inside[row, *region] = True
        images, spreads = across_devices(refined, model, (starts, inside))
        for row, number, region in placed:
            image = images[row, :, *scaled(region, scale)].transpose(1, 2, 0)
            image = image if crops[number].ndim == 3 else image @ LUMA_WEIGHTS
            yield number, Sharpened(image, spreads[row, *scaled(region, scale)])


def _packed(shapes: Sequence[tuple[int, int]], side: int) -> list[dict[int, Region]]:
    """Lay crops on shelves, tallest first, at even places and at least one even cell apart."""
    canvases: list[dict[int, Region]] = []
    top, left, next_top = side, side, side
    for number in sorted(range(len(shapes)), key=lambda number: -shapes[number][0]):
        height, width = shapes[number]
        if left + width > side:
            top, left = next_top, 0
        if top + height > side:
            canvases.append({})
            top = left = next_top = 0
        canvases[-1][number] = slice(top, top + height), slice(left, left + width)
        left, next_top = left + (width + 3) // 2 * 2, max(next_top, top + (height + 3) // 2 * 2)
    return canvases


def refined(model: Model, batch: tuple[Array, Array | None]) -> tuple[Array, Array]:
    """Return a local model's results and uncertainty, from RGB planes and the cells in use."""
    starts, inside = batch
    model = in_precision(model, starts.dtype)
    (stage,), (weights,) = model.stages, model.arrays
    assert isinstance(stage, LearnedPrior)
    images, spreads = stage.apply_inside(weights, model.degradation.scale, starts, inside)
    return images, calibrated(model, spreads)
