"""The built-in model's recipe: train a blind colour network on damaged crops of photographs."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from facesr_jax.io.files import PathLike
from facesr_jax.io.images import read_picture
from facesr_jax.io.models import builtin_model
from facesr_jax.io.resnet import resnet
from facesr_jax.model import Model
from facesr_jax.networks import restorer, sampler
from facesr_jax.networks.optimiser import WARM_RATE, ramped_optimiser
from facesr_jax.ops.grain import grain_table
from facesr_jax.progress import Progress, silent
from facesr_jax.settings import fixed, pytree, with_settings
from facesr_jax.training.draws import HELD_OUT, Photographs, restorer_draws, sampler_draws
from facesr_jax.training.sampler_training import BATCH, SamplerLoss, sampler_trainer
from facesr_jax.training.stage_training import StageLoss
from facesr_jax.training.starts import started
from facesr_jax.training.supervision import Peers, Recorder
from facesr_jax.training.trainer import Trainer
from facesr_jax.training.uncertainty import measured

STEPS, SAMPLER_STEPS = 5400, 12_000

_WARM_UP = 300
_PIECE = 4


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
        softness: Unless it is 0, takes the place of the network's own.
    """

    steps: int = fixed(STEPS)
    first_rate: float = fixed(1.0, least=0, most=10)
    last_rate: float = fixed(0.0, least=0, most=10)
    seed: int = fixed(0, least=0, most=2**31 - 1)
    clean_textures: float = fixed(0.0, least=0, most=1)
    softness: float = fixed(0.0, least=0, most=1)


def fit_restorer(
    key: PRNGKeyArray,
    sets: Sequence[Photographs],
    *,
    steps: int | Sequence[Leg] = STEPS,
    sampler_steps: int = SAMPLER_STEPS,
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
    sampler `sampler_steps`. Either may be 0, which keeps that of `start`. `settings` change the
    built-in model's `LearnedPrior`, and the other options are as for `fit`.
    """
    if not sets or min(len(x.files) for x in sets) < 2:
        raise ValueError("every set needs at least two photographs, since some are held out")
    if not (steps or start):
        raise ValueError("with no steps there is no network; give `steps=` or `start=`")
    model, legs = builtin_model(), _legs(steps, is_warm=start is not None)
    stage: Any = with_settings(model.stages[0], **settings)
    if not stage.is_local:
        raise ValueError("a restorer takes any picture, so places, projects and mirror stay false")
    leg_stages = [with_settings(stage, softness=x.softness or stage.softness) for x in legs]
    weights = restorer.initial_weights(key, scale=4, planes=3, places=False, **stage.sizes)
    weights = started(stage, weights, start and start.arrays[0])
    textures = resnet() if sampler_steps else None
    _check_readable(sets, progress)
    earlier, sizes = (start.sampler, start.uncertainty) if start else (None, None)
    recipe = [key, sets, steps, sampler_steps, stage, weights, earlier]
    recorder = Recorder(recipe, log, checkpoint, resume=resume, peers=peers)
    split = np.arange(HELD_OUT[0] // 8), HELD_OUT
    loss = StageLoss(stage, model.degradation, key, weights, augments=False)
    for leg, leg_stage in zip(legs, leg_stages, strict=True):
        leg_key, warm_up = jax.random.fold_in(key, leg.seed), min(leg.steps / 10, _WARM_UP)
        rates = leg.first_rate, leg.last_rate
        optimiser = ramped_optimiser(stage.learning_rate, rates, leg.steps, warm_up)
        of_leg = dataclasses.replace(loss, stage=leg_stage)
        weights = Trainer(of_leg, optimiser, recorder, piece=_PIECE, shuffles=False).run(
            leg_key,
            weights,
            restorer_draws(sets, _seed(leg_key), leg.clean_textures),
            split,
            steps=leg.steps,
            batch_size=stage.batch,
            progress=partial(progress, "Training"),
        )
    model = dataclasses.replace(model, stages=(stage,), arrays=(weights,))
    if steps or sizes is None:
        sizes = measured(key, model, restorer_draws(sets, 0)(HELD_OUT), None)
    if sampler_steps:
        start_key, grain_key, step_key = jax.random.split(key, 3)
        loss = dataclasses.replace(loss, arrays=weights)
        of_sampler = SamplerLoss(loss, grain_table(grain_key), sizes, textures)
        trainer = sampler_trainer(of_sampler, sampler_steps, recorder, is_warm=earlier is not None)
        earlier = trainer.run(
            step_key,
            earlier or sampler.initial_weights(start_key, min(stage.channels, sampler.CHANNELS)),
            partial(sampler_draws, sets, _seed(key)),
            split,
            steps=sampler_steps,
            batch_size=BATCH,
            progress=partial(progress, "Training the sampler"),
        )
    return dataclasses.replace(model, uncertainty=sizes, sampler=earlier)


def _legs(steps: int | Sequence[Leg], *, is_warm: bool) -> Sequence[Leg]:
    if not isinstance(steps, int):
        return list(map(with_settings, steps))
    return [with_settings(Leg(steps, WARM_RATE if is_warm else 1.0))] if steps else []


def _check_readable(sets: Sequence[Photographs], progress: Progress) -> None:
    """Refuse a damaged file now, and not hours into the run."""
    files = [path for x in sets for path in x.files]
    for done, path in enumerate(files, 1):
        read_picture(path)
        progress("Reading photographs", done, len(files))


def _seed(key: PRNGKeyArray) -> int:
    return int(jax.random.randint(key, (), 0, 2**31 - 1))
