"""Stages: each refines a high-resolution estimate by one published method."""

from facesr_jax.stages.arrays import Arrays, frozen, in_precision, is_float, named_leaves, thawed
from facesr_jax.stages.base import Diagnostics, ExemplarStage, Hidden, Stage, Voter, refine
from facesr_jax.stages.learned_prior import LearnedPrior
from facesr_jax.stages.local_regression import LocalRegression
from facesr_jax.stages.nmf_subspace import NMFSubspace
from facesr_jax.stages.patch_mrf import PatchMRF
from facesr_jax.stages.projection import BackProjection, Projection
from facesr_jax.stages.sparse_coding import SparseCoding
from facesr_jax.stages.training import Examples, Training
