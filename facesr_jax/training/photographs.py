"""The built-in model's recipe: train a blind colour network on damaged crops of photographs."""

import dataclasses
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.io.files import PathLike
from facesr_jax.io.images import read_picture
from facesr_jax.io.models import builtin_model
from facesr_jax.io.resnet import resnet
from facesr_jax.model import Model
from facesr_jax.networks import restorer, sampler
from facesr_jax.networks.layers import Weights
from facesr_jax.networks.optimiser import WARM_RATE, ramped_optimiser
from facesr_jax.ops.grain import grain_table
from facesr_jax.progress import Progress, silent
from facesr_jax.settings import fixed, pytree, with_settings
from facesr_jax.stages import Examples
from facesr_jax.training.draws import Photographs, restorer_draw, sampler_draw
from facesr_jax.training.feeding import FIRST_HELD_OUT, Workers, echoing, held_out, host_workers
from facesr_jax.training.sampler_training import BATCH, SamplerLoss, sampler_optimiser
from facesr_jax.training.stage_training import StageLoss
from facesr_jax.training.starts import started
from facesr_jax.training.supervision import Peers, Recorder
from facesr_jax.training.trainer import Objective, Trainer
from facesr_jax.training.uncertainty import measured

STEPS, SAMPLER_STEPS = 5400, 12_000

_WARM_UP = 300
_PIECE = 4
_SPLIT = range(FIRST_HELD_OUT), FIRST_HELD_OUT + np.arange(96)
# A larger batch of the sampler is filled with echoes, which get other grain each time.
_NEW_FOR_SAMPLER = 16


@pytree
class Leg:
    """A stretch of a long training, which starts its optimiser afresh from the weights alone.

    Attributes:
        steps: Its length.
        first_rate: Where its rate begins, as a share of the network's `learning_rate`.
        last_rate: Where it ends. That of the last leg should be 0.
        seed: With the key, decides its draws. Give each leg another.
        clean_textures: The share of its draws that are undamaged textures. A fine one looks much
            like noise, and this tips the balance towards keeping it.
        echoes: How often each draw is learned from. Raise it if an accelerator waits for them.
        softness: Unless it is 0, takes the place of the network's own.
    """

    steps: int = fixed(STEPS)
    first_rate: float = fixed(1.0, least=0, most=10)
    last_rate: float = fixed(0.0, least=0, most=10)
    seed: int = fixed(0, least=0, most=2**31 - 1)
    clean_textures: float = fixed(0.0, least=0, most=1)
    echoes: int = fixed(2, most=64)
    softness: float = fixed(0.0, least=0, most=1)


def fit_restorer(
    key: PRNGKeyArray,
    sets: Sequence[Photographs],
    *,
    steps: int | Sequence[Leg] = STEPS,
    sampler_steps: int = SAMPLER_STEPS,
    sampler_batch: int = BATCH,
    start: Model | None = None,
    log: PathLike | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Progress = silent,
    peers: Peers | None = None,
    **settings: Any,
) -> Model:
    """Return a model like the built-in one: for 4x, any size, any damage, stills and clips.

    It needs the extra `train`. The network takes `steps`, as a number or in legs, and then its
    sampler `sampler_steps` of `sampler_batch` crops. Either may be 0, which keeps that of `start`.
    `settings` change the built-in model's `LearnedPrior`, and the other options are as for `fit`.
    """
    if not sets or min(len(x.files) for x in sets) < 2:
        raise ValueError("every set needs at least two photographs, since some are held out")
    if not (steps or start):
        raise ValueError("with no steps there is no network; give `steps=` or `start=`")
    if sampler_batch < 1:
        raise ValueError(f"sampler_batch must be at least 1, not {sampler_batch}")
    model, legs = builtin_model(), _legs(steps, is_warm=start is not None)
    stage: Any = with_settings(model.stages[0], **settings)
    if not stage.is_local:
        raise ValueError("a restorer takes any picture, so places, projects and mirror stay false")
    leg_stages = [with_settings(stage, softness=x.softness or stage.softness) for x in legs]
    weights = restorer.initial_weights(key, scale=4, planes=3, places=False, **stage.sizes)
    weights = started(stage, weights, start and start.arrays[0])
    textures = resnet() if sampler_steps else None
    earlier, sizes = (start.sampler, start.uncertainty) if start else (None, None)
    # Every task takes the names to its process, and paths are slow to pickle.
    sets = [x._replace(files=[os.fspath(y) for y in x.files]) for x in sets]
    recipe = [key, sets, steps, sampler_steps, sampler_batch, stage, weights, earlier]
    recorder = Recorder(recipe, log, checkpoint, resume=resume, peers=peers)
    loss = StageLoss(stage, model.degradation, key, weights, augments=False)
    with host_workers() as workers:
        _check_readable(workers, sets, progress)
        run = _Run(workers, sets, recorder, progress)
        for leg, leg_stage in zip(legs, leg_stages, strict=True):
            of_leg = dataclasses.replace(loss, stage=leg_stage)
            weights = run.through_leg(jax.random.fold_in(key, leg.seed), leg, of_leg, weights)
        model = dataclasses.replace(model, stages=(stage,), arrays=(weights,))
        if steps or sizes is None:
            draw = partial(restorer_draw, sets, 0, 0)
            sizes = measured(key, model, Examples(*held_out(draw, _SPLIT[1])), None)
        if sampler_steps:
            start_key, grain_key, step_key = jax.random.split(key, 3)
            loss = dataclasses.replace(loss, arrays=weights)
            of_sampler = SamplerLoss(loss, grain_table(grain_key), sizes, textures)
            optimiser = sampler_optimiser(sampler_steps, is_warm=bool(earlier))
            channels = min(stage.channels, sampler.CHANNELS)
            first = earlier or sampler.initial_weights(start_key, channels)
            trainer = run.trainer(of_sampler, optimiser)
            earlier = run.with_sampler(trainer, step_key, first, sampler_steps, sampler_batch)
    return dataclasses.replace(model, uncertainty=sizes, sampler=earlier)


