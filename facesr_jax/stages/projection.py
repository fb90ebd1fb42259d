"""Make the estimate agree with the input: in one exact step, or by iterating."""

import jax
from jaxtyping import Array

from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.settings import pytree, static
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Diagnostics, Stage


@pytree
class Projection(Stage):
    """Move to the nearest image that explains the input, as far as its noise allows."""

    learns_from_estimates = False
    takes_colour = suits_any_operator = True

    def for_unexplained_pairs(self) -> None:
        """Leave the stage out: it would undo what the others learn of the real camera."""

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return `degradation.project(estimate, low)`."""
        return degradation.project(estimate, low), {}


@pytree
class BackProjection(Projection):
    """Repeatedly add the back-projected residual, low - M x, to the estimate (Irani and Peleg).

    Attributes:
        steps: Iterations.
    """

    steps: int = static(60, most=10_000)

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return the estimate after `steps`, damped so that it stops short of fitting noise."""
        residual = degradation.residual(estimate, low)
        damping = degradation.noise_to_signal(residual)

        def step(_: int, added: Array) -> Array:
            explained = degradation(degradation.back_project(added))
            return (added + residual - explained) / (1 + damping)

        added = jax.lax.fori_loop(0, self.steps, step, 0 * residual)
        return estimate + degradation.back_project(added), {}
