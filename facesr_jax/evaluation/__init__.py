"""Score models on faces whose truth is known, and show the results."""

from facesr_jax.evaluation.results import Evaluation
from facesr_jax.evaluation.scoring import evaluate
