"""Run a batched function over pieces of its input, to bound memory and stay in cache."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from facesr_jax.kernels.platforms import for_each_platform, is_for_cpu

CPU_CHUNK_FLOATS = 2**20
_ACCELERATOR_CHUNK_FLOATS = 2**28
_MOST_TABLE_FLOATS = 2**26
_FEW_FACES, _MOST_EXPORTED_FACES = 4, 64


def chunk_size(floats_each: int, *, least: int = 1) -> int:
    """Return how many items to take at once: a cacheful on a CPU, about 1 GB elsewhere."""
    floats = CPU_CHUNK_FLOATS if is_for_cpu() else _ACCELERATOR_CHUNK_FLOATS
    return max(least, floats // floats_each)


def faces_at_once(shape: tuple[int, ...]) -> int:
    """Return how many faces of this shape to hold in one device's memory at a time."""
    pixels = 2**20 if is_for_cpu() else 2**24
    return max(pixels // math.prod(shape), 1)


def tile_side(window: int, floats_each: int) -> int:
    """Return the side of a square table of places, for searches that each read `window` a side."""
    # Three windows a side share most of their places, which is worth outgrowing the cache.
    shared = min(3 * window, math.isqrt(_MOST_TABLE_FLOATS // floats_each))
    return max(window, shared, math.isqrt(chunk_size(floats_each)))


def map_pieces(
    function: Callable[[Any], Any], items: Any, floats_each: int, *, least: int = 1
) -> Any:
    """Return `function(items)`, in pieces that suit the device if an item takes so many floats."""
    return map_chunks(function, items, chunk_size(floats_each, least=least))


def map_faces(function: Callable[[Any], Any], faces: Any, shape: tuple[int, ...]) -> Any:
    """Return `function(faces)`, on as many faces of this shape at once as suit the platform."""

    def in_chunks(faces: Any) -> Any:
        count, size = jax.tree.leaves(faces)[0].shape[0], faces_at_once(shape)
        if not jax.export.is_symbolic_dim(count):
            return map_chunks(function, faces, size)
        # Batches come in powers of two, and a few faces should not pay for a whole chunk.
        size = min(2 ** (size.bit_length() - 1), _MOST_EXPORTED_FACES)
        one_by_one, together = (partial(map_chunks, function, size=n) for n in (1, size))
        return jax.lax.cond(jnp.asarray(count) <= _FEW_FACES, one_by_one, together, faces)

    return for_each_platform(in_chunks, faces)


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
