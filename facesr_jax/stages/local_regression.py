"""Locality-constrained regression on context patches (the LcR and TLcR family of Jiang et al.)."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.numerics import einsum, weighted_sum
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.exemplars import HIDDEN_PENALTY, Bank, Matches
from facesr_jax.ops.filters import normalised_band
from facesr_jax.ops.patches import Grid, assemble
from facesr_jax.settings import fixed, pytree, static, traced
from facesr_jax.solvers.elimination import solve_positive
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
        dimensions: How many of that window's smoothest patterns are compared; 0 compares pixels.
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
    dimensions: int = static(0, least=0, most=4096)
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
            dimensions=self.dimensions,
        )

        def regress(found: Matches, offsets: Array, barred: Array) -> tuple[Array, Array]:
            weights, closeness = self._weights(offsets, barred)
            found = Matches(*(x.T for x in found))
            mixed = weighted_sum(bank.details, weights.T, found)
            return mixed, weighted_sum(lambda x: (bank.details(x) - mixed) ** 2, closeness.T, found)

        patches = bank.search(mid, self.neighbours, regress, hidden=hidden, groups=self.neighbours)
        high, variance = (assemble(x, grid, mid.shape[1:]) for x in patches)
        return estimate + contrast * high, {"spread": contrast * jnp.sqrt(variance + 1e-8)}

    def _mid_band(self, degradation: Degradation, estimate: High) -> tuple[High, High]:
        cutoff = self.cutoff * degradation.scale
        return normalised_band(estimate, cutoff=cutoff, floor=self.contrast_floor)

    def _weights(self, offsets: Float[Array, "n k d"], barred: Array) -> tuple[Array, Array]:
        """Return the regression weights, and shares that fall with distance."""
        distance = einsum("nkd,nkd->nk", offsets, offsets) + 1e-4
        usual = distance.mean(axis=1, keepdims=True)
        slack = usual / (self.locality * distance**2 * (1 + HIDDEN_PENALTY * barred))
        # Woodbury's identity turns the k x k system into a smaller d x d one.
        system = einsum("nki,nkj->nij", slack[..., None] * offsets, offsets)
        pull = einsum("nk,nkd->nd", slack, offsets)
        shift = solve_positive(system + jnp.eye(offsets.shape[2]), pull[:, None])[:, 0]
        weights = slack * (1 - einsum("nkd,nd->nk", offsets, shift))
        return weights / weights.sum(axis=1, keepdims=True), slack / slack.sum(
            axis=1, keepdims=True
        )
