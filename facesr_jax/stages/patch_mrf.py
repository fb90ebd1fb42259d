"""Huang, "Super-Resolution of Face Images": a Markov random field over training patches."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.kernels import einsum, map_pieces
from facesr_jax.ops.exemplars import HIDDEN_PENALTY, Bank, Matches
from facesr_jax.ops.filters import gaussian_blur, roughness
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.ops.patches import assemble, assembled_variance
from facesr_jax.ops.potentials import log_compatibility, log_evidence, patch_votes
from facesr_jax.settings import pytree, static, traced
from facesr_jax.solvers.message_passing import Rule, belief_propagation
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Diagnostics, Hidden, Voter
from facesr_jax.stages.patch_search import PatchSearch
from facesr_jax.stages.training import Training


@pytree
class PatchMRF(PatchSearch, Voter):
    """Maximise Π φ(x_i, y_i) Π ψ(x_i, x_j) over high-band patches x, given mid-band patches y.

    φ (Eq. 1) compares a candidate's mid band with the input's, and ψ (Eq. 2) compares two
    neighbours on their overlap. Both are Gaussians in the root-mean-square difference of the
    contrast-normalised bands. It has `PatchSearch`'s settings too.

    Attributes:
        search: Look near the same position, or through all training patches (the paper).
        candidates: States of each node.
        groups: The patches searched are split into this many, and only the nearest of each can be a
            state, which saves sorting them; 0 takes the exactly nearest.
        iterations: Rounds of belief propagation; 0 uses φ alone.
        rule: Max-product or sum-product messages.
        readout: The belief-weighted mean of the candidates, or the MAP patch (the paper).
        evidence_sigma: Width of φ (σ_i).
        overlap_sigma: Width of ψ (σ_h).
        damping: Share of the old message that each round keeps.
        softening: Where the operator says that inputs may be aliased, how far the result is blurred
            for each standard deviation by which the input is rougher than the exemplars.
    """

    search: Literal["window", "all"] = static("window")
    candidates: int = static(10, most=128)
    groups: int = static(0, least=0, most=100_000)
    iterations: int = static(3, least=0, most=10_000)
    rule: Rule = static("max-product")
    readout: Literal["mean", "map"] = static("mean")
    evidence_sigma: float = traced(0.18, least=1e-4)
    overlap_sigma: float = traced(1.0, least=1e-4)
    damping: float = traced(0.3, most=0.99)
    softening: float = 0.5

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of the search bank or of one face's candidates."""
        return Bank.floats(self.grid(scale), shape, faces, self.search_radius, self.candidates)

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the normalised mid and high band of every training face, and how rough it is."""
        bands = super().fit(key, training)
        return bands | {"roughness": roughness(bands["mid"])}

    def apply(
        self,
        arrays: Arrays,
        degradation: Operator,
        low: Low,
        estimate: High,
        hidden: Hidden = None,
    ) -> tuple[High, Diagnostics]:
        """Add the inferred high band to the estimate."""
        mid, contrast = self.mid_band(degradation, estimate)
        grid = self.grid(degradation.scale)

        def read(patches: Array, log_beliefs: Array) -> tuple[Any, Diagnostics]:
            weights = beliefs = jnp.exp(log_beliefs).astype(patches.dtype)
            if self.readout == "map":
                weights = jax.nn.one_hot(log_beliefs.argmax(axis=-1), beliefs.shape[-1])
            chosen = einsum("rck,rckpq->rcpq", weights, patches)
            scatter = einsum("rck,rckpq->rcpq", beliefs, (patches - chosen[:, :, None]) ** 2)
            images = [assemble(x, grid, mid.shape[1:]) for x in (chosen, scatter)]
            return images, {"weights": weights}

        (high, variance), notes = self._inferred(arrays, degradation, mid, hidden, read)
        image = estimate + contrast * high
        if degradation.may_alias:
            image = self._softened(image, roughness(mid), arrays["roughness"], degradation.scale)
        return image, {**notes, "spread": contrast * jnp.sqrt(variance + 1e-8)}

    def deviations(
        self, keys: PRNGKeyArray, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> Float[Array, "count batch H W"]:
        """Draw each node's patch from its beliefs, less their mean, at a variance of about 1."""
        mid, grid = self.mid_band(degradation, estimate)[0], self.grid(degradation.scale)

        def read(patches: Array, log_beliefs: Array) -> tuple[Array, Diagnostics]:
            beliefs = jnp.exp(log_beliefs).astype(patches.dtype)
            apart = patches - einsum("rck,rckpq->rcpq", beliefs, patches)[:, :, None]
            scatter = einsum("rck,rckpq->rcpq", beliefs, apart**2)
            unit = jax.lax.rsqrt(assembled_variance(scatter, grid, mid.shape[1:]) + 1e-8)

            def drawn(key: PRNGKeyArray) -> Array:
                chosen = jax.random.categorical(key, log_beliefs)[..., None, None, None]
                return assemble(jnp.take_along_axis(apart, chosen, 2)[:, :, 0], grid, unit.shape)

            return unit * jax.lax.map(drawn, keys), {}

        return jnp.moveaxis(self._inferred(arrays, degradation, mid, None, read)[0], 1, 0)

    def vote(
        self,
        arrays: Arrays,
        degradation: Operator,
        low: Low,
        estimate: High,
        members: Float[Array, "faces people"],
        hidden: Hidden = None,
    ) -> Float[Array, "batch R C people"]:
        """Count whose patches the readout used (Huang, Section 3)."""
        notes = self.apply(arrays, degradation, low, estimate, hidden)[1]
        return patch_votes(notes["sources"], notes["weights"], members)

    @property
    def search_radius(self) -> int | None:
        """How far a patch is looked for; None for everywhere."""
        return self.radius if self.search == "window" else None

    def _inferred(
        self,
        arrays: Arrays,
        degradation: Operator,
        mid: High,
        hidden: Hidden,
        read: Callable[[Array, Array], tuple[Any, Diagnostics]],
    ) -> tuple[Any, Diagnostics]:
        """Return what `read` makes of each face's candidates and their log beliefs."""
        bank = self.bank(arrays, degradation)
        grid = bank.grid

        def weigh(found: Matches, offsets: Array, is_hidden: Array) -> tuple[Matches, Array]:
            evidence = log_evidence(offsets, grid, self.evidence_sigma)
            return found, evidence - HIDDEN_PENALTY * is_hidden

        groups = self.groups and max(self.group_count(self.groups), self.candidates)
        states = bank.search(mid, self.candidates, weigh, hidden=hidden, groups=groups)

        def infer(found: Matches, evidence: Array) -> tuple[Any, Diagnostics]:
            sources, patches = bank.owners(found), bank.details(found)
            solution = belief_propagation.solve(
                evidence,
                *log_compatibility(patches, grid, self.overlap_sigma),
                iterations=self.iterations,
                rule=self.rule,
                damping=self.damping,
            )
            log_beliefs, changes = solution.value
            made, notes = read(patches, log_beliefs)
            return made, notes | {"sources": sources, "changes": changes} | solution.notes

        floats = states[1][0].size * self.patch**2
        return map_pieces(lambda faces: jax.vmap(infer)(*faces), states, floats)

    def _softened(self, images: High, rough: Array, usual: Array, scale: int) -> High:
        """Blur the results of rough inputs, whose aliasing the exemplars would take for detail."""
        excess = (rough - usual.mean()) * jax.lax.rsqrt(usual.var() + 0.01)
        share = jnp.clip(self.softening * excess, 0, 1)[:, None, None]
        return images + share * (gaussian_blur(images, scale / 2) - images)
