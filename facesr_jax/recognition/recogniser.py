"""The part of a model that names people."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.model import Model
from facesr_jax.ops.operators import Operator
from facesr_jax.recognition.exemplars import refitted_exemplars
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.recognition.matcher import Matcher
from facesr_jax.recognition.stage_votes import StageVotes
from facesr_jax.settings import Address, fixed, part_at, pytree
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Voter

LEAST_PEOPLE = 5
"""With fewer people, leaving one out says too little about strangers to set a threshold."""

_LEAST_SHARE = 0.1


def check_rate(false_accepts: float) -> float:
    """Return a share of strangers, refusing what is none."""
    if not 0 < false_accepts < 1:
        raise ValueError(
            f"false accepts must lie between 0 and 1 (0.05 is 5%), not {false_accepts}"
        )
    return float(false_accepts)


@pytree
class Calibration:
    """What it takes to be named.

    Attributes:
        thresholds: The least score and the least resemblance, or for a roster the greatest squared
            distance at each of its widths. Infinite ones name no one.
        isolation: How unlike the others each person is; empty before any calibration.
        false_accepts: The share of strangers that may be named.
        conflicts: Pairs of gallery faces that seem to show one person under two names.
    """

    thresholds: Float[Array, " thresholds"]
    isolation: Float[Array, " people"]
    false_accepts: float = fixed(0.05)
    conflicts: tuple[tuple[int, int], ...] = fixed(())

    @staticmethod
    def naming_no_one(false_accepts: float) -> "Calibration":
        """Return the calibration of a model that has had none."""
        return Calibration(jnp.full(2, jnp.inf, float), jnp.zeros(0), check_rate(false_accepts))


@pytree
class Recogniser:
    """A gallery, the matchers that compare an input with it, and their calibration.

    Attributes:
        gallery: The faces and their names.
        matchers: The settings of each matcher. A person's score is the weighted mean of theirs.
        descriptions: Each matcher's description of the gallery.
        calibration: When a score is enough for a name.
    """

    gallery: Gallery
    matchers: tuple[Matcher, ...]
    descriptions: tuple[Arrays, ...]
    calibration: Calibration

    @staticmethod
    def of(
        gallery: Gallery, matchers: Sequence[Matcher], degradation: Operator, false_accepts: float
    ) -> "Recogniser":
        """Return a recogniser that has described its gallery, and is not calibrated yet."""
        descriptions = (
            _describe(tuple(matchers), gallery.faces, gallery.inputs(degradation), degradation)
            if matchers
            else ()
        )
        return Recogniser(
            gallery, tuple(matchers), descriptions, Calibration.naming_no_one(false_accepts)
        )

    def voters(self, model: Model) -> list[tuple[Matcher, Arrays]]:
        """Return the matchers with their descriptions, or else the last stage that votes."""
        stages = [index for index, stage in enumerate(model.stages) if isinstance(stage, Voter)]
        listed = list(zip(self.matchers, self.descriptions, strict=True))
        return listed or [(StageVotes(index), {}) for index in stages[-1:]]

    def weighted_voters(self, model: Model) -> list[tuple[Matcher, Arrays, float]]:
        """Return the `voters` that count for something, each with its share."""
        voters = self.voters(model)
        weights = [matcher.weight(model) for matcher, _ in voters]
        if not any(weights):
            raise ValueError("no matcher of this model takes inputs of its size; add PatchVoting")
        least = min(_LEAST_SHARE * sum(weights), max(weights))
        total = sum(weight for weight in weights if weight >= least)
        return [(*x, w / total) for x, w in zip(voters, weights, strict=True) if w >= least]

    def follow(self, model: Model, changed: Sequence[Address]) -> Model:
        """Return the model with nothing left that was made under other values of these settings."""
        recogniser, rate = self, self.calibration.false_accepts
        changes_stage = any(0 < index <= len(model.stages) for index, _ in changed)
        if model.is_roster and len(self.gallery) and changes_stage:
            raise ValueError(
                "a roster's vectors were made with its stages as they are; change the model "
                "first, and then enroll"
            )
        is_simulated = self.gallery.faces.size and self.gallery.lows is None
        if is_simulated and any(
            _changes_operator(model.degradation, path) for index, path in changed if index == 0
        ):
            model = dataclasses.replace(model, arrays=refitted_exemplars(model))
            recogniser = Recogniser.of(self.gallery, self.matchers, model.degradation, rate)
        used = {
            index + 1 for matcher, _ in self.voters(model) for index in matcher.stages_used(model)
        }
        if any(index in used or not 0 < index <= len(model.stages) for index, _ in changed):
            # Only values change, so that code compiled for the model still serves.
            unreachable = jnp.full_like(self.calibration.thresholds, jnp.inf)
            calibration = dataclasses.replace(self.calibration, thresholds=unreachable)
            recogniser = dataclasses.replace(recogniser, calibration=calibration)
        return dataclasses.replace(model, recogniser=recogniser)


def _changes_operator(degradation: Operator, path: tuple[str, ...]) -> bool:
    owner = part_at(degradation, path[:-1])
    return isinstance(owner, Operator) and owner.is_changed_by(path[-1])


@jax.jit
def _describe(
    matchers: tuple[Matcher, ...], faces: Array, lows: Array, degradation: Operator
) -> tuple[Arrays, ...]:
    previews = degradation.preview(lows)
    return tuple(matcher.describe(faces, previews) for matcher in matchers)
