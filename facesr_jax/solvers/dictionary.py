"""Learn a dictionary for the Lasso from batches of signals."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.solvers.working_set import SparseCodes


class CodeStatistics(NamedTuple):
    """All that least squares needs to know of codes A and the signals X they should explain."""

    gram: Float[Array, "atoms atoms"]
    cross: Float[Array, "atoms d"]

    @staticmethod
    def empty(atoms: int, width: int) -> "CodeStatistics":
        """Return the statistics of no signals."""
        return CodeStatistics(jnp.zeros((atoms, atoms)), jnp.zeros((atoms, width)))

    def add(
        self, codes: SparseCodes, signals: Float[Array, "signals d"], *, keep: float = 1.0
    ) -> "CodeStatistics":
        """Return AᵀA and AᵀX with one more batch, the earlier ones weighted by `keep`."""
        pairs = codes.values[:, :, None] * codes.values[:, None]
        gram = (keep * self.gram).at[codes.atoms[:, :, None], codes.atoms[:, None]].add(pairs)
        cross = (keep * self.cross).at[codes.atoms].add(codes.values[..., None] * signals[:, None])
        return CodeStatistics(gram, cross)

    def solve(self, prior: Float[Array, "atoms d"], pull: float) -> Float[Array, "atoms d"]:
        """Minimise |A D - X|² + λ |D - prior|², where λ is `pull` times an average atom's use."""
        weight = pull * jnp.diag(self.gram).mean() + 1e-12
        system = self.gram + weight * jnp.eye(len(self.gram))
        return jax.scipy.linalg.solve(system, self.cross + weight * prior, assume_a="pos")


def unit_rows(vectors: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """Scale each row to length 1, leaving rows of zeros alone."""
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=1, keepdims=True) + 1e-12)
