"""Yang et al., "Face Hallucination via Sparse Coding", step one: the parts-based subspace."""

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.kernels import einsum
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.ops.subspace import subspace_map
from facesr_jax.settings import fixed, pytree, static, traced
from facesr_jax.solvers.nonnegative import Updates, nmf
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Diagnostics, Stage
from facesr_jax.stages.training import Training


@pytree
class NMFSubspace(Stage):
    """Minimise |M W c - low|² + smoothness * |Γ W c|² over c >= 0 (Yang et al., Eq. 5).

    Attributes:
        rank: Number of basis faces (r); 0 takes the paper's pixels * faces / (pixels + faces).
        updates: How the basis W is learned; the paper's rule is `multiplicative`.
        iterations: Alternations between the two factors.
        steps: Most projected-gradient steps for each face.
        smoothness: Weight of the high-pass prior (λ). Γ is the Laplacian.
        strength: How far the estimate moves to W c; the paper goes all the way.
        map_tolerance: A face is solved once a step moves no coefficient by this share of the
            largest.
    """

    rank: int = fixed(64, least=0, most=4096)
    updates: Updates = fixed("accelerated")
    iterations: int = fixed(20, most=100_000)
    steps: int = static(300, most=100_000)
    smoothness: float = 0.005
    strength: float = traced(1.0, most=1)
    map_tolerance: float = static(1e-6, least=0, most=1)

    learns_from_estimates = takes_start = False
    suits_any_operator = learns_faces_by_heart = True
    non_negative = ("basis",)

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of the basis."""
        return (self.rank or faces) * shape[0] * shape[1]

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the basis faces, each scaled to a brightest pixel of 1."""
        data = training.faces.reshape(len(training.faces), -1).clip(0)
        rank = self.rank or max(data.size // sum(data.shape), 1)
        # From a start without structure, the basis learns whole faces and fits new ones badly.
        envelope = _bumps(rank, training.faces.shape[1:])
        basis = nmf(
            key,
            data,
            rank=rank,
            iterations=self.iterations,
            updates=self.updates,
            envelope=envelope,
        )[1]
        return {"basis": _brightened(basis).reshape(rank, *training.faces.shape[1:])}

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Move the estimate to the most probable face in the subspace."""
        basis = arrays["basis"]
        solution = subspace_map.solve(
            basis,
            low,
            degradation,
            smoothness=self.smoothness,
            steps=self.steps,
            tolerance=self.map_tolerance,
        )
        face = einsum("br,rhw->bhw", solution.value, basis).astype(estimate.dtype)
        notes = {"coefficients": solution.value, **solution.notes}
        return estimate + self.strength * (face - estimate), notes


@jax.jit
def _brightened(basis: Array) -> Array:
    basis /= basis.max(axis=1, keepdims=True) + 1e-12
    # Multiplicative updates leave denormal values behind, which slow every later product.
    return basis * (basis > 1e-9)


def _bumps(count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return flat images of Gaussian bumps, spread evenly by the golden ratio."""
    number = np.arange(count)[:, None] + 0.5
    rows, columns = np.indices(shape).reshape(2, -1) + 0.5
    down, across = rows - shape[0] * number / count, columns - shape[1] * (number * 0.618034 % 1)
    return np.exp(-(down**2 + across**2) * count / rows.size).astype(np.float32) + 1e-4
