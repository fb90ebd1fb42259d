"""Read images as a viewer shows them, and write them."""

import io
import logging
import re
import warnings
from pathlib import Path
from typing import BinaryIO

from PIL import Image, JpegImagePlugin, PngImagePlugin

from facesr_jax.io.files import PathLike, in_plain_words, whole_file
from facesr_jax.io.formats import common, heif, lossy, png, tiff
from facesr_jax.io.formats.samples import (
    MOST_PIXELS,
    RawError,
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
# Canon's three kinds, then Olympus's, Panasonic's, Fujifilm's, Sigma's, Minolta's and Phase One's.
_RAW_SIGNATURES = re.compile(
    rb"II\*\0....CR\x02|....ftypcrx |II....HEAPCCDR|IIR[OS]|MMOR|IIU\0|FUJIFILM|FOVb|\0MRM"
    rb"|II\*\0....IIII",
    re.DOTALL,
)
# These are TIFF inside, and some keep their readings where only their maker looks.
_RAW_SUFFIXES = {
    *(".dng", ".nef", ".nrw", ".cr2", ".arw", ".sr2", ".srf", ".pef", ".srw", ".3fr", ".fff"),
    *(".iiq", ".erf", ".mef", ".mos", ".dcr", ".kdc", ".gpr"),
}
WRITTEN_SUFFIXES = (".png", *lossy.FORMATS, *tiff.SUFFIXES)
# Decoders raise the same types for a feature that they lack as for damage, so their words decide.
_LACKING_FEATURE = re.compile(
    "unsupported|not supported|not implemented|not available|cannot handle|cannot load"
    "|cannot find loader|no decoding plugin|no codec|data too large|too much memory",
    re.IGNORECASE,
)
_TOO_LARGE = (TooLargeError, Image.DecompressionBombError, Image.DecompressionBombWarning)


class NotAnImageError(ValueError):
    """A file is in no known image format, as opposed to being a damaged image."""

    what = "not an image"


class UndevelopedError(NotAnImageError):
    """A file is a camera's raw one."""

    what = "a camera's raw file; develop it first, and save it as TIFF or JPEG"


def read_picture(path: PathLike) -> Picture:
    """Decode an image file by its content, whatever its name."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise ValueError(in_plain_words(error)) from None
    try:
        with file:
            whole = file if file.seekable() else io.BytesIO(file.read())
            return as_shown(_decode(whole, Path(path).suffix.lower()))
    except RawError:
        raise UndevelopedError(f"{path} is {UndevelopedError.what}") from None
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


def decode_frame(image: Image.Image, file: BinaryIO) -> Picture:
    """Return the frame that Pillow has reached in an animation, of which `file` is the source."""
    return as_shown(_samples(image, file))


def _decode(file: BinaryIO, suffix: str) -> Samples:
    head = file.read(64)
    file.seek(0)
    if png.SIGNATURE.startswith(head):
        raise NotAnImageError("it is empty or cut short, so replace or remove it")
    is_tiff = head.startswith(_TIFF_SIGNATURES)
    if _RAW_SIGNATURES.match(head) or (is_tiff and suffix in _RAW_SUFFIXES):
        raise RawError
    if is_tiff:
        return tiff.decode(file)
    if _HEIF_BRANDS.match(head) and not re.search(b"avi[fs]", head):
        return heif.decode_heic(file)
    with _open(file, head) as image:
        check_pixels(image.width * image.height)
        return _samples(image, file)


def _samples(image: Image.Image, file: BinaryIO) -> Samples:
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
    """Write a picture, clipped to [0, 1], with its profile, print size, dates and credits.

    It is a JPEG, WebP or TIFF if its name says so, and otherwise a PNG, which keeps `origin` too.
    """
    with whole_file(path) as file:
        if (suffix := Path(path).suffix.lower()) in lossy.FORMATS:
            lossy.encode(picture, file, suffix)
        elif suffix in tiff.SUFFIXES:
            tiff.encode(picture, file)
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
