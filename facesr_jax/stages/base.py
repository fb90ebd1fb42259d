"""The contract that every stage keeps."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from facesr_jax.ops.degradation import Degradation

Arrays = dict[str, Array]
Diagnostics = dict[str, Array]
Low = Float[Array, "batch h w"]
High = Float[Array, "batch H W"]
Hidden = Bool[Array, "batch faces"] | None
Progress = Callable[[str, int, int], None]
"""Called with the name of a task, the units done and the units in all."""


def no_progress(task: str, done: int, total: int) -> None:
    """Report nothing."""


class Training(NamedTuple):
    """What a stage learns from.

    Attributes:
        faces: The true images.
        lows: Their simulated inputs.
        estimates: What the earlier stages make of each input without that face's person.
        people: A number for each face, equal for faces of one person.
        degradation: The operator M.
        progress: Where long work reports.
    """

    faces: High
    lows: Low
    estimates: High
    people: Int[np.ndarray, " batch"]
    degradation: Degradation
    progress: Progress = no_progress

    def take(self, rows: np.ndarray) -> "Training":
        """Return the same training set with only these faces."""
        return Training(
            self.faces[rows], self.lows[rows], self.estimates[rows], self.people[rows], *self[4:]
        )


class Stage:
    """One step that refines a high-resolution estimate. Subclass it under `@pytree`.

    Attributes:
        learns_from_estimates: Whether `fit` reads `Training.estimates`. Making them refits the
            earlier stages, so a stage that does not should say so.
        non_negative: Names of the arrays that `tune` must keep at or above zero.
        tuning_pace: How fast `tune` moves the arrays, against a dictionary's or a basis's.
    """

    learns_from_estimates: ClassVar[bool] = True
    non_negative: ClassVar[tuple[str, ...]] = ()
    tuning_pace: ClassVar[float] = 1.0

    def check(self) -> None:
        """Raise ValueError if the fixed and static settings do not go together."""

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return about how many floats the largest array takes, to refuse absurd settings."""
        return 0

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the float arrays that `apply` needs."""
        return {}

    def apply(
        self, arrays: Arrays, degradation: Degradation, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return better estimates, and diagnostics with the batch on their first axis.

        A diagnostic named "spread" is read as the expected error of each pixel.
        """
        raise NotImplementedError


class ExemplarStage(Stage):
    """A stage whose arrays hold one row for each training face.

    Faces can therefore be added, removed, or hidden from single inputs, without a new fit.
    """

    def apply(
        self,
        arrays: Arrays,
        degradation: Degradation,
        low: Low,
        estimate: High,
        hidden: Hidden = None,
    ) -> tuple[High, Diagnostics]:
        """Refine the estimates without the training faces that `hidden` marks for each."""
        raise NotImplementedError


class Voter(ExemplarStage):
    """An exemplar stage that can say whom each region of an input resembles."""

    def vote(
        self,
        arrays: Arrays,
        degradation: Degradation,
        low: Low,
        estimate: High,
        members: Float[Array, "faces people"],
        hidden: Hidden = None,
    ) -> Float[Array, "batch R C people"]:
        """Return each region's votes, which sum to at most 1 over regions and people."""
        raise NotImplementedError


def refine(
    stage: Stage, arrays: Arrays, degradation: Degradation, low: Low, estimate: High, hidden: Hidden
) -> tuple[High, Diagnostics]:
    """Apply any stage, hiding training faces from those that hold some."""
    extra: dict[str, Any] = {"hidden": hidden} if isinstance(stage, ExemplarStage) else {}
    return stage.apply(arrays, degradation, low, estimate, **extra)
