"""Face hallucination and recognition in JAX."""

from facesr_jax import io, metrics, ops, photo, solvers
from facesr_jax.devices import across_devices
from facesr_jax.enrolment import enroll, remove
from facesr_jax.evaluation import Evaluation, evaluate
from facesr_jax.exporting import export
from facesr_jax.fitting import fit
from facesr_jax.io.configs import Config, load_config
from facesr_jax.io.models import builtin_model, load, save
from facesr_jax.model import Model
from facesr_jax.ops.degradation import Degradation
from facesr_jax.pipeline import Explanation, explain, hallucinate, hallucinate_colour
from facesr_jax.recognition import Recognition, calibrate, recognize, vote_map
from facesr_jax.settings import fixed, pytree, static, traced
from facesr_jax.stages import (
    BackProjection,
    ExemplarStage,
    LearnedPrior,
    LocalRegression,
    NMFSubspace,
    PatchMRF,
    PatchVoting,
    Projection,
    SparseCoding,
    Stage,
    Training,
    Voter,
)
from facesr_jax.tuning import tune

__all__ = [
    "BackProjection",
    "Config",
    "Degradation",
    "Evaluation",
    "ExemplarStage",
    "Explanation",
    "LearnedPrior",
    "LocalRegression",
    "Model",
    "NMFSubspace",
    "PatchMRF",
    "PatchVoting",
    "Projection",
    "Recognition",
    "SparseCoding",
    "Stage",
    "Training",
    "Voter",
    "across_devices",
    "builtin_model",
    "calibrate",
    "enroll",
    "evaluate",
    "explain",
    "export",
    "fit",
    "fixed",
    "hallucinate",
    "hallucinate_colour",
    "io",
    "load",
    "load_config",
    "metrics",
    "ops",
    "photo",
    "pytree",
    "recognize",
    "remove",
    "save",
    "solvers",
    "static",
    "traced",
    "tune",
    "vote_map",
]
