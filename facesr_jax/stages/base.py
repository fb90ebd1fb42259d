"""The contract that every stage keeps."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.operators import Operator
from facesr_jax.stages.arrays import Arrays, thawed

if TYPE_CHECKING:
    from facesr_jax.stages.training import Training

Diagnostics = dict[str, Array]
Low = Float[Array, "batch *planes_and_frames h w"]
High = Float[Array, "batch *planes H W"]
Hidden = Bool[Array, "batch faces"] | None
Progress = Callable[[str, int, int], None]
"""Called with the name of a task, the units done and the units in all."""


def no_progress(task: str, done: int, total: int) -> None:
    """Report nothing."""


class Stage:
    """One step that refines a high-resolution estimate. Subclass it under `@pytree`.

    Attributes:
        learns_from_estimates: Whether `fit` reads `Training.estimates`. Making them refits the
            earlier stages, so a stage that does not should say so.
        takes_colour: Whether, in a colour model, images come as [batch, 3, ...]. Otherwise the
            stage gets their luma, and its change goes to all three planes.
        suits_any_operator: Whether what `fit` learns holds for every operator.
        takes_start: Whether `fit` can begin from another model's arrays.
        learns_faces_by_heart: Whether the arrays suit their own training faces better than new
            ones. Uncertainty is then measured on a second fit, without a few people.
        non_negative: Names of the arrays that `tune` must keep at or above zero.
        tuning_rate: How fast `tune` moves the arrays, against a dictionary's or a basis's.
    """

    learns_from_estimates: ClassVar[bool] = True
    takes_colour: ClassVar[bool] = False
    suits_any_operator: ClassVar[bool] = False
    takes_start: ClassVar[bool] = True
    learns_faces_by_heart: ClassVar[bool] = False
    non_negative: ClassVar[tuple[str, ...]] = ()
    tuning_rate: ClassVar[float] = 1.0

    @property
    def learns_colour(self) -> bool:
        """Whether it takes colour and has a `fit`. One such stage makes a colour model."""
        return self.takes_colour and type(self).fit is not Stage.fit

    def check(self) -> None:
        """Raise ValueError if the fixed and static settings do not go together."""

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return about how many floats the largest array takes, to refuse absurd settings."""
        return 0

    def fit(self, key: PRNGKeyArray, training: "Training") -> Arrays:
        """Return what `apply` needs: any pytree of arrays, such as a network."""
        return {}

    def skeleton(self, key: PRNGKeyArray, blank: "Training") -> Arrays:
        """Return arrays in the structure that `fit` gives, into which a file's are loaded.

        It is asked only for types other than dicts, lists and tuples, and under `jax.eval_shape`.
        """
        return self.fit(key, blank)

    def prepare(self, arrays: Arrays, degradation: Operator) -> Arrays | None:
        """Return arrays with which `apply` gives the same results sooner, if there are any."""
        return None

    def for_unexplained_pairs(self) -> Self | None:
        """Return the stage to use, if any, when real inputs are not what the operator makes."""
        return self

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return better estimates, and diagnostics with the batch on their first axis.

        A diagnostic named "spread" is read as the expected error of each pixel.
        """
        raise NotImplementedError

    def loss(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High, truth: High
    ) -> Array:
        """Return what `Training.train` lowers, as a mean over the batch."""
        return jnp.mean((self.apply(arrays, degradation, low, estimate)[0] - truth) ** 2)


class ExemplarStage(Stage):
    """A stage whose arrays hold one row for each training face.

    Faces can therefore be added, removed, or hidden from single inputs, without a new fit.
    """

    takes_start = False

    def apply(
        self,
        arrays: Arrays,
        degradation: Operator,
        low: Low,
        estimate: High,
        hidden: Hidden = None,
    ) -> tuple[High, Diagnostics]:
        """Refine the estimates without the training faces that `hidden` marks for each."""
        raise NotImplementedError


class Voter(ExemplarStage):
    """An exemplar stage that can say whose faces it used. A model with no matcher asks it."""

    def vote(
        self,
        arrays: Arrays,
        degradation: Operator,
        low: Low,
        estimate: High,
        members: Float[Array, "faces people"],
        hidden: Hidden = None,
    ) -> Float[Array, "batch R C people"]:
        """Return each region's votes, which sum to at most 1 over regions and people."""
        raise NotImplementedError


def refine(
    stage: Stage, arrays: Arrays, degradation: Operator, low: Low, estimate: High, hidden: Hidden
) -> tuple[High, Diagnostics]:
    """Apply any stage to grey or colour planes, hiding training faces from one that holds some."""
    extra: dict[str, Any] = {"hidden": hidden} if isinstance(stage, ExemplarStage) else {}
    arrays = thawed(arrays)
    if estimate.ndim == 3 or stage.takes_colour:
        return stage.apply(arrays, degradation, low, estimate, **extra)
    luma = luma_of_planes(estimate)
    image, notes = stage.apply(arrays, degradation, luma_of_planes(low), luma, **extra)
    return estimate + (image - luma)[:, None], notes
