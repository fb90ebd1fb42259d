"""Make the estimate agree with the input: in one exact step, or by iterating."""

import jax.numpy as jnp
from jaxtyping import Array

from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.settings import pytree, static
from facesr_jax.solvers.solution import iterate, relative
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Diagnostics, Stage


class _Consistency(Stage):
    learns_from_estimates = False
    takes_colour = suits_any_operator = True

    def for_unexplained_pairs(self) -> None:
        """Leave the stage out: it would undo what the others learn of the real camera."""


@pytree
class Projection(_Consistency):
    """Move to the nearest image that explains the input, as far as its noise allows.

    Attributes:
        residual_tolerance: Where the operator has no exact projection, the share of its linear
            system's residual that may remain; 0 is as little as floats resolve.
    """

    residual_tolerance: float = static(0.0, least=0, most=1)

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return `degradation.project(estimate, low)`, and whether it converged."""
        if type(degradation).project is not Operator.project:
            return degradation.project(estimate, low), {}  # A user's own gives no verdict.
        solution = degradation.projection(estimate, low, tolerance=self.residual_tolerance)
        return solution.value, solution.notes


@pytree
class BackProjection(_Consistency):
    """Repeatedly add the back-projected residual, low - M x, to the estimate (Irani and Peleg).

    Attributes:
        steps: Most iterations.
        change_tolerance: It ends once an iteration changes what was added by at most this share.
    """

    steps: int = static(60, most=10_000)
    change_tolerance: float = static(1e-4, least=0, most=1)

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return the estimate after `steps`, damped so that it stops short of fitting noise."""
        residual = degradation.residual(estimate, low)
        damping, axes = degradation.noise_to_signal(residual), degradation.own_axes(residual)

        def step(added: Array) -> tuple[Array, Array]:
            explained = degradation(degradation.back_project(added))
            new = (added + residual - explained) / (1 + damping)
            moved, size = (jnp.sum(x**2, axes, keepdims=True) for x in (new - added, new))
            return new, jnp.sqrt(relative(moved, size))

        solution = iterate(step, 0 * residual, steps=self.steps, tolerance=self.change_tolerance)
        notes = {name: x.squeeze(axes) for name, x in solution.notes.items()}
        return estimate + degradation.back_project(solution.value), notes
