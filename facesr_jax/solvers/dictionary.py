"""Learn coupled dictionaries for the Lasso, a batch of signals at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.kernels import einsum
from facesr_jax.solvers.sparse_codes import SparseCodes

_BATCH = 4096
_PULL = 0.05


def learn_coupled(
    code: jax.tree_util.Partial,
    features: Float[Array, "n d"],
    details: Float[Array, "n e"],
    weights: Float[Array, "n 1"],
    *,
    atoms: int,
    passes: int,
    progress: Callable[[int, int], None],
) -> tuple[Float[Array, "atoms d"], Float[Array, "atoms e"]]:
    """Return two dictionaries, such that a feature's code in one gives its detail in the other.

    Args:
        code: Maps a dictionary and signals to the `Solution` of their Lasso.
        features: What is known of each example, in random order.
        details: What is to be predicted.
        weights: How much each example's prediction counts.
        atoms: Size of the dictionaries.
        passes: Batches in which atoms are learned on features and details together.
        progress: Told the batches done and in all.
    """
    joint, size = jnp.hstack([features, details]), min(_BATCH, len(features))
    starts = range(0, len(joint) - size + 1, size)
    total = passes + len(starts)
    dictionary = _unit_rows(joint[:atoms])
    statistics = _Statistics.empty(*dictionary.shape)
    for done in range(passes):
        batch = jax.lax.dynamic_slice_in_dim(joint, starts[-1 - done % len(starts)], size)
        dictionary, statistics = jax.block_until_ready(
            _improve(code, dictionary, statistics, batch)
        )
        progress(done + 1, total)

    # An input has no details to be coded with, so they are refitted to codes of features alone.
    low = _unit_rows(dictionary[:, : features.shape[1]])
    statistics = _Statistics.empty(len(low), details.shape[1])
    for done, start in enumerate(starts, passes + 1):
        parts = (jax.lax.dynamic_slice_in_dim(x, start, size) for x in (features, details, weights))
        statistics = jax.block_until_ready(_observe(code, low, statistics, *parts))
        progress(done, total)
    return low, statistics.solve(jnp.zeros_like(statistics.cross), _PULL)


class _Statistics(NamedTuple):
    """All that least squares needs to know of codes A and the signals X they should explain."""

    gram: Float[Array, "atoms atoms"]
    cross: Float[Array, "atoms d"]

    @staticmethod
    def empty(atoms: int, width: int) -> "_Statistics":
        """Return the statistics of no signals."""
        return _Statistics(jnp.zeros((atoms, atoms)), jnp.zeros((atoms, width)))

    def add(
        self, codes: SparseCodes, signals: Float[Array, "signals d"], *, keep: float = 1.0
    ) -> "_Statistics":
        """Return AᵀA and AᵀX with one more batch, the earlier ones weighted by `keep`."""
        pairs = codes.values[:, :, None] * codes.values[:, None]
        gram = (keep * self.gram).at[codes.atoms[:, :, None], codes.atoms[:, None]].add(pairs)
        cross = einsum("sn,sd->nd", codes.dense(len(gram)), signals)
        return _Statistics(gram, keep * self.cross + cross)

    @jax.jit
    def solve(self, prior: Float[Array, "atoms d"], pull: float) -> Float[Array, "atoms d"]:
        """Minimise |A D - X|² + λ |D - prior|², where λ is `pull` times an average atom's use."""
        weight = pull * jnp.diag(self.gram).mean() + 1e-12
        system = self.gram + weight * jnp.eye(len(self.gram))
        return jax.scipy.linalg.solve(system, self.cross + weight * prior, assume_a="pos")


@jax.jit
def _unit_rows(vectors: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """Scale each row to length 1, leaving rows of zeros alone."""
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=1, keepdims=True) + 1e-12)


@jax.jit
def _improve(
    code: jax.tree_util.Partial, dictionary: Array, statistics: _Statistics, batch: Array
) -> tuple[Array, _Statistics]:
    statistics = statistics.add(code(dictionary, batch).value, batch, keep=0.5)
    return _unit_rows(statistics.solve(dictionary, _PULL)), statistics


@jax.jit
def _observe(
    code: jax.tree_util.Partial,
    low: Array,
    statistics: _Statistics,
    features: Array,
    details: Array,
    weights: Array,
) -> _Statistics:
    codes = code(low, features).value
    return statistics.add(codes._replace(values=codes.values * weights), details * weights)
