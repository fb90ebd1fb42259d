"""Give a model's uncertainty the size of its real errors, on people whom it has not seen."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.pipeline import Pipeline
from facesr_jax.pipeline.core import hole_error
from facesr_jax.stages import Examples, ExemplarStage, Hidden, Training, in_precision
from facesr_jax.stages.held_out import apply_in_batches, fitted_arrays
from facesr_jax.training.stage_training import split

MOST_FACES = 12
# Nine tenths of Laplace errors lie within ln 10 times their mean.
_SHARE, _MULTIPLE = 0.9, math.log(10)
_FLOORS = (0, 0.1, 0.25, 0.5, 1, 2, 4)


def measured_at_fit(key: PRNGKeyArray, model: Pipeline, training: Training) -> Array | None:
    """Return `measured`, if the training set can spare some people."""
    learners = [
        index
        for index, stage in enumerate(model.stages)
        if jax.tree.leaves(model.arrays[index]) and not isinstance(stage, ExemplarStage)
    ]
    to_refit = [n for n in learners if getattr(model.stages[n], "learns_faces_by_heart", False)]
    if not len(rows := split(training.people)[1][:MOST_FACES]):
        return None
    if to_refit == learners:
        # No network has decided who is held out, so the faces can be of many people.
        firsts = np.unique(training.people, return_index=True)[1]
        count = np.clip(len(firsts) // (4 if learners else 1), 1, MOST_FACES)
        rows = firsts[np.linspace(0, len(firsts) - 1, count).astype(int)]
    hidden = training.people[rows, None] == training.people
    unexposed = _fitted_without(key, model, training, hidden.any(axis=0), to_refit)
    return measured(key, unexposed, training.read(rows), hidden)


def measured(key: PRNGKeyArray, model: Pipeline, examples: Examples, hidden: Hidden) -> Array:
    """Return the `uncertainty` that suits a pipeline's errors on these examples."""
    holds_faces = any(isinstance(stage, ExemplarStage) for stage in model.stages)
    bare = dataclasses.replace(model.pipeline, uncertainty=jnp.array([1, 0, 0], float))
    found = _errors_and_spreads(key, bare, examples, hidden if holds_faces else None)
    every_error, every_spread, added = (np.ravel(x).astype(float) for x in found)
    # The stages' own account is measured away from any holes.
    in_holes = np.broadcast_to(_holes(model), found[0].shape).ravel()
    errors, spreads = every_error[~in_holes], every_spread[~in_holes]

    def surprise(floor: float) -> float:
        return np.log(np.mean(errors / (spreads + floor)) + 1e-9) + np.log(spreads + floor).mean()

    floor = min((share * spreads.mean() + 1e-6 for share in _FLOORS), key=surprise)
    gain = np.quantile(errors / (spreads + floor), _SHARE) / _MULTIPLE
    if not in_holes.any():
        return jnp.array([gain, gain * floor], float)
    # The least weight under which each error in a hole would lie within the band.
    lacking = (every_error / _MULTIPLE) ** 2 - (gain * (every_spread + floor)) ** 2
    weight = np.quantile(np.sqrt(lacking.clip(0))[in_holes] / added[in_holes], _SHARE)
    return jnp.array([gain, gain * floor, weight], float)


def _holes(model: Pipeline) -> np.ndarray:
    """Return which of a result's pixels no input shows."""
    if (observed := model.degradation.observed) is None:
        return np.array(False)
    seen, scale = np.reshape(observed, (-1, *observed.shape[-2:])).any(0), model.degradation.scale
    return ~seen.repeat(scale, 0).repeat(scale, 1) & seen.any()


def _fitted_without(
    key: PRNGKeyArray, model: Pipeline, training: Training, is_held: np.ndarray, which: list[int]
) -> Pipeline:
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
            training = training.with_estimates(estimates)
    return dataclasses.replace(model, arrays=tuple(arrays))


@jax.jit
def _errors_and_spreads(
    key: PRNGKeyArray, model: Pipeline, examples: Examples, hidden: Hidden
) -> tuple[Array, Array, Array]:
    truth, low, _ = examples.completed(key, model.degradation)
    made = in_precision(model, truth.dtype).run(low, colour=model.colour, hidden=hidden)
    error = made.image.clip(0, 1) - truth
    error = jnp.abs(luma_of_planes(error) if model.colour else error)
    has_holes = model.degradation.observed is not None
    added = hole_error(model.degradation, low, model.colour) if has_holes else 0 * error
    return error, made.uncertainty, added
