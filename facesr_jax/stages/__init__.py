"""Stages: each refines a high-resolution estimate by one published method."""

from facesr_jax.stages.base import ExemplarStage, Stage, Training, Voter
from facesr_jax.stages.learned_prior import LearnedPrior
from facesr_jax.stages.local_regression import LocalRegression
from facesr_jax.stages.nmf_subspace import NMFSubspace
from facesr_jax.stages.patch_mrf import PatchMRF
from facesr_jax.stages.patch_voting import PatchVoting
from facesr_jax.stages.projection import BackProjection, Projection
from facesr_jax.stages.sparse_coding import SparseCoding

STAGES: dict[str, type[Stage]] = {
    name: value
    for name, value in list(globals().items())
    if isinstance(value, type)
    and value not in (Stage, ExemplarStage, Voter)
    and issubclass(value, Stage)
}
"""The types that configs and model files may name: every stage imported above."""

__all__ = [
    "STAGES",
    "BackProjection",
    "ExemplarStage",
    "LearnedPrior",
    "LocalRegression",
    "NMFSubspace",
    "PatchMRF",
    "PatchVoting",
    "Projection",
    "SparseCoding",
    "Stage",
    "Training",
    "Voter",
]
