"""Gradients of a sparse solution from its optimality conditions, not from the solver's steps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from facesr_jax.kernels import einsum, solve_positive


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


@jax.custom_jvp
def on_active_columns(
    solution: Float[Array, " n"],
    pull: Array,
    atoms: Float[Array, "n d"],
    weights: Array,
    ridge: Array,
) -> Float[Array, " n"]:
    """Return `solution`, with the gradient that keeps `pull` at zero wherever it is not zero.

    It is `on_active_set` for the Gram matrix of `atoms * weights` plus a ridge, never formed.
    """
    return solution


@on_active_columns.defjvp
def _columns_tangent(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    solution, _, atoms, weights, ridge = primals
    scale = (solution != 0) * jax.lax.rsqrt(einsum("nd,d->n", atoms**2, weights**2) + ridge + 1e-20)
    precision = jnp.finfo(solution.dtype).eps
    damping = precision ** (2 / 3)

    def damped(x: Array) -> Array:
        image = weights**2 * einsum("n,nd->d", scale * x, atoms)
        return scale * (einsum("nd,d->n", atoms, image) + ridge * scale * x) + damping * x

    def conjugate_gradients(product: Callable[[Array], Array], right: Array) -> Array:
        return jax.scipy.sparse.linalg.cg(product, right, tol=10 * precision)[0]

    def solve(right: Array) -> Array:
        return jax.lax.custom_linear_solve(damped, right, conjugate_gradients, symmetric=True)

    rough = solve(scale * tangents[1])
    return solution, scale * (rough + damping * solve(rough))
