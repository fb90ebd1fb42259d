"""Sums and maxima in the forms that XLA fuses into one loop on a CPU."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.kernels.platforms import is_for_cpu
from facesr_jax.kernels.products import einsum

_TERMS_AT_ONCE = 16
_MOST_GATHERED_ROWS = 256


def add_up(terms: Iterable[Array]) -> Array:
    """Add up a few arrays. Written out, a short sum fuses into one loop; a reduction does not."""
    return functools.reduce(jnp.add, terms)


def largest(terms: Iterable[Array]) -> Array:
    """Return the maximum of a few arrays. Unlike `maximum`, it spends no time on passing NaN on."""
    return functools.reduce(lambda a, b: jax.lax.select(a > b, a, b), terms)


def weighted_sum(term: Callable[[Any], Array], weights: Float[Array, "k n"], items: Any) -> Array:
    """Return Σ weights[k] * term(items[k]), where `term` fetches n rows from a table.

    Rows are added as they are read, which is several times faster than gathering them first.
    """

    def add(so_far: Array, pair: tuple[Array, Any]) -> tuple[Array, None]:
        return so_far + jax.lax.broadcast_in_dim(pair[0], so_far.shape, (0,)) * term(pair[1]), None

    zero = jnp.zeros_like(term(jax.tree.map(lambda x: x[0], items)))
    fused = jax.lax.scan(add, zero, (weights, items), unroll=_TERMS_AT_ONCE)[0]
    # The loop's own gradient would pass over the whole table for every term.
    gathered = einsum("kn,kn...->n...", weights, jax.vmap(term)(items))
    return _with_gradient_of(jax.lax.stop_gradient(fused), gathered)


def weighted_rows(
    table: Float[Array, "rows d"], rows: Int[Array, "k n"], weights: Float[Array, "k n"]
) -> Float[Array, "n d"]:
    """Return Σ weights[k] * table[rows[k]]."""
    if len(rows) > _MOST_GATHERED_ROWS:
        count = rows.shape[1]
        dense = (
            jnp.zeros((count, len(table)), weights.dtype).at[jnp.arange(count), rows].add(weights)
        )
        return einsum("nr,rd->nd", dense, table)
    return weighted_sum(lambda some: jnp.take(table, some, axis=0, mode="clip"), weights, rows)


def materialise[T](function: Callable[..., T]) -> Callable[..., T]:
    """Have a function's result computed once and stored, however many loops read it.

    On a CPU, XLA otherwise recomputes a cheap-looking array inside every loop that reads it, and
    some versions do so even across an optimisation barrier. None fuses across a branch.
    """

    def never(*arguments: Any) -> T:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))

    @functools.wraps(function)
    def apart(*arguments: Any) -> T:
        if not is_for_cpu():
            return function(*arguments)
        always = jax.lax.optimization_barrier(jnp.array(True))
        return jax.lax.cond(always, function, never, *arguments)

    return apart


@jax.custom_jvp
def _with_gradient_of(value: Array, equal: Array) -> Array:
    """Return `value`, with the gradient of `equal`, which is itself never computed."""
    return value


_with_gradient_of.defjvp(lambda primals, tangents: (_with_gradient_of(*primals), tangents[1]))
