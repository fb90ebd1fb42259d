"""Read images as a viewer shows them, and write them."""

import io
import logging
import re
import warnings
from pathlib import Path
from typing import BinaryIO

from PIL import Image, JpegImagePlugin, PngImagePlugin

from facesr_jax.io.files import PathLike, whole_file
from facesr_jax.io.formats import common, heif, lossy, png, tiff
from facesr_jax.io.formats.samples import (
    MOST_PIXELS,
    Samples,
    TooLargeError,
    as_shown,
    check_pixels,
)
from facesr_jax.io.picture import Picture

# Pillow would hand PostScript to Ghostscript, which runs it as a program.
_NEVER_OPENED = {"EPS"}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_HEIF_BRANDS = re.compile(rb"....ftyp(he[iv][cxms]|mif1|msf1)", re.DOTALL)
# Decoders raise the same types for a feature that they lack as for damage, so their words decide.
_LACKING_FEATURE = re.compile(
    "unsupported|not supported|not implemented|not available|cannot handle|cannot load"
    "|cannot find loader|no decoding plugin|no codec|data too large|too much memory",
    re.IGNORECASE,
)
_TOO_LARGE = (TooLargeError, Image.DecompressionBombError, Image.DecompressionBombWarning)


class NotAnImageError(ValueError):
    """A file is in no known image format, as opposed to being a damaged image."""


def read_picture(path: PathLike) -> Picture:
    """Decode an image file by its content, whatever its name."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise ValueError(f"{path} cannot be opened: {error.strerror}") from None
    try:
        with file:
            return as_shown(_decode(file if file.seekable() else io.BytesIO(file.read())))
    except NotAnImageError as advice:
        raise NotAnImageError(f"{path} is not a readable image; {advice}") from None
    except _TOO_LARGE:
        limit = f"{MOST_PIXELS // 10**6} megapixels"
        raise ValueError(f"{path} has more than {limit}; crop or shrink it") from None
    except ModuleNotFoundError:
        raise ValueError(f'{path} is HEIC; run pip install ".[heic]" in the checkout') from None
    except MemoryError:
        raise ValueError(f"{path} does not fit in memory; crop or shrink it") from None
    except Exception as error:  # The decoders raise errors of many types.
        reason = " ".join(str(error).split())
        if isinstance(error, NotImplementedError) or _LACKING_FEATURE.search(reason):
            raise ValueError(
                f"{path} is a kind of image that is not supported ({reason}); convert it to PNG"
            ) from None
        raise ValueError(f"{path} is a damaged image ({reason}); replace or remove it") from None


def _decode(file: BinaryIO) -> Samples:
    head = file.read(64)
    file.seek(0)
    if png.SIGNATURE.startswith(head):
        raise NotAnImageError("it is empty or cut short, so replace or remove it")
    if head.startswith(_TIFF_SIGNATURES):
        return tiff.decode(file)
    if _HEIF_BRANDS.match(head) and not re.search(b"avi[fs]", head):
        return heif.decode_heic(file)
    with _open(file, head) as image:
        check_pixels(image.width * image.height)
        if image.format == "PNG":
            return png.decode(image, file)
        return heif.decode_avif(image, file) if image.format == "AVIF" else common.decode(image)


def _open(file: BinaryIO, head: bytes) -> Image.Image:
    # No other file starts like these, and `Image.open` would hide why one of them fails.
    if head.startswith(png.SIGNATURE):
        return PngImagePlugin.PngImageFile(file)
    if head.startswith(_JPEG_SIGNATURE):
        return JpegImagePlugin.jpeg_factory(file)
    Image.init()
    try:
        return Image.open(file, formats=[name for name in Image.ID if name not in _NEVER_OPENED])
    except _TOO_LARGE:
        raise
    except Exception:
        raise NotAnImageError("if another program shows it, convert it to PNG") from None


def write_picture(path: PathLike, picture: Picture, *, origin: str | None = None) -> None:
    """Write a picture, clipped to [0, 1], with its profile, print size and capture date.

    It is a JPEG or a WebP if its name says so, and otherwise a PNG, which keeps `origin` too.
    """
    with whole_file(path) as file:
        if (suffix := Path(path).suffix.lower()) in lossy.FORMATS:
            lossy.encode(picture, file, suffix)
        else:
            png.encode(picture, file, origin)


def read_origin(path: PathLike) -> str | None:
    """Return the `origin` that a PNG was written with, or None."""
    try:
        with open(path, "rb") as file:
            return png.read_origin(file)
    except OSError:
        return None


def quieten_decoders() -> None:
    """Silence the decoders' remarks on odd files, for the whole process. Errors are raised."""
    warnings.filterwarnings("ignore", module=r"(PIL|tifffile|pillow_heif)\b")
    for name in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
