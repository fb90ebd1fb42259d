"""Say who each face in a photograph is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from facesr_jax.io.picture import Picture, as_grey
from facesr_jax.model import Model
from facesr_jax.photo.alignment import (
    aligned_face,
    face_width,
    locate_eyes,
    quarter_turns,
    refine_eyes,
)
from facesr_jax.photo.close_ups import check_single_frame, view_of
from facesr_jax.photo.detection import Detector, Face
from facesr_jax.recognition import Recognition, naming, roster
from facesr_jax.tiles import sharpened_crops

# A fitted model's thresholds hold for its own inputs, and not for faces with much fewer pixels.
_LEAST_SHARE_OF_INPUT = 0.7


class Sighting(NamedTuple):
    """One face of a photograph, and who it is.

    Attributes:
        face: Where it is.
        identity: The name, or None if the evidence is weak or the face too small.
        scores: Each person's share of the votes, in the order of `model.identities`.
    """

    face: Face
    identity: str | None
    scores: Float[np.ndarray, " people"]


class Portrait(NamedTuple):
    """An aligned face: hallucinated if it is small, as it is, and its real width in pixels."""

    sharp: np.ndarray
    plain: np.ndarray
    width: float


def recognize(model: Model, picture: Picture, detector: Detector | None = None) -> list[Sighting]:
    """Find every face in a photograph, from left to right, and name those that the model knows."""
    naming.check_can_recognize(model)
    check_single_frame(model)
    faces, seen = (detector or Detector()).find(picture), picture.shown
    if model.is_roster:
        verdicts = [_by_vector(model, portrait) for portrait in portraits(model, seen, faces)]
    else:
        target = locate_eyes(np.asarray(model.mean_face)) / model.degradation.scale
        grey = as_grey(seen)
        verdicts = [_in_frame(model, grey, face, target) for face in faces]
    return [
        Sighting(face, found.identity, np.asarray(found.scores))
        for face, found in zip(faces, verdicts, strict=True)
    ]


def portraits(model: Model, seen: np.ndarray, faces: Sequence[Face]) -> list[Portrait]:
    """Return each face in the usual frame. It is hallucinated first, on its own pixel grid."""
    views = [view_of(seen, face.frontal_eyes) for face in faces]
    widths = [view.real_width for view in views]
    small = [number for number, width in enumerate(widths) if width <= roster.WIDEST_HALLUCINATED]
    turns = [quarter_turns(view.eyes) for view in views]
    plain = [aligned_face(view.low, view.own_eyes, roster.FRAME) for view in views]
    sharp = list(plain)
    for index, made in sharpened_crops(model, [np.rot90(views[n].low, turns[n]) for n in small]):
        number = small[index]
        image, eyes = np.rot90(made.image, -turns[number]), views[number].own_eyes
        sharp[number] = aligned_face(image, eyes * model.degradation.scale, roster.FRAME)
    return list(map(Portrait, sharp, plain, widths))


def _by_vector(model: Model, portrait: Portrait) -> Recognition:
    vector = roster.vector_of(model, portrait.sharp, portrait.plain)
    scores, known = roster.judge(model, vector[None], np.array([portrait.width]))
    return Recognition(scores[0], known[0], model.identities)


def _in_frame(model: Model, grey: np.ndarray, face: Face, target: np.ndarray) -> Recognition:
    eyes, scale = refine_eyes(grey, face.eyes), model.degradation.scale
    shape = model.input_shape or ()
    sharp = aligned_face(grey, eyes, (scale * shape[0], scale * shape[1]), scale * target)
    found = naming.recognize(model, model.degradation(sharp.clip(0, 1)))
    is_large_enough = face_width(eyes) >= _LEAST_SHARE_OF_INPUT * face_width(target)
    return Recognition(found.scores, found.known & is_large_enough, found.identities)
