"""Read images as a viewer shows them, and write them as PNG."""

import dataclasses
import warnings
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps, PngImagePlugin

from facesr_jax.io.files import PathLike, whole_file
from facesr_jax.ops.colour import LUMA_WEIGHTS

MOST_PIXELS = 120_000_000
"""Larger images are refused from their header, before any pixel is decoded."""

_GREY_MODES = {"1", "L", "LA", "La"}
# Pillow would hand PostScript to Ghostscript, which runs it as a program.
_NEVER_OPENED = {"EPS"}


class NotAnImageError(ValueError):
    """A file is in no image format, as opposed to being a damaged image."""


@dataclass(frozen=True)
class Picture:
    """An upright image, with what is needed to write it back faithfully.

    Attributes:
        pixels: Floats in [0, 1]: [h, w] if grey, [h, w, 3] if colour.
        alpha: Opacity in [0, 1], if the file has any.
        bits: 16 for 16-bit grey, otherwise 8.
        profile: The file's RGB colour profile.
        frames: How many frames the file has. Only the first is read.
    """

    pixels: Float[np.ndarray, "h w *channels"]
    alpha: Float[np.ndarray, "h w"] | None = None
    bits: int = 8
    profile: bytes | None = None
    frames: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def grey(self) -> Float[np.ndarray, "h w"]:
        """The luma."""
        return self.pixels if self.pixels.ndim == 2 else self.pixels @ LUMA_WEIGHTS

    def resized(self, shape: tuple[int, int]) -> "Picture":
        """Return the picture at another size, by bicubic interpolation."""
        alpha = None if self.alpha is None else resample(self.alpha, shape)
        return dataclasses.replace(self, pixels=resample(self.pixels, shape), alpha=alpha)

    def with_luma(self, grey: Float[np.ndarray, "H W"]) -> "Picture":
        """Return the picture at the size of `grey`, with that luma and interpolated colour."""
        resized = self.resized((grey.shape[0], grey.shape[1]))
        if self.pixels.ndim == 2:
            return dataclasses.replace(resized, pixels=grey)
        return dataclasses.replace(
            resized, pixels=resized.pixels + (grey - resized.grey)[..., None]
        )


def resample(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize grey or colour floats with Pillow's bicubic filter."""
    if pixels.ndim == 3:
        return np.stack([resample(plane, shape) for plane in np.moveaxis(pixels, -1, 0)], axis=-1)
    image = Image.fromarray(np.asarray(pixels, np.float32))
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BICUBIC))


def fit_to(grey: Float[np.ndarray, "h w"], shape: tuple[int, int]) -> Float[np.ndarray, "H W"]:
    """Crop an image centrally to the aspect ratio of `shape`, and resize it to that."""
    fitted = ImageOps.fit(Image.fromarray(grey), shape[::-1], Image.Resampling.BICUBIC)
    return np.asarray(fitted).clip(0, 1)


def read_picture(path: PathLike) -> Picture:
    """Decode an image file of any format that Pillow knows, whatever its name."""
    Image.init()
    image = None
    try:
        with Image.open(path, formats=[f for f in Image.ID if f not in _NEVER_OPENED]) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return _decode(image)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        limit = f"{MOST_PIXELS // 10**6} megapixels"
        raise ValueError(f"{path} has more than {limit}; crop or shrink it") from None
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise ValueError(f"{path} cannot be opened: {error.strerror}") from None
    except Exception as error:  # Pillow's decoders raise errors of many types.
        if image is None:
            raise NotAnImageError(f"{path} is not a readable image; replace or remove it") from None
        raise ValueError(f"{path} is a damaged image ({error}); replace or remove it") from None


def _decode(image: Image.Image) -> Picture:
    frames, profile = getattr(image, "n_frames", 1), image.info.get("icc_profile")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        pixels = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
        if not (pixels.min() >= -0.5 and pixels.max() <= 1.5):
            raise ValueError("its values fit neither 16 bits nor the range 0 to 1")
        return Picture(pixels, bits=16, frames=frames)
    is_grey = image.mode in _GREY_MODES
    channels = np.asarray(image.convert("LA" if is_grey else "RGBA"))
    alpha = channels[..., -1] / np.float32(255) if image.has_transparency_data else None
    if is_grey or (image.mode == "P" and not np.ptp(channels[..., :3], axis=-1).any()):
        return Picture(channels[..., 0] / np.float32(255), alpha, frames=frames)
    # Bytes 16 to 20 of a profile name its colour space; a CMYK one no longer fits the pixels.
    profile = profile if profile and profile[16:20] == b"RGB " else None
    return Picture(channels[..., :3] / np.float32(255), alpha, profile=profile, frames=frames)


def write_picture(path: PathLike, picture: Picture, *, origin: str | None = None) -> None:
    """Write a PNG, clipped to [0, 1]. It holds no metadata but the colour profile and `origin`."""
    planes = picture.pixels
    if picture.alpha is not None:
        planes = np.dstack([planes, picture.alpha])
    levels = np.round(np.clip(planes, 0, 1) * (2**picture.bits - 1))
    image = Image.fromarray(levels.astype(np.uint16 if picture.bits == 16 else np.uint8))
    notes = PngImagePlugin.PngInfo()
    if origin:
        notes.add_text("facesr", origin)
    with whole_file(path) as file:
        image.save(file, "PNG", pnginfo=notes, icc_profile=picture.profile)


def read_origin(path: PathLike) -> str | None:
    """Return the `origin` that a PNG was written with, or None."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=["PNG"]) as image:
            return image.info.get("facesr")
    except (OSError, Image.DecompressionBombError):
        return None
