"""Accelerated proximal gradient on batches of small quadratic programs.

Problems lie along the last axis, so each operation runs along one long vector.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import compiled, repeat


def soft_threshold(x: Float[Array, "*shape"], amount: ArrayLike) -> Float[Array, "*shape"]:
    """Return the proximal point of `amount * |x|₁`."""
    return x - jnp.clip(x, -jnp.asarray(amount), amount)


@compiled
def fista(
    descend: Callable[[Array], Array],
    start: Float[Array, "n problems"],
    *,
    steps: int,
    restart: bool = True,
) -> Float[Array, "n problems"]:
    """Iterate `descend`, one proximal gradient step, with Nesterov's momentum.

    With `restart`, a problem's momentum is dropped whenever it points uphill, which makes
    convergence linear once the support has settled. Short runs are faster without the test.
    """

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, previous, age = state
        ahead = x + (age - 1) / (age + 2) * (x - previous)
        new = descend(ahead)
        if restart:
            age *= jnp.sum((ahead - new) * (new - x), axis=0) <= 0
        return new, x, age + 1

    age = jnp.zeros_like(start[0] if restart else start[0, 0])
    return repeat(step, (start, start, age), steps)[0]
