"""Give a model's uncertainty the size of its real errors, on people whom it has not seen."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.model import Model
from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.pipeline import raw_spread, run_stages
from facesr_jax.stages import ExemplarStage, Training
from facesr_jax.stages.arrays import in_precision
from facesr_jax.stages.base import Hidden
from facesr_jax.stages.examples import Examples, completed
from facesr_jax.stages.held_out import apply_in_batches, fitted_arrays

MOST_FACES = 12
# Nine tenths of Laplace errors lie within ln 10 times their mean.
_SHARE, _MULTIPLE = 0.9, math.log(10)
_FLOORS = (0, 0.1, 0.25, 0.5, 1, 2, 4)


def measured_at_fit(key: PRNGKeyArray, model: Model, training: Training) -> Model:
    """Return the model with its uncertainty calibrated, if the set can spare some people."""
    learners = [
        index
        for index, stage in enumerate(model.stages)
        if jax.tree.leaves(model.arrays[index]) and not isinstance(stage, ExemplarStage)
    ]
    to_refit = [index for index in learners if model.stages[index].learns_faces_by_heart]
    rows = training.split(is_watched=False)[1][:MOST_FACES]
    if not len(rows):
        return model
    if to_refit == learners:
        # No network has decided who is held out, so the faces can be of many people.
        firsts = np.unique(training.people, return_index=True)[1]
        count = np.clip(len(firsts) // 4, 1, MOST_FACES)
        rows = firsts[np.linspace(0, len(firsts) - 1, count).astype(int)]
    hidden = training.people[rows, None] == training.people
    unexposed = _fitted_without(key, model, training, hidden.any(axis=0), to_refit)
    sizes = measured(key, unexposed, training.read(rows), hidden).uncertainty
    return dataclasses.replace(model, uncertainty=sizes)


def measured(key: PRNGKeyArray, model: Model, examples: Examples, hidden: Hidden) -> Model:
    """Return the model with a gain and a floor that suit its errors on these examples."""
    holds_faces = any(isinstance(stage, ExemplarStage) for stage in model.stages)
    bare = dataclasses.replace(model, recogniser=None, uncertainty=None)  # type: ignore[arg-type]
    found = _errors_and_spreads(key, bare, examples, hidden if holds_faces else None)
    errors, spreads = (np.ravel(x).astype(float) for x in found)

    def surprise(floor: float) -> float:
        return np.log(np.mean(errors / (spreads + floor)) + 1e-9) + np.log(spreads + floor).mean()

    floor = min((share * spreads.mean() + 1e-6 for share in _FLOORS), key=surprise)
    gain = np.quantile(errors / (spreads + floor), _SHARE) / _MULTIPLE
    return dataclasses.replace(model, uncertainty=jnp.array([gain, gain * floor], float))


def _fitted_without(
    key: PRNGKeyArray, model: Model, training: Training, is_held: np.ndarray, which: list[int]
) -> Model:
    """Return the model with some stages fitted again, on all but the faces that are held."""
    if not which or is_held.all():
        return model
    # Others take their places, so that the code compiled for the first fit serves again.
    others, arrays = np.resize(np.flatnonzero(~is_held), len(training)), list(model.arrays)
    training = training.take(others)
    for index, stage in enumerate(model.stages[: which[-1] + 1]):
        if index in which:
            arrays[index] = fitted_arrays(key, stage, training)
        if any(model.stages[later].learns_from_estimates for later in which if later > index):
            people = training.people if isinstance(stage, ExemplarStage) else None
            rows = jax.tree.map(lambda x: x[others], arrays[index]) if people is not None else None
            estimates = apply_in_batches(stage, rows or arrays[index], training, people)
            training = training.holding(training.whole._replace(estimates=estimates))
    return dataclasses.replace(model, arrays=tuple(arrays))


@jax.jit
def _errors_and_spreads(
    key: PRNGKeyArray, model: Model, examples: Examples, hidden: Hidden
) -> tuple[Array, Array]:
    truth, low, _ = completed(key, model.degradation, examples)
    images, notes = run_stages(in_precision(model, truth.dtype), low, hidden)
    error = images[-1].clip(0, 1) - truth
    spread = raw_spread(images, notes, model.degradation.scale)
    return jnp.abs(luma_of_planes(error) if error.ndim == 4 else error), spread
