"""Turn a model into a program that needs only JAX."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from facesr_jax.model import Model
from facesr_jax.pipeline import hallucinate


def export(
    model: Model,
    *,
    input_shape: tuple[int, int] | None = None,
    platforms: Sequence[str] | None = None,
) -> jax.export.Exported:
    """Return `hallucinate` for [batch, h, w] inputs, with the model built in and any batch size.

    Args:
        model: What to export.
        input_shape: Height and width of an input, for a model that takes any size.
        platforms: Any of "cpu", "cuda", "rocm" and "tpu"; by default this machine's.
    """
    if (shape := input_shape or model.input_shape) is None:
        raise ValueError("this model takes inputs of any size; pass input_shape")
    (batch,) = jax.export.symbolic_shape("batch")

    def run(low: jax.Array) -> jax.Array:
        # The barrier stops the compiler from slowly folding the model's arrays as constants.
        return hallucinate(jax.lax.optimization_barrier(model), low)

    inputs = jax.ShapeDtypeStruct((batch, *shape), jnp.float32)
    return jax.export.export(jax.jit(run), platforms=platforms)(inputs)
