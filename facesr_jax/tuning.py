"""Train any named part of a model end to end."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facesr_jax.checks import as_faces, as_grey, as_labels
from facesr_jax.devices import across_devices, mean_gradient, replicate
from facesr_jax.evaluation import in_gallery
from facesr_jax.model import Model, locate
from facesr_jax.ops.augment import augment
from facesr_jax.pipeline import over_faces, run_stages
from facesr_jax.recognition import calibrate
from facesr_jax.settings import setting_kinds, setting_range
from facesr_jax.stages.base import ExemplarStage, Hidden, Progress, Stage, no_progress

Loss = Callable[[Float[Array, "H W"], Float[Array, "H W"]], Array]
# A part's position in (degradation, *stages), and the name of one of its settings or arrays.
Offsets = dict[tuple[int, str], Array]

DEFAULT_STEPS = 800

_CHECKS = 10
_MOST_VALIDATION_FACES = 64
# A setting is one number that every patch agrees on, so it can move faster than an array's entry.
_SETTING_PACE = 1.5


def log_squared_error(image: Float[Array, "H W"], truth: Float[Array, "H W"]) -> Array:
    """Return the loss whose mean over faces is, up to sign and scale, their mean PSNR."""
    return jnp.log(jnp.mean((image - truth) ** 2) + 1e-8)


def tune(
    key: PRNGKeyArray,
    model: Model,
    faces: Float[ArrayLike, "faces H W"],
    *,
    labels: Sequence[Any] | np.ndarray | None = None,
    low: Float[ArrayLike, "faces h w"] | None = None,
    train: Sequence[str] | None = None,
    steps: int = DEFAULT_STEPS,
    batch_size: int = 4,
    validation: float = 0.1,
    loss: Loss = log_squared_error,
    optimiser: optax.GradientTransformation | None = None,
    progress: Progress = no_progress,
) -> Model:
    """Return the model that did best on held-out people, which may be the one given.

    Args:
        key: Seeds the split, the batches and the simulated inputs.
        model: Where training starts.
        faces: The truth. One that is in the gallery has its person's exemplars hidden from it.
        labels: Each face's person, so that validation holds out whole people.
        low: Real inputs for the faces. By default faces are augmented and inputs simulated.
        train: Names of traced settings and arrays, qualified as for `Model.replace`. By default
            every stage's traced settings and all arrays but exemplars.
        steps: Gradient steps.
        batch_size: Faces in each.
        validation: The share of people held out.
        loss: Maps one result and its truth to a number.
        optimiser: By default Adam with a falling rate. It moves the logarithm of a setting, and
            an array in units of its root mean square, so one rate suits them all.
        progress: Told of each step.
    """
    truth = as_faces(faces, model.degradation.scale, model.shape)
    lows = None if low is None else as_grey(low, "low", model.input_shape)
    if lows is not None and lows.shape[:-2] != truth.shape[:1]:
        raise ValueError(f"there are {len(truth)} faces, but inputs of the shape {lows.shape}")
    if steps < 1 or batch_size < 1 or not 0 < validation < 1:
        raise ValueError("steps and batch size must be at least 1, and validation between 0 and 1")
    names = as_labels(labels, len(truth))
    hidden, owners = _own_exemplars(model, truth)
    split_key, check_key, step_key = jax.random.split(key, 3)
    rows, held_out = _split(split_key, np.array(names) if names else owners, validation)
    offsets = _zero_offsets(model, train)
    optimiser = optimiser or optax.adam(optax.cosine_decay_schedule(0.05, steps), b2=0.99)

    def losses(model: Model, batch: tuple[Array, Array, Hidden]) -> Array:
        sharp, small, barred = batch
        images = over_faces(lambda *inputs: run_stages(*inputs)[0][-1], model, small, barred)
        return jax.vmap(loss)(images, sharp)

    @jax.jit
    def step(offsets: Offsets, state: Any, model: Model, data: Any, number: Array) -> Any:
        row_key, change_key, low_key = jax.random.split(jax.random.fold_in(step_key, number), 3)
        chosen = jax.random.choice(row_key, rows, (batch_size,))
        sharp, small, barred = jax.tree.map(lambda x: x[chosen], data)
        if small is None:
            keys = jax.random.split(change_key, batch_size)
            shift = model.degradation.scale // 2
            sharp = jax.vmap(lambda key, face: augment(key, face, shift=shift))(keys, sharp)
            small = model.degradation.simulate(low_key, sharp)
        gradient = mean_gradient(
            lambda offsets, model, batch: losses(_moved(model, offsets), batch).mean(),
            offsets,
            model,
            (sharp, small, barred),
        )
        updates, state = optimiser.update(gradient, state, offsets)
        return _feasible(model, optax.apply_updates(offsets, updates)), state

    # The model may have been fitted on the held-out faces, but not on their mirror images.
    sharp = truth[held_out] if lows is not None else truth[held_out, :, ::-1]
    small = lows[held_out] if lows is not None else model.degradation.simulate(check_key, sharp)
    checked = (sharp, small, None if hidden is None else hidden[held_out])

    best, least = model, across_devices(losses, model, checked).mean()
    state, shared = optimiser.init(offsets), replicate((model, (truth, lows, hidden)))
    for done in range(1, steps + 1):
        offsets, state = jax.block_until_ready(step(offsets, state, *shared, done))
        if done == steps or done % -(-steps // _CHECKS) == 0:
            candidate = _moved(model, jax.device_get(offsets))
            if (error := across_devices(losses, candidate, checked).mean()) < least:
                best, least = candidate, error
        progress("Tuning", done, steps)
    if best is not model:
        seen = names or tuple(
            model.identities[p] for p in np.unique(owners) if p < len(model.identities)
        )
        best = dataclasses.replace(
            best, learned_from=tuple(dict.fromkeys(model.learned_from + seen))
        )
    return calibrate(best)


def _own_exemplars(model: Model, faces: Array) -> tuple[Hidden, np.ndarray]:
    """Return the gallery faces to hide from each face, and each face's person as far as known."""
    strangers = len(model.gallery) + np.arange(len(faces))
    if not len(model.gallery):
        return None, strangers + len(model.identities)
    same = np.asarray(in_gallery(faces, model.gallery))
    people = np.array(model.people or range(len(model.gallery)))
    owners = np.where(same.any(axis=1), people[same.argmax(axis=1)], strangers)
    return jnp.asarray(same | (owners[:, None] == people)), owners


