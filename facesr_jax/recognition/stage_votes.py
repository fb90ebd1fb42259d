"""Recognition by the exemplars that a stage used (Huang, Section 3)."""

from jaxtyping import Array, Float

from facesr_jax.model import Model
from facesr_jax.pipeline import run
from facesr_jax.recognition.matcher import Matcher, Probes
from facesr_jax.settings import fixed, pytree
from facesr_jax.stages.arrays import Arrays, thawed
from facesr_jax.stages.base import Voter


@pytree
class StageVotes(Matcher):
    """Ask a stage that votes. A model that lists no matcher does this with its last such stage.

    Attributes:
        index: Which of the model's stages it is.
    """

    index: int = fixed(0, least=0)

    def stages_used(self, model: Model) -> range:
        """Return that stage and all before it."""
        return range(self.index + 1)

    def vote(
        self, description: Arrays, probes: Probes, members: Float[Array, "faces people"]
    ) -> Float[Array, "batch R C people"]:
        """Run the earlier stages, and return this one's votes."""
        model, low, _, hidden = probes
        stage, arrays = model.stages[self.index], thawed(model.working_arrays[self.index])
        assert isinstance(stage, Voter)
        estimate = run(model, low, hidden, stop=self.index)[0][-1]
        return stage.vote(arrays, model.degradation, low, estimate, members, hidden)
