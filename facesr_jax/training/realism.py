"""Losses for pictures that are to look like the truth, where they cannot equal it.

None needs an adversary. One was tried, and broke eyes and mouths.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.networks.layers import Features
from facesr_jax.networks.resnet import pooled
from facesr_jax.networks.sampler import Luma

# Textures are compared in squares of so many pixels.
_BAND_WINDOW, _FEATURE_WINDOW = 8, 16
_FAINTEST_BAND = 1.4 / 255


def texture_distortion(made: list[Features], truth: list[Features], side: int) -> Array:
    """Return how far the local means and deviations of a network's features are from the truth's.

    This is Wasserstein distortion (Qiu et al., 2024), for pictures that are `side` pixels high.
    """

    def statistics(x: Features) -> Features:
        unit = x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-3 * x.shape[-1])
        window = max(_FEATURE_WINDOW * x.shape[1] // side, 1)
        mean = pooled(unit, window)
        deviation = jnp.sqrt(jax.nn.relu(pooled(unit**2, window) - mean**2) + 1e-5)
        return jnp.concatenate([mean, deviation], axis=-1)

    apart = (statistics(a) - statistics(b) for a, b in zip(made, truth, strict=True))
    return jnp.stack([jnp.sqrt(jnp.sum(x**2, axis=-1) + 1e-4).mean() for x in apart]).sum()


def band_distortion(made: Luma, truth: Luma) -> Array:
    """Return how far the local logarithm of contrast is from the truth's, in ten bands."""

    def contrasts(luma: Features, window: int) -> Features:
        a, b, c, d = luma[:, :-1, :-1], luma[:, :-1, 1:], luma[:, 1:, :-1], luma[:, 1:, 1:]
        bands = jnp.concatenate([a - b - c + d, a + b - c - d, a - b + c - d, a - d, b - c], -1)
        return jnp.log(pooled(bands**2, window) + _FAINTEST_BAND**2) / 2

    def level(side: int) -> Array:
        ours, theirs = (
            contrasts(pooled(x[..., None], side), _BAND_WINDOW // side) for x in (made, truth)
        )
        return jnp.sqrt((ours - theirs) ** 2 + 0.01).mean()

    return (level(1) + level(2 if min(made.shape[1:]) >= 4 else 1)) / 2


def energy_score(first: Luma, second: Luma, truth: Luma, spread: Luma) -> Float[Array, ""]:
    """Return (|a - y| + |b - y| - |a - b|) / 2 in small squares, and in squares of their means.

    It is least when the two draws a and b come from the distribution of the truth y (Gneiting and
    Raftery, 2007). Distances are in units of the expected error.
    """
    unit = 1.25 * pooled(spread[..., None], 4) + 1e-4

    def distance(difference: Luma) -> Array:
        fine = pooled(difference[..., None] ** 2, 4) / unit**2
        coarse = pooled((pooled(difference[..., None], 4) / unit) ** 2, 2)
        return jnp.sqrt(fine + 1e-3).mean() + jnp.sqrt(coarse + 1e-3).mean() / 2

    return (distance(first - truth) + distance(second - truth) - distance(first - second)) / 2
