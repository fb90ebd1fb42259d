"""Read and write TIFF with tifffile, which knows samples of any depth and layout."""

import dataclasses
import itertools
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image, UnidentifiedImageError
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from facesr_jax.io import profiles
from facesr_jax.io.formats import common, metadata
from facesr_jax.io.formats.samples import (
    RawError,
    Samples,
    check_pixels,
    split_alpha,
    to_unit_range,
)
from facesr_jax.io.picture import Picture, as_levels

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
SUFFIXES = (".tif", ".tiff")
_RAW_TAGS = ("DNGVersion", "CFAPattern", "CFARepeatPatternDim")
_XMP, _MOST_PAGES_SEARCHED = 700, 8


def decode(file: BinaryIO) -> Samples:
    """Return the first page that is no thumbnail."""
    with tifffile.TiffFile(file, name="image") as tiff:
        page = _main_page(tiff)
        check_pixels(page.imagedepth * page.imagelength * page.imagewidth)
        # Tiles may be larger than the image, and no picture has more planes than CMYK and alpha.
        check_pixels(max(page.tilelength * page.tilewidth, page.size // 5))
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=0) > tiff.filehandle.size:
            raise EOFError("it is cut short")
        found = metadata.from_tags(_tags(tiff.pages.first) | _tags(page))
        is_plain = page.photometric in _CHANNELS and page.compression not in _LIBTIFF_COMPRESSIONS
        if not (is_plain and page.compression in tifffile.TIFF.DECOMPRESSORS):
            return _through_libtiff(file, page, found)
        colour, alpha, bits = _planes(page)
        profile = page.iccprofile if isinstance(page.iccprofile, bytes) else None
        return Samples(colour, alpha, bits, profile, len(tiff.pages) * page.imagedepth, found)


def encode(picture: Picture, file: BinaryIO) -> None:
    """Write a picture with its profile, print size, dates and credits."""
    tags: list[Any] = [
        (ExifTags.Base[name], "s", 0, text, True)
        for name, text in metadata.exif_tags(picture).items()
    ]
    if packet := metadata.as_xmp(picture):
        tags.append((_XMP, "B", len(packet), packet, True))
    description = next((tag[3] for tag in tags if tag[0] == ExifTags.Base.ImageDescription), None)
    tifffile.imwrite(
        file,
        as_levels(picture, picture.bits),
        photometric="rgb" if picture.pixels.ndim == 3 else "minisblack",
        planarconfig="contig",
        extrasamples=None if picture.alpha is None else ["unassalpha"],
        compression="zlib",
        predictor=True,
        iccprofile=picture.profile,
        resolution=picture.dpi,
        description=description,
        metadata=None,
        software=False,
        extratags=[tag for tag in tags if tag[0] != ExifTags.Base.ImageDescription],
    )


def _main_page(tiff: tifffile.TiffFile) -> tifffile.TiffPage:
    """A raw file, and some others, begin with a thumbnail, and keep the picture further on."""
    pages: list[Any] = [first := tiff.pages.first]
    with suppress(Exception):  # A viewer shows the first page whatever follows it.
        pages += itertools.islice(first.pages or (), _MOST_PAGES_SEARCHED)
        pages += itertools.islice(tiff.pages, 1, _MOST_PAGES_SEARCHED)
    for page in pages:
        is_mosaic = page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
        if is_mosaic or any(name in page.tags for name in _RAW_TAGS):
            raise RawError
    return next((page for page in pages if not (page.is_reduced or page.is_mask)), first)


def _tags(page: tifffile.TiffPage) -> dict[str, Any]:
    names = ExifTags.TAGS | {_XMP: "XMP"}
    tags = {name: page.tags.valueof(code) for code, name in names.items() if code in page.tags}
    details = tags.get("ExifOffset")
    return tags | (details if isinstance(details, dict) else {})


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
        image.seek(page.index if isinstance(page.index, int) else 0)
        samples = common.decode(image)
    return dataclasses.replace(samples, metadata=found.turned())  # Pillow has turned the pixels.
