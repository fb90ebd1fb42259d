"""Choose the atoms that enter each Lasso's working set, without a sort."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from facesr_jax.chunks import chunk_size
from facesr_jax.numerics import einsum, once, total
from facesr_jax.solvers.selection import group_winners

_GROUPS = 32
LEAST_TILE = _GROUPS**2


def violators(
    dictionary: Array, residual: Array, in_use: Int[Array, "k signals"], part: Array, parts: int
) -> tuple[Float[Array, "groups signals"], Int[Array, "groups signals"]]:
    """Return the unused atom that correlates most with each residual, in each of some groups.

    Atoms are taken a tile at a time, so that their correlations stay in cache. An atom's group
    and part do not depend on the tiles, or answers would depend on the size of the batch.
    """
    count, columns, signals = len(dictionary), residual.T, jnp.arange(len(residual))
    groups = min(max(len(in_use), _GROUPS), count)
    span, unit = -(-count // (parts * groups)) * groups, groups * _GROUPS
    tiles = -(-span // (max(chunk_size(len(residual)) // unit, 1) * unit))
    tile = span if span < unit else -(-span // (tiles * unit)) * unit

    def with_tile(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        start = part * span + number * tile
        rows = start + jnp.arange(tile, dtype=jnp.int32)
        rows = jnp.where(rows < (part + 1) * span, rows, count)
        pull = einsum("nd,ds->ns", jnp.take(dictionary, rows, axis=0, fill_value=0), columns)
        taken = jnp.where(in_use >= start, in_use - start, tile)
        pull = pull.at[taken, signals].set(0, mode="drop")
        strengths, winners = group_winners(pull, groups, key=jnp.abs)
        found = strengths, jnp.minimum(start + winners, count - 1)
        return jax.tree.map(partial(jnp.where, strengths > best[0]), found, best)

    zeros = jnp.zeros((groups, len(residual)), residual.dtype)
    return jax.lax.fori_loop(jnp.int32(0), tiles, with_tile, (zeros, zeros.astype(jnp.int32)))


def deal(
    strengths: Float[Array, "groups signals"], atoms: Array, vacant: Bool[Array, "k signals"]
) -> tuple[Array, Array]:
    """Return a strength and an atom for each place, the n-th vacancy getting the n-th strongest.

    Ranks come from counting, which vectorises across signals where a sort does not.
    """
    groups, places = (jnp.arange(len(x))[:, None] for x in (strengths, vacant))

    def counts() -> tuple[Array, Array]:
        ahead = (
            jnp.where(n < groups, x >= strengths, x > strengths) for n, x in enumerate(strengths)
        )
        earlier = (is_vacant & (n < places) for n, is_vacant in enumerate(vacant))
        return total(map(jnp.int32, ahead)), total(map(jnp.int32, earlier))

    ranks, turns = once(counts)

    def dealt(values: Array) -> Array:
        return total(jnp.where(r == turns, v, 0) for r, v in zip(ranks, values, strict=True))

    return dealt(strengths), dealt(atoms)
