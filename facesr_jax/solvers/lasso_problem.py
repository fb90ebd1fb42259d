"""The Lasso's data, and what every way of solving it needs to know of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.kernels import einsum


class Found(NamedTuple):
    """Each signal's few atoms and their coefficients, its violation, and the steps that it took."""

    atoms: Int[Array, "signals k"]
    values: Float[Array, "signals k"]
    violation: Float[Array, " signals"]
    steps: Int[Array, " signals"]


class Problem(NamedTuple):
    """Some signals and their dictionary.

    Attributes:
        sparsity: The weights, with a length of 1 along any axis that they do not vary on.
        resolution: Each signal's least weight against which floats can measure a violation.
    """

    dictionary: Float[Array, "atoms d"]
    signals: Float[Array, "signals d"]
    weights: Float[Array, "signals d"] | None
    sparsity: Float[Array, "#signals #atoms"]
    ridge: Array
    resolution: Float[Array, " signals"]

    @property
    def by_signal(self) -> dict[str, Any]:
        """The fields that have a row for each signal."""
        own = {"signals": self.signals, "weights": self.weights, "resolution": self.resolution}
        return own if self.sparsity.shape[0] == 1 else own | {"sparsity": self.sparsity}

    def some(self, rows: Array) -> "Problem":
        """Return the problem of these signals."""
        return self._replace(**jax.tree.map(lambda x: x[rows], self.by_signal))

    def weight_of(self, atoms: Int[Array, "#signals k"]) -> tuple[Array, Array]:
        """Return these atoms' weights, and the units of their violations: [signals, 1 or k]."""
        weight = self.sparsity
        if weight.shape[1] > 1:
            weight = jnp.take_along_axis(weight, atoms, axis=1, mode="clip")
        unit = jnp.maximum(weight, self.resolution[:, None])
        return jnp.broadcast_to(weight, unit.shape), unit

    def rows(self, atoms: Int[Array, "signals k"]) -> Float[Array, "signals k d"]:
        """Return atoms by number. One past the dictionary's end is zero."""
        return jnp.take(self.dictionary, atoms, axis=0, fill_value=0)

    def restricted(
        self, atoms: Int[Array, "signals k"]
    ) -> tuple[Float[Array, "signals k k"], Float[Array, "signals k"]]:
        """Return the Gram matrix and the linear term on each signal's atoms."""
        chosen, signals = self.rows(atoms), self.signals
        if self.weights is not None:
            chosen, signals = chosen * self.weights[:, None], signals * self.weights
        gram = einsum("sid,sjd->sij", chosen, chosen)
        gram += self.ridge * jnp.eye(atoms.shape[1], dtype=gram.dtype)
        return gram, einsum("skd,sd->sk", chosen, signals)

    def whole_gram(self, count: int) -> Float[Array, "count count"]:
        """Return the Gram matrix plus the ridge, with zero atoms added to make up `count`."""
        atoms = self.rows(jnp.arange(count))
        return einsum("id,jd->ij", atoms, atoms) + self.ridge * jnp.eye(count, dtype=atoms.dtype)
