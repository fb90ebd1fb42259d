"""Gradients of a sparse solution from its optimality conditions, not from the solver's steps."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from facesr_jax.numerics import einsum
from facesr_jax.solvers.elimination import solve_positive


def on_active_set(
    solution: Float[Array, "*batch n"],
    gram: Float[Array, "*batch n n"],
    target: Float[Array, "*batch n"],
    active: Bool[Array, "*batch n"],
) -> Float[Array, "*batch n"]:
    """Return `solution`, with the gradient of the x that solves (gram x = target) on `active`."""
    return _on_active_set(jax.lax.stop_gradient(solution), gram, target, active)


@jax.custom_jvp
def _on_active_set(solution: Array, gram: Array, target: Array, active: Array) -> Array:
    return solution


@_on_active_set.defjvp
def _tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    solution, gram, _, active = primals
    _, gram_change, target_change, _ = tangents
    solution = _on_active_set(*primals)
    pull = target_change - einsum("...ij,...j->...i", gram_change, solution)

    scale = active * jax.lax.rsqrt(jnp.diagonal(gram, axis1=-2, axis2=-1) + 1e-20)
    unit = gram * scale[..., :, None] * scale[..., None, :]
    # Near-duplicate atoms make the system singular, so it is damped. One refinement then squares
    # the damping's error in every direction that the data do determine.
    damping = jnp.finfo(gram.dtype).eps ** 0.5
    identity = jnp.eye(gram.shape[-1], dtype=gram.dtype)
    damped = unit + (damping + ~active[..., None]) * identity
    inverse = solve_positive(damped, jnp.broadcast_to(identity, damped.shape))

    def solve(right: Array) -> Array:
        return einsum("...ij,...j->...i", inverse, right)

    rough = solve(scale * pull)
    return solution, scale * (rough + damping * solve(rough))
