"""Make the estimate agree with the input: in one exact step, or by iterating."""

import jax
from jaxtyping import Array

from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.resizing import enlarge
from facesr_jax.settings import pytree, static
from facesr_jax.stages.base import Arrays, Diagnostics, High, Low, Stage


@pytree
class Projection(Stage):
    """Move to the nearest image that explains the input, as far as its noise allows."""

    learns_from_estimates = False

    def apply(
        self, arrays: Arrays, degradation: Degradation, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return `degradation.project(estimate, low)`."""
        return degradation.project(estimate, low), {}


@pytree
class BackProjection(Stage):
    """Repeatedly add the enlarged residual, low - M x, to the estimate (Irani and Peleg).

    Attributes:
        steps: Iterations.
    """

    steps: int = static(60, most=10_000)

    learns_from_estimates = False

    def apply(
        self, arrays: Arrays, degradation: Degradation, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Return the estimate after `steps`, damped so that it stops short of fitting noise."""
        residual = low - degradation(estimate)
        doubt = degradation.doubt(residual)

        def step(_: int, added: Array) -> Array:
            explained = degradation(enlarge(added, degradation.scale))
            return (added + residual - explained) / (1 + doubt)

        added = jax.lax.fori_loop(0, self.steps, step, 0 * residual)
        return estimate + enlarge(added, degradation.scale), {}
