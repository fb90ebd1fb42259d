"""Loopy belief propagation on a four-connected grid, in the log domain."""

from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facesr_jax import kernels
from facesr_jax.solvers.arguments import as_floats, check_setting
from facesr_jax.solvers.solution import Solution, Solver, Statistics

Rule = Literal["max-product", "sum-product"]

# A finite stand-in for log 0 keeps sums and gradients defined. Damping passes on only a share.
_LOG_ZERO, _IMPOSSIBLE = -1e30, -1e20


class _Ways(NamedTuple):
    """Something for each way that messages travel, kept at each edge's left or upper node."""

    right: Any
    left: Any
    down: Any
    up: Any


@Solver
def belief_propagation(
    evidence: Float[Array, "R C k"],
    across: Float[Array, "R C-1 k k"],
    down: Float[Array, "R-1 C k k"],
    *,
    iterations: int,
    rule: Rule = "max-product",
    damping: ArrayLike = 0.5,
    tolerance: float = 1e-3,
) -> Solution[tuple[Float[Array, "R C k"], Float[Array, " iterations"]]]:
    """Return normalised log beliefs, and each iteration's largest change in a message.

    A potential may be zero. A state that this rules out has a log belief of -inf. If any is NaN or
    infinite, so that the field has no distribution, every belief and every change is NaN.

    Args:
        evidence: log φ of each node's states.
        across: log ψ between a node's state (third axis) and its right neighbour's (fourth).
        down: The same between a node and the one below it.
        iterations: Synchronous updates of every message.
        rule: Max-marginals or marginals.
        damping: Share of the old message that each update keeps, from 0 to below 1.
        tolerance: The last change that counts as converged. All iterations run whatever it is.
    """
    if rule not in get_args(Rule):
        raise ValueError(f"rule must be max-product or sum-product, not {rule!r}")
    check_setting("damping", damping, "from 0 to below 1", _is_share)
    return _propagated(evidence, across, down, iterations, rule, damping, tolerance)


@kernels.compiled
def _propagated(
    evidence: Array,
    across: Array,
    down: Array,
    iterations: int,
    rule: Rule,
    damping: Any,
    tolerance: float,
) -> Solution[tuple[Array, Array]]:
    evidence, across, down = as_floats(evidence, across, down)
    damping = jnp.asarray(damping, evidence.dtype)
    is_sound = jnp.all(_is_share(damping))
    for potentials in (evidence, across, down):
        is_sound &= jnp.all(potentials < jnp.inf)
    evidence, across, down = (jnp.maximum(x, _LOG_ZERO) for x in (evidence, across, down))
    # With columns on the last axis, every operation runs along vectors, and a row's states stay in
    # cache. Edges past the border get ψ = 1, which sends a flat message.
    unary = (evidence - jax.lax.stop_gradient(evidence).max(axis=2, keepdims=True)).swapaxes(1, 2)
    across = jnp.pad(across, ((0, 0), (0, 1), (0, 0), (0, 0))).transpose(0, 2, 3, 1)
    down = jnp.pad(down, ((0, 1), (0, 0), (0, 0), (0, 0))).transpose(0, 2, 3, 1)
    tables, sender_axes = _Ways(across, across, down, down), _Ways(1, 2, 1, 2)

    def incoming(messages: _Ways) -> tuple[Array, Array, Array, Array]:
        """Return what each node hears from its left, right, upper and lower neighbour."""
        return _moved(messages.right, 0, 1), messages.left, _moved(messages.down, 1, 0), messages.up

    @kernels.materialise
    def outgoing(messages: _Ways) -> _Ways:
        """Return what each sender knows, apart from what its receiver told it."""
        left, right, above, below = incoming(messages)
        # Adding three, unlike subtracting the fourth, loses nothing beside a huge potential.
        vertical, horizontal = unary + above + below, unary + left + right
        return _Ways(
            vertical + left,
            _moved(vertical + right, 0, -1),
            horizontal + above,
            _moved(horizontal + below, -1, 0),
        )

    def update(messages: _Ways, _: None) -> tuple[_Ways, Array]:
        send = partial(kernels.reduce_states, soft=rule == "sum-product", least=_LOG_ZERO)
        fresh = _Ways(*map(send, tables, sender_axes, outgoing(messages)))
        updated = jax.tree.map(
            lambda old, new: damping * old + (1 - damping) * new, messages, fresh
        )
        return updated, _largest_change(*jax.lax.stop_gradient((messages, updated)))

    messages, changes = jax.lax.scan(update, _Ways(*[jnp.zeros_like(unary)] * 4), length=iterations)
    beliefs = sum(incoming(messages), unary).swapaxes(1, 2)
    ruled_out = (beliefs <= _IMPOSSIBLE) | (evidence <= _IMPOSSIBLE)
    beliefs = jnp.where(ruled_out, -jnp.inf, jax.nn.log_softmax(beliefs))
    beliefs, changes = (jnp.where(is_sound, x, jnp.nan) for x in (beliefs, changes))
    error = changes[-1] if iterations else jnp.array(jnp.inf, changes.dtype)
    return Solution(
        (beliefs, changes), error <= tolerance, Statistics(jnp.int32(iterations), error)
    )


def _is_share(damping: Any) -> Any:
    return (damping >= 0) & (damping < 1)


def _largest_change(old: _Ways, new: _Ways) -> Array:
    """A message means the same with a constant added, so only its range can change."""
    steps, is_possible = jnp.stack(new) - jnp.stack(old), jnp.stack(new) > _IMPOSSIBLE
    highest, lowest = (jnp.max(x, 2, where=is_possible, initial=_LOG_ZERO) for x in (steps, -steps))
    return jnp.max(highest + lowest, initial=0)


def _moved(x: Float[Array, "R k C"], down: int, right: int) -> Float[Array, "R k C"]:
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(down, -down, 0), (0, 0, 0), (right, -right, 0)])
