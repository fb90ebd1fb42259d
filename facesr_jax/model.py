"""A model: an operator, a sequence of fitted stages and a recogniser, as one pytree."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxtyping import Array, Float

from facesr_jax.ops.operators import Operator
from facesr_jax.settings import apply_settings, fixed, locate, part_at, pytree, setting_kinds
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Stage

if TYPE_CHECKING:
    from facesr_jax.recognition.recogniser import Recogniser

MOST_FLOATS = 2**30
"""Settings that would need a single array larger than this (4 GiB) are refused."""


@pytree
class Model:
    """All that `hallucinate` and `recognize` need. Give it to jitted functions as an argument.

    Attributes:
        degradation: The operator M.
        stages: The settings of each stage.
        arrays: What each stage learned.
        recogniser: The gallery, the matchers that compare with it, and their calibration.
        mean_face: The mean of the training faces, which shows where a face lies in the frame.
        shape: Height and width of an output, or None if the model takes inputs of any size.
        colour: Whether a stage has learned colour.
        learned_from: The named people whose faces shaped arrays other than exemplars.
        uncertainty: The gain and the floor that turn the stages' own account of their error into
            the error that was measured; None if it was not.
        prepared: What `prepare` worked out for each stage. Every `replace` drops it.
    """

    degradation: Operator
    stages: tuple[Stage, ...]
    arrays: tuple[Arrays, ...]
    recogniser: "Recogniser"
    mean_face: Float[Array, "H W"]
    shape: tuple[int, int] | None = fixed(None)
    colour: bool = fixed(False)
    learned_from: tuple[str, ...] = fixed(())
    uncertainty: Float[Array, " 2"] | None = None
    prepared: tuple[Arrays | None, ...] | None = dataclasses.field(default=None, init=False)

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of a grey input, or None for any."""
        return self.shape and self.degradation.input_shape(self.shape)

    @property
    def identities(self) -> tuple[str, ...]:
        """The people's names, in the order of `recognize`'s scores."""
        return self.recogniser.gallery.identities

    @property
    def is_roster(self) -> bool:
        """Whether it takes inputs of any size, and keeps its gallery as vectors alone."""
        return self.shape is None and bool(self.recogniser.matchers)

    @property
    def working_arrays(self) -> tuple[Arrays, ...]:
        """What each stage runs on: its prepared arrays if it has any, or else its own."""
        ready = self.prepared or (None,) * len(self.arrays)
        return tuple(own if x is None else x for own, x in zip(self.arrays, ready, strict=True))

    @property
    def parts(self) -> tuple[Any, ...]:
        """All that has settings, by position: the operator, the stages, then the matchers."""
        return (self.degradation, *self.stages, *self.recogniser.matchers)

    def replace(self, **changes: Any) -> "Model":
        """Return the model with static or traced settings changed.

        A name that several kinds of stage share is qualified, as in
        `replace(**{"PatchMRF.radius": 1})`, or by position, as in "2.radius". Exemplars follow a
        change of the operator. A change that affects the votes drops the calibration;
        `facesr_jax.calibrate` restores it.
        """
        addresses = [(name, *found) for name in changes for found in locate(self.parts, name)]
        for name, index, path in addresses:
            if setting_kinds(part_at(self.parts[index], path[:-1]))[path[-1]] in ("fixed", "part"):
                raise ValueError(f"{name} is fixed by the fit; fit again to change it")
        degradation, *rest = apply_settings(self.parts, changes)
        if self.shape is not None:
            check_memory(degradation, rest, self.shape, max(len(self.recogniser.gallery), 1))
        stages, matchers = tuple(rest[: len(self.stages)]), tuple(rest[len(self.stages) :])
        recogniser = dataclasses.replace(self.recogniser, matchers=matchers)
        model = dataclasses.replace(
            self, degradation=degradation, stages=stages, recogniser=recogniser
        )
        return recogniser.follow(model, [(index, path) for _, index, path in addresses])


def check_memory(
    degradation: Operator, steps: Sequence[Any], shape: tuple[int, int], faces: int
) -> None:
    """Refuse settings of stages and matchers that no ordinary machine could run."""
    for step in steps:
        floats = step.working_floats(shape, degradation.scale, faces)
        if floats > MOST_FLOATS:
            raise ValueError(
                f"{type(step).__name__} would need an array of {floats / 2**28:.0f} GiB for "
                f"{faces} faces of {shape[0]}x{shape[1]}; use smaller settings or smaller faces"
            )
