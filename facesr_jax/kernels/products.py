"""Products at a stated precision. The default is TF32 on a GPU, and bfloat16 on a TPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels.platforms import is_for_cpu


def einsum(subscripts: str, *operands: ArrayLike) -> Array:
    """Return `jnp.einsum`."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def matmul(first: ArrayLike, second: ArrayLike) -> Array:
    """Return `first @ second`."""
    return jnp.matmul(first, second, precision=jax.lax.Precision.HIGHEST)


def screening_products(first: Float[Array, "m d"], second: Float[Array, "n d"]) -> Array:
    """Return `first @ second.T` for a shortlist: on an accelerator, from its tensor cores."""
    if not _is_split(first):
        return einsum("md,nd->mn", first, second)
    # JAX's own three-pass algorithm does not compile for GPUs before Ampere.
    (high, low), (other_high, other_low) = _halves(first), _halves(second)
    factors = jnp.hstack([high, high, low]), jnp.hstack([other_high, other_low, other_high])
    return jnp.einsum("md,nd->mn", *factors, preferred_element_type=jnp.float32)


def screening_error(x: Array) -> float:
    """Return a bound on the error of `screening_products`, as a share of its terms' size."""
    return 2.0**-12 if _is_split(x) else 8 * float(jnp.finfo(x.dtype).eps)


def pair_distances(
    first: Float[Array, "*batch m p q"], second: Float[Array, "*batch n p q"]
) -> Float[Array, "*batch m n"]:
    """Return the squared distance between every two of a few small patches."""
    if not is_for_cpu():
        # Products this small fill no tensor core, and would need their factors copied out first.
        apart = first[..., None, :, :] - second[..., None, :, :, :]
        return jnp.sum(apart**2, axis=(-2, -1))
    own, other = (einsum("...kpq,...kpq->...k", x, x) for x in (first, second))
    return own[..., None] + other[..., None, :] - 2 * einsum("...ipq,...jpq->...ij", first, second)


def _halves(x: Array) -> tuple[Array, Array]:
    high = jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    return high.astype(jnp.bfloat16), (x - high).astype(jnp.bfloat16)


def _is_split(x: Array) -> bool:
    return x.dtype == jnp.float32 and not is_for_cpu()
