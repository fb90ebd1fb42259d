"""Find the training patches that look like each patch of an image, and fetch them."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from facesr_jax import kernels
from facesr_jax.ops.descriptors import Descriptor
from facesr_jax.ops.operators import Operator
from facesr_jax.ops.patches import Grid
from facesr_jax.ops.tiling import Tiling
from facesr_jax.solvers.neighbours import Index

# Added to the squared distance of a hidden face's patches. Finite, so that sums stay defined.
HIDDEN_PENALTY = 1e9
_MOST_DESCRIBED_FLOATS = 2**28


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
        if features.shape != details.shape:
            raise ValueError(f"features {features.shape} and details {details.shape} must match")
        self._settle(grid, radius, degradation.scale, focus, dimensions)
        self._features = jnp.asarray(features)
        self._described: Any = None
        # A mirror image is the same face with its columns in another order.
        columns = jnp.arange(features.shape[-1], dtype=self._features.dtype)
        self._views = jnp.stack([columns, degradation.mirror(columns)][: 1 + mirror])
        height, width = (n + grid.overhang(n) + 2 * self._reach for n in features.shape[1:])
        self._details = self._window(
            jnp.asarray(details), jnp.arange(height) - self._reach, jnp.arange(width) - self._reach
        )

    def _settle(self, grid: Grid, radius: int | None, scale: int, focus: float, kept: int) -> None:
        self._settings = (grid, radius, scale, focus, kept)
        self.grid, self.radius, self._step, self._reach = grid, radius, scale, (radius or 0) * scale
        self._moves = np.arange(0, 2 * self._reach + 1, scale)
        self._descriptor = Descriptor(grid, scale, focus, kept)

    def tree_flatten(self) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
        """Return the arrays, and the settings."""
        return (self._features, self._views, self._details, self._described), self._settings

    @classmethod
    def tree_unflatten(cls, settings: tuple[Any, ...], arrays: tuple[Array, ...]) -> "Bank":
        """Undo `tree_flatten`, without laying anything out again."""
        bank = cls.__new__(cls)
        bank._settle(*settings)
        bank._features, bank._views, bank._details, bank._described = arrays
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

    def described(self) -> "Bank":
        """Return a bank that keeps every patch's features, so that no search makes them again.

        One that would take more than 1 GiB for a search nearby is returned as it is.
        """
        bank = copy.copy(self)
        if self.radius is None:
            bank._described = self._index()
            return bank
        tiling = self._tiling(None)
        places = len(tiling.tops) * len(tiling.lefts)
        if 2 * places * len(self._details) * self._descriptor.width <= _MOST_DESCRIBED_FLOATS:
            bank._described = self._table(tiling.corners[0], tiling)
        return bank

    @kernels.compiled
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

    @kernels.compiled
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
        views = jnp.take(self._views.astype(int), columns, axis=1, mode="clip")
        return jnp.concatenate([jnp.take(strips, view, axis=2, mode="clip") for view in views])

    def _index(self) -> Index:
        images = self._window(self._features, *map(jnp.arange, self._features.shape[1:]))
        rows = self._descriptor.of_images(images).reshape(-1, self._descriptor.width)
        # An index passes no gradient to its rows, but the offsets that are read from them do.
        return Index.of(rows)._replace(rows=rows)

    def _search_everywhere(
        self, queries: Array, k: int, use: Use, hidden: Array | None, groups: int
    ) -> Any:
        batch, rows, columns, width = queries.shape
        index = self._index() if self._described is None else self._described
        bank = index.rows
        k = min(k, len(bank))

        def nearest(patches: Array, penalty: Array | None = None) -> Array:
            if not groups:
                return index.nearest(patches, k, penalty)
            table = kernels.with_lengths(bank.T, 0 if penalty is None else penalty)
            search = partial(kernels.nearest_rows, table, k=k, groups=groups)
            return kernels.map_pieces(search, patches, len(table), least=64)

        def nearest_unhidden(face: tuple[Array, Array]) -> Array:
            penalty = jnp.tile(HIDDEN_PENALTY * face[1], len(self._views)).repeat(rows * columns)
            return nearest(face[0].reshape(-1, width), penalty)

        def used(patches: Array, found: Array, faces: Array) -> Any:
            image, row, column = jnp.unravel_index(found, (len(self._details), rows, columns))
            matches = Matches(image, row * self.grid.stride, column * self.grid.stride)
            is_hidden = self._is_hidden(image, hidden, faces)
            return use(matches, bank[found] - patches[:, None], is_hidden)

        patches = queries.reshape(-1, width)
        found = (
            nearest(patches) if hidden is None else jax.lax.map(nearest_unhidden, (queries, hidden))
        )
        each = (
            patches,
            found.reshape(patches.shape[0], found.shape[-1]),
            jnp.arange(batch * rows * columns) // (rows * columns),
        )
        results = kernels.map_pieces(lambda some: used(*some), each, k * width)
        return jax.tree.map(lambda x: x.reshape(batch, rows, columns, *x.shape[1:]), results)

    def _search_nearby(
        self, queries: Array, k: int, use: Use, hidden: Array | None, groups: int
    ) -> Any:
        batch, width = len(queries), queries.shape[-1]
        images, moves = len(self._details), len(self._moves)
        is_whole = self._described is not None
        tiling = self._tiling(None if is_whole else kernels.tile_side(moves, images * width))
        penalty = None if hidden is None else HIDDEN_PENALTY * jnp.asarray(hidden, queries.dtype)

        def in_tile(tile: tuple[Array, Array]) -> Any:
            corner, patches = tile
            table = self._described if is_whole else self._table(corner, tiling)
            options = k, groups or moves**2 * images, penalty
            search = kernels.search_at_places(table, tiling.slots, patches, *options)

            def at_nodes(nodes: Array, corners: Array, slots: Array, patches: Array) -> Any:
                move, image = _split(search(nodes), images)
                top, left = (
                    start[:, None, None] + self._step * steps
                    for start, steps in zip(corners.T, _split(move, moves), strict=True)
                )
                rows = jax.vmap(partial(jnp.take, mode="clip"))(slots, move) * images + image
                is_hidden = self._is_hidden(image, hidden, jnp.arange(batch))
                matches, rows, patches, is_hidden = jax.tree.map(
                    lambda x: x.reshape(-1, x.shape[-1]),
                    (Matches(image, top, left), rows, patches, is_hidden),
                )
                results = use(matches, _offsets(table.rows, rows, patches), is_hidden)
                return jax.tree.map(lambda x: x.reshape(len(nodes), batch, *x.shape[1:]), results)

            each = jnp.arange(len(patches)), corner + tiling.nodes, tiling.slots, patches
            return kernels.map_pieces(lambda x: at_nodes(*x), each, batch * k * width)

        results = jax.lax.map(in_tile, (tiling.corners, tiling.split(queries)))
        return jax.tree.map(tiling.join, results)

    def _is_hidden(self, image: Array, hidden: Array | None, faces: Array) -> Array:
        """Return whether each match is hidden from the input face that it is for."""
        if hidden is None:
            return jnp.zeros_like(image, bool)
        return jnp.asarray(hidden)[faces[:, None], image % self.faces]

    def _tiling(self, most: int | None) -> Tiling:
        rows, columns = map(self.grid.count, self._features.shape[1:])
        whole = max(rows, columns) * len(self._moves)
        return Tiling((rows, columns), self.grid.stride, self._moves, most or whole)

    def _table(self, corner: Array, tiling: Tiling) -> kernels.Places:
        """Return the features at each of a tile's places."""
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
            return kernels.with_lengths(features).reshape(*windows.shape[1:], -1)

        places = jnp.asarray(reads.reshape(-1, len(taps) ** 2), jnp.int32)
        floats = 2 * pixels.shape[1] * len(taps) ** 2
        return kernels.Places.of(kernels.map_pieces(describe, places, floats))


@kernels.materialise
def _offsets(table: Array, rows: Int[Array, "batch k"], queries: Float[Array, "batch d"]) -> Array:
    table = table.reshape(-1, table.shape[-1])
    return table.at[rows, : queries.shape[1]].get(mode="clip") - queries[:, None]


def _split(numbers: Array, base: int) -> tuple[Array, Array]:
    """Return `divmod` of numbers that are not negative, without its care for those that are."""
    quotient = jax.lax.div(numbers, jnp.asarray(base, numbers.dtype))
    return quotient, numbers - base * quotient
