"""What a stage makes of its own training faces, without the help of each face's person."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.kernels import across_devices, faces_at_once, replicate
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.stages.arrays import Arrays, frozen, in_precision
from facesr_jax.stages.base import ExemplarStage, Hidden, Stage, refine
from facesr_jax.stages.training import Training

_FOLDS = 4


def fitted_arrays(key: PRNGKeyArray, stage: Stage, training: Training) -> Arrays:
    """Return a stage's arrays as a model holds them."""
    return frozen(stage.fit(key, training if stage.takes_colour else training.in_grey()))


def held_out_estimates(key: PRNGKeyArray, stage: Stage, arrays: Arrays, training: Training) -> High:
    """Return estimates from hidden exemplars, or else from fits on folds of the other people."""
    groups = np.unique(training.people, return_inverse=True)[1]
    if not jax.tree.leaves(arrays) or not groups.any():
        return apply_in_batches(stage, arrays, training)
    if isinstance(stage, ExemplarStage):
        return apply_in_batches(stage, arrays, training, training.people)
    estimates, folds = training.estimates, groups % _FOLDS
    whole = training.with_estimates(estimates)
    # Folds are brought to one size, so that each reuses the first one's compiled code.
    largest = np.bincount(folds).max()
    for fold in range(folds.max() + 1):
        training.progress(f"Cross-fitting {type(stage).__name__}", fold, int(folds.max()) + 1)
        inside, outside = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        refitted = fitted_arrays(key, stage, training.take(inside[: len(folds) - largest]))
        made = apply_in_batches(stage, refitted, whole.take(np.resize(outside, largest)))
        estimates = estimates.at[outside].set(made[: len(outside)])
    training.progress(f"Cross-fitting {type(stage).__name__}", 1, 1)
    return estimates


def apply_in_batches(
    stage: Stage, arrays: Arrays, training: Training, others: np.ndarray | None = None
) -> High:
    """Return a stage's estimates, hiding from each face the exemplars of its own person.

    `others` holds the person of each exemplar.
    """
    count, fitted = len(training), (stage, arrays, training.degradation)
    batches = -(-count // faces_at_once(training.faces.shape[1:]))
    size = -(-count // batches)
    # Under `jit` or `grad`, as in `Model.replace`, nothing can go through the host.
    is_traced = isinstance(training.estimates, jax.core.Tracer)
    estimates, fitted = [], fitted if is_traced else replicate(fitted)
    for done, start in enumerate(range(0, count, size), 1):
        rows = np.arange(start, start + size).clip(max=count - 1)
        hidden = None if others is None else training.people[rows, None] == others
        inputs = (training.lows[rows], training.estimates[rows], hidden)
        estimates.append(
            _apply(fitted, inputs) if is_traced else across_devices(_apply, fitted, inputs)
        )
        if others is not None:
            training.progress(f"Applying {type(stage).__name__}", done, batches)
    return jnp.asarray((jnp if is_traced else np).concatenate(estimates)[:count])


def _apply(fitted: tuple[Stage, Arrays, Operator], inputs: tuple[Low, High, Hidden]) -> Array:
    stage, arrays, degradation = in_precision(fitted, inputs[0].dtype)
    return refine(stage, arrays, degradation, *inputs)[0]
