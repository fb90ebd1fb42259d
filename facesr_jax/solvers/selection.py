"""Pick the best scores without sorting them all."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.numerics import greatest, once

_LONGEST_WRITTEN_OUT = 32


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


def group_winners(
    scores: Float[Array, "n columns"], groups: int, key: Callable[[Array], Array] = jnp.asarray
) -> tuple[Array, Array]:
    """Deal the rows evenly into groups, and return each group's best score and row in each column.

    It is a stand-in for `top_k` that sorts nothing. Each score's last few bits are overwritten
    with its place in the group, so one vectorised maximum finds both; near ties go either way.
    Scores pass through `key` as they are read.
    """
    count, columns = scores.shape
    integer = jnp.dtype(f"int{8 * scores.dtype.itemsize}")
    # The first round takes a number that divides the rows, so that it needs no padded copy.
    fan = max(n for n in range(1, min(count // groups, _LONGEST_WRITTEN_OUT) + 1) if count % n == 0)
    left = count // fan
    depth = -(-left // groups)
    mask = 2 ** (fan * depth - 1).bit_length() - 1

    def first_round(parts: Array) -> Array:
        tagged = ((key(parts[n]).view(integer) & ~mask) | n for n in range(fan))
        return greatest(bits.view(scores.dtype) for bits in tagged)

    def second_round(best: Array) -> Array:
        spare = (0, (depth * groups - left) * columns)
        bits = jnp.pad(best, spare, constant_values=-(2.0**100)).reshape(depth, -1).view(integer)
        tagged = (bits + fan * jnp.arange(depth, dtype=integer)[:, None]).view(scores.dtype)
        return greatest(tagged) if depth <= _LONGEST_WRITTEN_OUT else tagged.max(axis=0)

    best = once(first_round, scores.reshape(fan, -1))
    best = (once(second_round, best) if depth > 1 else best).reshape(groups, columns)
    level, part = jnp.divmod((best.view(integer) & mask).astype(jnp.int32), fan)
    return best, part * left + level * groups + jnp.arange(groups, dtype=jnp.int32)[:, None]
