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
from facesr_jax.kernels.scalar_loops import has_scalar_loops
from facesr_jax.kernels.selection import group_winners

_GROUPS = 32
_MOST_GROUP_DEPTH = 96
# Signals are pooled in so many pieces, because each round's last piece is partly empty.
_PIECES = 32
_POOL_OF_AN_EXPORT = 1024
# Signals that are solved in step are the lanes of each vector, so they need longer pieces.
_LEAST_ONE_BY_ONE, _LEAST_IN_STEP = 64, 376
# With fewer in its Gram matrices or correlations, a step is over before the next can be launched.
_LEAST_ACCELERATOR_FLOATS = 2**24
_FEW_ATOMS, _MOST_ATOMS_FOR_GRAM = 2048, 8192


def map_signals(solve: Callable[[Any], Any], signals: Any, size: int, width: int) -> Any:
    """Return `solve(signals)`, for working sets of `size` atoms that are each `width` long."""
    # Where the count is not known, a few signals would pay for the whole pool.
    is_known = not jax.export.is_symbolic_dim(jax.tree.leaves(signals)[0].shape[0])
    pool = _PIECES * _most_signals(size, width) if is_known else _POOL_OF_AN_EXPORT
    return map_chunks(solve, signals, pool)


def signals_at_once(count: int, size: int, width: int, atoms: int) -> int:
    """Return how many of `count` signals to take through a round together."""
    each = max(size**2, atoms // 6)
    least = _LEAST_ONE_BY_ONE if has_scalar_loops() else _LEAST_IN_STEP
    least = least if is_for_cpu() else _LEAST_ACCELERATOR_FLOATS // each
    return min(max(-(-count // _PIECES), least), _most_signals(size, width))


def _most_signals(size: int, width: int) -> int:
    return chunk_size(max(size**2, size * width // 4, _GROUPS**2), least=128)


def is_worth_a_gram(atoms: int, signals: int) -> bool:
    """Return whether to make a whole dictionary's Gram matrix for so many signals."""
    if jax.export.is_symbolic_dim(signals) or not is_for_cpu():
        return atoms <= _FEW_ATOMS
    return atoms <= min(max(_FEW_ATOMS, 8 * signals), _MOST_ATOMS_FOR_GRAM)


@materialise
def gram_blocks(gram: Array, atoms: Int[Array, "k signals"]) -> Float[Array, "k k signals"]:
    """Return the rows and columns of a symmetric matrix that each signal's atoms name."""
    if not is_for_cpu():
        return gram.at[atoms[:, None], atoms].get(mode="clip")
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
    matrices: Float[Array, "k k signals"], vectors: Float[Array, "k signals"]
) -> Float[Array, "k signals"]:
    """Return each signal's vector times its matrix."""
    return add_up(matrices[k] * vectors[k] for k in range(len(vectors)))


def violating_atoms(
    dictionary: Array,
    residual: Array,
    in_use: Int[Array, "k signals"],
    wanted: int,
    share: tuple[Any, Any],
    rescale: Callable[[Array, Array], Array] | None,
) -> tuple[Float[Array, "groups signals"], Int[Array, "groups signals"]]:
    """Return the unused atom that correlates most with each residual, in each of some groups.

    With `share` as (part, parts), only that part of the dictionary is looked through, a tile at a
    time so that its correlations stay in cache. `rescale` maps correlations and their atoms to what
    is compared. A group with no atom gives 0.
    """
    count, columns, signals = len(dictionary), residual.T, jnp.arange(len(residual))
    groups, (part, parts) = min(max(wanted, _GROUPS), count), share
    span = -(-count // (parts * groups)) * groups
    first = part * span
    most = _GROUPS if is_for_cpu() else min(chunk_size(groups * len(residual)), _MOST_GROUP_DEPTH)
    reach = span if isinstance(parts, int) else count
    tile = groups * -(-reach // (groups * -(-reach // (groups * most))))

    def with_tile(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        start = jnp.int32(first + number * tile)
        rows = start + jnp.arange(tile, dtype=jnp.int32)
        pull = einsum("nd,ds->ns", jnp.take(dictionary, rows, axis=0, mode="clip"), columns)
        if rescale:
            pull = rescale(pull, rows[:, None])
        taken = jnp.where(in_use >= start, in_use - start, tile)
        pull = pull.at[taken, signals].set(0, mode="drop")
        strengths, winners = group_winners(pull, groups, key=jnp.abs)
        found = strengths, start + winners
        is_better = (strengths > best[0] + 1e-30) & (found[1] < count)
        return jax.tree.map(partial(jnp.where, is_better), found, best)

    zeros = jnp.zeros((groups, len(residual)), residual.dtype)
    tiles = -(-span // tile)
    return jax.lax.fori_loop(0, tiles, with_tile, (zeros, zeros.astype(jnp.int32)))


def interleave(
    strengths: Float[Array, "groups signals"], atoms: Array, vacant: Bool[Array, "k signals"]
) -> tuple[Array, Array]:
    """Return a strength and an atom for each place, the n-th vacancy getting the n-th strongest."""
    turns = jnp.cumsum(vacant, axis=0) - vacant
    if has_scalar_loops():
        # Asked for all that it is given, `top_k` would be a sort, which takes three times as long.
        spare = jnp.pad(strengths.T, ((0, 0), (0, 1)), constant_values=-1)
        order = jax.lax.top_k(spare, len(strengths))[1].T
        ranked = (jnp.take_along_axis(x, order, axis=0) for x in (strengths, atoms))
        first, second = (jnp.take_along_axis(x, turns, axis=0, fill_value=0) for x in ranked)
        return first, second
    # Ranks come from counting, which fuses where a sort does not.
    groups = jnp.arange(len(strengths))[:, None]

    def counted() -> Array:
        return add_up(
            jnp.int32(jnp.where(n < groups, x >= strengths, x > strengths))
            for n, x in enumerate(strengths)
        )

    def placed(values: Array) -> Array:
        return add_up(jnp.where(r == turns, v, 0) for r, v in zip(ranks, values, strict=True))

    ranks = materialise(counted)()
    return materialise(lambda: (placed(strengths), placed(atoms)))()
