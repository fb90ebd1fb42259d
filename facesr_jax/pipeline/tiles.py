"""Cut a large picture into overlapping tiles, so that a local network needs bounded memory."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

Region = tuple[slice, ...]

TILE_SIDE = 256
# The network sees further, but what lies beyond this hardly changes a pixel.
_HALO = 12


class Tile(NamedTuple):
    """What is read of a picture, and the part of that whose result is kept, in input pixels."""

    window: Region
    kept: Region

    def inner(self, scale: int) -> Region:
        """Return where the kept part lies in the window, at `scale` times the size."""
        return tuple(
            slice((kept.start - window.start) * scale, (kept.stop - window.start) * scale)
            for window, kept in zip(self.window, self.kept, strict=True)
        )


def scaled(region: Region, scale: int) -> Region:
    """Return the same region of a picture that is `scale` times the size."""
    return tuple(slice(part.start * scale, part.stop * scale) for part in region)


def tiles_of(shape: tuple[int, ...], side: int, *, equal: bool = False) -> list[Tile]:
    """Return tiles of about `side`, row by row, whose kept parts make up the picture.

    Windows start at even places, as the network's coarse cells do. With `equal` they all have one
    shape, and so share one compiled program.
    """

    def along(size: int) -> list[tuple[slice, slice]]:
        step = side - 2 * _HALO
        if is_evened := equal and size > side:
            count = -(-(size - 2 * _HALO) // step)
            step = -(-(size - 2 * _HALO) // (2 * count)) * 2
        width = step + 2 * _HALO + size % 2 * is_evened
        cuts = [0, *range(step + _HALO, size - _HALO, step), size]
        starts = [min(n * step, size - width * is_evened) for n in range(len(cuts) - 1)]
        windows = [slice(start, min(start + width, size)) for start in starts]
        return list(zip(windows, itertools.starmap(slice, itertools.pairwise(cuts)), strict=True))

    pairs = itertools.product(along(shape[0]), along(shape[1]))
    return [Tile((down[0], across[0]), (down[1], across[1])) for down, across in pairs]


def map_tiles(
    function: Callable[[Int[Array, " 2"], tuple[int, ...]], Any], shape: tuple[int, ...], side: int
) -> Any:
    """Return `function(corner, size)` of each tile, joined along its results' last two axes."""
    tiles = tiles_of(shape, side, equal=True)
    size = tuple(part.stop - part.start for part in tiles[0].window)
    corners = jnp.array([[part.start for part in tile.window] for tile in tiles])
    results = jax.lax.map(jax.checkpoint(lambda corner: function(corner, size)), corners)

    def joined(made: Array) -> Array:
        rows = itertools.groupby(enumerate(tiles), lambda x: x[1].kept[0])
        zoom = made.shape[-1] // size[1]
        return jnp.block([[made[n, ..., *tile.inner(zoom)] for n, tile in row] for _, row in rows])

    return jax.tree.map(joined, results)


def window(images: Array, corner: Any, size: tuple[int, ...], axes: range) -> Array:
    """Return the window of `size` from `corner` on, along two axes."""
    for axis, start, length in zip(axes, corner, size, strict=True):
        images = jax.lax.dynamic_slice_in_dim(images, start, length, axis)
    return images
