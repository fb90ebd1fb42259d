"""The most probable face in a non-negative subspace (Yang et al., Eq. 5)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import compiled, einsum
from facesr_jax.ops.filters import laplacian
from facesr_jax.ops.operators import Low, Operator
from facesr_jax.solvers.arguments import as_floats
from facesr_jax.solvers.nonnegative import nonnegative_quadratic
from facesr_jax.solvers.solution import Solution, Solver


@Solver
@compiled
def subspace_map(
    basis: Float[Array, "rank H W"],
    low: Low,
    degradation: Operator,
    *,
    smoothness: ArrayLike = 0.005,
    high_pass: Callable[[Array], Array] = laplacian,
    steps: int = 1000,
    tolerance: float = 0.0,
) -> Solution[Float[Array, "*batch rank"]]:
    """Return the c >= 0 that minimises |M W c - low|² + smoothness |Γ W c|² (Yang et al., Eq. 5).

    The face is `tensordot(c, basis, 1)`. The gradient is implicit.

    Args:
        basis: The basis faces W, such as `nmf` learns.
        low: Inputs, with any leading axes.
        degradation: The operator M, of any kind.
        smoothness: Weight of the prior (λ).
        high_pass: The linear filter Γ, on a batch of images.
        steps: As for `nonnegative_quadratic`, whose error it reports.
        tolerance: As for `nonnegative_quadratic`.
    """
    basis, low = as_floats(basis, low)
    reduced = degradation(basis)
    lead, own = low.shape[: 1 - reduced.ndim], low.shape[1 - reduced.ndim :]
    if own != reduced.shape[1:]:
        raise ValueError(f"an input must have the shape {reduced.shape[1:]}, not {own}")
    if degradation.observed is not None:
        low = jnp.where(degradation.observed, low, 0)
    reduced, rough = (x.reshape(len(basis), -1) for x in (reduced, high_pass(basis)))
    gram = einsum("id,jd->ij", reduced, reduced) + smoothness * einsum("id,jd->ij", rough, rough)
    targets = einsum("bd,rd->br", low.reshape(-1, reduced.shape[1]), reduced)
    solution = nonnegative_quadratic.solve(gram, targets, steps=steps, tolerance=tolerance)
    return jax.tree.map(lambda x: x.reshape(lead + x.shape[1:]), solution)
