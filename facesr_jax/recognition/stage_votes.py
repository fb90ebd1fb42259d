"""Recognition by the exemplars that a stage used (Huang, Section 3)."""

import dataclasses

from jaxtyping import Array, Float

from facesr_jax.pipeline import Pipeline
from facesr_jax.recognition.matcher import Matcher, Probes
from facesr_jax.settings import fixed, pytree
from facesr_jax.stages import Arrays, Voter, thawed


@pytree
class StageVotes(Matcher):
    """Ask a stage that votes. A model that lists no matcher does this with its last such stage.

    Attributes:
        index: Which of the model's stages it is.
    """

    index: int = fixed(0, least=0)

    def stages_used(self, pipeline: Pipeline) -> int:
        """Return that stage and all before it."""
        return self.index + 1

    def vote(
        self, description: Arrays, probes: Probes, members: Float[Array, "faces people"]
    ) -> Float[Array, "batch R C people"]:
        """Run the earlier stages, and return this one's votes."""
        (model, low, _, hidden), index = probes, self.index
        stage, arrays = model.stages[index], thawed(model.arrays[index])
        assert isinstance(stage, Voter)
        before = dataclasses.replace(
            model, stages=model.stages[:index], arrays=model.arrays[:index]
        )
        estimate = before.run(low, hidden=hidden).image
        return stage.vote(arrays, model.degradation, low, estimate, members, hidden)
