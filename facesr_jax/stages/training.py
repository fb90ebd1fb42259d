"""What a stage learns from."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Int, PRNGKeyArray

from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.progress import Progress, silent
from facesr_jax.stages.arrays import Arrays


class Examples(NamedTuple):
    """Some faces, grey or with three planes on the second axis.

    Attributes:
        faces: The truth.
        lows: Their inputs, or None where those are to be simulated.
        estimates: What earlier stages make of the inputs, or None for a first stage.
    """

    faces: Any
    lows: Any = None
    estimates: Any = None

    def as_luma(self) -> "Examples":
        """Return the examples in grey."""
        return self if self.faces.ndim == 3 else jax.tree.map(luma_of_planes, self)

    def completed(self, key: PRNGKeyArray, degradation: Operator) -> "Examples":
        """Return the examples with inputs and estimates: simulated and enlarged, if missing."""
        faces, lows, estimates = self
        simulate = degradation.simulate if faces.ndim == 3 else degradation.simulate_planes
        lows = simulate(key, faces) if lows is None else lows
        return Examples(faces, lows, degradation.enlarge(lows) if estimates is None else estimates)


@dataclasses.dataclass(frozen=True)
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
        trainer: Does the work of `train`. Without one, as while a model loads, no step is taken.
    """

    read: Callable[[np.ndarray], Examples]
    people: Int[np.ndarray, " batch"]
    degradation: Operator
    key: PRNGKeyArray
    shape: tuple[int, int]
    colour: bool = False
    is_explained: bool = True
    start: Arrays = None
    progress: Progress = silent
    trainer: Callable[..., Arrays] | None = None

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

    def with_estimates(self, estimates: High) -> Self:
        """Return the same set, in memory, with a later stage's estimates."""
        examples = self.whole._replace(estimates=estimates)

        def read(rows: np.ndarray) -> Examples:
            is_all = np.array_equal(rows, np.arange(len(examples.faces)))
            return examples if is_all else jax.tree.map(lambda x: x[rows], examples)

        return dataclasses.replace(self, read=read)

    def take(self, rows: np.ndarray) -> Self:
        """Return the same training set with only these faces."""
        return dataclasses.replace(
            self, read=lambda some: self.read(rows[some]), people=self.people[rows]
        )

    def in_grey(self) -> Self:
        """Return the same training set as luma."""
        if not self.colour:
            return self
        return dataclasses.replace(self, read=lambda rows: self.read(rows).as_luma(), colour=False)

    def train(
        self,
        key: PRNGKeyArray,
        stage: Any,
        arrays: Arrays,
        *,
        steps: int,
        batch_size: int = 8,
        optimiser: optax.GradientTransformation | None = None,
    ) -> Arrays:
        """Return a stage's arrays after lowering its loss on augmented faces.

        Args:
            key: Seeds the batches.
            stage: The stage that is being fitted. The loss is the squared error of its `apply`,
                unless it has a `loss(arrays, degradation, low, estimate, truth)`.
            arrays: Fresh arrays, in any pytree. In a first call, any `start` takes their place.
            steps: Gradient steps.
            batch_size: Faces in each.
            optimiser: By default Adam, with a rate that falls from 0.003.
        """
        if self.trainer is None:
            return arrays
        start = next(self._unused_start, None)
        return self.trainer(self, key, stage, arrays, start, steps, batch_size, optimiser)

    @cached_property
    def _unused_start(self) -> Iterator[Arrays]:
        return iter([self.start])


@jax.jit
def _inputs_and_estimates(key: PRNGKeyArray, degradation: Operator, examples: Examples) -> Any:
    return examples.completed(key, degradation)[1:]
