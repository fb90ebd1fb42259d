"""Non-negative quadratic programs, and non-negative matrix factorisation."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.kernels import compiled, matmul
from facesr_jax.solvers.implicit import on_active_set
from facesr_jax.solvers.proximal import fista

Updates = Literal["multiplicative", "accelerated"]


@compiled
def nonnegative_quadratic(
    gram: Float[Array, "n n"], targets: Float[Array, "problems n"], *, steps: int
) -> Float[Array, "problems n"]:
    """Minimise ½ xᵀ gram x - targetᵀ x over x >= 0, by accelerated projected gradient.

    The gradient comes from the active set, so its memory does not grow with `steps`.
    """
    fixed_gram, fixed_targets = jax.lax.stop_gradient((gram, targets.T))
    # Row sums bound the matrix from above, and give each coordinate its own safe step.
    rate = 1 / (jnp.abs(fixed_gram).sum(axis=1, keepdims=True) + 1e-20)

    def descend(x: Array) -> Array:
        return jnp.maximum(x - rate * (matmul(fixed_gram, x) - fixed_targets), 0)

    solution = fista(descend, jnp.zeros_like(fixed_targets), steps=steps).T
    grams = jnp.broadcast_to(gram, (len(targets), *gram.shape))
    return on_active_set(solution, grams, targets, solution > 0)


@partial(jax.jit, static_argnames=("rank", "iterations", "updates"))
def nmf(
    key: PRNGKeyArray,
    data: Float[Array, "samples n"],
    *,
    rank: int,
    iterations: int,
    updates: Updates = "accelerated",
    envelope: Float[Array, "rank n"] | None = None,
) -> tuple[Float[Array, "samples rank"], Float[Array, "rank n"]]:
    """Minimise |data - codes @ basis|² over non-negative factors, and return both.

    `multiplicative` is Lee and Seung's rule (Yang et al., Eq. 2). `accelerated` reuses each pair
    of large products for several cheap projected-gradient steps, and needs far fewer iterations.
    `envelope` scales the random start of the basis. The data may be of any sign.
    """
    codes_key, basis_key = jax.random.split(key)
    data = jnp.asarray(data, jnp.result_type(data, float))
    level = jnp.maximum(data, 0).mean()
    size, guard = 2 * jnp.sqrt(level / rank), 1e-12 * level + 1e-30
    codes = size * jax.random.uniform(codes_key, (rank, data.shape[0]), data.dtype, 0.01)
    basis = size * jax.random.uniform(basis_key, (rank, data.shape[1]), data.dtype, 0.01)
    if envelope is not None:
        basis *= envelope / envelope.mean()

    def improve(factor: Array, other: Array, targets: Array, steps: int) -> Array:
        gram = matmul(other, other.T)
        if updates == "multiplicative":
            # Where negative data pull below zero an entry shrinks, but can still come back.
            targets = jnp.maximum(targets, -1e-6 * targets)
            return factor * (targets / (matmul(gram, factor) + guard * size + 1e-30))
        rate = 1 / (gram.sum(axis=1, keepdims=True) + guard)
        keep, pull = jnp.eye(rank, dtype=gram.dtype) - rate * gram, rate * targets
        return fista(
            lambda x: jnp.maximum(matmul(keep, x) + pull, 0), factor, steps=steps, restart=False
        )

    def alternate(data: Array, _: int, factors: tuple[Array, Array]) -> tuple[Array, Array]:
        codes, basis = factors
        codes = improve(codes, basis, matmul(basis, data.T), 60)
        return codes, improve(basis, codes, matmul(codes, data), 12)

    # Against a random start, negative data would drive every factor to zero for good.
    factors = jax.lax.fori_loop(
        0, min(iterations, 1), partial(alternate, jnp.maximum(data, 0)), (codes, basis)
    )
    codes, basis = jax.lax.fori_loop(1, iterations, partial(alternate, data), factors)
    return codes.T, basis
