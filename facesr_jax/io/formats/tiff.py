"""Decode TIFF with tifffile, which gives samples of any depth and layout as they are stored."""

import dataclasses
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from facesr_jax.io import profiles
from facesr_jax.io.formats import common, metadata
from facesr_jax.io.formats.samples import Samples, check_pixels, split_alpha, to_unit_range

_CHANNELS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.ICCLAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
# Modified Huffman, the two fax codings, and the JPEG of TIFF 6.0.
_LIBTIFF_COMPRESSIONS = {2, 3, 4, 6}
_TAGS = (
    *("Orientation", "XResolution", "YResolution", "ResolutionUnit"),
    *("DateTime", "DateTimeOriginal", "XMP"),
)


def decode(file: BinaryIO) -> Samples:
    """Return the first page."""
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        check_pixels(page.imagedepth * page.imagelength * page.imagewidth)
        # Tiles may be larger than the image, and no picture has more planes than CMYK and alpha.
        check_pixels(max(page.tilelength * page.tilewidth, page.size // 5))
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=0) > tiff.filehandle.size:
            raise EOFError("it is cut short")
        tags: dict[str, Any] = {n: page.tags.valueof(n) for n in _TAGS if n in page.tags}
        details = page.tags.valueof("ExifTag")
        found = metadata.from_tags(tags | (details if isinstance(details, dict) else {}))
        is_plain = page.photometric in _CHANNELS and page.compression not in _LIBTIFF_COMPRESSIONS
        if not (is_plain and page.compression in tifffile.TIFF.DECOMPRESSORS):
            return _through_libtiff(file, page, found)
        colour, alpha, bits = _planes(page)
        profile = page.iccprofile if isinstance(page.iccprofile, bytes) else None
        return Samples(colour, alpha, bits, profile, len(tiff.pages) * page.imagedepth, found)


def _planes(page: tifffile.TiffPage) -> tuple[np.ndarray, np.ndarray | None, int]:
    channels = _CHANNELS[page.photometric]
    if page.dtype is None or page.dtype.kind == "c" or page.samplesperpixel < channels:
        raise NotImplementedError("its samples are of an unknown type")
    # The axes are separate planes, depth, rows, columns and interleaved planes.
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    stored = np.moveaxis(stored, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    # Unequal depths, such as 5-6-5, come stretched to whole bytes.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * stored.itemsize
    extras = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * (page.samplesperpixel - channels)
    kinds = list(enumerate(extras[: page.samplesperpixel - channels], channels))
    index, kind = next((pair for pair in kinds if pair[1] != EXTRASAMPLE.UNSPECIFIED), (0, None))

    if kind is None:
        colour, alpha = to_unit_range(stored[..., :channels], bits), None
    else:
        planes = to_unit_range(stored[..., [*range(channels), index]], bits)
        colour, alpha = split_alpha(planes, premultiplied=kind == EXTRASAMPLE.ASSOCALPHA)
    match page.photometric:
        case PHOTOMETRIC.MINISWHITE:
            colour = 1 - colour
        case PHOTOMETRIC.PALETTE:
            colour, bits = _palette_colours(stored[..., 0], np.asarray(page.colormap)), 8
        case PHOTOMETRIC.CIELAB | PHOTOMETRIC.ICCLAB:
            axes = stored[..., 1:3] / np.float32(2 ** (bits - 8))
            is_signed = page.photometric == PHOTOMETRIC.CIELAB
            axes = ((axes + 128) % 256 if is_signed else axes) - 128
            colour = profiles.lab_to_srgb(np.dstack([100 * colour[..., 0], axes]))
    return colour, alpha, bits


def _palette_colours(indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    # Entries should have 16 bits, but some programs write 8.
    colours = (palette >> 8 if palette.max() > 255 else palette).T[indices.astype(np.uint16)]
    return (colours if np.ptp(colours, axis=-1).any() else colours[..., :1]) / np.float32(255)


def _through_libtiff(file: BinaryIO, page: tifffile.TiffPage, found: metadata.Metadata) -> Samples:
    """Decode YCbCr and the old compressions, for which Pillow has libtiff."""
    try:
        image = Image.open(file, formats=["TIFF"])
    except UnidentifiedImageError:
        raise NotImplementedError(
            f"photometric {page.photometric:d} with compression {page.compression:d}"
        ) from None
    with image:
        samples = common.decode(image)
    return dataclasses.replace(samples, metadata=found.turned())  # Pillow has turned the pixels.
