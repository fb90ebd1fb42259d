"""Run a batched function over pieces of its input, to bound memory and stay in cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_CPU_CHUNK_FLOATS = 2**20
_ACCELERATOR_CHUNK_FLOATS = 2**28


def chunk_size(floats_each: int, *, least: int = 1) -> int:
    """Return how many items to take at once: a cacheful on a CPU, about 1 GB elsewhere."""
    on_cpu = jax.default_backend() == "cpu"
    return max(least, (_CPU_CHUNK_FLOATS if on_cpu else _ACCELERATOR_CHUNK_FLOATS) // floats_each)


def map_chunks(function: Callable[[Any], Any], items: Any, size: int) -> Any:
    """Return `function(items)`, computed on at most `size` leading entries at a time.

    The last chunk is filled with repeats, so `function` is traced once, and the number of
    entries may be symbolic.
    """
    count = jax.tree.leaves(items)[0].shape[0]
    if not jax.export.is_symbolic_dim(count):
        if count == 0:
            one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype), items)
            shapes = jax.eval_shape(function, one)
            return jax.tree.map(lambda x: jnp.zeros((0, *x.shape[1:]), x.dtype), shapes)
        if count <= size:
            return function(items)
        size = -(-count // -(-count // size))  # even chunks waste the fewest repeats
    items = jax.tree.map(jnp.asarray, items)
    chunks = (count + size - 1) // size
    order = jnp.minimum(jnp.arange(chunks * size), count - 1).reshape(chunks, size)
    results = jax.lax.map(lambda rows: function(jax.tree.map(lambda x: x[rows], items)), order)

    def join(result: jax.Array) -> jax.Array:
        flat = result.reshape(chunks * size, *result.shape[2:])
        return flat[jnp.arange(count)] if jax.export.is_symbolic_dim(count) else flat[:count]

    return jax.tree.map(join, results)
