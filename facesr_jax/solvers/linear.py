"""Conjugate gradients on a batch of symmetric positive definite systems."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from facesr_jax.solvers.solution import Solution, iterate, relative

_State = tuple[Array, Array, Array]


def conjugate_gradients(
    product: Callable[[Array], Array],
    right: Array,
    axes: Sequence[int],
    *,
    steps: int,
    tolerance: float,
) -> Solution[Array]:
    """Solve `product(x) = right`, where `axes` make up one system. The gradient is implicit.

    The error is the residual's length, as a share of the right side's.
    """

    def dot(first: Array, second: Array) -> Array:
        return jnp.sum(first * second, axis=axes, keepdims=True)

    def solve(product: Callable[[Array], Array], right: Array) -> tuple[Array, Any]:
        # At unit size, no square underflows.
        unit = jnp.abs(right).max(axis=axes, keepdims=True) + jnp.finfo(right.dtype).tiny
        right /= unit

        def step(state: _State) -> tuple[_State, Array]:
            x, residual, direction = state
            image, power = product(direction), dot(residual, residual)
            length = relative(power, dot(direction, image))
            left = residual - length * image
            power_left = dot(left, left)
            state = x + length * direction, left, left + relative(power_left, power) * direction
            return state, jnp.sqrt(relative(power_left, dot(right, right)))

        solution = iterate(step, (0 * right, right, right), steps=steps, tolerance=tolerance)
        return unit * solution.value[0], jax.tree.map(lambda x: x.squeeze(axes), solution[1:])

    x, verdict = jax.lax.custom_linear_solve(product, right, solve, symmetric=True, has_aux=True)
    return Solution(x, *verdict)
