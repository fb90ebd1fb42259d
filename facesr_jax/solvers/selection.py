"""Exact top-k and nearest neighbours in bounded memory."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.chunks import chunk_size, map_chunks

_BLOCK = 32
_MOST_QUERIES = 1024


def top_k(scores: Float[Array, "*batch n"], k: int) -> Int[Array, "*batch k"]:
    """Return the indices of the `k` largest scores, best first.

    The k best scores lie in the k blocks with the largest maxima, so only those are sorted.
    A block takes every so-many-th score, which lets the maxima use vector instructions.
    """
    *batch, count = scores.shape
    depth = int(math.sqrt(count / k / 2))
    if depth < 3:
        return jax.lax.top_k(scores, k)[1]
    # A depth that divides the count saves a padded copy of the scores.
    depth = next((d for d in range(depth, depth // 2, -1) if count % d == 0), depth)
    blocks = -(-count // depth)
    widths = [(0, 0)] * len(batch) + [(0, blocks * depth - count)]
    scores = jnp.pad(scores, widths, constant_values=-jnp.inf)
    winners = jax.lax.top_k(scores.reshape(*batch, depth, blocks).max(axis=-2), k)[1]
    members = (winners[..., None, :] + blocks * jnp.arange(depth)[:, None]).reshape(*batch, -1)
    best = jax.lax.top_k(jnp.take_along_axis(scores, members, axis=-1, mode="clip"), k)[1]
    return jnp.take_along_axis(members, best, axis=-1, mode="clip")


def group_winners(scores: Float[Array, "*batch n"], groups: int) -> tuple[Array, Array]:
    """Return the best score and its index in each group of every `groups`-th score.

    It is a stand-in for `top_k` that sorts nothing. Each score's last few bits are overwritten
    with its place in the group, so one vectorised maximum finds both; near ties go either way.
    """
    *batch, count = scores.shape
    depth = -(-count // groups)
    integer = jnp.dtype(f"int{8 * scores.dtype.itemsize}")
    mask = 2 ** (depth - 1).bit_length() - 1
    widths = [(0, 0)] * len(batch) + [(0, depth * groups - count)]
    bits = (
        jnp.pad(scores, widths, constant_values=-1e30).reshape(*batch, depth, groups).view(integer)
    )
    tagged = (bits & ~mask) | jnp.arange(depth, dtype=integer)[:, None]
    best = tagged.view(scores.dtype).max(axis=-2)
    place = (best.view(integer) & mask).astype(jnp.int32)
    return best, place * groups + jnp.arange(groups, dtype=jnp.int32)


def nearest(
    queries: Float[Array, "q d"],
    bank: Float[Array, "n d"],
    k: int,
    *,
    penalty: Float[Array, " n"] | None = None,
) -> Int[Array, "q k"]:
    """Return each query's `k` nearest rows of `bank`, by squared distance plus `penalty`.

    The bank is scored a tile at a time, and only each block's best score is kept. The k best
    blocks hold the k nearest rows, and are then scored again.
    """
    queries, bank = jax.lax.stop_gradient((jnp.asarray(queries), jnp.asarray(bank)))
    offsets = 0.5 * (jnp.sum(bank**2, axis=1) + (0 if penalty is None else penalty))
    at_once = min(len(queries), _MOST_QUERIES)
    blocks = min(chunk_size(2 * at_once * _BLOCK), -(-len(bank) // _BLOCK))
    blocks = 2 ** (blocks.bit_length() - 1)
    spare = -len(bank) % (blocks * _BLOCK)
    bank = jnp.pad(bank, ((0, spare), (0, 0))).reshape(-1, _BLOCK, bank.shape[1])
    offsets = jnp.pad(offsets, (0, spare), constant_values=jnp.inf).reshape(-1, _BLOCK)

    def block_maxima(chunk: Array) -> Array:
        columns = chunk.T

        def tile(part: tuple[Array, Array]) -> Array:
            rows, offset = part
            scores = jnp.matmul(rows.reshape(blocks * _BLOCK, -1), columns, precision="highest")
            scores = scores.reshape(blocks, _BLOCK, -1)
            return functools.reduce(
                jnp.maximum, (scores[:, n] - offset[:, n, None] for n in range(_BLOCK))
            )

        tiles = jax.tree.map(lambda x: x.reshape(-1, blocks, *x.shape[1:]), (bank, offsets))
        return jax.lax.map(tile, tiles).reshape(len(bank), -1).T

    def best_rows(query: Array, winners: Array) -> Array:
        scores = jnp.einsum("kbd,d->kb", bank[winners], query, precision="highest")
        best = jax.lax.top_k((scores - offsets[winners]).ravel(), k)[1]
        return winners[best // _BLOCK] * _BLOCK + best % _BLOCK

    def search(chunk: Array) -> Array:
        winners = top_k(block_maxima(chunk), min(k, len(bank)))
        size = chunk_size(4 * k * bank[0].size)
        return map_chunks(lambda part: jax.vmap(best_rows)(*part), (chunk, winners), size)

    return map_chunks(search, queries, _MOST_QUERIES)
