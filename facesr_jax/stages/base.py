"""The contract that every stage keeps."""

from typing import Any, ClassVar

from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.stages.arrays import Arrays, thawed
from facesr_jax.stages.training import Training

Diagnostics = dict[str, Array]
Hidden = Bool[Array, "batch faces"] | None
"""For each input, the training faces that it must not draw on."""


class Stage:
    """One step that refines a high-resolution estimate. Subclass it under `@pytree`.

    A stage needs only `apply`. The manual's page on gradients lists what else it may declare.

    Attributes:
        learns_from_estimates: Whether `fit` reads `Training.estimates`. Making them refits the
            earlier stages, so a stage that does not should say so.
        takes_colour: Whether, in a colour model, images come as [batch, 3, ...]. Otherwise the
            stage gets their luma, and its change goes to all three planes.
        suits_any_operator: Whether what `fit` learns holds for every operator.
    """

    learns_from_estimates: ClassVar[bool] = True
    takes_colour: ClassVar[bool] = False
    suits_any_operator: ClassVar[bool] = False

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return what `apply` needs: any pytree of arrays, such as a network."""
        return {}

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return better estimates, and diagnostics with the batch on their first axis.

        A diagnostic named "spread" is read as the expected error of each pixel.
        """
        raise NotImplementedError

    def prepare(self, arrays: Arrays, degradation: Operator) -> Arrays | None:
        """Return arrays with which `apply` gives the same results sooner, if there are any."""
        return None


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
    stage: Stage,
    arrays: Arrays,
    degradation: Operator,
    low: Low,
    estimate: High,
    hidden: Hidden,
    **extra: Any,
) -> tuple[High, Diagnostics]:
    """Apply any stage to grey or colour planes, hiding training faces from one that holds some."""
    extra |= {"hidden": hidden} if isinstance(stage, ExemplarStage) else {}
    if estimate.ndim == 3 or stage.takes_colour:
        return stage.apply(thawed(arrays), degradation, low, estimate, **extra)
    luma = luma_of_planes(estimate)
    image, notes = stage.apply(thawed(arrays), degradation, luma_of_planes(low), luma, **extra)
    return estimate + (image - luma)[:, None], notes
