"""The steps of a working-set Lasso, for signals that lie on the last axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from facesr_jax.kernels.fusion import add_up, materialise
from facesr_jax.kernels.pieces import chunk_size, map_chunks
from facesr_jax.kernels.platforms import is_for_cpu
from facesr_jax.kernels.products import einsum
from facesr_jax.kernels.selection import group_winners

_GROUPS = 32
# Signals are pooled in so many pieces, because each round's last piece is partly empty.
_PIECES = 32
_POOL_OF_AN_EXPORT = 1024
_LEAST_SIGNALS = 376
# With fewer in its Gram matrices or correlations, a step is over before the next can be launched.
_LEAST_ACCELERATOR_FLOATS = 2**24
_MOST_ATOMS_FOR_GRAM = 2048


def map_signals(solve: Callable[[Any], Any], signals: Any, size: int, width: int) -> Any:
    """Return `solve(signals)`, for working sets of `size` atoms that are each `width` long."""
    # Where the count is not known, a few signals would pay for the whole pool.
    is_known = not jax.export.is_symbolic_dim(jax.tree.leaves(signals)[0].shape[0])
    pool = _PIECES * _most_signals(size, width) if is_known else _POOL_OF_AN_EXPORT
    return map_chunks(solve, signals, pool)


def signals_at_once(count: int, size: int, width: int, atoms: int) -> int:
    """Return how many of `count` signals to take through a round together."""
    each = max(size**2, atoms // 6)
    least = _LEAST_SIGNALS if is_for_cpu() else _LEAST_ACCELERATOR_FLOATS // each
    return min(max(-(-count // _PIECES), least), _most_signals(size, width))


def _most_signals(size: int, width: int) -> int:
    return chunk_size(max(size**2, size * width // 4, _GROUPS**2), least=128)


def whole_gram(dictionary: Array, ridge: Array) -> Float[Array, "atoms atoms"] | None:
    """Return the Gram matrix plus the ridge, if it is small enough to be worth keeping."""
    if len(dictionary) > _MOST_ATOMS_FOR_GRAM:
        return None
    gram = einsum("id,jd->ij", dictionary, dictionary)
    return gram + ridge * jnp.eye(len(gram), dtype=gram.dtype)


@materialise
def gram_blocks(gram: Array, atoms: Int[Array, "k signals"]) -> Float[Array, "k k signals"]:
    """Return the rows and columns of a symmetric matrix that each signal's atoms name."""
    # Scattered reads are slow, so only one triangle is read, and then mirrored.
    first, second = np.triu_indices(len(atoms))
    places = np.zeros((len(atoms), len(atoms)), np.int32)
    places[first, second] = places[second, first] = np.arange(len(first))
    take = partial(jnp.take, axis=0, mode="clip")
    return take(materialise(take)(gram.ravel(), atoms[first] * len(gram) + atoms[second]), places)


def compact(x: Array) -> Array:
    """Return numbers up to 1 that are read many times: for an accelerator, in half the bytes."""
    return x if is_for_cpu() or x.dtype != jnp.float32 else x.astype(jnp.float16)


def small_products(
    matrices: Float[Array, "k k signals"],
    vectors: Float[Array, "k signals"],
    key: Callable[[Array], Array] = jnp.asarray,
) -> Float[Array, "k signals"]:
    """Return each signal's vector times its matrix, whose entries pass through `key` as read."""
    return add_up(key(matrices[k]) * vectors[k] for k in range(len(vectors)))


def violating_atoms(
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


@materialise
def interleave(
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
        return add_up(map(jnp.int32, ahead)), add_up(map(jnp.int32, earlier))

    ranks, turns = materialise(counts)()

    def placed(values: Array) -> Array:
        return add_up(jnp.where(r == turns, v, 0) for r, v in zip(ranks, values, strict=True))

    return placed(strengths), placed(atoms)
