"""The contract that every matcher keeps."""

from typing import NamedTuple

from jaxtyping import Array, Float

from facesr_jax.model import Model
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Hidden, Low


class Probes(NamedTuple):
    """A batch of grey inputs that are to be recognised.

    Attributes:
        model: What they can be hallucinated with.
        low: The inputs, as the model's operator makes them.
        previews: One plain picture of each, like those that the gallery was described by.
        hidden: The gallery faces that each must not be compared with.
    """

    model: Model
    low: Low
    previews: Float[Array, "batch h w"]
    hidden: Hidden


class Matcher:
    """Says whom an input resembles. Subclass it under `@pytree`, and list it beside the stages."""

    def check(self) -> None:
        """Raise ValueError if the settings do not go together."""

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return about how many floats the largest array takes, to refuse absurd settings."""
        return 0

    def weight(self, model: Model) -> float:
        """Return how much its votes count. One with under a tenth of the total is not asked."""
        return 1

    def stages_used(self, model: Model) -> range:
        """Return the indices of the stages that the votes depend on."""
        return range(0)

    def describe(self, faces: Float[Array, "n H W"], previews: Float[Array, "n h w"]) -> Arrays:
        """Return a dict of arrays with a row for each face, given sharp and as a preview."""
        return {}

    def vote(
        self, description: Arrays, probes: Probes, members: Float[Array, "faces people"]
    ) -> Float[Array, "batch R C people"]:
        """Return each region's votes, which sum to at most 1 over regions and people."""
        raise NotImplementedError
