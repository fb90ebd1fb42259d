"""Recognise the people in a model's gallery, and add or remove some without a new fit."""

import dataclasses
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_labels
from facesr_jax.model import Model
from facesr_jax.ops.operators import Operator
from facesr_jax.pipeline.calls import Call, called
from facesr_jax.recognition import Recognition, check_rate
from facesr_jax.settings import unknown_name

_log = logging.getLogger(__name__)


def recognize(
    model: Model, low: Float[ArrayLike, "*batch h w"], *, degradation: Operator | None = None
) -> Recognition:
    """Score every person in the gallery, and name the best if the evidence is strong enough.

    `degradation` says how the inputs came about. Colour counts only for a roster.
    """
    check_can_recognize(model)
    return called(recognized, model, low, degradation, extra=model.recogniser)


def vote_map(
    model: Model, low: Float[ArrayLike, "*batch h w"], *, degradation: Operator | None = None
) -> Float[Array, "*batch R C people"]:
    """Return the votes of each region of the input. They add up to the scores."""
    check_can_recognize(model)
    return called(_vote_map, model, low, degradation, extra=model.recogniser)


def check_can_recognize(model: Model) -> None:
    """Refuse a model that has no people, or nothing to tell them apart with."""
    if reason := model.recogniser.why_unable(model):
        raise ValueError(reason)


def calibrate(model: Model, *, false_accepts: float | None = None) -> Model:
    """Set the thresholds so that at most about `false_accepts` of strangers are named.

    Each gallery face is recognised with its own person hidden, which makes it a stranger. Where
    two names turn out to share a person, that is logged, and each is hidden from the other too.
    """
    recogniser = model.recogniser
    rate = recogniser.calibration.false_accepts if false_accepts is None else false_accepts
    calibration = recogniser.calibration_for(model.pipeline, check_rate(rate))
    for pair in calibration.conflicts:
        _log.warning(
            "%s and %s seem to show one person under two names; if so, correct the label.",
            *map(recogniser.gallery.caption, pair),
        )
    recogniser = dataclasses.replace(recogniser, calibration=calibration)
    return dataclasses.replace(model, recogniser=recogniser)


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
    A photograph that its person has already counts once.
    """
    if not (names := as_labels(labels, len(np.atleast_1d(faces)))):
        raise ValueError("enrolled faces need labels; give a name for each")
    arrays, recogniser = model.recogniser.enrolled(model.pipeline, faces, names, files)
    return calibrate(dataclasses.replace(model, arrays=arrays, recogniser=recogniser))


def remove(model: Model, *names: str) -> Model:
    """Return the model without these people's exemplars, and recalibrated.

    Learned arrays stay as they are: `model.learned_from` lists whose faces shaped them.
    """
    gallery, leaving = model.recogniser.gallery, as_labels(names, len(names))
    gallery.check_labelled()
    for name in set(leaving) - set(gallery.identities):
        raise unknown_name("person", name, gallery.identities)
    if not len(kept := np.flatnonzero([name not in leaving for name in gallery.names])):
        raise ValueError("that would remove everyone; delete the model instead")
    arrays, recogniser = model.recogniser.keeping(model.pipeline, kept)
    # No trace of the person may stay in a mean of the gallery's pixels.
    mean = recogniser.gallery.faces.mean(axis=0) if gallery.faces.size else model.mean_face
    made = dataclasses.replace(model, arrays=arrays, recogniser=recogniser, mean_face=mean)
    return calibrate(made)


@partial(jax.jit, static_argnums=2)
def recognized(call: Call, low: Array, colour: bool) -> Recognition:
    """Return `recognize`, for checked inputs and a call whose `extra` is the recogniser."""
    return call.extra.recognize(call, low, colour)


@partial(jax.jit, static_argnums=2)
def _vote_map(call: Call, low: Array, colour: bool) -> Array:
    return call.extra.vote_map(call, low, colour)
