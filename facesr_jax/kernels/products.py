"""Products at full precision. The default is TF32 on a GPU, and bfloat16 on a TPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def einsum(subscripts: str, *operands: ArrayLike) -> Array:
    """Return `jnp.einsum`."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def matmul(first: ArrayLike, second: ArrayLike) -> Array:
    """Return `first @ second`."""
    return jnp.matmul(first, second, precision=jax.lax.Precision.HIGHEST)
