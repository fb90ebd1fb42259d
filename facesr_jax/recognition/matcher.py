"""The contract that every matcher keeps."""

from typing import NamedTuple

from jaxtyping import Array, Float

from facesr_jax.ops.operators import Low
from facesr_jax.pipeline import Pipeline
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.stages import Arrays, Hidden


class Probes(NamedTuple):
    """A batch of grey inputs that are to be recognised.

    Attributes:
        model: What they can be hallucinated with.
        low: The inputs, as the model's operator makes them.
        previews: One plain picture of each, like those that the gallery was described by.
        hidden: The gallery faces that each must not be compared with.
    """

    model: Pipeline
    low: Low
    previews: Float[Array, "batch h w"]
    hidden: Hidden


class Matcher:
    """Says whom an input resembles. Subclass it under `@pytree`, and list it beside the stages."""

    def weight(self, gallery: Gallery, input_shape: tuple[int, ...]) -> float:
        """Return how much its votes count. One with under a tenth of the total is not asked."""
        return 1

    def stages_used(self, pipeline: Pipeline) -> int:
        """Return how many of the first stages the votes depend on."""
        return 0

    def describe(self, faces: Float[Array, "n H W"], previews: Float[Array, "n h w"]) -> Arrays:
        """Return a dict of arrays with a row for each face, given sharp and as a preview."""
        return {}

    def vote(
        self, description: Arrays, probes: Probes, members: Float[Array, "faces people"]
    ) -> Float[Array, "batch R C people"]:
        """Return each region's votes, which sum to at most 1 over regions and people."""
        raise NotImplementedError
