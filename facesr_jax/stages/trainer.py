"""Lower a loss on a stream of faces, checking on held-out ones as it goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.solvers.descent import Descent, DivergenceError, descend
from facesr_jax.stages.examples import Batch, Examples, shuffled_batches

_CHECKS = 20


class Standing(NamedTuple):
    """Where a run is, and the parameters with the least held-out loss if those are being kept."""

    descent: Descent
    best: Any
    least_loss: float


class Peers:
    """The processes that train one model, each on its share of every batch. This one is alone."""

    index, count = 0, 1

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of every process's vector."""
        return values


class Supervisor:
    """Watches runs. This one does nothing; `fit` and `tune` bring one that logs and checkpoints."""

    wants_scores = False
    peers = Peers()

    @contextmanager
    def watching(self, start: Standing, steps: int) -> Iterator[Standing]:
        """Yield where a run is to begin."""
        yield start

    def after_step(self, standing: Standing, scores: dict[str, float] | None) -> None:
        """Hear of a step. One that ends a stretch has its mean `loss` and the held-out `psnr`."""


@dataclass(frozen=True)
class Trainer:
    """What is to be lowered, and how.

    Attributes:
        loss: Maps the parameters, `shared` and a batch to its mean loss.
        judge: Maps the same to each face's loss and its mean squared error, with no augmentation.
        shared: Arrays that both read, and that do not move.
        optimiser: Moves the parameters.
        constrain: Maps the parameters and `shared` to the nearest parameters that are allowed.
        keeps_best: Whether the result is what did best on the held-out faces, or else the last.
    """

    loss: Callable[[Any, Any, Batch], Array]
    judge: Callable[[Any, Any, Batch], tuple[Array, Array]]
    shared: Any
    optimiser: optax.GradientTransformation
    constrain: Callable[[Any, Any], Any] | None = None
    keeps_best: bool = False

    def run(
        self,
        key: PRNGKeyArray,
        parameters: Any,
        read: Callable[[np.ndarray], Examples],
        split: tuple[np.ndarray, np.ndarray],
        *,
        steps: int,
        batch_size: int,
        supervisor: Supervisor,
        progress: Callable[[int, int], None],
    ) -> Any:
        """Return the trained parameters. `split` has the rows to train on, and those held out."""
        if steps < 1 or batch_size < 1:
            raise ValueError("steps and batch size must be at least 1")
        (rows, held_out), peers = split, supervisor.peers
        if batch_size % peers.count:
            raise ValueError(
                f"{peers.count} processes cannot share batches of {batch_size}; make the setting "
                "batch a multiple of their number"
            )
        own = slice(peers.index, None, peers.count)
        score = self._scorer(read, held_out)
        checks = set(np.linspace(0, steps, _CHECKS + 1).round().astype(int).tolist())
        start = Standing(
            Descent(0, parameters, jax.jit(self.optimiser.init)(parameters)), None, 0.0
        )
        if self.keeps_best:
            start = start._replace(best=parameters, least_loss=score(parameters)[0])
        standing, losses = start, list[float]()

        def report(descent: Descent, loss: float) -> None:
            nonlocal standing
            standing, scores = standing._replace(descent=descent), None
            losses.append(loss)
            if descent.step in checks and (self.keeps_best or supervisor.wants_scores):
                held_out_loss, psnr = score(descent.parameters)
                scores = {"loss": float(np.mean(losses)), "psnr": psnr}
                losses.clear()
                if self.keeps_best and held_out_loss < standing.least_loss:
                    standing = Standing(descent, descent.parameters, held_out_loss)
            supervisor.after_step(standing, scores)
            progress(descent.step, steps)

        seed = int(jax.random.randint(key, (), 0, 2**31 - 1))
        with supervisor.watching(start, steps) as begun:
            standing = begun
            remaining = range(standing.descent.step, steps)
            descend(
                self.loss,
                self.optimiser,
                standing.descent,
                shuffled_batches(read, rows, seed, batch_size, remaining, own),
                shared=self.shared,
                constrain=self.constrain,
                report=report,
                average=peers.mean if peers.count > 1 else None,
            )
        chosen = standing.best if self.keeps_best else standing.descent.parameters
        return jax.tree.map(jnp.asarray, jax.device_get(chosen))

    def _scorer(
        self, read: Callable[[np.ndarray], Examples], rows: np.ndarray
    ) -> Callable[[Any], tuple[float, float]]:
        judge = jax.jit(self.judge)

        def score(parameters: Any) -> tuple[float, float]:
            batch = Batch(read(rows), rows, rows.astype(np.uint32))
            losses, errors = judge(jax.device_get(parameters), self.shared, batch)
            if not np.isfinite(losses).all():
                raise DivergenceError(
                    "the loss is not finite (NaN) on the held-out faces; "
                    "check the loss, or lower the learning rate"
                )
            return float(losses.mean()), float(np.mean(-10 * np.log10(errors + 1e-20)))

        return score
