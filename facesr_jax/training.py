"""Fit stages in turn, each on estimates that were made without the face's own person."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.devices import across_devices, replicate
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.resizing import enlarge
from facesr_jax.pipeline import faces_at_once
from facesr_jax.stages.base import (
    Arrays,
    ExemplarStage,
    Hidden,
    High,
    Low,
    Progress,
    Stage,
    Training,
    no_progress,
    refine,
)

_FOLDS = 4


def prepare(
    key: PRNGKeyArray,
    faces: High,
    people: np.ndarray,
    degradation: Degradation,
    progress: Progress = no_progress,
) -> Training:
    """Return what a first stage learns from: simulated inputs and their enlargements."""
    lows, estimates = _simulate(key, faces, degradation)
    return Training(faces, lows, estimates, people, degradation, progress)


def fit_stages(key: PRNGKeyArray, stages: Sequence[Stage], training: Training) -> list[Arrays]:
    """Return each stage's arrays."""
    if len(np.unique(training.people)) == 1:
        training = training._replace(people=np.arange(len(training.faces)))
    fitted = []
    for index, stage in enumerate(stages):
        stage_key = jax.random.fold_in(key, index)
        fitted.append(stage.fit(stage_key, training))
        if any(later.learns_from_estimates for later in stages[index + 1 :]):
            estimates = _held_out_estimates(stage_key, stage, fitted[-1], training)
            training = training._replace(estimates=estimates)
    return fitted


def apply_in_batches(
    stage: Stage, arrays: Arrays, training: Training, others: np.ndarray | None = None
) -> High:
    """Return a stage's estimates, hiding from each face the exemplars of its own person.

    `others` holds the person of each exemplar.
    """
    count = len(training.faces)
    batches = -(-count // faces_at_once(training.faces.shape[1:]))
    size = -(-count // batches)
    estimates, fitted = [], replicate((stage, arrays, training.degradation))
    for done, start in enumerate(range(0, count, size), 1):
        rows = np.arange(start, start + size).clip(max=count - 1)
        hidden = None if others is None else training.people[rows, None] == others
        inputs = (training.lows[rows], training.estimates[rows], hidden)
        estimates.append(across_devices(_apply, fitted, inputs))
        if others is not None:
            training.progress(f"Applying {type(stage).__name__}", done, batches)
    return jnp.asarray(np.concatenate(estimates)[:count])


def _held_out_estimates(
    key: PRNGKeyArray, stage: Stage, arrays: Arrays, training: Training
) -> High:
    groups = np.unique(training.people, return_inverse=True)[1]
    if not arrays or not groups.any():
        return apply_in_batches(stage, arrays, training)
    if isinstance(stage, ExemplarStage):
        return apply_in_batches(stage, arrays, training, training.people)
    estimates, folds = training.estimates, groups % _FOLDS
    # Folds are brought to one size, so that each reuses the first one's compiled code.
    largest = np.bincount(folds).max()
    for fold in range(folds.max() + 1):
        training.progress(f"Cross-fitting {type(stage).__name__}", fold, folds.max() + 1)
        inside, outside = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        refitted = stage.fit(key, training.take(inside[: len(folds) - largest]))
        made = apply_in_batches(stage, refitted, training.take(np.resize(outside, largest)))
        estimates = estimates.at[outside].set(made[: len(outside)])
    training.progress(f"Cross-fitting {type(stage).__name__}", 1, 1)
    return estimates


@jax.jit
def _simulate(key: PRNGKeyArray, faces: High, degradation: Degradation) -> tuple[Low, High]:
    lows = degradation.simulate(key, faces)
    return lows, enlarge(lows, degradation.scale)


def _apply(fitted: tuple[Stage, Arrays, Degradation], inputs: tuple[Low, High, Hidden]) -> Array:
    return refine(*fitted, *inputs)[0]
