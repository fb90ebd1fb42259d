"""Colour spaces that PNG (`cICP`), HEIF and AVIF (`nclx`) name by the numbers of ITU-T H.273."""

import dataclasses
from collections.abc import Callable

import numpy as np

from facesr_jax.io import profiles
from facesr_jax.io.formats.samples import Samples

_D65, _ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
_SMPTE_C, _P3 = (0.630, 0.340, 0.310, 0.595, 0.155, 0.070), (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_PRIMARIES = {
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: (*_D65, *_SMPTE_C),
    7: (*_D65, *_SMPTE_C),
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.630, 0.340, 0.295, 0.605, 0.155, 0.077),
}
_PAPER_WHITE_NITS = 203
_SHOULDER = 0.8


def _perceptual_quantiser(signal: np.ndarray) -> np.ndarray:
    root = signal ** (32 / 2523)
    ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
    return _tone_mapped(10_000 * ratio ** (8192 / 1305))


def _hybrid_log_gamma(signal: np.ndarray) -> np.ndarray:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return _tone_mapped(1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2)


def _tone_mapped(nits: np.ndarray) -> np.ndarray:
    """Put paper white near 1, and roll brighter light off rather than clip it."""
    light, room = nits / _PAPER_WHITE_NITS, 1 - _SHOULDER
    excess = (light - _SHOULDER).clip(0)
    return light - excess + room * excess / (room + excess)


# The curves of BT.709 and its kin are absent: they describe a camera, and are shown as sRGB.
_TO_LIGHT: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    4: lambda signal: signal**2.2,
    5: lambda signal: signal**2.8,
    8: lambda signal: signal,
    9: lambda signal: 10 ** (2 * (signal - 1)),
    10: lambda signal: 10 ** (2.5 * (signal - 1)),
    16: _perceptual_quantiser,
    17: lambda signal: signal**2.6 * (52.37 / 48),
    18: _hybrid_log_gamma,
}


def apply(samples: Samples, primaries: int, transfer: int) -> Samples:
    """Return samples with sRGB's tone curve, and with a profile if their primaries need one."""
    colour = samples.colour
    if transfer in _TO_LIGHT:
        colour = profiles.light_to_srgb(_TO_LIGHT[transfer](colour).clip(0, 1))
    profile = profiles.with_primaries(_PRIMARIES[primaries]) if primaries in _PRIMARIES else None
    return dataclasses.replace(samples, colour=colour, profile=profile)
