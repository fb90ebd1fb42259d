"""Add faces to a model's gallery, or take people out, without fitting it again."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_faces, as_labels
from facesr_jax.model import Model
from facesr_jax.ops.colour import luma
from facesr_jax.recognition import roster
from facesr_jax.recognition.calibration import calibrate
from facesr_jax.recognition.exemplars import with_exemplars
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.recognition.recogniser import Recogniser
from facesr_jax.settings import unknown_name


def enroll(
    model: Model,
    faces: Float[ArrayLike, "faces H W"],
    labels: Sequence[Any] | np.ndarray,
    *,
    files: Sequence[str] = (),
) -> Model:
    """Return the model with more faces, of new or known people, and recalibrated.

    Every exemplar stage gains the faces' luma. Learned arrays stay as they are. `files` names each
    face in messages. A roster takes faces of any size in the usual frame, and keeps their vectors.
    """
    if model.is_roster:
        images = as_faces(faces, 1)
        names = _names(labels, len(images))
        return enroll_profiles(model, roster.profiles(model, np.asarray(images)), names, files)
    gallery = _labelled_gallery(model)
    if gallery.lows is not None:
        raise ValueError(
            "this model's gallery holds real inputs, which new faces lack; fit again on all pairs"
        )
    images = as_faces(faces, model.degradation.scale, model.shape)
    names = _names(labels, len(images))
    added = Gallery.of(luma(images) if images.ndim == 4 else images, names, files)
    return _regathered(model, np.arange(len(gallery)), added)


def enroll_profiles(
    model: Model, profiles: np.ndarray, names: Sequence[str], files: Sequence[str]
) -> Model:
    """Return a roster with more faces, given as `roster.profiles`. The others stay as they are."""
    added = Gallery.of(jnp.zeros((len(profiles), 0, 0)), names, files)
    return _regathered(model, np.arange(len(model.recogniser.gallery)), added, profiles)


def remove(model: Model, *names: str) -> Model:
    """Return the model without these people's exemplars, and recalibrated.

    Learned arrays stay as they are: `model.learned_from` lists whose faces shaped them.
    """
    gallery, leaving = _labelled_gallery(model), as_labels(names, len(names))
    for name in set(leaving) - set(gallery.identities):
        raise unknown_name("person", name, gallery.identities)
    kept = np.flatnonzero([name not in leaving for name in gallery.names])
    if not len(kept):
        raise ValueError("that would remove everyone; delete the model instead")
    if not model.is_roster:
        model = dataclasses.replace(model, mean_face=gallery.faces[kept].mean(axis=0))
    return _regathered(model, kept, Gallery(gallery.faces[:0]))


def _regathered(
    model: Model, kept: np.ndarray, added: Gallery, profiles: np.ndarray | None = None
) -> Model:
    old = model.recogniser
    names, files = old.gallery.names, old.gallery.file_names
    faces: Array = jnp.concatenate([old.gallery.faces[kept], added.faces])
    gallery = Gallery.of(
        faces,
        [names[n] for n in kept] + added.names,
        [files[n] for n in kept] + added.file_names,
        None if old.gallery.lows is None else old.gallery.lows[kept],
    )
    if model.is_roster:
        known = [np.asarray(rows)[kept] for rows in old.descriptions[0].values()]
        vectors = jnp.asarray(np.concatenate(known if profiles is None else [*known, profiles]))
        recogniser = dataclasses.replace(old, gallery=gallery, descriptions=({"vectors": vectors},))
        return calibrate(dataclasses.replace(model, recogniser=recogniser))
    arrays = with_exemplars(model, kept, added.faces, gallery.owners)
    rate = old.calibration.false_accepts
    recogniser = Recogniser.of(gallery, old.matchers, model.degradation, rate)
    return calibrate(dataclasses.replace(model, arrays=arrays, recogniser=recogniser))


def _names(labels: Sequence[Any] | np.ndarray, count: int) -> tuple[str, ...]:
    if not (names := as_labels(labels, count)):
        raise ValueError("enrolled faces need labels; give a name for each")
    return names


def _labelled_gallery(model: Model) -> Gallery:
    if not len(model.recogniser.gallery):
        raise ValueError("this model keeps no gallery; fit the config best, mrf or huang")
    if not model.identities:
        raise ValueError("this model has no labels; fit it on a sub-folder for each person")
    return model.recogniser.gallery
