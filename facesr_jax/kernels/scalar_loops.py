"""Loops over one small problem at a time, which XLA compiles for a CPU as one piece of code.

Such code spends nothing on launches or on padding, and its data stay in the nearest cache. It must
hold no product, scatter, sort or long reduction, for which XLA calls other code; the functions here
stand in for those.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Float, Int

from facesr_jax.kernels.fusion import add_up
from facesr_jax.kernels.platforms import is_for_cpu

BLOCK = 64
"""Every vector's length is a multiple of this. A shorter loop would not be vectorised."""

_LANES = 16
_ROWS_AT_ONCE = 4

_is_allowed = jax.make_user_context(True)


def has_scalar_loops() -> bool:
    """Return whether problems are best solved one at a time, and not all in step."""
    # XLA cannot split such a kernel among devices, so each must be given its own problems.
    is_alone = jax.local_device_count() == 1 or jax.sharding.get_abstract_mesh().are_all_axes_manual
    return is_for_cpu() and is_alone and _is_allowed.value


def without_scalar_loops() -> AbstractContextManager[Any]:
    """Solve problems in step, on a CPU too."""
    return _is_allowed(False)


def as_one_kernel[T](function: Callable[..., T]) -> Callable[..., T]:
    """Return a function of arrays, marked as XLA marks the small loops that it compiles whole."""
    barrier = jax.lax.optimization_barrier
    kernel = jax.jit(lambda *arguments: barrier((function(*arguments), arguments)))

    @jax.custom_batching.sequential_vmap
    def marked(*arguments: Any) -> T:
        # XLA aborts on such a kernel if an argument is left unused, as a constant would be.
        made = kernel(*barrier(arguments))
        (first, *rest), structure = jax.tree.flatten(made)
        first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
        return barrier(jax.tree.unflatten(structure, [first, *rest]))[0]

    return marked


def if_so[T](condition: Array, function: Callable[[T], T], state: T) -> T:
    """Return `function(state)` if the condition holds, and else the state."""
    return jax.lax.cond(condition, function, lambda x: x, state)


def entry(x: Array, index: Any) -> Array:
    """Return `x[index]`."""
    return _part(x, [index], [1])[0]


def with_entry(x: Array, index: Any, value: Array) -> Array:
    """Return `x.at[index].set(value)`."""
    return _with_part(x, [index], value[None])


def stretch(x: Array, start: Any, size: int = BLOCK) -> Array:
    """Return `x[start : start + size]`."""
    return _part(x, [start], [size])


def _part(x: Array, corner: list[Any], sizes: list[int]) -> Array:
    return jax.lax.dynamic_slice(x, _unsigned(corner, x), [*sizes, *x.shape[len(sizes) :]])


def _with_part(x: Array, corner: list[Any], part: Array) -> Array:
    return jax.lax.dynamic_update_slice(x, part, _unsigned(corner, x))


def _unsigned(corner: list[Any], x: Array) -> list[Any]:
    """An index with no sign is checked against one bound, and not three."""
    whole = [*corner, *[0] * (x.ndim - len(corner))]
    return [jax.lax.convert_element_type(n, jnp.uint32) for n in whole]


def counted[T](end: Any, body: Callable[[Array, T], T], start: T, step: int = 1) -> T:
    """Return `fori_loop` from 0, in steps."""
    loop = jax.lax.while_loop(
        lambda x: x[0] < end, lambda x: (x[0] + step, body(*x)), (jnp.int32(0), start)
    )
    return loop[1]


def summed(count: Any, term: Callable[[Array], Array], start: Array) -> Array:
    """Return `start` plus the first `count` terms. The next few must be zero."""

    def add(first: Array, total: Array) -> Array:
        return add_up([total, *(term(first + n) for n in range(_ROWS_AT_ONCE))])

    return counted(count, add, start, _ROWS_AT_ONCE)


