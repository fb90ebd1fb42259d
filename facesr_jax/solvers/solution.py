"""The one way in which every iterative solver says how it fared."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from facesr_jax import kernels


class Statistics(NamedTuple):
    """How far a solver got with each problem.

    Attributes:
        steps: The steps that it took.
        error: What its tolerance limits. It is NaN if the problem holds one.
    """

    steps: Int[Array, "*problems"]
    error: Float[Array, "*problems"]


class Solution[T](NamedTuple):
    """What a solver's `solve` returns, as in `lasso.solve(atoms, signals, 0.1)`.

    Attributes:
        value: What calling the solver itself returns.
        converged: Whether each problem's error is within the tolerance.
        stats: The steps and the error.
    """

    value: T
    converged: Bool[Array, "*problems"]
    stats: Statistics

    @property
    def notes(self) -> dict[str, Array]:
        """The flag and the statistics by name, as a stage's diagnostics hold them."""
        return {"converged": self.converged, **self.stats._asdict()}

    def holding(self, value: Any) -> "Solution[Any]":
        """Return the same verdict on another form of the value."""
        return Solution(value, self.converged, self.stats)


class Solver[**P, T]:
    """A function that returns a value, and whose `solve` returns the whole `Solution`."""

    def __init__(self, solve: Callable[P, Solution[T]]) -> None:
        self.solve = solve
        functools.update_wrapper(self, solve)

    def __call__(self, *arguments: P.args, **options: P.kwargs) -> T:
        """Return the value alone."""
        return self.solve(*arguments, **options).value


def iterate[T](
    step: Callable[[T], tuple[T, Array]], start: T, *, steps: int, tolerance: Any
) -> Solution[T]:
    """Repeat a step, which also gives each problem's relative error, at most `steps` times.

    A problem stays as it is once it is within the tolerance, so no other affects its answer. The
    errors must broadcast against every array of the state. A tolerance finer than floats resolve
    is raised to that.
    """
    like = jax.eval_shape(step, start)[1]
    limit = jnp.maximum(tolerance, 10 * jnp.finfo(like.dtype).eps)

    def advance(carry: tuple[T, Statistics]) -> tuple[T, Statistics]:
        state, (taken, error) = carry
        is_due, (moved, now) = error > limit, step(state)
        new = moved, Statistics(taken + 1, jax.lax.stop_gradient(now))
        return jax.tree.map(functools.partial(jnp.where, is_due), new, carry)

    blank = Statistics(jnp.zeros(like.shape, jnp.int32), jnp.full(like.shape, jnp.inf, like.dtype))
    state, stats = kernels.repeat(
        advance, (start, blank), steps, goes_on=lambda carry: jnp.any(carry[1].error > limit)
    )
    return Solution(state, stats.error <= limit, stats)


def relative(size: Array, whole: Array) -> Array:
    """Return an error as a share of something that may be zero."""
    size, whole = jax.lax.stop_gradient((size, whole))
    return size / (whole + jnp.finfo(whole.dtype).tiny)
