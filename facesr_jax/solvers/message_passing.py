"""Loopy belief propagation on a four-connected grid, in the log domain."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

Rule = Literal["max-product", "sum-product"]
_State = tuple[list[Array], list[Array]]


def belief_propagation(
    evidence: Float[Array, "R C k"],
    across: Float[Array, "R C-1 k k"],
    down: Float[Array, "R-1 C k k"],
    *,
    iterations: int,
    rule: Rule = "max-product",
    damping: ArrayLike = 0.5,
) -> tuple[Float[Array, "R C k"], Float[Array, " iterations"]]:
    """Return normalised log beliefs, and each iteration's largest change in a message.

    Args:
        evidence: log φ of each node's states.
        across: log ψ between a node's state (third axis) and its right neighbour's (fourth).
        down: The same between a node and the one below it.
        iterations: Synchronous updates of every message.
        rule: Max-marginals or marginals.
        damping: Share of the old message that each update keeps.
    """
    rows, columns, states = evidence.shape
    nodes = rows * columns
    # Nodes go on the last axis, so every operation runs along long vectors. Edges past the
    # border get ψ = 1, which sends a flat message.
    unary = evidence.reshape(nodes, states).T
    across = jnp.pad(across, ((0, 0), (0, 1), (0, 0), (0, 0))).reshape(nodes, states, states)
    down = jnp.pad(down, ((0, 1), (0, 0), (0, 0), (0, 0))).reshape(nodes, states, states)
    steps = (1, -1, columns, -columns)

    def moved(x: Array, step: int) -> Array:
        """Return `x` as seen from the node `step` further on."""
        return jax.lax.pad(
            x, jnp.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 1) + [(step, -step, 0)]
        )

    # By direction of travel: [sender's state, receiver's state, receiver].
    pairwise = [
        moved(across.transpose(1, 2, 0), 1),
        across.transpose(2, 1, 0),
        moved(down.transpose(1, 2, 0), columns),
        down.transpose(2, 1, 0),
    ]

    def combine(table: Array, sent: Array) -> Array:
        terms = [table[state] + sent[state] for state in range(states)]
        peak = functools.reduce(jnp.maximum, terms)
        if rule == "max-product":
            return peak
        peak = jax.lax.stop_gradient(peak)
        return peak + jnp.log(sum(jnp.exp(term - peak) for term in terms))

    def outgoing(messages: list[Array]) -> list[Array]:
        """Return what each node tells each neighbour, placed at that neighbour."""
        total = sum(messages, unary)
        total -= jax.lax.stop_gradient(total).max(axis=0)  # keeps messages small
        # `way ^ 1` is the opposite direction: what the receiver told the sender.
        return [moved(total - messages[way ^ 1], step) for way, step in enumerate(steps)]

    def update(state: _State, _: None) -> tuple[_State, Array]:
        messages, sent = state
        updated = [
            damping * old + (1 - damping) * combine(table, told)
            for old, table, told in zip(messages, pairwise, sent, strict=True)
        ]
        # A message means the same with a constant added, so only its range can change.
        change = jnp.ptp(jnp.stack(updated) - jnp.stack(messages), axis=1).max()
        return (updated, outgoing(updated)), jax.lax.stop_gradient(change)

    # What is sent is part of the state, or the compiler would recompute it for every pair.
    flat = [jnp.zeros_like(unary)] * 4
    (messages, _), changes = jax.lax.scan(update, (flat, outgoing(flat)), length=iterations)
    beliefs = jax.nn.log_softmax(sum(messages, unary), axis=0)
    return beliefs.T.reshape(evidence.shape), changes