def corner_product(vector: Array, matrix: Float[Array, "k k"], count: Any) -> Array:
    """Return `vector @ matrix`, for a matrix that is zero past `count` rows and columns."""

    def block(column: Any, product: Array) -> Array:
        def term(row: Array) -> Array:
            return entry(vector, row) * _part(matrix, [row, column], [1, BLOCK])[0]

        return _with_part(product, [column], summed(count, term, jnp.zeros(BLOCK, vector.dtype)))

    return _over_blocks(count, block, jnp.zeros_like(vector))


def corner_update(matrix: Float[Array, "k k"], left: Array, right: Array, count: Any) -> Array:
    """Return such a matrix plus `outer(left, right)`."""

    def block(column: Any, matrix: Array) -> Array:
        def rows(row: Array, matrix: Array) -> Array:
            added = stretch(left, row, _ROWS_AT_ONCE)[:, None] * stretch(right, column)
            corner = [row, column]
            return _with_part(matrix, corner, _part(matrix, corner, list(added.shape)) + added)

        return counted(count, rows, matrix, _ROWS_AT_ONCE)

    return _over_blocks(count, block, matrix)


def with_column(matrix: Float[Array, "k k"], index: Any, column: Array, count: Any) -> Array:
    """Return such a matrix with one column replaced."""
    return counted(
        count, lambda n, x: _with_part(x, [n, index], stretch(column, n, 1)[None]), matrix
    )


def cleared(matrix: Float[Array, "k k"], count: Any) -> Array:
    """Return such a matrix, all zero."""
    zeros = jnp.zeros(len(matrix), matrix.dtype)
    return counted(count, lambda row, x: with_entry(x, row, zeros), matrix)


def _over_blocks(count: Any, block: Callable[[Any, Array], Array], x: Array) -> Array:
    return block(0, x) if len(x) == BLOCK else counted(count, block, x, BLOCK)


def _folded(combine: Callable[[Array, Array], Array], x: Array) -> Array:
    """Combine whole vectors. The barrier keeps a reduction from taking them apart again."""
    parts = (x[n : n + _LANES] for n in range(0, len(x), _LANES))
    return jax.lax.optimization_barrier(functools.reduce(combine, parts))


def total(x: Array) -> Array:
    """Return `x.sum()`."""
    x = _folded(jnp.add, x)
    # A sum in halves waits for four additions, and one in order for fifteen.
    while len(x) > 1:
        x = add_up(jnp.split(x, 2))
    return x[0]


def greatest(x: Array) -> Array:
    """Return `x.max()`."""
    return _folded(jnp.maximum, x).max()


def tagged(scores: Array, places: Int[Array, " n"], count: int) -> Int[Array, " n"]:
    """Return integers that sort as positive scores do, with places below `count` as last bits."""
    bits = jax.lax.bitcast_convert_type(scores, f"int{8 * scores.dtype.itemsize}")
    return (bits & -(2 ** (count - 1).bit_length())) | places


def untagged(tags: Array, count: int) -> tuple[Array, Array]:
    """Return the scores, a little rounded, and the places."""
    places = tags & (2 ** (count - 1).bit_length() - 1)
    scores = jax.lax.bitcast_convert_type(tags - places, f"float{8 * tags.dtype.itemsize}")
    return scores, places.astype(jnp.int32)


def shortlist(scores: Callable[[Array], Array], count: int, dtype: Any) -> Array:
    """Return the best positive score, `tagged`, in each of a few groups; or else 0.

    `scores` gives a block of all `count` from some place on.
    """

    def block(start: Array, best: Array) -> Array:
        places = start + jnp.arange(BLOCK, dtype=jnp.int32)
        return jnp.maximum(best, tagged(scores(start), places, count))

    blank = jnp.zeros(BLOCK, f"int{8 * jnp.dtype(dtype).itemsize}")
    return _folded(jnp.maximum, counted(count, block, blank, BLOCK))
