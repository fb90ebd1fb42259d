"""Small positive definite systems, solved without LAPACK.

On a CPU, jaxlib's batched LAPACK calls wait for the thread pool from inside it, and hang once as
many run at the same time as there are cores. This is as fast at the sizes that patches need.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.numerics import einsum

_STAGES = 3


def solve_positive(matrix: Float[Array, "n n"], rights: Float[Array, "m n"]) -> Float[Array, "m n"]:
    """Return the x that solves `x @ matrix = rights`, for a symmetric positive definite matrix."""
    return jax.lax.custom_linear_solve(
        lambda x: einsum("mi,ij->mj", x, matrix),
        rights,
        lambda _, rights: _eliminate(jnp.concatenate([matrix, rights])),
        symmetric=True,
    )


def _eliminate(table: Float[Array, "rows n"]) -> Array:
    """Run Gauss-Jordan elimination by columns, dropping the finished rows after each stage."""
    rows, size = table.shape

    def pivot(table: Array, column: Array | int) -> tuple[Array, Array]:
        row = column - (rows - len(table))
        return table[:, column] / table[row, column], table[row]

    # The next pivot is part of the state, so that the table is updated in place.
    def step(column: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, shares, row = state
        table = jnp.where(
            jnp.arange(size) == column, shares[:, None], table - shares[:, None] * row
        )
        return table, *pivot(table, jnp.minimum(column + 1, size - 1))

    width = -(-size // _STAGES)
    for start in range(0, size, width):
        stop = min(start + width, size)
        state = jax.lax.fori_loop(start, stop, step, (table, *pivot(table, start)))
        table = state[0][stop - start :]
    return table
