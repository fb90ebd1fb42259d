"""Non-negative quadratic programs, and non-negative matrix factorisation."""

from collections.abc import Callable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facesr_jax.kernels import compiled, matmul
from facesr_jax.solvers.arguments import as_floats
from facesr_jax.solvers.implicit import on_active_set
from facesr_jax.solvers.proximal import fista, short_fista
from facesr_jax.solvers.solution import Solution, Solver, iterate, relative

Updates = Literal["multiplicative", "accelerated"]


@Solver
@compiled
def nonnegative_quadratic(
    gram: Float[Array, "n n"],
    targets: Float[Array, "problems n"],
    *,
    steps: int,
    tolerance: float = 0.0,
) -> Solution[Float[Array, "problems n"]]:
    """Minimise ½ xᵀ gram x - targetᵀ x over x >= 0, by `fista`, whose error it reports.

    The gradient comes from the active set, so its memory does not grow with `steps`.
    """
    gram, targets = as_floats(gram, targets)
    fixed_gram, fixed_targets = jax.lax.stop_gradient((gram, targets.T))
    # Row sums bound the matrix from above, and give each coordinate its own safe step.
    rate = 1 / (jnp.abs(fixed_gram).sum(axis=1, keepdims=True) + 1e-20)

    def descend(x: Array) -> Array:
        return jnp.maximum(x - rate * (matmul(fixed_gram, x) - fixed_targets), 0)

    start = jnp.zeros_like(fixed_targets)
    solution = fista.solve(descend, start, steps=steps, tolerance=tolerance)
    x, grams = solution.value.T, jnp.broadcast_to(gram, (len(targets), *gram.shape))
    return solution.holding(on_active_set(x, grams, targets, x > 0))


@Solver
@compiled
def nmf(
    key: PRNGKeyArray,
    data: Float[Array, "samples n"],
    *,
    rank: int,
    iterations: int,
    updates: Updates = "accelerated",
    envelope: Float[ArrayLike, "rank n"] | None = None,
    tolerance: float = 1e-4,
) -> Solution[tuple[Float[Array, "samples rank"], Float[Array, "rank n"]]]:
    """Minimise |data - codes @ basis|² over non-negative factors, and return both.

    `multiplicative` is Lee and Seung's rule (Yang et al., Eq. 2). `accelerated` reuses each pair
    of large products for several cheap projected-gradient steps, and needs far fewer iterations.
    `envelope` scales the random start of the basis. The data may be of any sign. The error is
    how far an iteration moves the basis, as a share of its length.
    """
    if updates not in get_args(Updates):
        raise ValueError(f"updates must be multiplicative or accelerated, not {updates!r}")
    codes_key, basis_key = jax.random.split(key)
    (data,) = as_floats(data)
    level = jnp.maximum(data, 0).mean()
    size, guard = 2 * jnp.sqrt(level / rank), 1e-12 * level + 1e-30
    codes = size * jax.random.uniform(codes_key, (rank, data.shape[0]), data.dtype, 0.01)
    basis = size * jax.random.uniform(basis_key, (rank, data.shape[1]), data.dtype, 0.01)
    if envelope is not None:
        basis *= jnp.asarray(envelope / jnp.mean(envelope), data.dtype)

    def improve(factor: Array, other: Array, targets: Array, steps: int) -> Array:
        gram = matmul(other, other.T)
        if updates == "multiplicative":
            # Where negative data pull below zero an entry shrinks, but can still come back.
            targets = jnp.maximum(targets, -1e-6 * targets)
            return factor * (targets / (matmul(gram, factor) + guard * size + 1e-30))
        rate = 1 / (gram.sum(axis=1, keepdims=True) + guard)
        keep, pull = jnp.eye(rank, dtype=gram.dtype) - rate * gram, rate * targets
        return short_fista(lambda x: jnp.maximum(matmul(keep, x) + pull, 0), factor, steps)

    def alternate(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        codes, basis, is_first = state

        def with_data(product: Callable[[Array], Array]) -> Array:
            # Against a random start, negative data would drive every factor to zero for good.
            return jax.lax.cond(is_first, lambda x: product(jnp.maximum(x, 0)), product, data)

        codes = improve(codes, basis, with_data(lambda x: matmul(basis, x.T)), 60)
        new = improve(basis, codes, with_data(lambda x: matmul(codes, x)), 12)
        moved = relative(jnp.linalg.norm(new - basis), jnp.linalg.norm(new))
        return (codes, new, jnp.array(False)), moved

    start = codes, basis, jnp.array(True)
    solution = iterate(alternate, start, steps=iterations, tolerance=tolerance)
    return solution.holding((solution.value[0].T, solution.value[1]))
