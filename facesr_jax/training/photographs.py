"""The built-in model's recipe: train a blind colour network on damaged crops of photographs."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from PIL import Image, ImageFilter

from facesr_jax.io.files import PathLike
from facesr_jax.io.images import read_picture
from facesr_jax.io.models import builtin_model
from facesr_jax.io.picture import Picture, as_levels
from facesr_jax.io.resnet import resnet
from facesr_jax.model import Model
from facesr_jax.networks import restorer, sampler
from facesr_jax.networks.optimiser import restorer_optimiser
from facesr_jax.ops.grain import grain_table
from facesr_jax.progress import Progress, silent
from facesr_jax.settings import with_settings
from facesr_jax.stages import Examples
from facesr_jax.training import camera
from facesr_jax.training.lettering import lettered
from facesr_jax.training.sampler_training import BATCH, SamplerLoss, sampler_trainer
from facesr_jax.training.stage_training import StageLoss
from facesr_jax.training.starts import started
from facesr_jax.training.supervision import Recorder
from facesr_jax.training.trainer import Trainer
from facesr_jax.training.uncertainty import measured

_SIDE = 112
_BURST_SHARE = 0.28
_LETTERED_SHARE = 0.15
_SEPIA = np.array([1.07, 0.94, 0.76])
# Draws from the first of these on come from the photographs that are held out.
_HELD_OUT = 2**24 + np.arange(96)


class Photographs(NamedTuple):
    """A set of photographs to train on. The first fiftieth of its files is held out.

    Attributes:
        files: At least two pictures, of any sizes.
        share: How often the set is drawn from, against the others.
        zooms: The least and the greatest factor by which a picture is resized to make a truth.
            Reduce soft pictures until they are sharp.
    """

    files: Sequence[PathLike]
    share: float = 1.0
    zooms: tuple[float, float] = (0.5, 1.0)


def fit_restorer(
    key: PRNGKeyArray,
    sets: Sequence[Photographs],
    *,
    steps: int = 5400,
    sampler_steps: int = 12_000,
    start: Model | None = None,
    log: PathLike | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Progress = silent,
    **settings: float,
) -> Model:
    """Return a model like the built-in one: for 4x, any size, any damage, stills and clips.

    It needs the extra `train`. The network takes `steps`, and then its sampler `sampler_steps`.
    Either may be 0, which keeps that of `start`. `settings` change the built-in model's
    `LearnedPrior`, and the other options are as for `fit`.
    """
    if not sets or min(len(x.files) for x in sets) < 2:
        raise ValueError("every set needs at least two photographs, since some are held out")
    if not (steps or start):
        raise ValueError("with no steps there is no network; give `steps=` or `start=`")
    model, textures = builtin_model(), resnet() if sampler_steps else None
    stage: Any = with_settings(model.stages[0], **settings)
    weights = restorer.initial_weights(key, scale=4, planes=3, places=False, **stage.sizes)
    weights = started(stage, weights, start and start.arrays[0])
    earlier, sizes = (start.sampler, start.uncertainty) if start else (None, None)
    recipe = [key, sets, steps, sampler_steps, stage, weights, earlier]
    recorder = Recorder(recipe, log, checkpoint, resume=resume)
    seed = int(jax.random.randint(key, (), 0, 2**31 - 1))
    split = np.arange(_HELD_OUT[0] // 8), _HELD_OUT
    loss = StageLoss(stage, model.degradation, key, weights, augments=False)
    if steps:
        optimiser = restorer_optimiser(stage.learning_rate, steps, is_warm=start is not None)
        weights = Trainer(loss, optimiser, recorder).run(
            key,
            weights,
            partial(_draws, sets, seed),
            split,
            steps=steps,
            batch_size=stage.batch,
            progress=partial(progress, "Training"),
        )
    model = dataclasses.replace(model, stages=(stage,), arrays=(weights,))
    if steps or sizes is None:
        sizes = measured(key, model, _draws(sets, seed, _HELD_OUT), None)
    if sampler_steps:
        start_key, grain_key, step_key = jax.random.split(key, 3)
        loss = dataclasses.replace(loss, arrays=weights)
        of_sampler = SamplerLoss(loss, grain_table(grain_key), sizes, textures)
        trainer = sampler_trainer(of_sampler, sampler_steps, recorder, is_warm=earlier is not None)
        earlier = trainer.run(
            step_key,
            earlier or sampler.initial_weights(start_key, min(stage.channels, sampler.CHANNELS)),
            partial(_lettered_draws, sets, seed),
            split,
            steps=sampler_steps,
            batch_size=BATCH,
            progress=partial(progress, "Training the sampler"),
        )
    return dataclasses.replace(model, uncertainty=sizes, sampler=earlier)


def _draws(sets: Sequence[Photographs], seed: int, rows: np.ndarray) -> Examples:
    """Return the truths, inputs and first estimates of some draws, each decided by its number."""

    def draw(row: int) -> tuple[Any, ...]:
        random, truth = _truth(sets, seed, row)
        if is_burst := random.random() < _BURST_SHARE:
            # Even a good frame of video is softer than a reduced photograph.
            truth = truth.filter(ImageFilter.GaussianBlur(max(random.uniform(-0.4, 1.2), 0)))
        return truth, *(camera.burst if is_burst else camera.still)(random, truth)

    return _stacked(list(map(draw, rows.tolist())))


def _lettered_draws(
    sets: Sequence[Photographs], seed: int, rows: np.ndarray
) -> tuple[Examples, np.ndarray]:
    """Return stills, some with writing, and the pixels in which nothing is to be invented."""
    draws, plains = [], np.zeros((len(rows), _SIDE, _SIDE), np.float32)
    for place, row in enumerate(rows.tolist()):
        random, truth = _truth(sets, seed, row)
        if random.random() < _LETTERED_SHARE:
            truth, plains[place] = lettered(random, truth)
        draws.append((truth, *camera.still(random, truth)))
    return _stacked(draws), plains


def _truth(
    sets: Sequence[Photographs], seed: int, row: int
) -> tuple[np.random.Generator, Image.Image]:
    """Return a draw's own generator, and its sharp picture."""
    is_held_out, shares = row >= _HELD_OUT[0], np.array([x.share for x in sets])
    random = np.random.default_rng([0 if is_held_out else seed, row])
    files, _, zooms = sets[random.choice(len(sets), p=shares / shares.sum())]
    spared = max(2 * (len(files) // 100), 1)
    number = random.integers(spared) if is_held_out else random.integers(spared, len(files))
    photo = Image.fromarray(as_levels(Picture(read_picture(files[int(number)]).shown), 8))
    return random, _toned(random, _crop(random, photo.convert("RGB"), *zooms))


def _stacked(draws: Sequence[tuple[Any, ...]]) -> Examples:
    parts = (np.array(part, np.float32) / 255 for part in zip(*draws, strict=True))
    return Examples(*(np.ascontiguousarray(np.moveaxis(x, -1, 1)) for x in parts))


def _crop(
    random: np.random.Generator, photo: Image.Image, least: float, most: float
) -> Image.Image:
    zoom = random.choice([least, most, random.uniform(least, most)], p=[0.2, 0.1, 0.7])
    zoom = random.choice([zoom, least if most < 0.7 else most])
    if zoom < 0.65 and random.random() < 0.12:
        # Turning blurs, so it is done only where a reduction follows.
        wide = Image.fromarray(camera.widened(photo, 99, 99))
        turn, middle = np.exp(1j * random.uniform(-0.8, 0.8)), complex(*photo.size) / 2
        corner = 99 + 99j + middle - turn * middle
        mapping = turn.real, -turn.imag, corner.real, turn.imag, turn.real, corner.imag
        photo = wide.transform(
            photo.size, Image.Transform.AFFINE, mapping, Image.Resampling.BICUBIC
        )
    size = round(photo.width * zoom), round(photo.height * zoom)
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))
    # The spare pixels vary where the input's grid falls, even in a picture of just this size.
    spare = [(max(_SIDE + 3 - n, 0),) * 2 for n in pixels.shape[:2]]
    pixels = np.pad(pixels, [*spare, (0, 0)], mode="reflect")
    top, left = (round(random.beta(1.6, 1.6) * (n - _SIDE)) for n in pixels.shape[:2])
    pixels = pixels[top : top + _SIDE, left : left + _SIDE][:, :: random.choice([1, -1])]
    return Image.fromarray(np.rot90(pixels, random.choice(4, p=[0.93, 0.03, 0.01, 0.03])))


def _toned(random: np.random.Generator, truth: Image.Image) -> Image.Image:
    levels = np.tile(np.arange(256) / 255, (3, 1))
    if (chance := random.random()) < 0.09:
        truth = truth.convert("L").convert("RGB")
        levels *= _SEPIA[:, None] ** random.uniform(0.3, 1.3) if chance < 0.02 else 1
    if random.random() < 0.4:
        levels = np.exp(random.normal(-0.05, 0.1)) * levels ** np.exp(random.normal(0, 0.2))
    return truth.point((255 * levels).round().clip(0, 255).astype(np.uint8).ravel().tolist())
