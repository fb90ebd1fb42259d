"""Exact nearest neighbours, in bounded memory and mostly without comparing whole rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.chunks import chunk_size, map_chunks
from facesr_jax.numerics import einsum
from facesr_jax.solvers.selection import top_k

_AXES = 14
_SAMPLED_ROWS = 2048
_BLOCK = 32
_MOST_QUERIES = 1024
_DOUBTS_AT_ONCE = 64


def nearest(
    queries: Float[Array, "q d"],
    bank: Float[Array, "n d"],
    k: int,
    *,
    penalty: Float[Array, " n"] | None = None,
) -> Int[Array, "q k"]:
    """Return each query's `k` nearest rows of `bank`, by squared distance plus `penalty`."""
    return Index.of(bank).nearest(queries, k, penalty)


class Index(NamedTuple):
    """A bank, and a sketch of each row: its leading principal components and the rest's length.

    Two sketches never have a smaller product than their rows. So the sketches pick a shortlist,
    and once its k-th best row beats the last sketch on it, no other row can be nearer.
    """

    rows: Float[Array, "n d"]
    squares: Float[Array, " n"]
    axes: Float[Array, "axes d"]
    sketches: Float[Array, "n axes+1"]

    @staticmethod
    def of(bank: Float[Array, "n d"]) -> "Index":
        """Return the index of a bank, for any number of searches."""
        rows = jax.lax.stop_gradient(jnp.asarray(bank))
        axes = _principal_axes(rows[:: -(-len(rows) // _SAMPLED_ROWS)])
        squares = einsum("nd,nd->n", rows, rows)
        return Index(rows, squares, axes, _sketch(rows, squares, axes))

    def nearest(
        self, queries: Float[Array, "q d"], k: int, penalty: Float[Array, " n"] | None = None
    ) -> Int[Array, "q k"]:
        """Return each query's `k` nearest rows, nearest first."""
        queries = jax.lax.stop_gradient(jnp.asarray(queries))
        offsets = jax.lax.stop_gradient(0.5 * (self.squares + (0 if penalty is None else penalty)))
        listed = 2 * k + 4

        def search(queries: Array) -> Array:
            if self.rows.shape[1] <= 2 * _AXES or len(self.rows) <= listed * _BLOCK:
                return _best_rows(queries, self.rows, offsets, k)[1]
            return self._settle(queries, offsets, *self._shortlist(queries, offsets, k, listed))

        return map_chunks(search, queries, _MOST_QUERIES)

    def _shortlist(
        self, queries: Array, offsets: Array, k: int, listed: int
    ) -> tuple[Array, Array]:
        """Return the best of the rows with the best sketches, and which queries that may fail."""
        squares = einsum("qd,qd->q", queries, queries)
        sketches = _sketch(queries, squares, self.axes)
        bounds, rows = _best_rows(sketches, self.sketches, offsets, listed)
        scores, found = _best_among(queries, self.rows, offsets, rows, k)
        return found, scores[:, -1] < bounds[:, -1] - _rounding(squares)

    def _settle(self, queries: Array, offsets: Array, found: Array, doubtful: Array) -> Array:
        """Compare the doubtful queries with every whole row."""
        size = min(_DOUBTS_AT_ONCE, len(queries))

        def settle_some(state: tuple[Array, Array]) -> tuple[Array, Array]:
            found, doubtful = state
            some = jnp.nonzero(doubtful, size=size, fill_value=doubtful.argmax())[0]
            exact = _best_rows(queries[some], self.rows, offsets, found.shape[1])[1]
            return found.at[some].set(exact), doubtful.at[some].set(False)

        return jax.lax.while_loop(lambda state: state[1].any(), settle_some, (found, doubtful))[0]


def _best_rows(queries: Array, table: Array, offsets: Array, k: int) -> tuple[Array, Array]:
    """Return the `k` largest of query · row - offset for each query, and their rows.

    The table is scored a tile at a time, and only each block's best score is kept. The k best
    blocks hold the k best rows, and are then scored again.
    """
    blocks = -(-len(table) // _BLOCK)
    tiles = -(-blocks // chunk_size(_BLOCK * max(len(queries), 4 * table.shape[1])))
    width = -(-blocks // (8 * tiles)) * 8  # whole vectors
    places = jnp.arange(width * _BLOCK, dtype=jnp.int32).reshape(width, _BLOCK)
    extended = jnp.hstack([queries, -jnp.ones_like(queries[:, :1])])

    def block_maxima(start: Array) -> Array:
        rows = start + places.T.ravel()
        # With the offsets as a column, the product and the maximum fuse.
        column = jnp.take(offsets, rows, fill_value=1e30)[:, None]
        tile = jnp.hstack([jnp.take(table, rows, axis=0, mode="clip"), column])
        return einsum("qd,nd->qn", extended, tile).reshape(len(queries), _BLOCK, width).max(axis=1)

    maxima = jax.lax.map(block_maxima, places.size * jnp.arange(tiles, dtype=jnp.int32))
    winners = top_k(maxima.swapaxes(0, 1).reshape(len(queries), -1), min(k, blocks))
    members = winners[..., None] * _BLOCK + places[0]
    return _best_among(queries, table, offsets, members.reshape(len(queries), -1), k)


def _best_among(
    queries: Array, table: Array, offsets: Array, rows: Int[Array, "q some"], k: int
) -> tuple[Array, Array]:
    def best(query: Array, rows: Array) -> tuple[Array, Array]:
        scores = einsum("nd,d->n", jnp.take(table, rows, axis=0, mode="clip"), query)
        scores -= jnp.take(offsets, rows, fill_value=jnp.inf)
        order = top_k(scores, k)
        return scores[order], rows[order]

    size = chunk_size(rows.shape[1] * table.shape[1])
    return map_chunks(lambda part: jax.vmap(best)(*part), (queries, rows), size)


def _sketch(rows: Array, squares: Array, axes: Array) -> Array:
    leading = einsum("nd,da->na", rows, axes.T)
    rest = jnp.maximum(squares - einsum("na,na->n", leading, leading), 0) + _rounding(squares)
    return jnp.hstack([leading, jnp.sqrt(rest)[:, None]])


def _rounding(squares: Array) -> Array:
    return 8 * jnp.finfo(squares.dtype).eps * squares


def _principal_axes(rows: Float[Array, "n d"]) -> Float[Array, "axes d"]:
    """Return orthonormal rows near the principal axes; zeros if the data have too few."""
    moments = einsum("ni,nj->ij", rows, rows)
    moments /= jnp.trace(moments) + 1e-30

    def add_axis(number: Array, axes: Array) -> Array:
        def unit(x: Array) -> Array:
            length = jnp.linalg.norm(x)
            return jnp.where(length > 1e-6, x / length, 0)

        def deflated(x: Array) -> Array:
            return unit(x - einsum("a,ad->d", einsum("ad,d->a", axes, x), axes))

        start = jnp.cos((1.0 + number) * jnp.arange(len(moments), dtype=rows.dtype) ** 2)
        axis = jax.lax.fori_loop(0, 8, lambda _, x: deflated(einsum("ij,j->i", moments, x)), start)
        return axes.at[number].set(deflated(axis))

    return jax.lax.fori_loop(0, _AXES, add_axis, jnp.zeros((_AXES, len(moments)), rows.dtype))
