"""What `Training.train` does: lower one stage's loss on augmented faces."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.ops.operators import Operator
from facesr_jax.settings import fixed, pytree
from facesr_jax.stages import (
    Arrays,
    Examples,
    Stage,
    Training,
    frozen,
    in_precision,
    is_float,
    thawed,
)
from facesr_jax.training.batches import Batch, varied
from facesr_jax.training.starts import started
from facesr_jax.training.supervision import Recorder
from facesr_jax.training.trainer import Objective, Trainer, squared_errors

_HELD_OUT_SHARE, _MOST_HELD_OUT_SHARE = 0.01, 0.04
_MOST_HELD_OUT = 16
_TOO_FEW_TO_SPARE = 12


@pytree
class StageLoss(Objective):
    """A stage's own `loss`, or else the squared error of its `apply`.

    Attributes:
        stage: The stage.
        degradation: The operator M.
        key: Seeds the augmentation and the simulated inputs.
        arrays: The stage's arrays. The parameters take the place of their floats.
        is_explained: Whether given inputs are M of their faces, but for noise.
        augments: Whether examples are varied at random.
    """

    stage: Stage
    degradation: Operator
    key: PRNGKeyArray
    arrays: Arrays
    is_explained: bool = fixed(True)
    augments: bool = fixed(True)

    def whole(self, parameters: Any) -> Arrays:
        """Return the arrays as the stage takes them."""
        return thawed(
            jax.tree.map(lambda x, new: x if new is None else new, self.arrays, parameters)
        )

    def examples(self, batch: Batch) -> Examples:
        """Return a batch's examples as training sees them."""
        if not self.augments:
            return batch.examples
        shift = min(max(self.degradation.scale, 6), min(batch.examples.faces.shape[-2:]) - 1)
        return varied(self.key, self.degradation, batch, shift, self.is_explained)

    def loss(self, parameters: Any, batch: Batch) -> Array:
        """Return the mean loss of a batch."""
        truth, low, estimate = self.examples(batch)
        arguments = self.whole(parameters), self.degradation, low, estimate
        if hasattr(self.stage, "loss"):
            return self.stage.loss(*arguments, truth)
        return jnp.mean((self.stage.apply(*arguments)[0] - truth) ** 2)

    def score(self, parameters: Any, batch: Batch) -> tuple[Array, Array]:
        """Return each face's squared error, which serves as its loss too."""
        truth, low, estimate = batch.examples.completed(self.key, self.degradation)
        images = self.stage.apply(self.whole(parameters), self.degradation, low, estimate)[0]
        return (squared_errors(images, truth),) * 2


def train_stage(
    recorder: Recorder,
    training: Training,
    key: PRNGKeyArray,
    stage: Stage,
    arrays: Arrays,
    start: Arrays | None,
    steps: int,
    batch_size: int,
    optimiser: optax.GradientTransformation | None,
) -> Arrays:
    """Return the trained arrays."""
    arrays = started(stage, frozen(arrays), start)
    objective = StageLoss(stage, training.degradation, key, arrays, training.is_explained)
    optimiser = optimiser or optax.adam(optax.cosine_decay_schedule(3e-3, max(steps, 1)))
    trained = Trainer(objective, optimiser, recorder).run(
        key,
        # Integers and keys stay as they are, and narrow floats would lose small updates.
        jax.tree.map(lambda x: x if is_float(x) else None, in_precision(arrays, float)),
        training.read,
        split(training.people, is_watched=bool(recorder.log)),
        steps=steps,
        batch_size=batch_size,
        progress=partial(training.progress, f"Training {type(stage).__name__}"),
    )
    return objective.whole(trained)


def split(people: np.ndarray, *, is_watched: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to train on, and the few that are held out to watch the training."""
    if (count := len(people)) <= _TOO_FEW_TO_SPARE and not is_watched:
        return np.arange(count), np.arange(0)
    groups, sizes = np.unique(people, return_inverse=True, return_counts=True)[1:]
    order = np.random.default_rng(0).permutation(len(sizes))
    wanted = min(_HELD_OUT_SHARE * count, _MOST_HELD_OUT)
    held = np.isin(groups, order[: np.searchsorted(sizes[order].cumsum(), wanted) + 1])
    if held.sum() > _MOST_HELD_OUT_SHARE * count:
        held = np.arange(count) == held.argmax()  # A small set cannot spare a whole person.
    return np.flatnonzero(~held | held.all()), np.flatnonzero(held)[:_MOST_HELD_OUT]
