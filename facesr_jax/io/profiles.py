"""Convert colours by ICC profiles, through Little CMS."""

from functools import lru_cache

import imagecodecs
import numpy as np

Chromaticities = tuple[float, ...]
"""The x and y of white, red, green and blue."""

_SPACES = {b"GRAY": "gray", b"RGB ": "rgb", b"CMYK": "cmyk"}
_CHANNELS = {"gray": 1, "rgb": 3, "cmyk": 4}
_PROBE = np.stack(np.meshgrid(*[[0.1, 0.3, 0.6, 0.95]] * 3), -1).reshape(8, 8, 3)
_SRGB = imagecodecs.cms_profile("srgb")


def to_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Return [h, w, channels] as sRGB. Colours beyond its gamut lie outside [0, 1]."""
    name = _SPACES[profile[16:20]]
    # Little CMS takes ink in percent.
    return _transform(pixels.clip(0, 1) * (100 if name == "cmyk" else 1), name, profile, _SRGB)


def shown_in_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Return RGB as sRGB, clipped to its gamut."""
    levels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    # Little CMS is many times faster on bytes, and most photographs hold nothing finer.
    if np.array_equal(levels / np.float32(255), pixels):
        return _transform(levels, "rgb", profile, _SRGB) / np.float32(255)
    return to_srgb(pixels, profile).clip(0, 1)


def from_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Undo `to_srgb`, for an RGB profile."""
    return _transform(pixels, "rgb", _SRGB, profile)


def lab_to_srgb(lab: np.ndarray) -> np.ndarray:
    """Return CIELAB, with lightness from 0 to 100, as sRGB."""
    return _transform(lab, "lab", imagecodecs.cms_profile("lab4"), _SRGB).clip(0, 1)


@lru_cache(32)
def space(profile: bytes) -> str | None:
    """Return `gray`, `rgb` or `cmyk`, or None for a profile that a viewer could not use."""
    try:
        name = _SPACES[profile[16:20]]
        to_srgb(np.zeros((8, 8, _CHANNELS[name]), np.float32), profile)
    except (KeyError, imagecodecs.CmsError):
        return None
    return name


@lru_cache(32)
def is_srgb(profile: bytes) -> bool:
    """Return whether an RGB profile is one of the many that describe sRGB."""
    return bool(np.abs(to_srgb(_PROBE, profile) - _PROBE).max() < 1.5 / 255)


@lru_cache(32)
def is_reversible(profile: bytes) -> bool:
    """Return whether colours return to an RGB profile from sRGB. A scanner's goes one way only."""
    try:
        return bool(np.abs(from_srgb(to_srgb(_PROBE, profile), profile) - _PROBE).max() < 1 / 255)
    except imagecodecs.CmsError:
        return False


@lru_cache(32)
def with_primaries(points: Chromaticities) -> bytes | None:
    """Return a profile with sRGB's tone curve, or None if it would be sRGB or make no sense."""
    curve = srgb_to_light(np.linspace(0, 1, 1024))
    try:
        profile = imagecodecs.cms_profile(
            "rgb",
            whitepoint=points[:2],
            primaries=points[2:],
            transferfunction=np.round(curve * 65535).astype(np.uint16),
        )
    except imagecodecs.CmsError:
        return None
    # Bytes 24 to 36 are the time of creation, which would make equal runs write unequal files.
    profile = profile[:24] + bytes(12) + profile[36:]
    return profile if space(profile) and not is_srgb(profile) else None


def srgb_to_light(values: np.ndarray) -> np.ndarray:
    """Return the linear light of sRGB values in [0, 1]."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def light_to_srgb(light: np.ndarray) -> np.ndarray:
    """Undo `srgb_to_light`."""
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def _transform(pixels: np.ndarray, name: str, source: bytes, target: bytes) -> np.ndarray:
    pixels = pixels if pixels.dtype == np.uint8 else np.asarray(pixels, np.float32)
    return imagecodecs.cms_transform(
        pixels[..., 0] if name == "gray" else pixels,
        source,
        target,
        colorspace=name,
        planar=False,
        outcolorspace="rgb",
        outplanar=False,
    )
