"""Locality-constrained regression on context patches (the LcR and TLcR family of Jiang et al.)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.chunks import chunk_size, map_chunks
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.exemplars import HIDDEN_PENALTY, Bank, Matches
from facesr_jax.ops.filters import normalised_band
from facesr_jax.ops.linear import einsum
from facesr_jax.ops.patches import Grid, assemble
from facesr_jax.settings import fixed, pytree, static, traced
from facesr_jax.stages.base import Arrays, Diagnostics, ExemplarStage, Hidden, High, Low, Training


@pytree
class LocalRegression(ExemplarStage):
    """Minimise |y - Σ w_k y_k|² + locality * Σ (d_k² w_k)² / mean(d²) over weights that sum to 1.

    y_k are the nearest training patches around the same position, at distances d_k from the
    input's patch y. The same weights then mix the neighbours' details.

    Attributes:
        cutoff: Sigma of the blur that removes the low band, in input pixels.
        contrast_floor: The least local contrast that normalisation divides by.
        patch: Side of an output patch.
        stride: Distance between patches.
        context: Side of the window that is compared, in input pixels; at least the patch.
        density: Most pixels of that window that are read for each input pixel, along an axis.
        focus: How much less that window's edge counts than its middle, as a natural logarithm.
        radius: How far from its own position a neighbour may lie, in input pixels.
        mirror: Whether training faces also count flipped.
        neighbours: Patches in each regression (K).
        locality: Penalty on the weights of distant neighbours (τ).
    """

    cutoff: float = fixed(0.8, least=0.1, most=100)
    contrast_floor: float = fixed(0.06, least=1e-4, most=10)
    patch: int = static(10, most=128)
    stride: int = static(5, most=128)
    context: float = static(4.5, least=0, most=32)
    density: int = static(2, most=8)
    focus: float = static(2.0, least=0, most=20)
    radius: int = static(2, least=0, most=32)
    mirror: bool = static(True)
    neighbours: int = static(192, most=4096)
    locality: float = traced(0.9, least=1e-3)

    def grid(self, scale: int) -> Grid:
        """Where the regressions lie."""
        return Grid.around(
            self.patch, self.stride, context=self.context, density=self.density, scale=scale
        )

    def check(self) -> None:
        """Refuse a grid with gaps."""
        Grid(self.patch, self.stride).check()

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of the search bank or of one face's neighbours."""
        return Bank.floats(self.grid(scale), shape, faces, self.radius, self.neighbours)

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the normalised band and the missing detail of every training face."""
        mid, contrast = self._mid_band(training.degradation, training.estimates)
        return {"mid": mid, "high": (training.faces - training.estimates) / contrast}

    def apply(
        self,
        arrays: Arrays,
        degradation: Degradation,
        low: Low,
        estimate: High,
        hidden: Hidden = None,
    ) -> tuple[High, Diagnostics]:
        """Add the regressed detail to the estimate."""
        mid, contrast = self._mid_band(degradation, estimate)
        grid = self.grid(degradation.scale)
        bank = Bank(
            arrays["mid"],
            arrays["high"],
            grid,
            degradation,
            radius=self.radius,
            mirror=self.mirror,
            focus=self.focus,
        )
        queries = bank.queries(mid)
        matches = bank.search(queries, self.neighbours, hidden, exact=False)
        owners = bank.owners(matches)
        barred = 0.0 * owners if hidden is None else jax.vmap(jnp.take)(hidden, owners)

        def regress(node: tuple[Array, Matches, Array]) -> Array:
            query, found, is_barred = node
            weights, closeness = self._weights(bank.features(found) - query, is_barred)
            patches = bank.details(found)
            mixed = einsum("k,kpq->pq", weights, patches)
            return jnp.stack([mixed, einsum("k,kpq->pq", closeness, (patches - mixed) ** 2)])

        nodes = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), (queries, matches, barred))
        size = chunk_size(owners.shape[-1] * (queries.shape[-1] + self.patch**2))
        patches = map_chunks(jax.vmap(regress), nodes, size)
        patches = jnp.moveaxis(patches.reshape(*queries.shape[:3], *patches.shape[1:]), 3, 0)
        high, variance = assemble(patches, grid, mid.shape[1:])
        return estimate + contrast * high, {"spread": contrast * jnp.sqrt(variance + 1e-8)}

    def _mid_band(self, degradation: Degradation, estimate: High) -> tuple[High, High]:
        cutoff = self.cutoff * degradation.scale
        return normalised_band(estimate, cutoff=cutoff, floor=self.contrast_floor)

    def _weights(self, offsets: Float[Array, "k d"], barred: Array) -> tuple[Array, Array]:
        """Return the regression weights, and shares that fall with distance."""
        distance = jnp.sum(offsets**2, axis=1) + 1e-4
        slack = distance.mean() / (self.locality * distance**2 * (1 + HIDDEN_PENALTY * barred))
        # Woodbury's identity turns the k x k system into a smaller d x d one.
        weighted = slack[:, None] * offsets
        system = jnp.eye(offsets.shape[1]) + einsum("ki,kj->ij", weighted, offsets)
        factor = jax.scipy.linalg.cho_factor(system, lower=True)
        shift = jax.scipy.linalg.cho_solve(factor, weighted.sum(axis=0))
        weights = slack - einsum("kd,d->k", weighted, shift)
        return weights / weights.sum(), slack / slack.sum()
