"""Find the training patches that look like each patch of an image, and fetch them."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from facesr_jax.chunks import chunk_size, map_chunks
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.linear import einsum
from facesr_jax.ops.patches import Grid, extract, flat_offsets, tap_sums
from facesr_jax.solvers.selection import group_winners, nearest, top_k

# Added to the squared distance of a hidden face's patches. Finite, so that sums stay defined.
HIDDEN_PENALTY = 1e9


class Matches(NamedTuple):
    """Where matched patches lie: an image of the bank, and a corner in its padded frame."""

    image: Int[Array, "*shape k"]
    top: Int[Array, "*shape k"]
    left: Int[Array, "*shape k"]


class Bank:
    """Pairs of training images, laid out for searching one and reading patches of both.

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
    ) -> None:
        chex.assert_equal_shape([features, details], exception_type=ValueError)
        self.faces, self.grid, self.step = len(features), grid, degradation.scale
        self.radius = radius = None if radius is None else radius * degradation.scale
        emphasis = np.exp(-focus * np.linspace(-1, 1, len(grid.taps)) ** 2)
        self._emphasis = (emphasis / emphasis.mean()).astype(features.dtype)
        self._scales = np.sqrt(np.outer(self._emphasis, self._emphasis)).ravel()
        features, details, gap = jnp.asarray(features), jnp.asarray(details), grid.spacing

        def prepare(image: Array) -> tuple[Array, Array, Array]:
            pair = jnp.stack([features[image % self.faces], details[image % self.faces]])
            feature, detail = jnp.where(image < self.faces, pair, degradation.mirror(pair))
            # Each phase of the spacing becomes its own image, so a patch's taps are contiguous.
            padded = grid.pad(feature, radius or 0)
            padded = jnp.pad(padded, [(0, -size % gap) for size in padded.shape])
            phases = padded.reshape(len(padded) // gap, gap, -1, gap).transpose(1, 3, 0, 2)
            return feature, phases, grid.plain.pad(detail, radius or 0)

        # In chunks, since a whole copy of a large bank for each step would fill the memory.
        images, size = jnp.arange(self.faces * (1 + mirror)), chunk_size(8 * features[0].size)
        size = max(n for n in range(1, min(size, len(images)) + 1) if len(images) % n == 0)
        self._features, self._phases, self._details = jax.lax.map(prepare, images, batch_size=size)

    @staticmethod
    def floats(grid: Grid, shape: tuple[int, int], faces: int, radius: int | None, k: int) -> int:
        """Return the size of the largest array that a search and its results need."""
        nodes, width = grid.count(shape[0]) * grid.count(shape[1]), len(grid.taps) ** 2
        searched = faces * (nodes if radius is None else (2 * radius + 1) ** 2) * width
        return max(searched, nodes * k * (width + grid.patch**2), nodes * width**2)

    def queries(self, images: Float[Array, "batch H W"]) -> Float[Array, "batch R C d"]:
        """Return the patches of feature images, as they are compared."""
        patches = extract(images, self.grid)
        return patches.reshape(*patches.shape[:3], -1) * self._scales

    def search(
        self,
        queries: Float[Array, "batch R C d"],
        k: int,
        hidden: Bool[Array, "batch faces"] | None,
        *,
        exact: bool = True,
    ) -> Matches:
        """Return each query's `k` nearest patches, or as many as there are.

        Without `exact`, a window's candidates are dealt into `k` groups and the nearest of each
        is taken, which is much faster for large `k`.
        """
        queries = jax.lax.stop_gradient(queries)
        copies = len(self._features) // self.faces
        penalty = None if hidden is None else jnp.tile(hidden * HIDDEN_PENALTY, copies)
        if self.radius is None:
            return self._search_everywhere(queries, k, penalty)
        return self._search_nearby(queries, k, penalty, self.radius, exact)

    def owners(self, matches: Matches) -> Int[Array, "*shape k"]:
        """Return the training face that each match comes from."""
        return matches.image % self.faces

    def features(self, matches: Matches) -> Float[Array, "*shape k d"]:
        """Return the matched patches as they were compared."""
        taps, step = self.grid.taps, self.grid.spacing
        top, left = matches.top + taps[0].item(), matches.left + taps[0].item()
        corners = (matches.image, top % step, left % step, top // step, left // step)
        return _squares(self._phases, corners, len(taps)).reshape(*top.shape, -1) * self._scales

    def details(self, matches: Matches) -> Float[Array, "*shape k p p"]:
        """Return the detail that belongs to each matched patch."""
        return _squares(self._details, matches, self.grid.patch)

    def _search_everywhere(self, queries: Array, k: int, penalty: Array | None) -> Matches:
        _, rows, columns, width = queries.shape
        bank = self.queries(self._features).reshape(-1, width)

        def search(face: tuple[Array, Array | None]) -> Array:
            patches, barred = face
            barred = None if barred is None else jnp.repeat(barred, rows * columns)
            return nearest(patches.reshape(-1, width), bank, min(k, len(bank)), penalty=barred)

        found = jax.lax.map(search, (queries, penalty)).reshape(*queries.shape[:3], -1)
        image, row, column = jnp.unravel_index(found, (len(self._features), rows, columns))
        return Matches(image, row * self.grid.stride, column * self.grid.stride)

    def _search_nearby(
        self, queries: Array, k: int, penalty: Array | None, radius: int, exact: bool
    ) -> Matches:
        batch, rows, columns, width = queries.shape
        images, line = len(self._features), 2 * self._phases.shape[-1] * self.grid.spacing
        moves = np.arange(0, 2 * radius + 1, self.step)
        count = len(moves) ** 2 * images
        table, taps = self._table(), self.grid.taps
        reads = np.append(flat_offsets(taps, taps, line), line // 2)[:, None] + flat_offsets(
            moves, moves, line
        )
        queries = jnp.pad(
            queries.reshape(batch, -1, width) * self._scales,
            ((0, 0), (0, 0), (0, 1)),
            constant_values=-0.5,
        )
        barred = 0 if penalty is None else jnp.tile(0.5 * penalty, len(moves) ** 2)

        def search(node: tuple[Array, Array]) -> Array:
            corner, patches = node
            bank = jnp.take(table, corner + reads, axis=0, mode="clip").reshape(-1, count)
            scores = einsum("bd,dn->bn", patches, bank) - barred
            return (
                top_k(scores, min(k, count)) if exact else group_winners(scores, min(k, count))[1]
            )

        corners = flat_offsets(np.arange(rows), np.arange(columns), line) * self.grid.stride
        nodes = (jnp.asarray(corners), queries.swapaxes(0, 1))
        found = map_chunks(jax.vmap(search), nodes, chunk_size(count * (batch + width)))
        found = found.swapaxes(0, 1).reshape(batch, rows, columns, -1)
        down, across, image = jnp.unravel_index(found, (len(moves), len(moves), images))
        top = jnp.arange(rows)[:, None, None] * self.grid.stride + down * self.step
        left = jnp.arange(columns)[:, None] * self.grid.stride + across * self.step
        return Matches(image, top, left)

    def _table(self) -> Float[Array, "rows images"]:
        """Return each line of the features, then the squared length of the patch at each pixel.

        With the images on the last axis, a position's candidates are whole rows of this table,
        and with the lengths among them one product gives the whole score.
        """
        pixels, taps = jax.lax.stop_gradient(self._phases).transpose(3, 1, 4, 2, 0), self.grid.taps
        pixels = pixels.reshape(len(pixels) * self.grid.spacing, -1, len(self._phases))
        weights = self._emphasis.tolist()

        # A line at a time, since whole intermediate images would double the peak memory.
        def line(row: Array) -> Array:
            below = [pixels[jnp.minimum(row + tap, len(pixels) - 1)] for tap in taps.tolist()]
            squares = [weight * x**2 for weight, x in zip(weights, below, strict=True)]
            lengths = tap_sums(sum(squares[1:], squares[0]), taps, weights)
            return jnp.concatenate([pixels[row], lengths])

        return jax.lax.map(line, jnp.arange(len(pixels))).reshape(-1, pixels.shape[-1])


def _squares(images: Array, corners: tuple[Array, ...], side: int) -> Array:
    """Return the squares of the last two axes that start at `corners`, one index an axis."""
    sizes = (1,) * (images.ndim - 2) + (side, side)
    starts = jnp.stack(corners, axis=-1).reshape(-1, images.ndim)
    squares = jax.vmap(
        lambda start: jax.lax.dynamic_slice(images, start, sizes, allow_negative_indices=False)
    )(starts)
    return squares.reshape(*corners[0].shape, side, side)
