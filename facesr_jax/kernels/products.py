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


def screening_einsum(subscripts: str, first: Array, second: Array) -> Array:
    """Return `einsum` for a shortlist: on an accelerator, from tensor cores in three passes."""
    if not _has_three_passes(first):
        return einsum(subscripts, first, second)
    three_passes = jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X3
    return jnp.einsum(subscripts, first, second, precision=three_passes)


def screening_error(x: Array) -> float:
    """Return a bound on `screening_einsum`'s error, as a share of its terms' size."""
    return 2.0**-12 if _has_three_passes(x) else 8 * float(jnp.finfo(x.dtype).eps)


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


def _has_three_passes(x: Array) -> bool:
    return x.dtype == jnp.float32 and not is_for_cpu()
