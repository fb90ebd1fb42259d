"""Huang, "Super-Resolution of Face Images": a Markov random field over training patches."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.chunks import chunk_size, map_chunks
from facesr_jax.numerics import einsum
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.exemplars import HIDDEN_PENALTY, Bank, Matches
from facesr_jax.ops.filters import gaussian_blur, laplacian, normalised_band
from facesr_jax.ops.patches import Grid, assemble
from facesr_jax.settings import fixed, pytree, static, traced
from facesr_jax.solvers.message_passing import Rule, belief_propagation
from facesr_jax.stages.base import Arrays, Diagnostics, Hidden, High, Low, Training, Voter


@pytree
class PatchMRF(Voter):
    """Maximise Π φ(x_i, y_i) Π ψ(x_i, x_j) over high-band patches x, given mid-band patches y.

    φ (Eq. 1) compares a candidate's mid band with the input's, and ψ (Eq. 2) compares two
    neighbours on their overlap. Both are Gaussians in the root-mean-square difference of the
    contrast-normalised bands.

    Attributes:
        cutoff: Sigma of the blur that removes the low band, in input pixels.
        contrast_floor: The least local contrast that normalisation divides by.
        patch: Side of a high-band patch.
        stride: Distance between nodes.
        context: Side of the window that is compared, in input pixels; at least the patch.
        density: Most pixels of that window that are read for each input pixel, along an axis.
        focus: How much less that window's edge counts than its middle, as a natural logarithm.
        dimensions: How many of that window's smoothest patterns are compared; 0 compares pixels.
        search: Look near the same position, or through all training patches (the paper).
        radius: How far the window reaches, in input pixels.
        mirror: Whether training faces also count flipped.
        candidates: States of each node.
        groups: A window's patches are dealt into this many, and only the nearest of each can be a
            state, which saves sorting them; 0 takes the exactly nearest.
        iterations: Rounds of belief propagation; 0 uses φ alone.
        rule: Max-product or sum-product messages.
        readout: The belief-weighted mean of the candidates, or the MAP patch (the paper).
        evidence_sigma: Width of φ (σ_i).
        overlap_sigma: Width of ψ (σ_h).
        damping: Share of the old message that each round keeps.
        softening: Under the `unknown` degradation, how far the result is blurred for each standard
            deviation by which the input is rougher than the exemplars. Such inputs are aliased.
    """

    cutoff: float = fixed(0.8, least=0.1, most=100)
    contrast_floor: float = fixed(0.06, least=1e-4, most=10)
    patch: int = static(10, most=128)
    stride: int = static(4, most=128)
    context: float = static(4.5, least=0, most=32)
    density: int = static(2, most=8)
    focus: float = static(2.5, least=0, most=20)
    dimensions: int = static(0, least=0, most=4096)
    search: Literal["window", "all"] = static("window")
    radius: int = static(2, least=0, most=32)
    mirror: bool = static(True)
    candidates: int = static(10, most=128)
    groups: int = static(0, least=0, most=100_000)
    iterations: int = static(3, least=0, most=10_000)
    rule: Rule = static("max-product")
    readout: Literal["mean", "map"] = static("mean")
    evidence_sigma: float = traced(0.18, least=1e-4)
    overlap_sigma: float = traced(1.0, least=1e-4)
    damping: float = traced(0.3, most=0.99)
    softening: float = 0.5

    def grid(self, scale: int) -> Grid:
        """The nodes of the field."""
        return Grid.around(
            self.patch, self.stride, context=self.context, density=self.density, scale=scale
        )

    def check(self) -> None:
        """Refuse a grid with gaps."""
        Grid(self.patch, self.stride).check()

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of the search bank or of one face's candidates."""
        radius = self.radius if self.search == "window" else None
        return Bank.floats(self.grid(scale), shape, faces, radius, self.candidates)

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the normalised mid and high band of every training face."""
        mid, contrast = self._mid_band(training.degradation, training.estimates)
        high = (training.faces - training.estimates) / contrast
        return {"mid": mid, "high": high, "roughness": _roughness(mid)}

    def apply(
        self,
        arrays: Arrays,
        degradation: Degradation,
        low: Low,
        estimate: High,
        hidden: Hidden = None,
    ) -> tuple[High, Diagnostics]:
        """Add the inferred high band to the estimate."""
        mid, contrast = self._mid_band(degradation, estimate)
        grid = self.grid(degradation.scale)
        radius = self.radius if self.search == "window" else None
        bank = Bank(
            arrays["mid"],
            arrays["high"],
            grid,
            degradation,
            radius=radius,
            mirror=self.mirror,
            focus=self.focus,
            dimensions=self.dimensions,
        )

        def weigh(found: Matches, offsets: Array, barred: Array) -> tuple[Matches, Array]:
            distance = einsum("nkd,nkd->nk", offsets, offsets) / len(grid.taps) ** 2
            return found, -0.5 * distance / self.evidence_sigma**2 - HIDDEN_PENALTY * barred

        groups = self.groups and max(self.groups, self.candidates)
        states = bank.search(mid, self.candidates, weigh, hidden=hidden, groups=groups)

        def infer(found: Matches, evidence: Array) -> tuple[Array, Array, Diagnostics]:
            sources, patches = bank.owners(found), bank.details(found)
            log_beliefs, changes = self._propagate(evidence, patches)
            weights = beliefs = jnp.exp(log_beliefs)
            if self.readout == "map":
                weights = jax.nn.one_hot(log_beliefs.argmax(axis=-1), beliefs.shape[-1])
            chosen = einsum("rck,rckpq->rcpq", weights, patches)
            scatter = einsum("rck,rckpq->rcpq", beliefs, (patches - chosen[:, :, None]) ** 2)
            high, variance = assemble(jnp.stack([chosen, scatter]), grid, mid.shape[1:])
            return high, variance, {"sources": sources, "weights": weights, "changes": changes}

        size = chunk_size(states[1][0].size * self.patch**2)
        high, variance, notes = map_chunks(lambda faces: jax.vmap(infer)(*faces), states, size)
        image = estimate + contrast * high
        if degradation.kind == "unknown":
            usual = arrays["roughness"]
            excess = (_roughness(mid) - usual.mean()) * jax.lax.rsqrt(usual.var() + 0.01)
            share = jnp.clip(self.softening * excess, 0, 1)[:, None, None]
            image += share * (gaussian_blur(image, degradation.scale / 2) - image)
        return image, {**notes, "spread": contrast * jnp.sqrt(variance + 1e-8)}

    def vote(
        self,
        arrays: Arrays,
        degradation: Degradation,
        low: Low,
        estimate: High,
        members: Float[Array, "faces people"],
        hidden: Hidden = None,
    ) -> Float[Array, "batch R C people"]:
        """Count whose patches the readout used (Huang, Section 3)."""
        notes = self.apply(arrays, degradation, low, estimate, hidden)[1]
        batch, rows, columns, k = notes["sources"].shape
        votes = map_chunks(
            lambda nodes: einsum("nk,nkp->np", nodes[0], members[nodes[1]]),
            (notes["weights"].reshape(-1, k), notes["sources"].reshape(-1, k)),
            chunk_size(k * members.shape[1]),
        )
        return votes.reshape(batch, rows, columns, -1) / (rows * columns)

    def _mid_band(self, degradation: Degradation, estimate: High) -> tuple[High, High]:
        cutoff = self.cutoff * degradation.scale
        return normalised_band(estimate, cutoff=cutoff, floor=self.contrast_floor)

    def _propagate(
        self, evidence: Float[Array, "R C k"], patches: Float[Array, "R C k p p"]
    ) -> tuple[Array, Array]:
        overlap = self.patch - self.stride

        def compatibility(first: Array, second: Array) -> Array:
            cross = einsum("rcipq,rcjpq->rcij", first, second)
            own, other = (einsum("rckpq,rckpq->rck", x, x) for x in (first, second))
            distance = (own[..., None] + other[..., None, :] - 2 * cross) / max(
                overlap * self.patch, 1
            )
            return -0.5 * distance / self.overlap_sigma**2

        return belief_propagation(
            evidence,
            compatibility(patches[:, :-1, :, :, self.stride :], patches[:, 1:, :, :, :overlap]),
            compatibility(patches[:-1, :, :, self.stride :], patches[1:, :, :, :overlap]),
            iterations=self.iterations,
            rule=self.rule,
            damping=self.damping,
        )


def _roughness(bands: High) -> Float[Array, " batch"]:
    """Return the logarithm of the share of each band's power that lies in its finest detail."""
    fine, whole = (jnp.mean(x**2, axis=(1, 2)) for x in (laplacian(bands), bands))
    return jnp.log((fine + 1e-8) / (whole + 1e-4))
