"""Pick the best scores without sorting them all."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.kernels.compiling import compiled
from facesr_jax.kernels.fusion import largest, materialise

_LONGEST_WRITTEN_OUT = 32


@compiled
def top_k(scores: Float[Array, "*batch n"], k: int) -> Int[Array, "*batch k"]:
    """Return the indices of the `k` largest scores, best first.

    The k best scores lie in the k blocks with the largest maxima, so only those are sorted.
    A block takes every so-many-th score, which lets the maxima use vector instructions.
    """
    *batch, count = scores.shape
    if not 1 <= k <= count:
        raise ValueError(f"k must be from 1 to the {count} scores, not {k}")
    depth = int(math.sqrt(count / k / 2))
    if depth < 3 or not jnp.issubdtype(scores.dtype, jnp.floating):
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


def group_winners(
    scores: Float[Array, "n columns"], groups: int, key: Callable[[Array], Array] = jnp.asarray
) -> tuple[Array, Array]:
    """Return the best score and its row in each column, for each group of every `groups`-th row.

    It is a stand-in for `top_k` that sorts nothing. Each score's last few bits are overwritten
    with its place in the group, so one vectorised maximum finds both; near ties go either way.
    Scores pass through `key` as they are read.
    """
    count, columns = scores.shape
    integer, width = jnp.dtype(f"int{8 * scores.dtype.itemsize}"), groups * columns
    places, mask = count // groups, 2 ** ((count - 1) // groups).bit_length() - 1
    # A first round takes what divides evenly, so only the few rows left over need padding.
    depth = -(-places // _LONGEST_WRITTEN_OUT)
    even = places // depth * depth

    def tagged(flat: Array, first: int) -> Array:
        bits = flat.reshape(-1, width).view(integer)
        tags = jnp.arange(first, first + len(bits), dtype=integer)[:, None]
        return ((bits & ~mask) | tags).view(scores.dtype)

    def first_round(flat: Array) -> Array:
        starts = range(0, even, depth)
        return largest(tagged(key(flat[n * width : (n + depth) * width]), n) for n in starts)

    def second_round(best: Array, left_over: Array) -> Array:
        padded = jnp.pad(key(left_over), (0, -len(left_over) % width), constant_values=-(2.0**100))
        best = jnp.concatenate([best, tagged(padded, even)])
        return largest(best) if len(best) <= _LONGEST_WRITTEN_OUT else best.max(axis=0)

    best = materialise(first_round)(scores.ravel())
    if count > even * groups or depth > 1:
        best = materialise(second_round)(best, scores[even * groups :].ravel())
    best = best.reshape(groups, columns)
    place = (best.view(integer) & mask).astype(jnp.int32)
    return best, place * groups + jnp.arange(groups, dtype=jnp.int32)[:, None]


def prime_at_most(number: int) -> int:
    """Return a count of groups that shares no factor with whatever period the rows repeat in."""
    primes = (n for n in range(number, 1, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    return next(primes, number)
