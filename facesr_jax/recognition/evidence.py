"""What speaks for a name in a patch gallery, and how much of it strangers have."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from facesr_jax.ops.operators import Operator
from facesr_jax.recognition import similarity
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.recognition.recogniser import LEAST_PEOPLE, Calibration

# Patches are compared with so many of the best person's photographs: the most similar.
_COMPARED = 3
_MOST_PROBES = 200
_LEAST_FACE_SIMILARITY = 0.3
_MOST_ROUNDS = 4
# A "stranger" is taken for the person whom it matches if its score is this high, and this many
# robust standard deviations above other strangers' in log odds, and patches agree by this margin.
_HIGH_SCORE, _OUTLYING_SCORE, _CLEAR_MARGIN = 0.22, 4.0, 0.25


class Evidence(NamedTuple):
    """Everyone's score, and what speaks for the best person whoever else is enrolled.

    Attributes:
        scores: Each person's share of the votes.
        face_similarity: The whole input's best correlation with one of that person's faces.
        patch_similarity: How well its patches match the best of them.
        closest: That face's row in the gallery.
    """

    scores: Any
    face_similarity: Any
    patch_similarity: Any
    closest: Any

    @staticmethod
    def of(scores: Array, probes: Array, gallery: Array, owners: np.ndarray) -> "Evidence":
        """Compare the previews of some probes with those of each one's best person."""
        probes, gallery = jax.lax.stop_gradient((probes, gallery))
        theirs = scores.argmax(axis=1)[:, None] == owners
        alike = jnp.where(theirs, similarity.of_faces(probes, gallery), -1)
        alike, rows = jax.lax.top_k(alike, min(_COMPARED, len(gallery)))
        rows = jnp.where(alike > -1, rows, rows[:, :1])
        pairs = probes.repeat(rows.shape[1], axis=0), gallery[rows.ravel()]
        matches = similarity.of_patches(*pairs).reshape(rows.shape)
        closest = jnp.take_along_axis(rows, matches.argmax(axis=1, keepdims=True), axis=1)
        return Evidence(scores, alike[:, 0], matches.max(axis=1), closest[:, 0])

    def suffices(self, calibration: Calibration, height: int) -> Array:
        """Return whether each best person is named, for inputs of this height."""
        least: Any = similarity.least_of_patches(height, calibration.false_accepts)
        if len(calibration.isolation):
            least += similarity.extra_of_patches(self.scores, calibration.isolation)
        return (
            (self.scores.max(axis=-1) > calibration.thresholds[0])
            & (self.face_similarity > calibration.thresholds[1])
            & (self.patch_similarity > least)
        )

    def is_no_stranger(self, height: int) -> np.ndarray:
        """Return which of some would-be strangers are in the gallery after all."""
        best = np.clip(self.scores.max(axis=1), 1e-6, 1 - 1e-6)
        odds = np.log(best / (1 - best))
        # The lower half is free of the matches that are looked for.
        low, middle = np.quantile(odds, [0.16, 0.5])
        is_alike = self.patch_similarity > similarity.least_of_patches(height, 0.05) + _CLEAR_MARGIN
        return is_alike & (best > _HIGH_SCORE) & (odds > middle + _OUTLYING_SCORE * (middle - low))


def calibration(
    gallery: Gallery, operator: Operator, probe: Callable[[Any], Evidence], rate: float
) -> Calibration:
    """Return a gallery's thresholds. `probe` weighs inputs, each with some faces hidden from it."""
    people = gallery.owners
    is_repeat = np.asarray(_repeats(gallery.faces)) & (people[:, None] < people)
    conflicts = [(first, second) for first, second in np.argwhere(is_repeat).tolist()]
    rows = np.linspace(0, len(people) - 1, min(len(people), _MOST_PROBES)).astype(int)
    lows, is_stranger = np.asarray(gallery.inputs(operator))[rows], np.zeros(len(rows), bool)
    for _ in range(_MOST_ROUNDS if len(gallery.identities) >= LEAST_PEOPLE else 0):
        is_kin = np.eye(len(gallery.identities), dtype=bool)
        for first, second in people[np.array(conflicts, int).reshape(-1, 2)]:
            is_kin[first, second] = is_kin[second, first] = True
        hidden = is_kin[people[rows, None], people]
        found = probe((lows, hidden))
        is_stranger = ~hidden.all(axis=1) & ~found.is_no_stranger(lows.shape[-2])
        if not len(suspects := np.flatnonzero(~is_stranger & ~hidden.all(axis=1))):
            break
        # The clearest pair of faces stands for each pair of names.
        suspects = suspects[np.argsort(found.patch_similarity[suspects])]
        pairs = [(int(rows[n]), int(found.closest[n])) for n in suspects]
        conflicts += {frozenset(people[list(pair)]): pair for pair in pairs}.values()
    if not is_stranger.any():
        return dataclasses.replace(Calibration.naming_no_one(rate), conflicts=tuple(conflicts))

    # The rate is itself estimated from few people, so aim a standard error below it.
    aim = max(rate - math.sqrt(rate * (1 - rate) / len(np.unique(people[rows]))), rate / 4)
    best = np.sort(found.scores.max(axis=1)[is_stranger])
    threshold = best[min(math.ceil((len(best) + 1) * (1 - aim)), len(best)) - 1]
    gate = max(np.quantile(found.face_similarity[is_stranger], 0.05), _LEAST_FACE_SIMILARITY)
    isolation = similarity.isolation(gallery, operator)
    return Calibration(jnp.array([threshold, gate], float), isolation, rate, tuple(conflicts))


_repeats = jax.jit(lambda faces: Gallery(faces).holds(faces))
