"""Say who each face in a photograph is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from facesr_jax import people
from facesr_jax.io.picture import Picture
from facesr_jax.model import Model
from facesr_jax.photo.alignment import Eyes, aligned_face, face_width, input_frame, refine_eyes
from facesr_jax.photo.close_ups import looked_at
from facesr_jax.photo.detection import Detector, Face
from facesr_jax.photo.views import view_of
from facesr_jax.recognition import Recognition, Roster
from facesr_jax.recognition.roster import FRAME, WIDEST_HALLUCINATED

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
    people.check_can_recognize(model)
    faces = (detector or Detector()).find(picture)
    if isinstance(roster := model.recogniser, Roster):
        verdicts = [_by_vector(roster, x) for x in portraits(model, picture.shown, faces)]
    else:
        grey, frame = picture.grey, input_frame(model)
        verdicts = [_in_frame(model, grey, face, *frame) for face in faces]
    return [
        Sighting(face, found.identity, np.asarray(found.scores))
        for face, found in zip(faces, verdicts, strict=True)
    ]


def portraits(model: Model, seen: np.ndarray, faces: Sequence[Face]) -> list[Portrait]:
    """Return each face in the usual frame. It is hallucinated first, on its own pixel grid."""
    views = [view_of(seen, face.frontal_eyes) for face in faces]
    small = [n for n, view in enumerate(views) if view.real_width <= WIDEST_HALLUCINATED]
    plain = [aligned_face(view.low, view.own_eyes, FRAME) for view in views]
    sharp, scale = list(plain), model.degradation.scale
    for n, made in zip(small, looked_at(model, [(views[n], 1) for n in small]), strict=True):
        sharp[n] = aligned_face(made.image, views[n].own_eyes * scale, FRAME)
    return list(map(Portrait, sharp, plain, [view.real_width for view in views]))


def _by_vector(roster: Roster, portrait: Portrait) -> Recognition:
    vector = roster.vector_of(portrait.sharp, portrait.plain)
    found = roster.score(vector[None], np.array([portrait.width]))
    return Recognition(found.scores[0], found.known[0], found.identities)


def _in_frame(
    model: Model, grey: np.ndarray, face: Face, shape: tuple[int, int], target: Eyes
) -> Recognition:
    eyes, scale = refine_eyes(grey, face.eyes), model.degradation.scale
    sharp = aligned_face(grey, eyes, (scale * shape[0], scale * shape[1]), scale * target)
    found = people.recognize(model, model.degradation(sharp.clip(0, 1)))
    is_large_enough = face_width(eyes) >= _LEAST_SHARE_OF_INPUT * face_width(target)
    return Recognition(found.scores, found.known & is_large_enough, found.identities)
