"""Exact top-k and nearest neighbours in bounded memory."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.chunks import chunk_size, map_chunks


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
    """Return each query's `k` nearest rows of `bank`, by squared distance plus `penalty`."""
    queries, bank = jax.lax.stop_gradient((queries, bank))
    offset = 0.5 * (jnp.sum(bank**2, axis=1) + (0 if penalty is None else penalty))
    columns = bank.T

    def search(chunk: Array) -> Array:
        return top_k(jnp.matmul(chunk, columns, precision="highest") - offset, k)

    return map_chunks(search, queries, chunk_size(len(bank), least=48))
