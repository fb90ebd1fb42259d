"""Dense textures drawn at random, which teach a restorer that not all that is busy is noise."""

import numpy as np
from numpy.random import Generator
from PIL import Image


def textured(random: Generator, photo: Image.Image) -> Image.Image:
    """Return a texture such as foliage, gravel, fur or cloth, or a photograph with some in it."""
    side = photo.width
    shades = _leaves(random, side) if random.random() < 0.7 else _fractal(random, side)
    if random.random() < 0.25:
        shades = random.uniform(0, 0.7) * shades + _weave(random, side)
    shades = (shades - shades.mean()) / (shades.std() + 1e-6) + 0.25 * _fractal(random, side)
    is_coloured = random.random() < 0.6
    tone = random.uniform(50, 190) * np.exp(random.normal(0, 0.3 * is_coloured, 3))
    tints = _fractal(random, side)[..., None] * random.normal(0, 0.06 * is_coloured, 3)
    pixels = tone * (1 + random.uniform(0.06, 0.5) * shades[..., None] + tints)
    texture = Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
    if random.random() < 0.7:
        return texture
    where = _field(random, side, side / 4, side / 4) > 0
    return Image.composite(texture, photo, Image.fromarray(where))


def _leaves(random: Generator, side: int) -> np.ndarray:
    """Return layers of blobs or blades that hide each other, the deeper ones in shadow."""
    width, stretch = np.exp(random.uniform(-0.4, 1.3)), np.exp(random.uniform(0, 2))
    angle, disorder = random.uniform(0, np.pi), random.choice([0.2, 3, 3])
    shades, shadow = np.zeros((side, side)), random.uniform(0, 3)
    for height in np.linspace(0, 1, 9):
        own = width * np.exp(random.normal(0, 0.35))
        field = _field(random, side, own, own * stretch, random.normal(angle, disorder))
        cover = (0.5 + own * (field - 0.9)).clip(0, 1)
        shades += cover * (shadow * height + random.normal(0, 0.7) + 0.3 * field - shades)
    return shades


def _weave(random: Generator, side: int) -> np.ndarray:
    """Return two crossed sets of stripes or thin lines, a little warped."""
    down, across = np.mgrid[:side, :side]
    angle = random.choice([random.normal(0, 0.05), random.uniform(0, np.pi)])
    places = (across + 1j * down) * np.exp(1j * angle) + _field(random, side, 15, 15)
    periods, strengths = np.exp(random.uniform(1.8, 3.8, 2)), random.normal(0, 1, 2)
    waves = np.sin(2 * np.pi * np.stack([places.real, places.imag], axis=-1) / periods)
    return np.tanh(periods / 4 * (waves - random.uniform(0, 0.9))) @ strengths


def _fractal(random: Generator, side: int) -> np.ndarray:
    """Return Gaussian noise whose amplitude falls as a power of the frequency."""
    frequency = np.abs(_frequencies(side))
    falling = (frequency + random.uniform(0.005, 0.08)) ** -random.uniform(0.7, 1.8)
    return _filtered_noise(random, falling * np.exp(-4 * frequency**2))


def _field(
    random: Generator, side: int, width: float, length: float, angle: float = 0
) -> np.ndarray:
    """Return Gaussian noise that is smooth over `width` one way, and `length` the other."""
    turned = 2 * np.pi * _frequencies(side) * np.exp(1j * angle)
    spread = np.hypot(width * turned.real, length * turned.imag)
    return _filtered_noise(random, np.exp(-0.5 * spread**2))


def _frequencies(side: int) -> np.ndarray:
    return np.add.outer(1j * np.fft.fftfreq(side), np.fft.rfftfreq(side))


def _filtered_noise(random: Generator, gains: np.ndarray) -> np.ndarray:
    white = random.standard_normal((len(gains), len(gains)))
    made = np.fft.irfft2(np.fft.rfft2(white - white.mean()) * gains, white.shape)
    return made / made.std()
