"""Run a pipeline from the host, on a list of crops or on a large picture, in a few programs.

For a local pipeline, crops of any sizes are packed side by side on a square canvas. The network
takes the gaps for the world beyond each one's edge, so a crop gives the same result as alone.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_inputs, check_floats, check_range
from facesr_jax.kernels import across_devices, kept, shared_out
from facesr_jax.networks import sampler
from facesr_jax.ops.colour import LUMA_WEIGHTS, as_grey, as_rgb, luma_of_planes
from facesr_jax.ops.grain import NO_OFFSETS, Offsets, corner_offsets, grain_places, offsets_within
from facesr_jax.ops.resizing import resample
from facesr_jax.pipeline.calls import Call, explained
from facesr_jax.pipeline.core import Pipeline
from facesr_jax.pipeline.sampling import Draws, draws_for, sampled
from facesr_jax.pipeline.tiles import TILE_SIDE, Region, scaled, tiles_of
from facesr_jax.stages import in_precision

_SIDES = (80, 160, TILE_SIDE)
_MOST_SMALL_CANVASES = 3


class Sharpened(NamedTuple):
    """A result, grey or RGB as its input was, its luma's expected error, and what draws add."""

    image: Float[np.ndarray, "H W *channels"]
    uncertainty: Float[np.ndarray, "H W"]
    deviations: Float[np.ndarray, "H W count"]

    def drawn(self, number: int, share: float = 1.0) -> np.ndarray:
        """Return the image with a share of what one draw adds to its luma."""
        return (self.image.T + share * self.deviations[..., number].T).T


