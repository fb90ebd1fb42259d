"""The inverse of a small Gram matrix whose atoms come and go, as its square root.

Rounding grows with the root of the condition number, where in the inverse itself it would grow
with the whole.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.kernels import scalar_loops as loops


class InverseFactor(NamedTuple):
    """A matrix B, its transpose, and how far both reach. The inverse is BᵀB."""

    rows: Float[Array, "k k"]
    columns: Float[Array, "k k"]
    reach: Int[Array, ""]

    def solve(self, right: Float[Array, " k"]) -> tuple[Float[Array, " k"], Array]:
        """Return the inverse times `right`, and that times `right` again."""
        half = loops.corner_product(right, self.columns, self.reach)
        return loops.corner_product(half, self.rows, self.reach), loops.total(half**2)

    def with_row(self, place: Array, row: Float[Array, " k"]) -> "InverseFactor":
        """Return the factor with one row of B replaced."""
        reach = jnp.maximum(self.reach, place + 1)
        columns = loops.with_column(self.columns, place, row, reach)
        return InverseFactor(loops.with_entry(self.rows, place, row), columns, reach)

    def gathered_in(self, place: Array) -> "InverseFactor":
        """Reflect B so that only one row involves an atom. Without that row, the atom has left."""
        column, is_here = loops.entry(self.columns, place), jnp.arange(len(self.rows)) == place
        length, own = jnp.sqrt(loops.total(column**2)), loops.entry(column, place)
        normal = column + is_here * jnp.copysign(length, own)
        image = loops.corner_product(normal, self.rows, self.reach)
        image /= -length * (length + jnp.abs(own))
        return self._replace(
            rows=loops.corner_update(self.rows, normal, image, self.reach),
            columns=loops.corner_update(self.columns, image, normal, self.reach),
        )

    def cleared(self) -> "InverseFactor":
        """Return the factor of no atoms."""
        rows, columns = (loops.cleared(x, self.reach) for x in self[:2])
        return InverseFactor(rows, columns, 0 * self.reach)
