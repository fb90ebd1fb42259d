"""Accelerated proximal gradient on batches of small quadratic programs.

Problems lie along the last axis, so each operation runs along one long vector.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import compiled, repeat
from facesr_jax.solvers.arguments import as_floats
from facesr_jax.solvers.solution import Solution, Solver, iterate, relative

_State = tuple[Array, Array, Array]


def soft_threshold(x: Float[Array, "*shape"], amount: ArrayLike) -> Float[Array, "*shape"]:
    """Return the proximal point of `amount * |x|₁`."""
    return x - jnp.clip(x, -jnp.asarray(amount), amount)


@Solver
@compiled
def fista(
    descend: Callable[[Array], Array],
    start: Float[Array, "n problems"],
    *,
    steps: int,
    restart: bool = True,
    tolerance: float = 0.0,
) -> Solution[Float[Array, "n problems"]]:
    """Iterate `descend`, one proximal gradient step, with Nesterov's momentum.

    With `restart`, a problem's momentum is dropped whenever it points uphill, which makes
    convergence linear once the support has settled. The error is the furthest that a step moves
    an entry, as a share of the largest entry.
    """

    def step(state: _State) -> tuple[_State, Array]:
        x, previous, age = state
        ahead = _ahead(x, previous, age)
        new = descend(ahead)
        if restart:
            age *= jnp.sum((ahead - new) * (new - x), axis=0) <= 0
        moved, size = (jnp.abs(x).max(axis=0) for x in (new - ahead, new))
        return (new, x, age + 1), relative(moved, size) + 0 * new.sum(axis=0)

    (start,) = as_floats(start)
    state = start, start, jnp.zeros_like(start[0])
    solution = iterate(step, state, steps=steps, tolerance=tolerance)
    return solution.holding(solution.value[0])


def short_fista(descend: Callable[[Array], Array], start: Array, steps: int) -> Array:
    """Run `fista` with no tests, for a solver that makes its own between short runs."""

    def step(state: _State) -> _State:
        return descend(_ahead(*state)), state[0], state[2] + 1

    return repeat(step, (start, start, jnp.zeros((), start.dtype)), steps)[0]


def _ahead(x: Array, previous: Array, age: Array) -> Array:
    return x + (age - 1) / (age + 2) * (x - previous)
