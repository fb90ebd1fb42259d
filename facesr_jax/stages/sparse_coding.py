"""Yang et al., "Face Hallucination via Sparse Coding", step two: coupled patch dictionaries."""

from contextlib import nullcontext
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.kernels import einsum, without_scalar_loops
from facesr_jax.ops.features import gradient_features, sample_patches, unit_features
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.ops.patches import Grid, assemble, extract
from facesr_jax.ops.wavefront import raster_scan
from facesr_jax.settings import fixed, pytree, static, traced
from facesr_jax.solvers.dictionary import learn_coupled
from facesr_jax.solvers.solution import Solution
from facesr_jax.solvers.sparse_codes import SparseCodes, lasso
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Diagnostics, Stage
from facesr_jax.stages.training import Training

_MOST_LEARNED_ATOMS = 8192
# The features, length and base that pad a short wavefront. Such a patch is solved at once.
_FLAT_PATCH = (0, 1, 0)


@pytree
class SparseCoding(Stage):
    """Minimise sparsity |α|₁ + ½ |F D_l α - F y|² + ½ agreement² |P D_h α - w|² (Eq. 11).

    Each patch y of the estimate is replaced by D_h α. F takes first and second derivatives, and
    w is what earlier patches made of the overlap P. A patch is scaled by the length of F y.

    Attributes:
        dictionary: Atoms learned jointly (the journal version) or raw patch pairs (the paper).
        atoms: Size of the dictionaries.
        samples: Training patches for learned dictionaries.
        passes: Batches of patches in the joint learning.
        patch: Side of a patch.
        context: Side of the window that is compared, in input pixels; at least the patch.
        density: Most pixels of that window that are read for each input pixel, along an axis.
        dimensions: Principal components of F that are kept; 0 keeps F as it is.
        target: Whether D_h holds what the estimate lacks, or whole patches less their mean (the
            paper).
        contrast_floor: The least root-mean-square feature that a patch is scaled by.
        stride: Distance between patches.
        schedule: Solve each patch alone (Eq. 9), or in a raster scan with the overlap term.
        working_set: Most atoms that a patch uses. A lower `sparsity` needs more.
        rounds: Most renewals of the working set.
        parts: A large dictionary is cut into this many, and each round looks through the next.
        solver: `auto` solves each round exactly on a CPU, and by FISTA on an accelerator.
        steps: FISTA steps in each round.
        tolerance: A patch is solved once optimality holds to this share of `sparsity`.
        sparsity: Weight of the ℓ¹ term (η).
        ridge: Weight of an added ½ |α|², which shares a patch among similar atoms.
        agreement: Weight of the overlap term (β).
    """

    dictionary: Literal["learned", "raw"] = fixed("learned")
    atoms: int = fixed(1024, most=2_000_000)
    samples: int = fixed(100_000, most=5_000_000)
    passes: int = fixed(12, least=0, most=10_000)
    patch: int = fixed(8, most=64)
    context: float = fixed(3.0, least=0, most=32)
    density: int = fixed(2, most=8)
    dimensions: int = fixed(32, least=0, most=4096)
    target: Literal["residual", "patch"] = fixed("residual")
    contrast_floor: float = fixed(0.01, least=1e-5, most=10)
    stride: int = static(4, most=64)
    schedule: Literal["independent", "raster"] = static("independent")
    working_set: int = static(24, most=512)
    rounds: int = static(10, most=1000)
    parts: int = static(1, most=1000)
    steps: int = static(40, most=100_000)
    tolerance: float = static(3e-5, least=0, most=1)
    sparsity: float = traced(0.25, least=1e-5)
    ridge: float = 0.05
    agreement: float = 1.0
    solver: Literal["auto", "fista"] = static("auto")

    takes_start = False

    @property
    def learns_faces_by_heart(self) -> bool:
        """Raw atoms are pieces of the training faces."""
        return self.dictionary == "raw"

    def grid(self, scale: int) -> Grid:
        """Where the patches lie."""
        return Grid.around(
            self.patch, self.stride, context=self.context, density=self.density, scale=scale
        )

    def check(self) -> None:
        """Refuse a grid with gaps, and more atoms than can be learned."""
        Grid(self.patch, self.stride).check()
        if self.dictionary == "learned" and self.atoms > _MOST_LEARNED_ATOMS:
            raise ValueError(
                f"at most {_MOST_LEARNED_ATOMS} atoms can be learned, not {self.atoms}; "
                "lower atoms or set dictionary=raw"
            )

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of the sampled patch pairs or of one face's."""
        grid = self.grid(scale)
        patches = max(self._sampled, grid.count(shape[0]) * grid.count(shape[1]))
        width = 4 * len(grid.taps) ** 2
        return max(patches, width) * (width + self.patch**2)

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the dictionaries F D_l ("low") and D_h ("high"), and F's principal axes."""
        arrays, features, details, length = _examples(
            self, training.degradation, key, training.estimates, training.faces
        )
        if self.dictionary == "raw":
            return {**arrays, "low": features, "high": details}
        # Pixel error would weight patches by their contrast, but strong ones are too few to fit
        # every atom; its square root is the compromise.
        low, high = learn_coupled(
            jax.tree_util.Partial(SparseCoding._code, self),
            features,
            details,
            jnp.sqrt(length),
            atoms=self.atoms,
            passes=self.passes,
            progress=partial(training.progress, "Learning dictionaries"),
        )
        return {**arrays, "low": low, "high": high}

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Rebuild every patch of the estimate from the high-resolution dictionary."""
        grid = self.grid(degradation.scale)
        features = gradient_features(estimate, grid)
        features, length = unit_features(features, self.contrast_floor, arrays.get("axes"))
        pixels = extract(estimate, Grid(self.patch, self.stride))
        inputs = (features, length, self._base(pixels.reshape(*pixels.shape[:3], -1)))
        if self.schedule == "raster":
            patches, notes = raster_scan(partial(self._solve, arrays), inputs, grid, _FLAT_PATCH)
        else:
            flat = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), inputs)
            patches, notes = jax.tree.map(
                lambda x: x.reshape(*features.shape[:3], *x.shape[1:]), self._solve(arrays, flat)
            )
        patches = patches.reshape(*patches.shape[:3], self.patch, self.patch)
        return assemble(patches, grid, estimate.shape[1:]), notes

    @property
    def _sampled(self) -> int:
        return self.atoms if self.dictionary == "raw" else max(self.samples, self.atoms)

    def _base(self, pixels: Float[Array, "*batch pixels"]) -> Array:
        """Return the part of each patch that the dictionary does not supply."""
        if self.target == "residual":
            return pixels
        return jnp.broadcast_to(pixels.mean(axis=-1, keepdims=True), pixels.shape)

    def _code(
        self, atoms: Array, signals: Array, weights: Array | None = None
    ) -> Solution[SparseCodes]:
        names = "ridge", "working_set", "rounds", "parts", "steps", "tolerance"
        options = {name: getattr(self, name) for name in names}
        with without_scalar_loops() if self.solver == "fista" else nullcontext():
            return lasso.solve(atoms, signals, self.sparsity, weights=weights, **options)

    def _solve(
        self,
        arrays: Arrays,
        inputs: tuple[Array, Array, Array],
        earlier: Array | None = None,
        known: Array | None = None,
    ) -> tuple[Array, Diagnostics]:
        signals, length, base = inputs
        atoms, weights = arrays["low"], None
        if earlier is not None and known is not None:
            overlap = Grid(self.patch, self.stride).leading_overlap
            atoms = jnp.hstack([atoms, arrays["high"][:, overlap]])
            weights = jnp.hstack([jnp.ones_like(signals), self.agreement * known])
            signals = jnp.hstack([signals, known * (earlier - base[:, overlap]) / length])
        solution = self._code(atoms, signals, weights)
        codes = solution.value
        notes = {"atoms_used": jnp.sum(codes.values != 0, axis=1), "violation": codes.violation}
        detail = codes.combine(arrays["high"]).astype(base.dtype)
        return base + length * detail, notes | solution.notes


@jax.jit
def _examples(
    stage: SparseCoding, degradation: Operator, key: PRNGKeyArray, estimates: High, faces: High
) -> tuple[Arrays, Array, Array, Array]:
    """Return F's principal axes, and random patches' unit features, details and lengths."""
    grid, arrays = stage.grid(degradation.scale), {}
    features, rough, sharp = sample_patches(key, estimates, faces, grid, stage._sampled)
    if stage.dimensions:
        axes = jnp.linalg.eigh(einsum("ni,nj->ij", features, features))[1]
        arrays["axes"] = axes[:, -stage.dimensions :]
    features, length = unit_features(features, stage.contrast_floor, arrays.get("axes"))
    base = stage._base(rough if stage.target == "residual" else sharp)
    return arrays, features, (sharp - base) / length, length
