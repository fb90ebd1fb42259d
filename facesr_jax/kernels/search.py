"""The best products of queries with a large table, in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from facesr_jax.kernels.fusion import largest
from facesr_jax.kernels.loops import in_rounds
from facesr_jax.kernels.pieces import chunk_size, map_chunks, map_pieces
from facesr_jax.kernels.platforms import is_for_cpu
from facesr_jax.kernels.products import einsum, screening_products
from facesr_jax.kernels.selection import top_k

_BLOCK = 32
_MOST_QUERIES, _MOST_ACCELERATOR_QUERIES = 1024, 8192
_SOME_QUERIES = 64


def is_worth_screening(rows: int, k: int) -> bool:
    """Return whether `best_rows` finds `k` of so many rows sooner than a plain search."""
    return rows > k * _BLOCK


def is_worth_sketching(width: int, axes: int) -> bool:
    """Return whether shorter rows make `best_rows` faster. Tensor cores wait for memory anyway."""
    return width > 2 * axes and is_for_cpu()


def map_queries(search: Callable[[Array], Any], queries: Array) -> Any:
    """Return `search(queries)`, on as many at a time as `best_rows` does well."""
    return map_chunks(search, queries, _MOST_QUERIES if is_for_cpu() else _MOST_ACCELERATOR_QUERIES)


def map_some(
    search: Callable[[Array], Any],
    queries: Array,
    chosen: Bool[Array, " q"],
    others: Any,
    floats_each: int = 1,
) -> Any:
    """Return `search(queries)` where `chosen`, and `others` elsewhere, searching only those."""

    def once(_: Array, rows: Array, __: Any) -> tuple[Any, Array]:
        return search(queries[rows]), jnp.zeros(len(rows), bool)

    return in_rounds(once, others, min(_SOME_QUERIES, chunk_size(floats_each)), chosen)


def best_rows(
    queries: Array, table: Array, centre: Array | int, offsets: Array, k: int
) -> tuple[Array, Array]:
    """Return the `k` largest of query · (row - centre) - offset for each query, and their rows.

    The table is scored a tile at a time, and only each block's best score is kept. The k best
    blocks hold the k best rows, and are then scored again. Rows within
    `screening_error` of the last may be missed.
    """
    blocks = -(-len(table) // _BLOCK)
    tiles = -(-blocks // chunk_size(_BLOCK * max(len(queries), 4 * table.shape[1])))
    width = -(-blocks // (8 * tiles)) * 8  # whole vectors
    tiles = -(-blocks // width)
    places = jnp.arange(width * _BLOCK, dtype=jnp.int32).reshape(width, _BLOCK)
    extended = jnp.hstack([queries, -jnp.ones_like(queries[:, :1])])

    def block_maxima(start: Array) -> Array:
        rows = start + places.T.ravel()
        # With the offsets as a column, no pass over the scores has to take them off.
        column = jnp.take(offsets, rows, fill_value=1e32)[:, None]
        tile = jnp.hstack([jnp.take(table, rows, axis=0, mode="clip") - centre, column])
        scores = screening_products(extended, tile)
        if is_for_cpu():
            return largest(jnp.split(scores, _BLOCK, axis=1))
        return scores.reshape(len(queries), _BLOCK, width).max(axis=1)

    maxima = jax.lax.map(block_maxima, places.size * jnp.arange(tiles, dtype=jnp.int32))
    winners = top_k(maxima.swapaxes(0, 1).reshape(len(queries), -1), min(k, blocks))
    members = winners[..., None] * _BLOCK + places[0]

    def best(query: Array, rows: Array) -> tuple[Array, Array]:
        scores = einsum("nd,d->n", jnp.take(table, rows, axis=0, mode="clip") - centre, query)
        scores -= jnp.take(offsets, rows, fill_value=jnp.inf)
        order = top_k(scores, k)
        return scores[order], rows[order]

    members = members.reshape(len(queries), -1)
    floats = members.shape[1] * table.shape[1]
    return map_pieces(lambda part: jax.vmap(best)(*part), (queries, members), floats)
