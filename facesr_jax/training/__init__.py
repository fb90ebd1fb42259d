"""Fit and tune whole models, from faces that are streamed, with a log and checkpoints."""

from facesr_jax.training.draws import Photographs
from facesr_jax.training.fitting import fit
from facesr_jax.training.identity import empty_roster, identity_loss
from facesr_jax.training.parameters import constraints
from facesr_jax.training.photographs import Leg, fit_restorer
from facesr_jax.training.tuning import tune
