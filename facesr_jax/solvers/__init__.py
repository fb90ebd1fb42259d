"""Solvers that know nothing of images."""

from facesr_jax.kernels import top_k
from facesr_jax.solvers.message_passing import belief_propagation
from facesr_jax.solvers.neighbours import Index, nearest
from facesr_jax.solvers.nonnegative import nmf, nonnegative_quadratic
from facesr_jax.solvers.proximal import fista, soft_threshold
from facesr_jax.solvers.solution import Solution, Statistics
from facesr_jax.solvers.sparse_codes import SparseCodes, lasso

__all__ = [
    "Index",
    "Solution",
    "SparseCodes",
    "Statistics",
    "belief_propagation",
    "fista",
    "lasso",
    "nearest",
    "nmf",
    "nonnegative_quadratic",
    "soft_threshold",
    "top_k",
]
