"""A model: a degradation and a sequence of fitted stages, as one pytree."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.ops.degradation import Degradation
from facesr_jax.settings import fixed, pytree, setting_kinds, unknown_name, with_settings
from facesr_jax.stages.base import Arrays, Stage, Voter

MOST_FLOATS = 2**30
"""Settings that would need a single array larger than this (4 GiB) are refused."""


@pytree
class Model:
    """All that `hallucinate` and `recognize` need. Give it to jitted functions as an argument.

    Attributes:
        degradation: The operator M.
        stages: The settings of each stage.
        arrays: What each stage learned.
        gallery: The training faces, if a stage holds exemplars; otherwise empty.
        mean_face: The mean of the training faces, which shows where a face lies in the frame.
        thresholds: The least score and the least resemblance at which `recognize` names someone.
            Infinite when the model is not calibrated.
        shape: Height and width of an output, or None if the model takes inputs of any size.
        identities: The people's names, in the order of `recognize`'s scores.
        people: For each gallery face, its index in `identities`; empty without labels.
        learned_from: The named people whose faces shaped arrays other than exemplars.
        false_accepts: The share of strangers that calibration lets `recognize` name.
    """

    degradation: Degradation
    stages: tuple[Stage, ...]
    arrays: tuple[Arrays, ...]
    gallery: Float[Array, "faces H W"]
    mean_face: Float[Array, "H W"]
    thresholds: Float[Array, " 2"]
    shape: tuple[int, int] | None = fixed(None)
    identities: tuple[str, ...] = fixed(())
    people: tuple[int, ...] = fixed(())
    learned_from: tuple[str, ...] = fixed(())
    false_accepts: float = fixed(0.05)

    @property
    def input_shape(self) -> tuple[int, int] | None:
        """Height and width of an input, or None for any."""
        scale = self.degradation.scale
        return None if self.shape is None else (self.shape[0] // scale, self.shape[1] // scale)

    @property
    def voter(self) -> int | None:
        """The index of the stage that `recognize` asks: the last one that votes."""
        voters = [index for index, stage in enumerate(self.stages) if isinstance(stage, Voter)]
        return voters[-1] if voters else None

    def replace(self, **changes: Any) -> "Model":
        """Return the model with static or traced settings changed.

        A name that several kinds of stage share is qualified, as in
        `replace(**{"PatchMRF.radius": 1})`, or by position, as in "2.radius". A change that
        affects the votes drops the calibration; `facesr_jax.calibrate` restores it.
        """
        parts = (self.degradation, *self.stages)
        touched = set()
        for name in changes:
            for index, setting in locate(parts, name):
                touched.add(index - 1)
                if setting_kinds(parts[index])[setting] == "fixed":
                    raise ValueError(f"{name} is fixed by the fit; fit again to change it")
        degradation, *stages = apply_settings(parts, changes)
        if self.shape is not None:
            check_memory(degradation, stages, self.shape, max(len(self.gallery), 1))
        model = dataclasses.replace(self, degradation=degradation, stages=tuple(stages))
        return model.uncalibrated() if touched & self._voting_path() else model

    def uncalibrated(self) -> "Model":
        """Return the model with thresholds that name no one."""
        return dataclasses.replace(self, thresholds=jnp.full_like(self.thresholds, jnp.inf))

    def _voting_path(self) -> set[int]:
        """Return the stages that the votes depend on; -1 is the degradation."""
        if self.voter is None:
            return set()
        if self.stages[self.voter].learns_from_estimates:
            return set(range(-1, self.voter + 1))
        return {-1, self.voter}


def locate(
    parts: Sequence[Any], name: str, extra: Sequence[Arrays] | None = None
) -> list[tuple[int, str]]:
    """Return which of (degradation, *stages) a setting's name means, with its bare name.

    `extra` adds each part's arrays to the names that can be meant.
    """
    qualifier, _, bare = name.rpartition(".")
    offered = [
        [*setting_kinds(part), *(extra[index] if extra else ())] for index, part in enumerate(parts)
    ]
    owners = [
        index
        for index, part in enumerate(parts)
        if bare in offered[index] and qualifier in ("", type(part).__name__, str(index))
    ]
    if not owners:
        raise unknown_name("setting", name, sorted({item for names in offered for item in names}))
    if len(owners) > 1 and not qualifier:
        kinds = [type(parts[index]).__name__ for index in owners]
        prefixes = kinds if len(set(kinds)) == len(kinds) else owners
        choices = " or ".join(f"{prefix}.{bare}" for prefix in prefixes)
        raise ValueError(f"several stages have the setting {bare!r}; write {choices}")
    return [(index, bare) for index in owners]


def apply_settings(parts: Sequence[Any], changes: Mapping[str, Any]) -> list[Any]:
    """Return (degradation, *stages) with named settings changed, all of them checked."""
    each: list[dict[str, Any]] = [{} for _ in parts]
    for name, value in changes.items():
        for index, setting in locate(parts, name):
            each[index][setting] = value
    return [with_settings(part, **values) for part, values in zip(parts, each, strict=True)]


def check_memory(
    degradation: Degradation, stages: Sequence[Stage], shape: tuple[int, int], faces: int
) -> None:
    """Refuse settings that no ordinary machine could run."""
    for stage in stages:
        floats = stage.working_floats(shape, degradation.scale, faces)
        if floats > MOST_FLOATS:
            raise ValueError(
                f"{type(stage).__name__} would need an array of {floats / 2**28:.0f} GiB for "
                f"{faces} faces of {shape[0]}x{shape[1]}; use smaller settings or smaller faces"
            )
