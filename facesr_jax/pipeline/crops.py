"""Run a pipeline from the host, on a list of crops or on a large picture, in a few programs.

For a local pipeline, crops of any sizes are packed side by side on a square canvas. The network
takes the gaps for the world beyond each one's edge, so a crop gives the same result as alone.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_inputs, check_floats, check_range
from facesr_jax.kernels import across_devices, kept
from facesr_jax.ops.colour import as_grey, as_rgb
from facesr_jax.ops.resizing import resample
from facesr_jax.pipeline.calls import Call, explained
from facesr_jax.pipeline.core import Pipeline
from facesr_jax.pipeline.tiles import TILE_SIDE, Region, scaled, tiles_of
from facesr_jax.stages import in_precision

_SIDES = (80, 160, TILE_SIDE)
_MOST_SMALL_CANVASES = 3


class Sharpened(NamedTuple):
    """A result, grey or RGB as its input was, and its luma's expected error."""

    image: Float[np.ndarray, "H W *channels"]
    uncertainty: Float[np.ndarray, "H W"]


def hallucinate_crops(model: Pipeline, crops: Sequence[ArrayLike]) -> list[np.ndarray]:
    """Return the results for a list of grey or RGB images, each of any size that the model takes.

    With the built-in model this compiles at most three programs. Unlike `hallucinate` it runs on
    the host, so it has no gradient.
    """

    def checked(crop: ArrayLike) -> np.ndarray:
        image = check_floats(np.asarray(crop), "each crop")
        if image.shape[2:] not in ((), (3,)):
            raise ValueError(f"each crop must be [h, w] or [h, w, 3], not {image.shape}")
        if not model.shape:
            return check_range(image, "each crop")
        return np.asarray(as_inputs(image, model.degradation, model.shape, image.ndim == 3)[0])

    images = list(map(checked, crops))
    results = dict(run_crops(model, images))
    return [results[number].image for number in range(len(images))]


def run_crops(
    model: Pipeline,
    crops: Sequence[np.ndarray],
    starts: Sequence[np.ndarray] | None = None,
    *,
    batch_size: int = 0,
) -> Iterator[tuple[int, Sharpened]]:
    """Yield each crop's place in the list and its result, in any order.

    A local pipeline begins from `starts`, if they are given. Any other one takes the crops of each
    size together, repeated up to `batch_size` so that a short batch does not compile anew.
    """
    pipeline, scale = model.using_prepared(), model.degradation.scale
    if not pipeline.is_local:
        yield from _in_stacks(pipeline, crops, batch_size)
        return
    small = [n for n, crop in enumerate(crops) if max(crop.shape[:2]) <= _SIDES[-1]]
    firsts = starts and [starts[n] for n in small]
    for number, result in _on_canvases(pipeline, [crops[n] for n in small], firsts):
        yield small[number], result
    for number in sorted(set(range(len(crops))) - set(small)):
        crop, tiles = crops[number], tiles_of(crops[number].shape, _SIDES[-1])
        shape = scale * crop.shape[0], scale * crop.shape[1]
        whole = Sharpened(np.empty(shape + crop.shape[2:], "f"), np.empty(shape, "f"))
        firsts = starts and [starts[number][scaled(tile.window, scale)] for tile in tiles]
        for index, result in _on_canvases(pipeline, [crop[tile.window] for tile in tiles], firsts):
            for target, part in zip(whole, result, strict=True):
                target[scaled(tiles[index].kept, scale)] = part[tiles[index].inner(scale)]
        yield number, whole


def _in_stacks(
    pipeline: Pipeline, crops: Sequence[np.ndarray], batch_size: int
) -> Iterator[tuple[int, Sharpened]]:
    given = [as_rgb(crop) if pipeline.colour else crop for crop in crops]
    for shape in {crop.shape for crop in given}:
        numbers = [n for n, crop in enumerate(given) if crop.shape == shape]
        rows = np.resize(numbers, max(len(numbers), batch_size))
        made = across_devices(_on_stack, pipeline, np.array([given[n] for n in rows], np.float32))
        for number, image, spread in zip(numbers, *made, strict=False):
            yield number, Sharpened(image if crops[number].ndim == 3 else as_grey(image), spread)


@kept
def _on_stack(pipeline: Pipeline, low: Array) -> tuple[Array, Array]:
    made = explained(Call(pipeline), low, low.ndim == 4)
    return made.image, made.uncertainty


def _on_canvases(
    pipeline: Pipeline, crops: Sequence[np.ndarray], firsts: Sequence[np.ndarray] | None
) -> Iterator[tuple[int, Sharpened]]:
    scale, shapes = pipeline.degradation.scale, [crop.shape[:2] for crop in crops]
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
            start = firsts[number] if firsts else resample(crops[number], shape)
            np.moveaxis(starts[row], 0, -1)[scaled(region, scale)] = np.atleast_3d(start)
            inside[row][region] = True
        images, spreads = across_devices(_on_canvas, pipeline, (starts, inside))
        for row, number, region in placed:
            image = images[row, :, *scaled(region, scale)].transpose(1, 2, 0)
            image = image if crops[number].ndim == 3 else as_grey(image)
            yield number, Sharpened(image, spreads[row, *scaled(region, scale)])


@kept
def _on_canvas(pipeline: Pipeline, batch: tuple[Array, Array]) -> tuple[Array, Array]:
    start, inside = batch
    pipeline = in_precision(pipeline, start.dtype)
    # A local stage reads its estimate alone, so this input is never computed.
    made = pipeline.run(pipeline.degradation(start), colour=True, start=start, inside=inside)
    return made.image, made.uncertainty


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
