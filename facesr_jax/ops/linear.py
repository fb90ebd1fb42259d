"""Products at full precision: the default is TF32 on a GPU and bfloat16 on a TPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def einsum(subscripts: str, *operands: ArrayLike) -> Array:
    """Return `jnp.einsum` at the operands' own precision on every device."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def separable(
    images: Float[Array, "*batch H W"],
    down: Float[ArrayLike, "h H"],
    across: Float[ArrayLike, "w W"],
) -> Float[Array, "*batch h w"]:
    """Apply one matrix down the columns of each image and another across its rows."""
    images = einsum("...HW,wW->...Hw", images, jnp.asarray(across, images.dtype))
    return einsum("...Hw,hH->...hw", images, jnp.asarray(down, images.dtype))