class _Run(NamedTuple):
    """What the legs and the sampler of one recipe share."""

    workers: Workers
    sets: Sequence[Photographs]
    recorder: Recorder
    progress: Progress

    def trainer(self, loss: Objective, optimiser: optax.GradientTransformation) -> Trainer:
        return Trainer(loss, optimiser, self.recorder, piece=_PIECE, shuffles=False)

    def through_leg(self, key: PRNGKeyArray, leg: Leg, loss: StageLoss, start: Weights) -> Weights:
        stage: Any = loss.stage
        rates, warm_up = (leg.first_rate, leg.last_rate), min(leg.steps / 10, _WARM_UP)
        optimiser = ramped_optimiser(stage.learning_rate, rates, leg.steps, warm_up)
        draw = partial(restorer_draw, self.sets, _seed(key), leg.clean_textures)
        read = echoing(self.workers, draw, stage.batch, leg.echoes)
        return self.trainer(loss, optimiser).run(
            key,
            start,
            lambda rows: Examples(*read(rows)),
            _SPLIT,
            steps=leg.steps,
            batch_size=stage.batch,
            progress=partial(self.progress, "Training"),
        )

    def with_sampler(
        self, trainer: Trainer, key: PRNGKeyArray, start: Weights, steps: int, batch: int
    ) -> Weights:
        draw = partial(sampler_draw, self.sets, _seed(key))
        read = echoing(self.workers, draw, batch, -(-batch // _NEW_FOR_SAMPLER))

        def with_plains(rows: np.ndarray) -> tuple[Examples, Array]:
            *pictures, plains = read(rows)
            return Examples(*pictures), plains[:, 0]

        return trainer.run(
            key,
            start,
            with_plains,
            _SPLIT,
            steps=steps,
            batch_size=batch,
            progress=partial(self.progress, "Training the sampler"),
        )


def _legs(steps: int | Sequence[Leg], *, is_warm: bool) -> Sequence[Leg]:
    if not isinstance(steps, int):
        return list(map(with_settings, steps))
    return [with_settings(Leg(steps, WARM_RATE if is_warm else 1.0))] if steps else []


def _check_readable(workers: Workers, sets: Sequence[Photographs], progress: Progress) -> None:
    """Refuse a damaged file now, and not hours into the run."""
    files = [path for x in sets for path in x.files]
    for done, _ in enumerate(workers.pool.map(_read_and_drop, files, chunksize=32), 1):
        progress("Reading photographs", done, len(files))


def _read_and_drop(path: PathLike) -> None:
    read_picture(path)


def _seed(key: PRNGKeyArray) -> int:
    return int(jax.random.randint(key, (), 0, 2**31 - 1))
