"""What a stage learns from."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int, PRNGKeyArray

from facesr_jax.ops.operators import Operator
from facesr_jax.stages.arrays import Arrays, frozen, in_precision, is_float, named_leaves, thawed
from facesr_jax.stages.base import High, Low, Progress, Stage, no_progress
from facesr_jax.stages.examples import Batch, Examples, completed, varied
from facesr_jax.stages.trainer import Supervisor, Trainer

_HELD_OUT_SHARE = 0.01
_MOST_HELD_OUT_SHARE = 0.04
_MOST_HELD_OUT = 16
_TOO_FEW_TO_SPARE = 12


@dataclass(frozen=True)
class Training:
    """A training set. `train` streams it; `faces`, `lows` and `estimates` bring it into memory.

    Attributes:
        read: Returns the examples in some rows.
        people: A number for each face, equal for faces of one person.
        degradation: The operator M.
        key: Seeds the simulated inputs.
        shape: Height and width of a face.
        colour: Whether images have three planes, on their second axis.
        is_explained: Whether the inputs are M of their faces, but for noise.
        start: The arrays of the stage that this one is to begin from, if any.
        progress: Where long work reports.
        supervisor: Logs and checkpoints. Without one, `train` takes no step.
    """

    read: Callable[[np.ndarray], Examples]
    people: Int[np.ndarray, " batch"]
    degradation: Operator
    key: PRNGKeyArray
    shape: tuple[int, int]
    colour: bool = False
    is_explained: bool = True
    start: Arrays = None
    progress: Progress = no_progress
    supervisor: Supervisor | None = None

    @staticmethod
    def of(key: PRNGKeyArray, faces: High, people: np.ndarray, degradation: Operator) -> "Training":
        """Return the training set of some faces in memory, with simulated inputs."""
        shape = faces.shape[-2], faces.shape[-1]
        return Training(
            lambda rows: Examples(faces[rows]), people, degradation, key, shape, faces.ndim == 4
        )

    def __len__(self) -> int:
        return len(self.people)

    @property
    def faces(self) -> High:
        """The true images."""
        return self.whole.faces

    @property
    def lows(self) -> Low:
        """Their inputs, real or simulated."""
        return self.whole.lows

    @property
    def estimates(self) -> High:
        """What the earlier stages make of each input without that face's person."""
        return self.whole.estimates

    @cached_property
    def whole(self) -> Examples:
        """All of the examples."""
        examples = jax.tree.map(jnp.asarray, self.read(np.arange(len(self))))
        if examples.estimates is not None:
            return examples
        made = _inputs_and_estimates(self.key, self.degradation, examples)
        return Examples(examples.faces, *made)

    def holding(self, examples: Examples) -> "Training":
        """Return the same set with these examples, which are in memory, in place of its own."""

        def read(rows: np.ndarray) -> Examples:
            is_all = np.array_equal(rows, np.arange(len(examples.faces)))
            return examples if is_all else jax.tree.map(lambda x: x[rows], examples)

        return dataclasses.replace(self, read=read)

    def take(self, rows: np.ndarray) -> "Training":
        """Return the same training set with only these faces."""
        return dataclasses.replace(
            self, read=lambda some: self.read(rows[some]), people=self.people[rows]
        )

    def seen_by(self, stage: Stage) -> "Training":
        """Return the set in colour if the stage takes that, and otherwise in grey."""
        if stage.takes_colour or not self.colour:
            return self
        return dataclasses.replace(self, read=lambda rows: self.read(rows).as_luma(), colour=False)

    def train(
        self,
        key: PRNGKeyArray,
        stage: Stage,
        arrays: Arrays,
        *,
        steps: int,
        batch_size: int = 8,
        optimiser: optax.GradientTransformation | None = None,
    ) -> Arrays:
        """Return a stage's arrays after lowering `stage.loss` on augmented faces.

        Args:
            key: Seeds the batches.
            stage: The stage that is being fitted.
            arrays: Fresh arrays, in any pytree. In a first call, any `start` takes their place.
            steps: Gradient steps.
            batch_size: Faces in each.
            optimiser: By default Adam, with a rate that falls from 0.003.
        """
        if self.supervisor is None:
            return arrays
        arrays = frozen(arrays)
        for start in self._unused_start:
            arrays = started(stage, arrays, start)
        # Integers and keys stay as they are, and narrow floats would lose small updates.
        moving = jax.tree.map(lambda x: x if is_float(x) else None, in_precision(arrays, float))

        def whole(moving: Arrays) -> Arrays:
            return jax.tree.map(lambda old, new: old if new is None else new, arrays, moving)

        def loss(moving: Arrays, shared: tuple[Stage, Operator], batch: Batch) -> Array:
            stage, degradation = shared
            shift = min(max(degradation.scale, 6), min(self.shape) - 1)
            truth, low, estimate = varied(
                key, degradation, batch, shift=shift, is_explained=self.is_explained
            )
            return stage.loss(thawed(whole(moving)), degradation, low, estimate, truth)

        def judge(moving: Arrays, shared: tuple[Stage, Operator], batch: Batch) -> tuple[Any, Any]:
            stage, degradation = shared
            truth, low, estimate = completed(key, degradation, batch.examples)
            images = stage.apply(thawed(whole(moving)), degradation, low, estimate)[0]
            errors = jnp.mean((images.clip(0, 1) - truth).reshape(len(truth), -1) ** 2, axis=1)
            return errors, errors

        optimiser = optimiser or optax.adam(optax.cosine_decay_schedule(3e-3, max(steps, 1)))
        trained = Trainer(loss, judge, (stage, self.degradation), optimiser).run(
            key,
            moving,
            self.read,
            self.split(is_watched=self.supervisor.wants_scores),
            steps=steps,
            batch_size=batch_size,
            supervisor=self.supervisor,
            progress=partial(self.progress, f"Training {type(stage).__name__}"),
        )
        return thawed(whole(trained))

    @cached_property
    def _unused_start(self) -> Iterator[Arrays]:
        return iter([] if self.start is None else [self.start])

    def split(self, *, is_watched: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to train on, and the few that are held out to watch the training."""
        if len(self) <= _TOO_FEW_TO_SPARE and not is_watched:
            return np.arange(len(self)), np.arange(0)
        groups, sizes = np.unique(self.people, return_inverse=True, return_counts=True)[1:]
        order = np.random.default_rng(0).permutation(len(sizes))
        wanted = min(_HELD_OUT_SHARE * len(self), _MOST_HELD_OUT)
        held = np.isin(groups, order[: np.searchsorted(sizes[order].cumsum(), wanted) + 1])
        if held.sum() > _MOST_HELD_OUT_SHARE * len(self):
            held = np.arange(len(self)) == held.argmax()  # A small set cannot spare a whole person.
        return np.flatnonzero(~held | held.all()), np.flatnonzero(held)[:_MOST_HELD_OUT]


def started(stage: Stage, fresh: Arrays, start: Arrays) -> Arrays:
    """Return another model's arrays in place of fresh ones, if they are of the same shapes."""
    ours, theirs = ({n: x.shape for n, x in named_leaves(a).items()} for a in (fresh, start))
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            raise ValueError(
                f"{type(stage).__name__}'s {name} has the shape {ours.get(name)}, but "
                f"{theirs.get(name)} in the model to start from; give both the same sizes, "
                "which facesr info lists"
            )
    return jax.tree.unflatten(jax.tree.structure(fresh), jax.tree.leaves(start))


@jax.jit
def _inputs_and_estimates(key: PRNGKeyArray, degradation: Operator, examples: Examples) -> Any:
    return completed(key, degradation, examples)[1:]
