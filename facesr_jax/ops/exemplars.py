"""Find the training patches that look like each patch of an image, and fetch them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from facesr_jax import kernels
from facesr_jax.kernels import einsum
from facesr_jax.ops.descriptors import Descriptor
from facesr_jax.ops.operators import Operator
from facesr_jax.ops.patches import Grid
from facesr_jax.ops.tiling import Tiling
from facesr_jax.solvers.neighbours import Index

# Added to the squared distance of a hidden face's patches. Finite, so that sums stay defined.
HIDDEN_PENALTY = 1e9


class Matches(NamedTuple):
    """Where matched patches lie: an image of the bank, and a corner in its padded frame."""

    image: Int[Array, "*shape k"]
    top: Int[Array, "*shape k"]
    left: Int[Array, "*shape k"]


Use = Callable[[Matches, Float[Array, "patches k d"], Bool[Array, "patches k"]], Any]
"""Takes some patches' matches, the matches' features less their own, and which are hidden."""


@jax.tree_util.register_pytree_node_class
class Bank:
    """Pairs of training images, for searching one and reading patches of the other.

    Making a bank lays its images out. It is a pytree, so make it once and pass it to jitted code.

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
        degradation: Operator,
        *,
        radius: int | None,
        mirror: bool,
        focus: float = 0.0,
        dimensions: int = 0,
    ) -> None:
        chex.assert_equal_shape([features, details], exception_type=ValueError)
        self._settle(grid, radius, degradation.scale, focus, dimensions)
        self._features = jnp.asarray(features)
        # A mirror image is the same face with its columns in another order.
        columns = jnp.arange(features.shape[-1], dtype=self._features.dtype)
        self._views = jnp.stack([columns, degradation.mirror(columns)][: 1 + mirror]).astype(int)
        height, width = (n + grid.overhang(n) + 2 * self._reach for n in features.shape[1:])
        self._details = self._window(
            jnp.asarray(details), jnp.arange(height) - self._reach, jnp.arange(width) - self._reach
        )

    def _settle(self, grid: Grid, radius: int | None, scale: int, focus: float, kept: int) -> None:
        self._settings = (grid, radius, scale, focus, kept)
        self.grid, self.radius, self._step, self._reach = grid, radius, scale, (radius or 0) * scale
        self._descriptor = Descriptor(grid, scale, focus, kept)

    def tree_flatten(self) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
        """Return the arrays, and the settings."""
        return (self._features, self._views, self._details), self._settings

    @classmethod
    def tree_unflatten(cls, settings: tuple[Any, ...], arrays: tuple[Array, ...]) -> "Bank":
        """Undo `tree_flatten`, without laying anything out again."""
        bank = cls.__new__(cls)
        bank._settle(*settings)
        bank._features, bank._views, bank._details = arrays
        return bank

    @property
    def faces(self) -> int:
        """How many training faces there are."""
        return len(self._features)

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
        memory. A bank with fewer than `k` candidates gives them all. With `groups`, a patch's
        candidates are split into that many, and each offers only its nearest, which is faster.
        """
        queries = self._descriptor.of_images(images)
        if self.radius is None:
            return self._search_everywhere(queries, k, use, hidden, groups)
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

    def _search_everywhere(
        self, queries: Array, k: int, use: Use, hidden: Array | None, groups: int
    ) -> Any:
        _, rows, columns, width = queries.shape
        images = self._window(self._features, *map(jnp.arange, self._features.shape[1:]))
        bank = self._descriptor.of_images(images).reshape(-1, width)
        k = min(k, len(bank))
        nearest = partial(_nearest_in_groups, bank, groups) if groups else Index.of(bank).nearest

        def search(face: tuple[Array, Array | None]) -> Any:
            patches, hidden = face
            penalty = None
            if hidden is not None:
                penalty = jnp.tile(HIDDEN_PENALTY * hidden, len(self._views)).repeat(rows * columns)
            found = nearest(patches.reshape(-1, width), k, penalty)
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
        most = kernels.tile_side(len(moves), images * width)
        tiling = Tiling((rows, columns), self.grid.stride, moves, most)

        def at_node(table: Array, corner: Array, slots: Array, patches: Array) -> Any:
            bank = jnp.take(table, slots, axis=0, mode="clip").reshape(count, -1)
            found = _nearest_rows(bank, patches, k, hidden, groups or count)
            *move, image = jnp.unravel_index(found, (len(moves), len(moves), images))
            matches = Matches(image, *(corner[n] + self._step * move[n] for n in (0, 1)))
            offsets = _offsets(bank, found, patches)
            return use(matches, offsets, jax.vmap(self._barred)(matches, hidden))

        def in_tile(tile: tuple[Array, Array]) -> Any:
            corner, patches = tile
            search = jax.vmap(partial(at_node, self._table(corner, tiling)))
            nodes = (corner + tiling.nodes, tiling.slots, patches)
            return kernels.map_pieces(lambda x: search(*x), nodes, count * (batch + width))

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
        return kernels.map_pieces(describe, places, 16 * pixels.shape[1] * len(taps) ** 2)


@kernels.stored
def _offsets(table: Array, rows: Int[Array, "batch k"], queries: Float[Array, "batch d"]) -> Array:
    return table.at[rows, : queries.shape[1]].get(mode="clip") - queries[:, None]


def _nearest_in_groups(
    bank: Float[Array, "n d"], groups: int, queries: Array, k: int, penalty: Array | None
) -> Int[Array, "queries k"]:
    lengths = jnp.sum(bank**2, axis=1, keepdims=True) + (0 if penalty is None else penalty[:, None])
    table = jnp.hstack([bank, lengths, jnp.ones_like(lengths)])
    search = partial(_nearest_rows, table, k=k, hidden=None, groups=groups)
    return kernels.map_pieces(search, queries, len(table) // 64 + 1)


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
    best, rows = kernels.group_winners(scores.reshape(len(table), -1), min(groups, len(table)))
    if k >= len(rows):
        return rows.T
    return jnp.take_along_axis(rows.T, kernels.top_k(best.T, k), axis=1, mode="clip")