def hallucinate_crops(
    model: Pipeline, crops: Sequence[ArrayLike], *, detail: float = 0.0, seed: int = 0
) -> list[np.ndarray]:
    """Return the results for a list of grey or RGB images, each of any size that the model takes.

    `detail` goes from the estimate at 0 to a tempered draw at 1.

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

    images, draws = list(map(checked, crops)), draws_for(model, detail, seed)
    results = dict(run_crops(model, images, draws=draws))
    return [x.drawn(0, detail) if draws else x.image for _, x in sorted(results.items())]


def run_crops(
    model: Pipeline,
    crops: Sequence[np.ndarray],
    starts: Sequence[np.ndarray] | None = None,
    *,
    batch_size: int = 0,
    draws: Draws | None = None,
    offsets: Sequence[Offsets] | None = None,
) -> Iterator[tuple[int, Sharpened]]:
    """Yield each crop's place in the list and its result, in any order.

    A local pipeline begins from `starts`, and reads its grain at `offsets`, if they are given. Any
    other one takes the crops of each size together, repeated up to `batch_size` so that a short
    batch does not compile anew.
    """
    pipeline, scale = model.using_prepared(), model.degradation.scale
    if not pipeline.is_local:
        yield from _in_stacks(pipeline, crops, batch_size, draws)
        return
    every = [
        _Crop(low, starts[n] if starts else None, offsets[n] if offsets else NO_OFFSETS)
        for n, low in enumerate(crops)
    ]
    small = [n for n, crop in enumerate(crops) if max(crop.shape[:2]) <= _SIDES[-1]]
    for number, result in _on_canvases(pipeline, [every[n] for n in small], draws):
        yield small[number], result
    for number in sorted(set(range(len(crops))) - set(small)):
        crop, tiles = crops[number], tiles_of(crops[number].shape, _SIDES[-1])
        shape = scale * crop.shape[0], scale * crop.shape[1]
        ends = crop.shape[2:], (), (len(draws.is_full) if draws else 0,)
        whole = Sharpened(*(np.empty(shape + end, "f") for end in ends))
        parts = [every[number].part(tile.window, scale) for tile in tiles]
        for index, result in _on_canvases(pipeline, parts, draws):
            for target, part in zip(whole, result, strict=True):
                target[scaled(tiles[index].kept, scale)] = part[tiles[index].inner(scale)]
        yield number, whole


class _Crop(NamedTuple):
    low: np.ndarray
    start: np.ndarray | None
    offsets: Offsets

    def part(self, region: Region, scale: int) -> "_Crop":
        start = None if self.start is None else self.start[scaled(region, scale)]
        return _Crop(self.low[region], start, offsets_within(self.offsets, region, scale))


def _in_stacks(
    pipeline: Pipeline, crops: Sequence[np.ndarray], batch_size: int, draws: Draws | None
) -> Iterator[tuple[int, Sharpened]]:
    given = [as_rgb(crop) if pipeline.colour else crop for crop in crops]
    for shape in {crop.shape for crop in given}:
        numbers = [n for n, crop in enumerate(given) if crop.shape == shape]
        rows = np.resize(numbers, max(len(numbers), batch_size))
        stack = np.array([given[n] for n in rows], np.float32)
        images, spreads = across_devices(_on_stack, pipeline, stack)
        deviations = np.empty((*spreads.shape, 0), np.float32)
        if draws:
            made = shared_out(sampled, Call(pipeline, None, draws), stack, len(shape) == 3)
            made = made - images[:, None]
            deviations = np.moveaxis(made @ LUMA_WEIGHTS if len(shape) == 3 else made, 1, -1)
        for number, image, *rest in zip(numbers, images, spreads, deviations, strict=False):
            yield number, Sharpened(image if crops[number].ndim == 3 else as_grey(image), *rest)


@kept
def _on_stack(pipeline: Pipeline, low: Array) -> tuple[Array, Array]:
    made = explained(Call(pipeline), low, low.ndim == 4)
    return made.image, made.uncertainty


def _on_canvases(
    pipeline: Pipeline, crops: Sequence[_Crop], draws: Draws | None
) -> Iterator[tuple[int, Sharpened]]:
    scale, shapes = pipeline.degradation.scale, [crop.low.shape[:2] for crop in crops]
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
        offsets = np.zeros((at_once, 2, side, side), np.int32)
        for row, number, region in placed:
            low, start, own = crops[number]
            shape = scale * low.shape[0], scale * low.shape[1]
            start = resample(low, shape) if start is None else start
            np.moveaxis(starts[row], 0, -1)[scaled(region, scale)] = np.atleast_3d(start)
            inside[row][region] = True
            offsets[row][:, *region] = own - corner_offsets(region, scale)
        images, spreads = across_devices(_on_canvas, pipeline, (starts, inside))
        batch = images, spreads, inside, offsets
        deviations = np.empty((len(draws.is_full) if draws else 0, *spreads.shape), np.float32)
        for number, draw in enumerate(draws.tables() if draws else ()):
            (deviations[number],) = across_devices(
                _drawn_on_canvas, (pipeline.sampler, *draw), batch
            )
        for row, number, region in placed:
            image, added = (
                x[:, *scaled(region, scale)].transpose(1, 2, 0)
                for x in (images[row], deviations[:, row])
            )
            image = image if crops[number].low.ndim == 3 else as_grey(image)
            yield number, Sharpened(image, spreads[row, *scaled(region, scale)], added)


@kept
def _on_canvas(pipeline: Pipeline, batch: tuple[Array, Array]) -> tuple[Array, Array]:
    start, inside = batch
    pipeline = in_precision(pipeline, start.dtype)
    # A local stage reads its estimate alone, so this input is never computed.
    made = pipeline.run(pipeline.degradation(start), colour=True, start=start, inside=inside)
    return made.image, made.uncertainty


@kept
def _drawn_on_canvas(draw: tuple[Any, Array, Array], batch: tuple[Array, ...]) -> tuple[Array]:
    (weights, table, is_full), (images, spreads, inside, offsets) = draw, batch
    weights = in_precision(weights, images.dtype)
    plan = sampler.planned(weights, luma_of_planes(images), spreads, inside)
    each = offsets.swapaxes(0, 1).repeat(sampler.CELL, 2).repeat(sampler.CELL, 3)
    return (sampler.invented(weights, plan, table, grain_places(spreads.shape[1:], each), is_full),)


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