def _split(key: PRNGKeyArray, people: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    groups = np.unique(people, return_inverse=True)[1]
    count = groups.max() + 1
    if count < 2:
        raise ValueError("tuning holds people out, so it needs faces of at least two")
    order = np.asarray(jax.random.permutation(key, count))[groups]
    held = order < np.clip(round(share * count), 1, count - 1)
    return np.flatnonzero(~held), np.flatnonzero(held)[:_MOST_VALIDATION_FACES]


def _zero_offsets(model: Model, names: Sequence[str] | None) -> Offsets:
    parts, arrays = (model.degradation, *model.stages), ({}, *model.arrays)
    chosen = []
    if names is None:
        for index, stage in enumerate(model.stages, 1):
            kinds = setting_kinds(stage)
            chosen += [(index, n) for n in kinds if kinds[n] == "traced" and getattr(stage, n) > 0]
            if not isinstance(stage, ExemplarStage):
                chosen += [(index, name) for name in arrays[index]]
    else:
        for name in [names] if isinstance(names, str) else names:
            chosen += locate(parts, name, arrays)
    if not chosen:
        raise ValueError(
            "this model has nothing to tune; fit another config, or name what to train"
        )
    for index, name in chosen:
        if name not in arrays[index] and (kind := setting_kinds(parts[index])[name]) != "traced":
            raise ValueError(f"{name} is a {kind} setting and has no gradient; choose another")
    return {(i, name): jnp.zeros(jnp.shape(arrays[i].get(name, 0.0))) for i, name in chosen}


def _unit(stage: Stage, array: Array) -> Array:
    return stage.tuning_pace * jnp.sqrt(jnp.mean(array**2) + 1e-6)


def _moved(model: Model, offsets: Offsets) -> Model:
    parts: list[Any] = [model.degradation, *model.stages]
    arrays = [dict(owned) for owned in ({}, *model.arrays)]
    for (index, name), offset in offsets.items():
        if name in arrays[index]:
            moved = arrays[index][name] + _unit(parts[index], arrays[index][name]) * offset
            if name in parts[index].non_negative:
                # Not `maximum`, which would halve the gradient of an entry that sits at zero.
                moved -= jax.lax.stop_gradient(jnp.minimum(moved, 0))
            arrays[index][name] = moved
        else:
            start = getattr(parts[index], name)
            value = jnp.where(start > 0, start, 1e-2) * jnp.exp(_SETTING_PACE * offset)
            inside = jnp.clip(value, *setting_range(parts[index], name))
            value = jax.lax.stop_gradient(inside) + (value - jax.lax.stop_gradient(value))
            parts[index] = dataclasses.replace(parts[index], **{name: value})
    return dataclasses.replace(
        model, degradation=parts[0], stages=tuple(parts[1:]), arrays=tuple(arrays[1:])
    )


def _feasible(model: Model, offsets: Any) -> Offsets:
    """Pull offsets back to where non-negative arrays reach zero and settings their limits."""
    parts, moved = (model.degradation, *model.stages), dict(offsets)
    for (index, name), offset in offsets.items():
        if index and name in model.stages[index - 1].non_negative:
            array = model.arrays[index - 1][name]
            moved[index, name] = jnp.maximum(offset, -array / _unit(model.stages[index - 1], array))
        elif name in setting_kinds(parts[index]):
            start = getattr(parts[index], name)
            limits = jnp.array(setting_range(parts[index], name)) / jnp.where(
                start > 0, start, 1e-2
            )
            moved[index, name] = jnp.clip(offset, *jnp.log(limits) / _SETTING_PACE)
    return moved
