"""Linear maps that act on the rows and the columns of an image separately."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import compiled, einsum


@compiled
def separable(
    images: Float[Array, "*batch H W"],
    down: Float[ArrayLike, "h H"],
    across: Float[ArrayLike, "w W"],
) -> Float[Array, "*batch h w"]:
    """Apply one matrix down the columns of each image and another across its rows."""
    images = einsum("...HW,wW->...Hw", images, jnp.asarray(across, images.dtype))
    return einsum("...Hw,hH->...hw", images, jnp.asarray(down, images.dtype))
