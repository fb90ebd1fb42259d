"""Keep the rows of every exemplar stage in step with a set of faces."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.pipeline.core import Pipeline
from facesr_jax.stages import Arrays, ExemplarStage, Training
from facesr_jax.stages.held_out import apply_in_batches, fitted_arrays


def with_exemplars(
    model: Pipeline, kept: np.ndarray, added: Float[Array, "faces H W"], owners: np.ndarray
) -> tuple[Arrays, ...]:
    """Return the stages' arrays with some rows kept, and rows for more faces after those.

    `owners` has a number for the person of each kept and each added face. Learned arrays stay.
    """
    arrays = [
        jax.tree.map(lambda x: x[kept], owned) if isinstance(stage, ExemplarStage) else owned
        for stage, owned in zip(model.stages, model.arrays, strict=True)
    ]
    if not len(added):
        return tuple(arrays)
    key, faces = jax.random.key(len(owners)), jnp.stack([added] * 3, 1) if model.colour else added
    training = Training.of(key, faces, owners[len(kept) :], model.degradation)
    for index, stage in enumerate(model.stages):
        if holds_faces := isinstance(stage, ExemplarStage):
            rows = fitted_arrays(key, stage, training)
            arrays[index] = jax.tree.map(lambda *x: jnp.concatenate(x), arrays[index], rows)
        later = model.stages[index + 1 :]
        if any(isinstance(s, ExemplarStage) and s.learns_from_estimates for s in later):
            others = owners if holds_faces and np.ptp(owners) else None
            made = apply_in_batches(stage, arrays[index], training, others)
            training = training.with_estimates(made)
    return tuple(arrays)
