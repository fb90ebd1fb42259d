"""Fit and tune whole models, from faces that are streamed, with a log and checkpoints."""

from facesr_jax.training.fitting import fit
from facesr_jax.training.tuning import tune

__all__ = ["fit", "tune"]
