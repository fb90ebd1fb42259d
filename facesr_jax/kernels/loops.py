"""Loops that launch few kernels, and that spend nothing on items which are done."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from facesr_jax.kernels.platforms import is_for_cpu

# On an accelerator, a loop's own counting and copying are launches too.
_STEPS_WRITTEN_OUT = 10


def repeat[T](
    step: Callable[[T], T], state: T, times: int, goes_on: Callable[[T], Array] | None = None
) -> T:
    """Return the state after so many short steps. They must change nothing unless it `goes_on`."""
    if not is_for_cpu():  # Asking would make an accelerator wait for its host.
        return jax.lax.fori_loop(0, times, lambda _, x: step(x), state, unroll=_STEPS_WRITTEN_OUT)

    # Unlike a loop that ends early, this has a gradient.
    def if_due(_: Array, state: T) -> T:
        return jax.lax.cond(goes_on(state), step, lambda x: x, state) if goes_on else step(state)

    return jax.lax.fori_loop(0, times, if_due, state)


class _Queue(NamedTuple):
    """This round's items lie from `read` to `end`, and the next round's before `write`."""

    items: Int[Array, " n"]
    read: Int[Array, ""]
    write: Int[Array, ""]
    end: Int[Array, ""]
    number: Int[Array, ""]


def in_rounds[T](
    step: Callable[[Array, Array, Any], tuple[Any, Bool[Array, " size"]]],
    states: T,
    size: int,
    chosen: Bool[Array, " n"] | None = None,
) -> T:
    """Take every item, or each that is `chosen`, through rounds for as long as `step` says.

    `step` gets the round from 0, `size` items' positions and their states, and returns new states
    and which go on. Each round packs those, so that none waits for the slowest of its piece.
    """
    count = len(jax.tree.leaves(states)[0])
    size, zero = min(size, count), jnp.int32(0)

    def with_piece(carry: tuple[T, _Queue]) -> tuple[T, _Queue]:
        states, (items, read, write, end, number) = carry
        places = read + jnp.arange(size, dtype=jnp.int32)
        is_due, rows = places < end, items[jnp.minimum(places, end - 1)]
        made, goes_on = step(number, rows, jax.tree.map(lambda x: x[rows], states))
        own = jnp.where(is_due, rows, count)
        states = jax.tree.map(lambda x, new: x.at[own].set(new, mode="drop"), states, made)
        kept = jnp.cumsum(goes_on & is_due, dtype=jnp.int32)
        ahead = jnp.where(goes_on & is_due, write + kept - 1, count)
        items = items.at[ahead].set(rows, mode="drop")
        read, write = read + size, write + kept[-1]
        counters = jnp.where(
            read < end,
            jnp.stack([read, write, end, number]),
            jnp.stack([zero, zero, write, number + 1]),
        )
        return states, _Queue(items, *counters)

    items = jnp.arange(count) if chosen is None else jnp.flatnonzero(chosen, size=count)
    end = count if chosen is None else chosen.sum()
    queue = _Queue(jnp.int32(items), zero, zero, jnp.int32(end), zero)
    return jax.lax.while_loop(lambda carry: carry[1].end > 0, with_piece, (states, queue))[0]
