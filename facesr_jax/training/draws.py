"""The examples that a blind restorer learns from: damaged crops of photographs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from facesr_jax.io.files import PathLike
from facesr_jax.io.images import read_picture
from facesr_jax.io.picture import Picture, as_image
from facesr_jax.training import camera
from facesr_jax.training.feeding import FIRST_HELD_OUT, Levels
from facesr_jax.training.lettering import lettered
from facesr_jax.training.textures import textured

_SIDE = 112
_BURST_SHARE = 0.2
_TEXTURED_SHARE = 0.045
_LETTERED_SHARE, _LETTERED_SHARE_FOR_SAMPLER = 0.025, 0.15
_SEPIA = np.array([1.07, 0.94, 0.76])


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


def restorer_draw(
    sets: Sequence[Photographs], seed: int, clean_textures: float, row: int
) -> Levels:
    """Return a truth, its input and its first estimate, which the seed and the row decide."""
    random, truth = _truth(sets, seed, row)
    if random.random() < clean_textures:
        truth = textured(random, truth)
        return np.asarray(truth), *camera.undamaged(random, truth)
    if random.random() < _LETTERED_SHARE:
        truth = lettered(random, truth)[0]
    if is_burst := random.random() < _BURST_SHARE:
        # Even a good frame of video is softer than a reduced photograph.
        truth = truth.filter(ImageFilter.GaussianBlur(max(random.uniform(-0.4, 1.2), 0)))
    return np.asarray(truth), *(camera.burst if is_burst else camera.still)(random, truth)


def sampler_draw(sets: Sequence[Photographs], seed: int, row: int) -> Levels:
    """Return the same of a still, and then the pixels in which nothing is to be invented."""
    (random, truth), plain = _truth(sets, seed, row), np.zeros((_SIDE, _SIDE))
    if random.random() < _LETTERED_SHARE_FOR_SAMPLER:
        truth, plain = lettered(random, truth)
    return np.asarray(truth), *camera.still(random, truth), np.uint8(255 * plain[..., None])


def _truth(sets: Sequence[Photographs], seed: int, row: int) -> tuple[Generator, Image.Image]:
    """Return a draw's own generator, and its sharp picture."""
    is_held_out, shares = row >= FIRST_HELD_OUT, np.array([x.share for x in sets])
    random = np.random.default_rng([0 if is_held_out else seed, row])
    files, _, zooms = sets[random.choice(len(sets), p=shares / shares.sum())]
    spared = max(2 * (len(files) // 100), 1)
    number = random.integers(spared) if is_held_out else random.integers(spared, len(files))
    photo = as_image(Picture(read_picture(files[int(number)]).shown))
    truth = _crop(random, photo.convert("RGB"), *zooms)
    truth = textured(random, truth) if random.random() < _TEXTURED_SHARE else truth
    return random, _toned(random, truth)


def _crop(random: Generator, photo: Image.Image, least: float, most: float) -> Image.Image:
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
    size = max(round(photo.width * zoom), 1), max(round(photo.height * zoom), 1)
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))
    # The spare pixels vary where the input's grid falls, even in a picture of just this size.
    spare = [(max(_SIDE + 3 - n, 0),) * 2 for n in pixels.shape[:2]]
    pixels = np.pad(pixels, [*spare, (0, 0)], mode="reflect")
    top, left = (round(random.beta(1.6, 1.6) * (n - _SIDE)) for n in pixels.shape[:2])
    pixels = pixels[top : top + _SIDE, left : left + _SIDE][:, :: random.choice([1, -1])]
    return Image.fromarray(np.rot90(pixels, random.choice(4, p=[0.93, 0.03, 0.01, 0.03])))


def _toned(random: Generator, truth: Image.Image) -> Image.Image:
    levels = np.tile(np.arange(256) / 255, (3, 1))
    if (chance := random.random()) < 0.09:
        truth = truth.convert("L").convert("RGB")
        levels *= _SEPIA[:, None] ** random.uniform(0.3, 1.3) if chance < 0.02 else 1
    if random.random() < 0.4:
        levels = np.exp(random.normal(-0.05, 0.1)) * levels ** np.exp(random.normal(0, 0.2))
    return truth.point((255 * levels).round().clip(0, 255).astype(np.uint8).ravel().tolist())
