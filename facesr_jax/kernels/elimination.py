"""Small positive definite systems, solved without LAPACK.

On a CPU, jaxlib's batched LAPACK calls wait for the thread pool from inside it, and hang once as
many run at the same time as there are cores. This is as fast at the sizes that patches need.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.kernels.fusion import materialise
from facesr_jax.kernels.products import einsum

_STAGES = 3


def solve_positive(
    matrix: Float[Array, "*batch n n"], rights: Float[Array, "*batch m n"]
) -> Float[Array, "*batch m n"]:
    """Return the x that solves `x @ matrix = rights`, for symmetric positive definite matrices."""

    def solve(_: object, rights: Array) -> Array:
        table = jnp.concatenate([matrix, rights], axis=-2)
        rows, size = table.shape[-2:]
        # With the systems on the last axis, every step runs along one long vector.
        solved = _eliminate(table.reshape(-1, rows * size).T.reshape(rows, size, -1))
        return jnp.moveaxis(solved, -1, 0).reshape(rights.shape)

    return jax.lax.custom_linear_solve(
        lambda x: einsum("...mi,...ij->...mj", x, matrix), rights, solve, symmetric=True
    )


def _eliminate(table: Float[Array, "rows n systems"]) -> Array:
    """Run Gauss-Jordan elimination by columns, dropping the finished rows after each stage."""
    rows, size, _ = table.shape

    @materialise
    def pivot(table: Array, column: Array) -> tuple[Array, Array]:
        row = table[column - (rows - len(table))]
        return table[:, column, None] / row[column], row

    def step(column: Array, table: Array) -> Array:
        shares, row = pivot(table, column)
        return jnp.where(jnp.arange(size)[:, None] == column, shares, table - shares * row)

    width = -(-size // _STAGES)
    for start in range(0, size, width):
        stop = min(start + width, size)
        table = jax.lax.fori_loop(start, stop, step, table)[stop - start :]
    return table
