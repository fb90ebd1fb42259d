"""Face hallucination and recognition in JAX."""

from facesr_jax import io, metrics, ops, photo, solvers
from facesr_jax.evaluation import Evaluation, evaluate
from facesr_jax.io.configs import Config, load_config
from facesr_jax.io.identity import identity_network
from facesr_jax.io.models import builtin_model, load, save
from facesr_jax.kernels import across_devices
from facesr_jax.model import Model
from facesr_jax.ops.operators import (
    Convolution,
    Damage,
    Degradation,
    Frames,
    Masked,
    Operator,
    RandomDamage,
)
from facesr_jax.people import calibrate, enroll, recognize, remove, vote_map
from facesr_jax.pipeline import (
    Explanation,
    Pipeline,
    explain,
    export,
    hallucinate,
    hallucinate_colour,
    hallucinate_crops,
    hallucinate_frames,
    prepare,
)
from facesr_jax.recognition import Embedder, Embedding, Matcher, PatchVoting, Recognition, WholeFace
from facesr_jax.settings import fixed, pytree, static, traced
from facesr_jax.stages import (
    BackProjection,
    ExemplarStage,
    LearnedPrior,
    LocalRegression,
    NMFSubspace,
    PatchMRF,
    Projection,
    SparseCoding,
    Stage,
    Training,
    Voter,
)
from facesr_jax.training import Photographs, empty_roster, fit, fit_restorer, identity_loss, tune

__all__ = [
    "BackProjection",
    "Config",
    "Convolution",
    "Damage",
    "Degradation",
    "Embedder",
    "Embedding",
    "Evaluation",
    "ExemplarStage",
    "Explanation",
    "Frames",
    "LearnedPrior",
    "LocalRegression",
    "Masked",
    "Matcher",
    "Model",
    "NMFSubspace",
    "Operator",
    "PatchMRF",
    "PatchVoting",
    "Photographs",
    "Pipeline",
    "Projection",
    "RandomDamage",
    "Recognition",
    "SparseCoding",
    "Stage",
    "Training",
    "Voter",
    "WholeFace",
    "across_devices",
    "builtin_model",
    "calibrate",
    "empty_roster",
    "enroll",
    "evaluate",
    "explain",
    "export",
    "fit",
    "fit_restorer",
    "fixed",
    "hallucinate",
    "hallucinate_colour",
    "hallucinate_crops",
    "hallucinate_frames",
    "identity_loss",
    "identity_network",
    "io",
    "load",
    "load_config",
    "metrics",
    "ops",
    "photo",
    "prepare",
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
