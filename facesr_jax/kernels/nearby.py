"""The nearest rows of a table, for many queries that each look at a few of its places."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from facesr_jax.kernels.pieces import chunk_size, map_pieces
from facesr_jax.kernels.platforms import is_for_cpu
from facesr_jax.kernels.products import einsum, screening_products
from facesr_jax.kernels.selection import group_winners, top_k

Penalty = Float[Array, "batch period"] | None
"""Added to the squared distances, for rows that take turns with this period."""

# Up to here, reading the whole table for each face costs less than copying each node's rows.
_FEW_FACES = 8
_MOST_RING_FLOATS = 2**25
# Rows beyond the k wanted that an accelerator lists, for their exact distances to decide.
_SPARE = 6


def with_lengths(columns: Float[Array, "d n"], extra: Any = 0) -> Float[Array, "n d+2"]:
    """Return a table's rows: the features, their squared length plus `extra`, and a 1.

    One product then gives the whole squared distance.
    """
    lengths = einsum("d,dn->n", jnp.ones_like(columns[:, 0]), columns**2) + extra
    return jnp.vstack([columns, jax.lax.stop_gradient(lengths), jnp.ones_like(lengths)]).T


def nearest_rows(
    table: Float[Array, "n d+2"],
    queries: Float[Array, "batch d"],
    k: int,
    groups: int,
    penalty: Penalty = None,
) -> Int[Array, "batch k"]:
    """Return the `k` nearest of each group's nearest row. A group is every `groups`-th row."""
    table, extended = jax.lax.stop_gradient((table, _extended(queries)))
    if is_for_cpu() or groups >= len(table):
        return _winners(einsum("nd,bd->nb", table, extended), k, groups, penalty)
    # Writing and reading the scores is most of the time. Distances keep their order in few bits.
    brief = screening_products(table, extended).astype(jnp.bfloat16)
    listed = _winners(brief, k + _SPARE, groups, penalty)
    if listed.shape[1] <= k:
        return listed
    scores = jnp.sum(jnp.take(table, listed, axis=0, mode="clip") * extended[:, None], axis=-1)
    if penalty is not None:
        scores -= jnp.take_along_axis(penalty, listed % penalty.shape[1], axis=1)
    return jnp.take_along_axis(listed, top_k(scores, k), axis=1, mode="clip")


class Places(NamedTuple):
    """The rows of every image at some places, and the same as columns, for one face's speed."""

    rows: Float[Array, "places images d+2"]
    columns: Float[Array, "places d+2 images"]

    @staticmethod
    def of(rows: Array) -> "Places":
        """Return both layouts. Under `jit`, only the one that is read gets made."""
        return Places(rows, jax.lax.stop_gradient(rows).swapaxes(1, 2))


def search_at_places(
    table: Places,
    slots: Int[np.ndarray, "nodes moves"],
    queries: Float[Array, "nodes batch d"],
    k: int,
    groups: int,
    penalty: Penalty,
) -> Callable[[Int[Array, " some"]], Int[Array, "some batch k"]]:
    """Return a function that gives some nodes' `nearest_rows`, among the places in their slots."""
    table, queries = jax.lax.stop_gradient((table, queries))
    count, (_, batch, width) = slots.shape[1] * table.rows.shape[1], queries.shape
    ring = np.ptp(slots, axis=1).max() * np.bincount(slots.ravel()).max() * table.rows.shape[1]
    if batch <= _FEW_FACES and ring <= _MOST_RING_FLOATS:
        one_face = partial(_place_by_place, table.columns, slots, k, groups)
        faces = queries.swapaxes(0, 1), None if penalty is None else penalty[:, None]
        found = jax.lax.map(lambda face: one_face(*face), faces).swapaxes(0, 1)
        return lambda nodes: found[nodes]

    def at_node(node: Array) -> Array:
        rows = jnp.take(table.rows, jnp.asarray(slots)[node], axis=0, mode="clip")
        return nearest_rows(rows.reshape(count, -1), queries[node], k, groups, penalty)

    return lambda nodes: map_pieces(jax.vmap(at_node), nodes, count * (batch + width))


def _place_by_place(
    table: Array, slots: np.ndarray, k: int, groups: int, queries: Array, penalty: Penalty
) -> Int[Array, "nodes k"]:
    """Search for one face, reading each place once for all the nodes that look at it.

    Places are scored in batches, into a ring. A node chooses as soon as it has all its scores.
    """
    (places, _, images), extended = table.shape, _extended(queries)
    readers, turns = _grouped(slots.ravel(), places)
    lookers, each = jnp.asarray(readers // slots.shape[1]), readers.shape[1]
    size = min(chunk_size(2 * each * images), places)
    first, last = slots.min(axis=1) // size, slots.max(axis=1) // size
    due, ranks = _grouped(last, -(-places // size))
    depth = int((last - first).max()) + 1
    in_ring = jnp.asarray(slots % (depth * size) * each + turns.reshape(slots.shape))

    def with_places(ring: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        number, nodes = turn
        some = partial(jnp.take, indices=number * size + jnp.arange(size), axis=0, mode="clip")
        scores = einsum("pjd,pdn->pjn", extended[some(lookers)], some(table))
        ring = jax.lax.dynamic_update_index_in_dim(ring, scores, number % depth, 0)
        own = jnp.take(ring.reshape(-1, images), in_ring[nodes], axis=0, mode="clip")
        choose = jax.vmap(partial(_winners, k=k, groups=groups, penalty=penalty))
        return ring, choose(own.reshape(len(nodes), -1, 1))[:, 0]

    ring = jnp.zeros((depth, size, each, images), table.dtype)
    return jax.lax.scan(with_places, ring, (jnp.arange(len(due)), jnp.asarray(due)))[1][last, ranks]


def _grouped(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each key's positions, padded with zeros, and each position's rank among its key's."""
    order, ranks = np.argsort(keys, kind="stable"), np.empty_like(keys)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    positions = np.zeros((count, ranks.max() + 1), np.int32)
    positions[keys, ranks] = np.arange(len(keys))
    return positions, ranks


def _extended(queries: Array) -> Array:
    lengths = jnp.sum(queries**2, axis=-1, keepdims=True)
    return jnp.concatenate([2 * queries, -jnp.ones_like(lengths), -lengths], axis=-1)


def _winners(scores: Float[Array, "n batch"], k: int, groups: int, penalty: Penalty) -> Array:
    shape, scores = scores.shape, scores.astype(jnp.promote_types(scores.dtype, jnp.float32))
    if penalty is not None:
        scores = (scores.reshape(-1, *penalty.T.shape) - penalty.T).reshape(shape)
    best, rows = group_winners(scores, min(groups, len(scores)))
    if k >= len(rows):
        return rows.T
    return jnp.take_along_axis(rows.T, top_k(best.T, k), axis=1, mode="clip")
