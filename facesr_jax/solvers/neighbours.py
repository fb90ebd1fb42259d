"""Exact nearest neighbours, in bounded memory and mostly without comparing whole rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax import kernels
from facesr_jax.kernels import compiled, einsum, top_k

_AXES = 14
_SAMPLED_ROWS = 2048
_MOST_PENALTY = 1e30
# The squared length of a row that is not finite, or that is so long that products would overflow.
_FAR = 1e31


@compiled
def nearest(
    queries: Float[Array, "q d"],
    bank: Float[Array, "n d"],
    k: int,
    *,
    penalty: Float[Array, " n"] | None = None,
) -> Int[Array, "q k"]:
    """Return each query's `k` nearest rows of `bank`, by squared distance plus `penalty`.

    A row or a penalty that holds NaN counts as infinitely far. A query that does gets any rows.
    """
    return Index.of(bank).nearest(queries, k, penalty)


class Index(NamedTuple):
    """A bank, and a sketch of each row: its leading principal components and the rest's length.

    Two sketches are never further apart than their rows. So the sketches pick a shortlist, and
    once its k-th nearest row is nearer than the last sketch on it, no other row can be nearer.
    Where that fails whole rows pick one, and where even their products round too coarsely, every
    difference is taken. Products are about the bank's mean, where they round least.
    """

    rows: Float[Array, "n d"]
    centre: Float[Array, " d"]
    squares: Float[Array, " n"]
    axes: Float[Array, "axes d"]
    sketches: Float[Array, "n axes+1"]

    @staticmethod
    @compiled
    def of(bank: Float[Array, "n d"]) -> "Index":
        """Return the index of a bank, for any number of searches."""
        rows = jax.lax.stop_gradient(jnp.asarray(bank, jnp.result_type(bank, jnp.float32)))
        if rows.ndim != 2 or not rows.size:
            raise ValueError(f"the bank must have the shape [rows, width], not {rows.shape}")
        sample = rows[:: -(-len(rows) // _SAMPLED_ROWS)]
        is_near = jnp.sum(sample**2, axis=1, keepdims=True) < _FAR
        centre = jnp.where(is_near, sample, 0).sum(axis=0) / jnp.maximum(is_near.sum(), 1)
        axes = _principal_axes(jnp.where(is_near, sample - centre, 0))
        squares, sketches = kernels.map_pieces(
            lambda some: _sketch(some - centre, axes), rows, 4 * rows.shape[1]
        )
        return Index(rows, centre, squares, axes, sketches)

    @compiled
    def nearest(
        self, queries: Float[Array, "q d"], k: int, penalty: Float[Array, " n"] | None = None
    ) -> Int[Array, "q k"]:
        """Return each query's `k` nearest rows, nearest first."""
        count, width = self.rows.shape
        if not 1 <= k <= count:
            raise ValueError(f"k must be from 1 to the bank's {count} rows, not {k}")
        queries = jax.lax.stop_gradient(jnp.asarray(queries, self.rows.dtype))
        if queries.shape[1:] != (width,):
            raise ValueError(f"queries must have the shape [n, {width}], not {queries.shape}")
        extra = jnp.zeros_like(self.squares) + (0 if penalty is None else penalty)
        extra = jnp.nan_to_num(extra, nan=_MOST_PENALTY).clip(-_MOST_PENALTY, _MOST_PENALTY)
        # Taking off an infinite one would round every distance away.
        extra -= extra.min(where=extra > -_MOST_PENALTY, initial=_MOST_PENALTY)
        search = _Search(*jax.lax.stop_gradient((self, extra.astype(self.rows.dtype))), k)
        sketches = [search.by_sketches] * kernels.is_worth_sketching(width, _AXES)
        ways = [*sketches, search.by_products] * kernels.is_worth_screening(count, search.listed)
        ways.append(search.by_differences)

        def answer(queries: Array) -> Array:
            found, unproven = ways[0](queries)
            for way in ways[1:]:
                found, unproven = kernels.map_some(way, queries, unproven, (found, unproven))
            return found

        return kernels.map_queries(answer, queries)


class _Search(NamedTuple):
    """Ways to find the nearest rows. Each also says which queries it may have got wrong."""

    bank: Index
    penalty: Float[Array, " n"]
    k: int

    @property
    def listed(self) -> int:
        return 2 * self.k + 4

    def by_sketches(self, queries: Array) -> tuple[Array, Array]:
        squares, sketches = _sketch(queries - self.bank.centre, self.bank.axes)
        return self._by_shortlist(queries, squares, sketches, self.bank.sketches, 0)

    def by_products(self, queries: Array) -> tuple[Array, Array]:
        centred = queries - self.bank.centre
        squares = einsum("qd,qd->q", centred, centred)
        table, centre = self.bank.rows, self.bank.centre
        found, unproven = self._by_shortlist(queries, squares, centred, table, centre)
        # A NaN among the products hides the best of its block.
        return found, unproven | (self.bank.squares >= _FAR).any()

    def by_differences(self, queries: Array) -> tuple[Array, Array]:
        def best(query: Array) -> Array:
            distances = jnp.sum((self.bank.rows - query) ** 2, axis=1)
            return top_k(-_ordered(distances + self.penalty), self.k)

        found = kernels.map_pieces(jax.vmap(best), queries, self.bank.rows.size)
        return found.astype(jnp.int32), jnp.zeros(len(queries), bool)

    def _by_shortlist(
        self, queries: Array, squares: Array, keys: Array, table: Array, centre: Array | int
    ) -> tuple[Array, Array]:
        offsets = 0.5 * (self.bank.squares + self.penalty)
        scores, rows = kernels.best_rows(keys, table, centre, offsets, self.listed)

        def best(query: Array, rows: Array) -> tuple[Array, Array]:
            apart = jnp.take(self.bank.rows, rows, axis=0, mode="clip") - query
            distances = _ordered(einsum("nd,nd->n", apart, apart) + self.penalty[rows])
            order = top_k(-distances, self.k)
            return distances[order[-1]], rows[order].astype(jnp.int32)

        floats = self.listed * queries.shape[1]
        furthest, found = kernels.map_pieces(lambda x: jax.vmap(best)(*x), (queries, rows), floats)
        doubt = 4 * kernels.screening_error(squares) * (squares + furthest)
        nearest_unlisted = squares - 2 * scores[:, -1] - doubt
        is_near = squares + furthest < _FAR / 8
        return found, ~(is_near & (furthest <= jnp.maximum(nearest_unlisted, 0)))


def _ordered(distances: Array) -> Array:
    """Return distances with any NaN or infinity as the greatest number, which sorts last."""
    most = jnp.finfo(distances.dtype).max
    return jnp.where(distances < most, distances, most)


def _sketch(rows: Array, axes: Array) -> tuple[Array, Array]:
    """Return the rows' squared lengths, and their sketches."""
    squares, leading = einsum("nd,nd->n", rows, rows), einsum("nd,da->na", rows, axes.T)
    rest = jnp.maximum(squares - einsum("na,na->n", leading, leading), 0)
    rest += 8 * jnp.finfo(squares.dtype).eps * squares
    sketches, is_near = jnp.hstack([leading, jnp.sqrt(rest)[:, None]]), squares < _FAR
    return jnp.where(is_near, squares, _FAR), jnp.where(is_near[:, None], sketches, 0)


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
