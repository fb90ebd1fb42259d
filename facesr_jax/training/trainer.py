"""The one loop behind everything that learns by gradient."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from facesr_jax import kernels
from facesr_jax.kernels.platforms import is_for_cpu
from facesr_jax.training.batches import Batch, shuffled_batches
from facesr_jax.training.supervision import Recorder, TrainState

_CHECKS = 20


class Objective:
    """What a trainer lowers. Subclass it under `@pytree`, with the arrays that do not move."""

    def loss(self, parameters: Any, batch: Batch) -> Array:
        """Return the mean loss of a batch."""
        raise NotImplementedError

    def score(self, parameters: Any, batch: Batch) -> tuple[Array, Array]:
        """Return each held-out face's loss and its `squared_errors`, with no augmentation."""
        raise NotImplementedError

    def constrained(self, parameters: Any) -> Any:
        """Return the nearest parameters that are allowed."""
        return parameters


def squared_errors(images: Array, truth: Array) -> Array:
    """Return the mean squared error of each result, once it is clipped."""
    return jnp.mean((images.clip(0, 1) - truth).reshape(len(truth), -1) ** 2, axis=1)


@dataclass(frozen=True)
class Trainer:
    """Lowers an objective on a stream of faces, checking on held-out ones as it goes.

    Attributes:
        objective: What is lowered.
        optimiser: Moves the parameters.
        recorder: Logs and checkpoints, and knows the processes that share each step.
        keeps_best: Whether the result is what did best on the held-out faces, or else the last.
        piece: If it divides a batch, a CPU takes so many examples on each core at a time.
        shuffles: Whether rows are taken in a random order, or else as they are listed.
    """

    objective: Objective
    optimiser: optax.GradientTransformation
    recorder: Recorder
    keeps_best: bool = False
    piece: int = 0
    shuffles: bool = True

    def run(
        self,
        key: PRNGKeyArray,
        parameters: Any,
        read: Callable[[np.ndarray], Any],
        split: tuple[np.ndarray | range, np.ndarray],
        *,
        steps: int,
        batch_size: int,
        progress: Callable[[int, int], None],
    ) -> Any:
        """Return the trained parameters. `split` has the rows to train on, and those held out."""
        if steps < 1 or batch_size < 1:
            raise ValueError("steps and batch size must be at least 1")
        (rows, held_out), peers = split, self.recorder.peers
        if batch_size % peers.count:
            raise ValueError(
                f"{peers.count} processes cannot share batches of {batch_size}; make the setting "
                "batch a multiple of their number"
            )
        objective = kernels.replicate(self.objective, batch_size // peers.count)

        def score(parameters: Any) -> tuple[float, float]:
            batch = Batch(read(held_out), held_out, held_out.astype(np.uint32))
            each, errors = jax.device_get(_score(self.objective, jax.device_get(parameters), batch))
            psnr = float(np.mean(-10 * np.log10(errors + 1e-20)))
            return _finite(each.mean(), "on the held-out faces"), psnr

        best = (parameters, score(parameters)[0]) if self.keeps_best else (None, 0.0)
        start = TrainState(0, parameters, jax.jit(self.optimiser.init)(parameters), *best)
        checks, losses = np.linspace(0, steps, _CHECKS + 1).round(), []
        seed = int(jax.random.randint(key, (), 0, 2**31 - 1)) if self.shuffles else None
        batches = partial(shuffled_batches, read, rows, seed, batch_size)
        with self.recorder.watching(start, steps) as state:
            for batch in batches(range(state.step, steps), slice(peers.index, None, peers.count)):
                # Called from Python, because a convolution's gradient is much slower in `lax.scan`.
                slope = peers.mean(_in_pieces(state.parameters, objective, batch, self.piece))
                moved, moments, loss = _move(self.optimiser, objective, *state[1:3], *slope)
                state, scores = TrainState(state.step + 1, moved, moments, *state[3:]), None
                losses.append(_finite(loss, f"at step {state.step}"))
                if state.step in checks and (self.keeps_best or self.recorder.log):
                    held_out_loss, psnr = score(moved)
                    scores, losses = {"loss": float(np.mean(losses)), "psnr": psnr}, []
                    if self.keeps_best and held_out_loss < state.least_loss:
                        state = state._replace(best=moved, least_loss=held_out_loss)
                self.recorder.after_step(state, scores)
                progress(state.step, steps)
        chosen = state.best if self.keeps_best else state.parameters
        return jax.tree.map(jnp.asarray, jax.device_get(chosen))


def _in_pieces(parameters: Any, objective: Objective, batch: Batch, size: int) -> Any:
    """Return the loss and its gradient. A piece's features stay in the cache; a batch's do not."""
    count, is_one_cpu = len(batch.rows), is_for_cpu() and jax.local_device_count() == 1
    if not (is_one_cpu and 0 < size < count and count % size == 0):
        return _value_and_grad(parameters, objective, batch)

    def of_piece(start: int) -> Any:
        piece = jax.tree.map(lambda x: x[start : start + size], batch)
        return jax.block_until_ready(_value_and_grad(parameters, objective, piece))

    with ThreadPoolExecutor(os.cpu_count()) as cores:
        return _mean(list(cores.map(of_piece, range(0, count, size))))


def _finite(loss: Any, where: str) -> float:
    if not math.isfinite(loss):
        raise ValueError(
            f"the loss or its gradient is not finite (NaN) {where}; "
            "check the loss, or lower the learning rate"
        )
    return float(loss)


_mean = jax.jit(lambda trees: jax.tree.map(lambda *x: sum(x) / len(x), *trees))
_score = jax.jit(lambda objective, *arguments: objective.score(*arguments))
_value_and_grad = jax.jit(
    partial(kernels.mean_value_and_grad, lambda x, objective, batch: objective.loss(x, batch))
)


@partial(jax.jit, static_argnums=0)
def _move(
    optimiser: Any, objective: Objective, parameters: Any, moments: Any, loss: Array, gradient: Any
) -> tuple[Any, Any, Array]:
    updates, moments = optimiser.update(gradient, moments, parameters)
    parameters = objective.constrained(optax.apply_updates(parameters, updates))
    # Adding nothing carries a NaN or an infinity from any parameter into the loss.
    return parameters, moments, loss + sum(0 * x.sum() for x in jax.tree.leaves(parameters))
