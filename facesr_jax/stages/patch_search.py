"""What the stages that copy detail from similar training patches have in common."""

from jaxtyping import PRNGKeyArray

from facesr_jax.kernels import prime_at_most
from facesr_jax.ops.exemplars import Bank
from facesr_jax.ops.filters import normalised_band
from facesr_jax.ops.operators import High, Operator
from facesr_jax.ops.patches import Grid
from facesr_jax.settings import fixed, pytree, static
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import ExemplarStage
from facesr_jax.stages.training import Training


@pytree
class PatchSearch(ExemplarStage):
    """Compares patches by their mid band, and holds the high band that each training patch lacks.

    Attributes:
        cutoff: Sigma of the blur that removes the low band, in input pixels.
        contrast_floor: The least local contrast that normalisation divides by.
        patch: Side of a high-band patch.
        stride: Distance between patches.
        context: Side of the window that is compared, in input pixels; at least the patch.
        density: Most pixels of that window that are read for each input pixel, along an axis.
        focus: How much less that window's edge counts than its middle, as a natural logarithm.
        dimensions: How many of that window's smoothest patterns are compared; 0 compares pixels.
        radius: How far from its own position a patch is looked for, in input pixels.
        mirror: Whether training faces also count flipped.
    """

    cutoff: float = fixed(0.8, least=0.1, most=100)
    contrast_floor: float = fixed(0.06, least=1e-4, most=10)
    patch: int = static(10, most=128)
    stride: int = static(4, most=128)
    context: float = static(4.5, least=0, most=32)
    density: int = static(2, most=8)
    focus: float = static(2.5, least=0, most=20)
    dimensions: int = static(0, least=0, most=4096)
    radius: int = static(2, least=0, most=32)
    mirror: bool = static(True)

    def check(self) -> None:
        """Refuse a grid with gaps."""
        Grid(self.patch, self.stride).check()

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the normalised mid and high band of every training face."""
        mid, contrast = self.mid_band(training.degradation, training.estimates)
        return {"mid": mid, "high": (training.faces - training.estimates) / contrast}

    def grid(self, scale: int) -> Grid:
        """Return where the patches lie."""
        return Grid.around(
            self.patch, self.stride, context=self.context, density=self.density, scale=scale
        )

    def mid_band(self, degradation: Operator, estimate: High) -> tuple[High, High]:
        """Return the band that is compared, and the contrast that it was divided by."""
        cutoff = self.cutoff * degradation.scale
        return normalised_band(estimate, cutoff=cutoff, floor=self.contrast_floor)

    def prepare(self, arrays: Arrays, degradation: Operator) -> Arrays:
        """Return the exemplars laid out and described, in place of their bands."""
        rest = {name: x for name, x in arrays.items() if name not in ("mid", "high")}
        return rest | {"bank": self.bank(arrays, degradation).described()}

    @property
    def search_radius(self) -> int | None:
        """How far a patch is looked for; None for everywhere."""
        return self.radius

    def bank(self, arrays: Arrays, degradation: Operator) -> Bank:
        """Return the exemplars."""
        if "bank" in arrays:
            return arrays["bank"]
        return Bank(
            arrays["mid"],
            arrays["high"],
            self.grid(degradation.scale),
            degradation,
            radius=self.search_radius,
            mirror=self.mirror,
            focus=self.focus,
            dimensions=self.dimensions,
        )

    def group_count(self, most: int) -> int:
        """Return a prime number of groups, so that the shifts of a face fall in different ones."""
        return prime_at_most(most)
