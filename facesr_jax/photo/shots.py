"""Run the network over a whole picture, tile by tile, with what other shots of it add."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from facesr_jax.checks import size_text
from facesr_jax.ops import merging
from facesr_jax.ops.grain import NO_OFFSETS, Offsets, offsets_within
from facesr_jax.ops.resizing import resample
from facesr_jax.photo.alignment import corners_of, region_of
from facesr_jax.photo.enlargement import Original
from facesr_jax.pipeline import Draws, Pipeline, run_crops
from facesr_jax.pipeline.crops import Sharpened
from facesr_jax.pipeline.frames import MERGED_SIDE
from facesr_jax.pipeline.tiles import TILE_SIDE, Region, Tile, tiles_of

MOST_PIXELS = 13_000_000
MOST_SHOTS = 32
MOST_PIXELS_IN_ALL = 100_000_000


def check_mergeable(model: Pipeline, shape: tuple[int, int]) -> None:
    """Refuse a model that has not learned from merged frames, and frames too large to hold."""
    if not model.is_local:
        raise ValueError("clips and bursts need the built-in model; leave out `model=`")
    if shape[0] * shape[1] > MOST_PIXELS:
        raise ValueError(
            f"{size_text(shape)} is more than the {MOST_PIXELS // 10**6} megapixels of a frame "
            "that can be merged; crop it"
        )


def check_burst(shape: tuple[int, int], count: int) -> None:
    """Refuse more shots of a size than fit in memory."""
    if count > (most := min(MOST_SHOTS, MOST_PIXELS_IN_ALL // (shape[0] * shape[1]))):
        raise ValueError(
            f"a burst of {size_text(shape)} has at most {most} shots, not {count}; drop some"
        )


class Shots:
    """A picture, and any other shots or frames of its scene, which are merged a tile at a time.

    Args:
        pipeline: A local one.
        first: The picture, grey or RGB.
        others: In the same shape.
        counts: How much each of those counts. One of 0 only fills the compiled program's shape.
        side: The largest tile of a picture that is alone.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        first: np.ndarray,
        others: Sequence[np.ndarray] = (),
        counts: np.ndarray | None = None,
        side: int = TILE_SIDE,
    ) -> None:
        self._pipeline, self.scale = pipeline, pipeline.degradation.scale
        self.first, self.others = first, others
        self.tiles = tiles_of(first.shape, MERGED_SIDE if others else side, equal=bool(others))
        self._counts = np.ones(len(others), np.float32) if counts is None else counts
        self._moves = others and merging.coarse_moves(first, others, MERGED_SIDE)
        self._last: tuple[Tile, np.ndarray, np.ndarray] | None = None

    def results(
        self, draws: Draws | None = None, offsets: Offsets = NO_OFFSETS
    ) -> Iterator[tuple[Tile, Sharpened]]:
        """Yield each tile with the result for its window, in any order."""
        run = partial(run_crops, self._pipeline, draws=draws)
        each = [offsets_within(offsets, tile.window, self.scale) for tile in self.tiles]
        if not self.others:
            for number, made in run([self.first[x.window] for x in self.tiles], offsets=each):
                yield self.tiles[number], made
            return
        for tile, own in zip(self.tiles, each, strict=True):
            window, (start, doubt) = self.first[tile.window], self._merged_window(tile)
            ((_, made),) = run([window], [start], offsets=[own])
            image = merging.faithful(np.atleast_3d(made.image), np.atleast_3d(window), doubt)
            sure = resample(1 - doubt, made.uncertainty.shape)[..., None].clip(0, 1)
            image = np.asarray(image).reshape(made.image.shape)
            yield tile, Sharpened(image, made.uncertainty, sure * made.deviations)

    def merged(self, region: Region) -> np.ndarray:
        """Return the first estimate of any part of the picture."""
        height, width = (self.scale * (part.stop - part.start) for part in region)
        made = np.empty((height, width, *self.first.shape[2:]), np.float32)
        for tile in self.tiles:
            pairs = zip(tile.kept, region, strict=True)
            both = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
            if all(part.start < part.stop for part in both):
                there = Tile(tile.window, both).inner(self.scale)
                made[Tile(region, both).inner(self.scale)] = self._merged_window(tile)[0][there]
        return made

    def _merged_window(self, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        if not (self._last and self._last[0] == tile):
            ours, corner = self.first[tile.window], np.array([x.start for x in tile.window])
            size = height, width = ours.shape[:2]
            corners = np.asarray(merging.followed(self._moves, corner, size, self.first.shape))
            pairs = zip(self.others, corners, strict=True)
            windows = (x[top : top + height, left : left + width] for x, (top, left) in pairs)
            theirs = np.array(list(map(np.atleast_3d, windows)))
            merged = merging.merge(np.atleast_3d(ours), theirs, self._counts, self.scale)
            made, doubt = map(np.asarray, merged)
            self._last = tile, made.reshape(*made.shape[:2], *ours.shape[2:]), doubt
        return self._last[1:]


class EnlargedShot(Shots):
    """A picture that was enlarged before. The network runs on the original.

    Args:
        pipeline: A local one.
        first: The picture, grey or RGB.
        original: What it was enlarged from.
        scale: How many times the picture's size the results are.
    """

    def __init__(
        self, pipeline: Pipeline, first: np.ndarray, original: Original, scale: int
    ) -> None:
        super().__init__(pipeline, first)
        self._original, self._zoom = original, scale
        # Smaller tiles keep the results, which grow twice over, to a bounded size.
        side = int(np.clip(4 * TILE_SIDE / original.steps.max() / scale, 96, TILE_SIDE)) // 2 * 2
        self._small = Shots(pipeline, original.pixels, side=side)
        self.tiles = list(map(self._outward, self._small.tiles))

    def results(
        self, draws: Draws | None = None, offsets: Offsets = NO_OFFSETS
    ) -> Iterator[tuple[Tile, Sharpened]]:
        """Yield each tile with the result for its window, in any order."""
        for small, made in self._small.results(draws, offsets):
            tile = self.tiles[self._small.tiles.index(small)]
            corners = corners_of(tile.window)
            box = self.scale * (self._original.inward(corners) - corners_of(small.window)[0])
            shape = tuple(self._zoom * (corners[1] - corners[0])[::-1])
            yield tile, Sharpened(*(resample(x, shape, box=box) for x in made))

    def _outward(self, tile: Tile) -> Tile:
        window, kept = (self._original.outward(corners_of(region)).round(6) for region in tile)
        # A window must not reach past the pixels that it is made from.
        window = np.array([np.ceil(window[0]), np.floor(window[1])])
        return Tile(*(region_of(x.clip(0, self.first.shape[1::-1])) for x in (window, kept)))
