"""What a decoder finds in a file, and the picture that a viewer makes of it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float

from facesr_jax.io import profiles
from facesr_jax.io.formats.metadata import Metadata
from facesr_jax.io.picture import Picture, unpremultiply

MOST_PIXELS = 120_000_000
"""Larger images are refused from their header, before any pixel is decoded."""

# For each EXIF orientation: whether to swap the axes, then the step down rows and along columns.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class TooLargeError(Exception):
    """A header gives more than `MOST_PIXELS`."""


class RawError(Exception):
    """A file holds a sensor's readings, and at most a preview of the picture."""


def check_pixels(count: int) -> None:
    """Refuse an image of this many pixels, if they are too many."""
    if count > MOST_PIXELS:
        raise TooLargeError


@dataclass(frozen=True)
class Samples:
    """Floats in [0, 1] as a file stores them, with what it says about them."""

    colour: Float[np.ndarray, "h w channels"]
    alpha: Float[np.ndarray, "h w"] | None = None
    bits: int = 8
    profile: bytes | None = None
    frames: int = 1
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def space(self) -> Literal["gray", "rgb", "cmyk"]:
        """The colour space, as `profiles.space` names it."""
        channels = self.colour.shape[-1]
        return "gray" if channels == 1 else "rgb" if channels == 3 else "cmyk"


def split_alpha(
    planes: Float[np.ndarray, "h w planes"], *, premultiplied: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return straight colour and alpha from planes of which the last is alpha."""
    colour, alpha = planes[..., :-1], planes[..., -1]
    return unpremultiply(colour, alpha).clip(0, 1) if premultiplied else colour, alpha


def to_unit_range(values: np.ndarray, bits: int) -> np.ndarray:
    """Scale integers of this many bits, or floats, so that black is 0 and white is 1."""
    black, white = 0.0, 2.0**bits - 1
    if values.dtype.kind == "i":
        white = 2.0 ** (bits - 1) - 1
        black = -white - 1 if values.min() < 0 else 0
    elif values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=1, neginf=0)
        white = float(values.max()) if np.median(values) > 1.5 else 1
    if (bits >= 32 or values.dtype.kind == "f") and white > 1 and black == 0:
        # Wide types often just hold 8-bit or 16-bit levels, which would show as a blank sheet.
        white = next((level for level in (255, 65535) if values.max() < 1.1 * level), white)
    scaled = (values.astype(np.float32) - np.float32(black)) / np.float32(white - black)
    return scaled.clip(0, 1, out=scaled)


def as_shown(samples: Samples) -> Picture:
    """Return the picture upright, in grey or RGB."""
    pixels, profile = _colours(samples)
    swap, down, across = _TURNS.get(samples.metadata.orientation, (False, 1, 1))

    def upright(planes: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((planes.swapaxes(0, 1) if swap else planes)[::down, ::across])

    return Picture(
        upright(pixels[..., 0] if samples.space == "gray" else pixels),
        None if samples.alpha is None else upright(samples.alpha),
        bits=16 if samples.bits > 8 else 8,
        profile=profile,
        frames=samples.frames,
        dpi=samples.metadata.turned().dpi,
        taken=samples.metadata.taken,
        provenance=samples.metadata.provenance,
    )


def _colours(samples: Samples) -> tuple[np.ndarray, bytes | None]:
    """Keep an RGB profile, and with it a wide gamut. Convert all else to sRGB."""
    colour, profile = samples.colour, samples.profile or b""
    match samples.space, profiles.space(profile) if profile else None:
        case "rgb", "rgb" if profiles.is_srgb(profile) or profiles.is_reversible(profile):
            return colour, profile
        case ("rgb", "rgb") | ("cmyk", "cmyk"):
            return profiles.to_srgb(colour, profile).clip(0, 1), None
        case "gray", "gray":
            return profiles.to_srgb(colour, profile)[..., 1:2].clip(0, 1), None
        case "gray", "rgb" if not profiles.is_srgb(profile):
            return profiles.to_srgb(colour.repeat(3, -1), profile)[..., 1:2].clip(0, 1), None
        case "cmyk", _:
            white = 65535 if samples.bits > 8 else 255
            return np.round((1 - colour[..., :3]) * (1 - colour[..., 3:]) * white) / white, None
    return colour, None
