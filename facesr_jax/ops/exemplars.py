"""Find the training patches that look like each patch of an image, and fetch them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from facesr_jax.chunks import chunk_size, map_chunks
from facesr_jax.numerics import einsum, once
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.descriptors import Descriptor
from facesr_jax.ops.patches import Grid
from facesr_jax.ops.tiling import Tiling
from facesr_jax.solvers.neighbours import Index
from facesr_jax.solvers.selection import group_winners, top_k

# Added to the squared distance of a hidden face's patches. Finite, so that sums stay defined.
HIDDEN_PENALTY = 1e9
_MOST_TABLE_FLOATS = 2**26


class Matches(NamedTuple):
    """Where matched patches lie: an image of the bank, and a corner in its padded frame."""

    image: Int[Array, "*shape k"]
    top: Int[Array, "*shape k"]
    left: Int[Array, "*shape k"]


Use = Callable[[Matches, Float[Array, "patches k d"], Bool[Array, "patches k"]], Any]
"""Takes some patches' matches, the matches' features less their own, and which are hidden."""


class Bank:
    """Pairs of training images, for searching one and reading patches of the other.

    Args:
        features: The images that are compared, such as a band of each face's estimate.
        details: What each face adds to its estimate.
        grid: The patches. Features are read with its margin and spacing, details without.
        degradation: The operator M.
        radius: How far from its own position a patch is looked for, in input pixels; None
            searches every patch of the grid. Moves are whole input pixels, because what an
            estimate lacks depends on where the input's pixels fall.
        mirror: Whether each face also counts flipped left to right.
        focus: How much less a window's edge counts than its middle, as a natural logarithm.
        dimensions: How many of a window's smoothest patterns are compared; 0 compares pixels.
    """

    def __init__(
        self,
        features: Float[Array, "faces H W"],
        details: Float[Array, "faces H W"],
        grid: Grid,
        degradation: Degradation,
        *,
        radius: int | None,
        mirror: bool,
        focus: float = 0.0,
        dimensions: int = 0,
    ) -> None:
        chex.assert_equal_shape([features, details], exception_type=ValueError)
        self.faces, self.grid, self.radius = len(features), grid, radius
        self._features = jnp.asarray(features)
        self._descriptor = Descriptor(grid, degradation.scale, focus, dimensions)
        self._step, self._reach = degradation.scale, (radius or 0) * degradation.scale

        # A mirror image is the same face with its columns in another order.
        columns = jnp.arange(features.shape[-1])
        self._views = jnp.stack([columns, degradation.mirror(columns)][: 1 + mirror])
        height, width = (n + grid.overhang(n) + 2 * self._reach for n in features.shape[1:])
        self._details = self._window(
            jnp.asarray(details), jnp.arange(height) - self._reach, jnp.arange(width) - self._reach
        )

    @staticmethod
    def floats(grid: Grid, shape: tuple[int, int], faces: int, radius: int | None, k: int) -> int:
        """Return the size of the largest array that a search and its results need."""
        nodes, width = grid.count(shape[0]) * grid.count(shape[1]), len(grid.taps) ** 2
        searched = faces * (nodes if radius is None else (2 * radius + 1) ** 2) * width
        return max(searched, nodes * k * (width + grid.patch**2), nodes * width**2)

    def search(
        self,
        images: Float[Array, "batch H W"],
        k: int,
        use: Use,
        *,
        hidden: Bool[Array, "batch faces"] | None = None,
        groups: int = 0,
    ) -> Any:
        """Return `use` of each patch's `k` nearest exemplars, on the axes [batch, R, C].

        The exemplars' features are handed to a function because a batch's would not fit in
        memory. A bank with fewer than `k` candidates gives them all. With `groups`, a window's
        candidates are dealt into that many, and each offers only its nearest, which is faster.
        """
        queries = self._descriptor.of_images(images)
        if self.radius is None:
            return self._search_everywhere(queries, k, use, hidden)
        return self._search_nearby(queries, k, use, hidden, groups)

    def owners(self, matches: Matches) -> Int[Array, "*shape k"]:
        """Return the training face that each match comes from."""
        return matches.image % self.faces

    def details(self, matches: Matches) -> Float[Array, "*shape k p p"]:
        """Return the detail that belongs to each matched patch."""
        side = self.grid.patch

        def square(*corner: Array) -> Array:
            return jax.lax.dynamic_slice(
                self._details, corner, (1, side, side), allow_negative_indices=False
            )

        squares = jax.vmap(square)(*(x.ravel().astype(jnp.int32) for x in matches))
        return squares.reshape(*matches.image.shape, side, side)

    def _window(self, faces: Array, rows: Array, columns: Array) -> Float[Array, "images h w"]:
        """Return these pixels of every view of every face. Edge pixels repeat."""
        strips = jnp.take(faces, rows, axis=1, mode="clip")
        views = jnp.take(self._views, columns, axis=1, mode="clip")
        return jnp.concatenate([jnp.take(strips, view, axis=2, mode="clip") for view in views])

    def _barred(self, matches: Matches, hidden: Array | None) -> Array:
        owners = self.owners(matches)
        return jnp.zeros_like(owners, bool) if hidden is None else hidden[owners]

    def _search_everywhere(self, queries: Array, k: int, use: Use, hidden: Array | None) -> Any:
        _, rows, columns, width = queries.shape
        images = self._window(self._features, *map(jnp.arange, self._features.shape[1:]))
        bank = self._descriptor.of_images(images).reshape(-1, width)
        index = Index.of(bank)

        def search(face: tuple[Array, Array | None]) -> Any:
            patches, hidden = face
            penalty = None
            if hidden is not None:
                penalty = jnp.tile(HIDDEN_PENALTY * hidden, len(self._views)).repeat(rows * columns)
            found = index.nearest(patches.reshape(-1, width), min(k, len(bank)), penalty)
            found = found.reshape(rows, columns, -1)
            image, row, column = jnp.unravel_index(found, (len(images), rows, columns))
            matches = Matches(image, row * self.grid.stride, column * self.grid.stride)
            offsets = bank[found] - patches[:, :, None]
            return jax.vmap(use)(matches, offsets, self._barred(matches, hidden))

        return jax.lax.map(search, (queries, hidden))

    def _search_nearby(
        self, queries: Array, k: int, use: Use, hidden: Array | None, groups: int
    ) -> Any:
        batch, rows, columns, width = queries.shape
        images, moves = len(self._details), np.arange(0, 2 * self._reach + 1, self._step)
        count = len(moves) ** 2 * images
        # Three windows a side share most of their places, which is worth outgrowing the cache.
        shared = min(3 * len(moves), math.isqrt(_MOST_TABLE_FLOATS // (images * width)))
        most = max(len(moves), shared, math.isqrt(chunk_size(images * width)))
        tiling = Tiling((rows, columns), self.grid.stride, moves, most)

        def at_node(table: Array, corner: Array, slots: Array, patches: Array) -> Any:
            bank = jnp.take(table, slots, axis=0, mode="clip").reshape(count, -1)
            found = _nearest_rows(bank, patches, k, hidden, groups or count)
            *move, image = jnp.unravel_index(found, (len(moves), len(moves), images))
            matches = Matches(image, *(corner[n] + self._step * move[n] for n in (0, 1)))
            offsets = once(lambda: bank.at[found, :width].get(mode="clip") - patches[:, None])
            return use(matches, offsets, jax.vmap(self._barred)(matches, hidden))

        def in_tile(tile: tuple[Array, Array]) -> Any:
            corner, patches = tile
            search = jax.vmap(partial(at_node, self._table(corner, tiling)))
            nodes = (corner + tiling.nodes, tiling.slots, patches)
            return map_chunks(lambda x: search(*x), nodes, chunk_size(count * (batch + width)))

        results = jax.lax.map(in_tile, (tiling.corners, tiling.split(queries)))
        return jax.tree.map(tiling.join, results)

    def _table(self, corner: Array, tiling: Tiling) -> Float[Array, "places images d+2"]:
        """Return the features at each of a tile's places, then their squared length and a 1."""
        taps, start = self.grid.taps, corner - self._reach - self.grid.margin
        rows, down = np.unique(tiling.tops[:, None] + taps, return_inverse=True)
        columns, across = np.unique(tiling.lefts[:, None] + taps, return_inverse=True)
        pixels = self._window(self._features, start[0] + rows, start[1] + columns)
        # With the images on the last axis, a window is a few whole rows.
        pixels = pixels.reshape(len(pixels), -1).T
        reads = down.reshape(-1, 1, len(taps), 1) * len(columns) + across.reshape(-1, 1, len(taps))

        def describe(reads: Array) -> Array:
            windows = jnp.take(pixels, reads.T, axis=0, mode="clip")
            features = self._descriptor.of_columns(windows.reshape(len(windows), -1))
            lengths = einsum("d,dn->n", jnp.ones_like(features[:, 0]), features**2)
            rows = jnp.vstack([features, jax.lax.stop_gradient(lengths), jnp.ones_like(lengths)]).T
            return rows.reshape(*windows.shape[1:], -1)

        places = jnp.asarray(reads.reshape(-1, len(taps) ** 2), jnp.int32)
        return map_chunks(describe, places, chunk_size(16 * pixels.shape[1] * len(taps) ** 2))


def _nearest_rows(
    table: Float[Array, "n d+2"], queries: Array, k: int, hidden: Array | None, groups: int
) -> Int[Array, "batch k"]:
    """Return each query's nearest rows of a table whose rows take turns among the faces."""
    table, queries = jax.lax.stop_gradient((table, queries))
    # With the lengths among the columns, one product gives the whole squared distance.
    lengths = jnp.sum(queries**2, axis=1, keepdims=True)
    extended = jnp.hstack([2 * queries, -jnp.ones_like(lengths), -lengths])
    scores = einsum("nd,bd->nb", table, extended)
    if hidden is not None:
        scores = scores.reshape(-1, *hidden.T.shape) - HIDDEN_PENALTY * hidden.T
    best, rows = group_winners(scores.reshape(len(table), -1), min(groups, len(table)))
    if k >= len(rows):
        return rows.T
    return jnp.take_along_axis(rows.T, top_k(best.T, k), axis=1, mode="clip")
