"""Products, sums and maxima in the forms that are exact on every device and fast on a CPU."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

T = TypeVar("T")

_TERMS_AT_ONCE = 16


def einsum(subscripts: str, *operands: ArrayLike) -> Array:
    """Return `jnp.einsum` at full precision: the default is TF32 on a GPU, bfloat16 on a TPU."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def total(terms: Iterable[Array]) -> Array:
    """Add up a few arrays. Written out, a short sum fuses into one loop; a reduction does not."""
    return functools.reduce(jnp.add, terms)


def greatest(terms: Iterable[Array]) -> Array:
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


def once(function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, compiled apart from the code around it.

    On a CPU, XLA otherwise recomputes a cheap-looking array inside every loop that reads it, and
    some versions do so even across an optimisation barrier. None fuses across a branch.
    """
    if jax.default_backend() != "cpu":
        return function(*arguments)

    def never(*arguments: Any) -> T:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))

    return jax.lax.cond(jax.lax.optimization_barrier(jnp.array(True)), function, never, *arguments)


@jax.custom_jvp
def _with_gradient_of(value: Array, equal: Array) -> Array:
    """Return `value`, with the gradient of `equal`, which is itself never computed."""
    return value


_with_gradient_of.defjvp(lambda primals, tangents: (_with_gradient_of(*primals), tangents[1]))
