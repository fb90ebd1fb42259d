"""Set the thresholds for a name, from how strangers score."""

import dataclasses
import logging
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from facesr_jax.kernels import across_devices
from facesr_jax.metrics import quantise
from facesr_jax.model import Model
from facesr_jax.recognition import roster
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.recognition.likeness import isolation, least_likeness
from facesr_jax.recognition.naming import Evidence, can_recognize, gather_evidence
from facesr_jax.recognition.recogniser import LEAST_PEOPLE, Calibration

_MOST_PROBES = 200
_LEAST_RESEMBLANCE = 0.3
_MOST_ROUNDS = 4
# A "stranger" is taken for the person whom it matches if its score is this high, and this many
# robust standard deviations above other strangers' in log odds, and likeness agrees by this margin.
_HIGH_SCORE, _OUTLYING_SCORE, _CLEAR_LIKENESS = 0.22, 4.0, 0.25

_log = logging.getLogger(__name__)


def calibrate(model: Model, *, false_accepts: float | None = None) -> Model:
    """Set the thresholds so that at most about `false_accepts` of strangers are named.

    Each gallery face is recognised with its own person hidden, which makes it a stranger. Where
    two names turn out to share a person, that is logged, and each is hidden from the other too.
    """
    # The copy drops what was prepared, which changed leaves may have outdated.
    model, recogniser = dataclasses.replace(model), model.recogniser
    rate = recogniser.calibration.false_accepts if false_accepts is None else false_accepts
    calibration = Calibration.naming_no_one(rate)
    if model.is_roster:
        calibration = roster.calibration_of(model, rate)
    elif can_recognize(model):
        conflicts = _repeated_photographs(recogniser.gallery)
        calibration = dataclasses.replace(calibration, conflicts=tuple(conflicts))
        if len(model.identities) >= LEAST_PEOPLE:
            calibration = _from_strangers(model, rate, conflicts)
    for pair in calibration.conflicts:
        _log.warning(
            "%s and %s seem to show one person under two names; if so, correct the label.",
            *map(recogniser.gallery.caption, pair),
        )
    return dataclasses.replace(
        model, recogniser=dataclasses.replace(recogniser, calibration=calibration)
    )


def why_uncalibrated(model: Model) -> str | None:
    """Return why a model that could recognise names no one, if that is so."""
    calibration = model.recogniser.calibration
    if not can_recognize(model) or np.isfinite(calibration.thresholds).all():
        return None
    is_one_person = calibration.conflicts and not len(calibration.isolation)
    why = "its people seem to be one" if is_one_person else "its settings changed"
    knows_strangers = model.is_roster and roster.same_person_limit(model)
    if len(model.identities) < LEAST_PEOPLE and not knows_strangers:
        why = f"it has fewer than {LEAST_PEOPLE} people"
    return f"The model has no calibration, because {why}: it ranks candidates but names no one."


def measure_isolation(model: Model) -> Array:
    """Return how unlike the rest of the gallery each person is."""
    gallery, operator = model.recogniser.gallery, model.degradation
    previews = operator.preview(gallery.inputs(operator))
    return isolation(previews, gallery.owners, len(model.identities))


def _from_strangers(model: Model, rate: float, conflicts: list[tuple[int, int]]) -> Calibration:
    gallery = model.recogniser.gallery
    people = gallery.owners
    rows = np.linspace(0, len(people) - 1, min(len(people), _MOST_PROBES)).astype(int)
    lows = gallery.inputs(model.degradation)[rows]
    for _ in range(_MOST_ROUNDS):
        is_kin = np.eye(len(model.identities), dtype=bool)
        for first, second in people[np.array(conflicts, int).reshape(-1, 2)]:
            is_kin[first, second] = is_kin[second, first] = True
        hidden = is_kin[people[rows, None], people]
        found = across_devices(_as_strangers, model, (lows, hidden))
        is_stranger = ~hidden.all(axis=1) & ~_are_no_strangers(found, model)
        suspects = np.flatnonzero(~is_stranger & ~hidden.all(axis=1))
        if not len(suspects):
            break
        suspects = suspects[np.argsort(-found.likeness[suspects])]
        pairs = [(int(rows[n]), int(found.closest[n])) for n in suspects]
        conflicts = conflicts + _one_for_two_names(pairs, people)
    if not is_stranger.any():
        return dataclasses.replace(Calibration.naming_no_one(rate), conflicts=tuple(conflicts))

    # The rate is itself estimated from few people, so aim a standard error below it.
    aim = max(rate - math.sqrt(rate * (1 - rate) / len(np.unique(people[rows]))), rate / 4)
    best = np.sort(found.scores.max(axis=1)[is_stranger])
    threshold = best[min(math.ceil((len(best) + 1) * (1 - aim)), len(best)) - 1]
    gate = max(np.quantile(found.resemblance[is_stranger], 0.05), _LEAST_RESEMBLANCE)
    return Calibration(
        jnp.array([threshold, gate], float), measure_isolation(model), float(rate), tuple(conflicts)
    )


def _are_no_strangers(found: Evidence, model: Model) -> np.ndarray:
    best = np.clip(found.scores.max(axis=1), 1e-6, 1 - 1e-6)
    odds = np.log(best / (1 - best))
    # The lower half is free of the matches that are looked for.
    low, middle = np.quantile(odds, [0.16, 0.5])
    rows = (model.input_shape or (28, 23))[-2]
    is_alike = found.likeness > least_likeness(rows, 0.05) + _CLEAR_LIKENESS
    return is_alike & (best > _HIGH_SCORE) & (odds > middle + _OUTLYING_SCORE * (middle - low))


def _repeated_photographs(gallery: Gallery) -> list[tuple[int, int]]:
    people = gallery.owners
    is_repeat = np.asarray(_repeats(gallery.faces)) & (people[:, None] < people)
    return [(first, second) for first, second in np.argwhere(is_repeat).tolist()]


def _one_for_two_names(pairs: list[tuple[int, int]], people: np.ndarray) -> list[tuple[int, int]]:
    return list({frozenset(people[list(pair)]): pair for pair in reversed(pairs)}.values())


@jax.jit
def _repeats(faces: Array) -> Array:
    return Gallery(faces).holds(faces)


def _as_strangers(model: Model, batch: tuple[Array, Array]) -> Evidence:
    lows, hidden = batch
    return gather_evidence(model, quantise(lows), hidden)
