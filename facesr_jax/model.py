"""A model: a pipeline and a recogniser, as one pytree."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxtyping import Array, Float

from facesr_jax.pipeline import Pipeline, check_memory
from facesr_jax.recognition import Recogniser
from facesr_jax.settings import (
    Address,
    apply_settings,
    fixed,
    locate,
    part_at,
    pytree,
    setting_kinds,
)


@pytree
class Model(Pipeline):
    """A `Pipeline` that also recognises. Give it to jitted functions as an argument.

    Attributes:
        recogniser: The gallery, the matchers that compare with it, and their calibration.
        mean_face: The mean of the training faces, which shows where a face lies in the frame.
        learned_from: The named people whose faces shaped arrays other than exemplars.
    """

    recogniser: Recogniser = dataclasses.field(kw_only=True)
    mean_face: Float[Array, "H W"] = dataclasses.field(kw_only=True)
    learned_from: tuple[str, ...] = fixed(())

    @property
    def identities(self) -> tuple[str, ...]:
        """The people's names, in the order of `recognize`'s scores."""
        return self.recogniser.gallery.identities

    @property
    def trusts_operator(self) -> bool:
        """Whether its own operator explains the inputs that it learned from."""
        return self.pipeline.trusts_operator and self.recogniser.gallery.lows is None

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
            if 0 < index <= len(self.stages):
                self.recogniser.check_stages_may_change()
        degradation, *rest = apply_settings(self.parts, changes)
        check_memory(rest, degradation.scale, self.sample_shape, len(self.recogniser.gallery))
        stages, matchers = tuple(rest[: len(self.stages)]), tuple(rest[len(self.stages) :])
        recogniser = dataclasses.replace(self.recogniser, matchers=matchers)
        model = dataclasses.replace(
            self, degradation=degradation, stages=stages, recogniser=recogniser
        )
        return model.following([(index, path) for _, index, path in addresses])

    def following(self, changed: Sequence[Address]) -> "Model":
        """Return the model with nothing left that was made under other values of these settings."""
        arrays, recogniser = self.recogniser.following(self.pipeline, changed)
        return dataclasses.replace(self, arrays=arrays, recogniser=recogniser)
