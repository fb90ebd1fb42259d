"""Stochastic gradient descent: the one loop behind everything that learns by gradient."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from facesr_jax import kernels


class Descent(NamedTuple):
    """All that it takes to carry on: the steps done, the parameters and the optimiser's state."""

    step: int
    parameters: Any
    moments: optax.OptState


class DivergenceError(ValueError):
    """The loss or the parameters stopped being finite."""


def descend(
    loss: Callable[[Any, Any, Any], Array],
    optimiser: optax.GradientTransformation,
    start: Descent,
    batches: Iterable[Any],
    *,
    shared: Any = None,
    constrain: Callable[[Any, Any], Any] | None = None,
    report: Callable[[Descent, float], None] | None = None,
    average: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Descent:
    """Take one step for each batch.

    Args:
        loss: Maps the parameters, `shared` and a batch to a mean over the batch's first axis.
        optimiser: Its state is `start.moments`.
        start: Where to begin, or to carry on from.
        batches: Pytrees of arrays, each split over the local devices that divide it.
        shared: Arrays that the loss reads and that do not move.
        constrain: Maps the parameters and `shared` to the nearest parameters that are allowed.
        report: Told of each step, and of the loss before it.
        average: Turns the loss and its gradient, as one vector, into their mean over several hosts.
    """

    def moved(parameters: Any, moments: Any, shared: Any, value: Array, gradient: Any) -> Any:
        updates, moments = optimiser.update(gradient, moments, parameters)
        parameters = optax.apply_updates(parameters, updates)
        parameters = constrain(parameters, shared) if constrain else parameters
        # Adding nothing carries a NaN or an infinity from any parameter into the value.
        return parameters, moments, value + sum(0 * x.sum() for x in jax.tree.leaves(parameters))

    # Called from Python, because a convolution's gradient is much slower inside `lax.scan`.
    slope, move = jax.jit(partial(kernels.mean_value_and_grad, loss)), jax.jit(moved)

    def step(parameters: Any, moments: Any, shared: Any, batch: Any) -> tuple[Any, Any, Array]:
        found = slope(parameters, shared, batch)
        if average:
            flat, unravel = ravel_pytree(found)
            found = unravel(jnp.asarray(average(np.asarray(flat))))
        return move(parameters, moments, shared, *found)

    state = start
    for batch in batches:
        if state is start:
            shared = kernels.replicate(shared, len(jax.tree.leaves(batch)[0]))
        parameters, moments, value = step(state.parameters, state.moments, shared, batch)
        state = Descent(state.step + 1, parameters, moments)
        if not math.isfinite(value):
            raise DivergenceError(
                f"the loss or its gradient is not finite (NaN) at step {state.step}; "
                "check the loss, or lower the learning rate"
            )
        if report:
            report(state, float(value))
    return state
