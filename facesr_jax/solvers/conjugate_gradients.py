"""Symmetric positive definite systems that are known only by their products."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

Product = Callable[[Array], Array]


def conjugate_gradients(
    product: Product, right: Array, *, axes: tuple[int, ...], steps: int
) -> Array:
    """Return the x that solves `product(x) = right`. Gradients come from that equation.

    One system spans `axes`, so that no answer depends on the others in its batch.
    """

    def inner(a: Array, b: Array) -> Array:
        return jnp.sum(a * b, axis=axes, keepdims=True)

    def solve(product: Product, right: Array) -> Array:
        length = jnp.sqrt(inner(right, right)) + jnp.finfo(right.dtype).tiny
        solved = jnp.finfo(right.dtype).eps ** 2

        def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, residual, direction = state
            image, power = product(direction), inner(residual, residual)
            rate = jnp.where(power > solved, power / inner(direction, image), 0)
            residual -= rate * image
            turn = inner(residual, residual) / jnp.maximum(power, solved)
            return x + rate * direction, residual, residual + turn * direction

        unit = right / length
        return length * jax.lax.fori_loop(0, steps, step, (jnp.zeros_like(unit), unit, unit))[0]

    return jax.lax.custom_linear_solve(product, right, solve, symmetric=True)
