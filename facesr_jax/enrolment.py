"""Add faces to a model's gallery, or take people out, without fitting it again."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from facesr_jax.checks import as_faces, as_labels
from facesr_jax.model import Model
from facesr_jax.recognition import calibrate
from facesr_jax.settings import unknown_name
from facesr_jax.stages.base import ExemplarStage
from facesr_jax.training import apply_in_batches, prepare


def enroll(
    model: Model, faces: Float[ArrayLike, "faces H W"], labels: Sequence[Any] | np.ndarray
) -> Model:
    """Return the model with more faces, of new or known people, and recalibrated.

    Every exemplar stage gains the faces. Learned arrays stay as they are.
    """
    _check_has_gallery(model)
    images = as_faces(faces, model.degradation.scale, model.shape)
    if not (names := as_labels(labels, len(images))):
        raise ValueError("enrolled faces need labels; give a name for each")
    identities = tuple(dict.fromkeys(model.identities + names))
    people = model.people + tuple(map(identities.index, names))

    key = jax.random.key(len(people))
    training = prepare(key, images, np.array(people[-len(images) :]), model.degradation)
    arrays = list(model.arrays)
    for index, stage in enumerate(model.stages):
        owners = None
        if isinstance(stage, ExemplarStage):
            added = stage.fit(key, training)
            arrays[index] = jax.tree.map(lambda *x: jnp.concatenate(x), arrays[index], added)
            owners = np.array(people)
        later = model.stages[index + 1 :]
        if any(isinstance(s, ExemplarStage) and s.learns_from_estimates for s in later):
            estimates = apply_in_batches(stage, arrays[index], training, owners)
            training = training._replace(estimates=estimates)

    gallery = jnp.concatenate([model.gallery, images])
    return calibrate(
        dataclasses.replace(
            model, arrays=tuple(arrays), gallery=gallery, identities=identities, people=people
        )
    )


def remove(model: Model, *names: str) -> Model:
    """Return the model without these people's exemplars, and recalibrated.

    Learned arrays stay as they are: `model.learned_from` lists whose faces shaped them.
    """
    _check_has_gallery(model)
    for name in set(names) - set(model.identities):
        raise unknown_name("person", name, model.identities)
    identities = tuple(name for name in model.identities if name not in names)
    if not identities:
        raise ValueError("that would remove everyone; delete the model instead")
    owners = [model.identities[person] for person in model.people]
    kept = np.flatnonzero([name not in names for name in owners])
    arrays = tuple(
        jax.tree.map(lambda x: x[kept], owned) if isinstance(stage, ExemplarStage) else owned
        for stage, owned in zip(model.stages, model.arrays, strict=True)
    )
    people = tuple(identities.index(owners[row]) for row in kept)
    return calibrate(
        dataclasses.replace(
            model,
            arrays=arrays,
            gallery=model.gallery[kept],
            mean_face=model.gallery[kept].mean(axis=0),
            identities=identities,
            people=people,
        )
    )


def _check_has_gallery(model: Model) -> None:
    if not len(model.gallery):
        raise ValueError("this model keeps no gallery; fit the config best, mrf or huang")
    if not model.identities:
        raise ValueError("this model has no labels; fit it on a sub-folder for each person")
