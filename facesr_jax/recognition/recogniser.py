"""The contract that both recognisers keep: enrol, remove, calibrate and score."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from facesr_jax.pipeline import Pipeline
from facesr_jax.pipeline.calls import Call
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.recognition.matcher import Matcher
from facesr_jax.recognition.stage_votes import StageVotes
from facesr_jax.settings import Address, fixed, pytree
from facesr_jax.stages import Arrays, Voter

LEAST_PEOPLE = 5
"""With fewer people, leaving one out says too little about strangers to set a threshold."""


@pytree
class Recognition:
    """The outcome of `recognize`.

    Attributes:
        scores: Each person's share of the votes, in the order of `identities`.
        known: Whether the evidence for the best person passes the calibrated thresholds.
        identities: The model's people.
    """

    scores: Float[Array, "*batch people"]
    known: Bool[Array, "*batch"]
    identities: tuple[str, ...] = fixed(())

    @property
    def index(self) -> Int[Array, "*batch"]:
        """The best match, or if unknown the number of people, which indexes no list of names."""
        return jnp.where(self.known, self.scores.argmax(axis=-1), len(self.identities))

    @property
    def identity(self) -> Any:
        """The name, or None if unknown; nested lists of those for a batch. Not for use in jit."""
        names = np.array([*self.identities, None], dtype=object)
        return names[np.asarray(self.index)[None]].tolist()[0]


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
        thresholds: The least score and the least similarity, or for a roster the greatest squared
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

    @property
    def can_name(self) -> bool:
        """Whether any evidence would be enough. Not for use in jit."""
        return bool(np.isfinite(np.asarray(self.thresholds)).all())

    def outdated(self) -> Self:
        """Return one that names no one, in the same shapes, so that compiled code still serves."""
        return dataclasses.replace(self, thresholds=jnp.full_like(self.thresholds, jnp.inf))


@pytree
class Recogniser:
    """A gallery, the matchers that compare an input with it, and their calibration.

    It may use a pipeline. Methods that change it return that pipeline's arrays too, since
    exemplars follow the gallery.

    Attributes:
        gallery: The faces and their names.
        matchers: The settings of each matcher. A person's score is the weighted mean of theirs.
        descriptions: Each matcher's description of the gallery.
        calibration: When a score is enough for a name.
        keeps: What it holds of each face, as messages put it.
    """

    gallery: Gallery
    matchers: tuple[Matcher, ...]
    descriptions: tuple[Arrays, ...]
    calibration: Calibration

    keeps: ClassVar[str]

    def voters(self, pipeline: Pipeline) -> list[tuple[Matcher, Arrays]]:
        """Return the matchers with their descriptions, or else the last stage that votes."""
        stages = [index for index, stage in enumerate(pipeline.stages) if isinstance(stage, Voter)]
        listed = list(zip(self.matchers, self.descriptions, strict=True))
        return listed or [(StageVotes(index), {}) for index in stages[-1:]]

    def why_unable(self, pipeline: Pipeline) -> str | None:
        """Return why it cannot rank anyone, if that is so."""
        raise NotImplementedError

    def recognize(self, call: Call, low: Array, colour: bool) -> Recognition:
        """Score and name inputs with any leading axes."""
        raise NotImplementedError

    def vote_map(self, call: Call, low: Array, colour: bool) -> Float[Array, "*batch R C people"]:
        """Return each region's votes. By default there is one region."""
        return self.recognize(call, low, colour).scores[..., None, None, :]

    def baselines(self, call: Call, low: Array, results: Array) -> dict[str, Array]:
        """Return the scores that simpler methods give to grey inputs and their hallucinations."""
        return {}

    def calibration_for(self, pipeline: Pipeline, false_accepts: float) -> Calibration:
        """Return thresholds under which about this share of strangers is named."""
        raise NotImplementedError

    def enrolled(
        self, pipeline: Pipeline, faces: ArrayLike, names: Sequence[str], files: Sequence[str]
    ) -> tuple[tuple[Arrays, ...], Self]:
        """Add faces, leaving the calibration to be redone."""
        raise NotImplementedError

    def keeping(self, pipeline: Pipeline, rows: np.ndarray) -> tuple[tuple[Arrays, ...], Self]:
        """Drop all but these faces, leaving the calibration to be redone."""
        raise NotImplementedError

    def check_stages_may_change(self) -> None:
        """Refuse a change to the pipeline's stages, if the gallery could not follow it."""

    def following(
        self, pipeline: Pipeline, changed: Sequence[Address]
    ) -> tuple[tuple[Arrays, ...], Self]:
        """Leave nothing that was made under other values of these settings of a model's parts."""
        used = max((x.stages_used(pipeline) for x, _ in self.voters(pipeline)), default=0)
        if all(used < index <= len(pipeline.stages) for index, _ in changed):
            return pipeline.arrays, self
        return pipeline.arrays, dataclasses.replace(self, calibration=self.calibration.outdated())

    def why_uncalibrated(self, pipeline: Pipeline) -> str | None:
        """Return why a recogniser that ranks people names no one, if that is so."""
        calibration = self.calibration
        if self.why_unable(pipeline) or calibration.can_name:
            return None
        is_one_person = calibration.conflicts and not len(calibration.isolation)
        why = "its people seem to be one" if is_one_person else "its settings changed"
        if len(self.gallery.identities) < self.least_people:
            why = f"it has fewer than {LEAST_PEOPLE} people"
        return f"The model has no calibration, because {why}: it ranks candidates but names no one."

    @property
    def least_people(self) -> int:
        """How many people a calibration needs."""
        return LEAST_PEOPLE
