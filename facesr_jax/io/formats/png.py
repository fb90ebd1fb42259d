"""Read and write PNG, with the depths and colour chunks that Pillow leaves out."""

import dataclasses
import io
import struct
import zlib
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

from facesr_jax.io import profiles
from facesr_jax.io.formats import code_points, common, metadata
from facesr_jax.io.formats.samples import Samples, split_alpha, to_unit_range
from facesr_jax.io.picture import Picture, as_image, as_levels

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END_OF_HEADER = 33
_ORIGIN_KEY = b"facesr\0"
_DISPLAY_GAMMA = 2.2
_METRES_IN_AN_INCH = 0.0254


def decode(image: Image.Image, file: BinaryIO) -> Samples:
    """Return the first frame of the PNG that Pillow has opened from `file`."""
    samples = common.decode(image)
    depth = _chunk(file, b"IHDR")[8]
    # Pillow drops the low byte of 16-bit colour, and misses the colour key of grey not in 8 bits.
    is_missed = depth == 16 or (depth < 8 and image.mode != "P" and "transparency" in image.info)
    if is_missed and not image.tell():  # The other decoder knows no later frames.
        file.seek(0)
        planes = to_unit_range(np.atleast_3d(imagecodecs.png_decode(file.read())), max(depth, 8))
        colour, alpha = split_alpha(planes) if planes.shape[-1] in (2, 4) else (planes, None)
        samples = dataclasses.replace(samples, colour=colour, alpha=alpha, bits=depth)

    # The order of precedence is the specification's.
    if len(points := _chunk(file, b"cICP")) == 4:
        primaries, transfer, _, is_full_range = points
        if not is_full_range:
            levels = samples.colour * (65535 / 256 if depth == 16 else 255)
            samples = dataclasses.replace(samples, colour=((levels - 16) / 219).clip(0, 1))
        return code_points.apply(samples, primaries, transfer)
    if (samples.profile and profiles.space(samples.profile)) or "srgb" in image.info:
        return samples
    power = 1 / (_DISPLAY_GAMMA * (image.info.get("gamma") or 1 / _DISPLAY_GAMMA))
    corners = image.info.get("chromaticity", ())
    return dataclasses.replace(
        samples,
        colour=samples.colour if abs(power - 1) < 0.015 else samples.colour**power,
        profile=profiles.with_primaries(corners) if len(corners) == 8 else None,
    )


def encode(picture: Picture, file: BinaryIO, origin: str | None) -> None:
    """Write a picture with its profile, print size, dates and credits."""
    bare = io.BytesIO()
    if picture.bits == 16:
        bare.write(imagecodecs.png_encode(np.ascontiguousarray(as_levels(picture, 16))))
    else:
        as_image(picture).save(bare, "PNG")

    chunks = []
    if picture.profile:
        chunks.append((b"iCCP", b"ICC Profile\0\0" + zlib.compress(picture.profile)))
    if picture.dpi:
        per_metre = (min(max(round(n / _METRES_IN_AN_INCH), 1), 2**31 - 1) for n in picture.dpi)
        chunks.append((b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    if exif := metadata.as_exif(picture):
        chunks.append((b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0")))
    texts = metadata.png_texts(picture) | {"XML:com.adobe.xmp": metadata.as_xmp(picture).decode()}
    chunks += [(b"iTXt", f"{key}\0\0\0\0\0{text}".encode()) for key, text in texts.items() if text]
    if origin:
        chunks.append((b"tEXt", _ORIGIN_KEY + origin.encode()))
    file.write(bare.getbuffer()[:_END_OF_HEADER])
    for kind, body in chunks:
        PngImagePlugin.putchunk(file, kind, body)
    file.write(bare.getbuffer()[_END_OF_HEADER:])


def read_origin(file: BinaryIO) -> str | None:
    """Return the `origin` that was given to `encode`, or None."""
    is_png = file.read(len(SIGNATURE)) == SIGNATURE
    text = _chunk(file, b"tEXt", _ORIGIN_KEY) if is_png else b""
    return text.removeprefix(_ORIGIN_KEY).decode(errors="replace") or None


def _chunk(file: BinaryIO, wanted: bytes, start: bytes = b"") -> bytes:
    """Return the first such chunk ahead of the pixels that begins with `start`, or nothing."""
    place = file.seek(len(SIGNATURE))
    while len(header := file.read(8)) == 8 and header[4:] != b"IDAT":
        length = int.from_bytes(header[:4])
        if header[4:] == wanted and (body := file.read(length)).startswith(start):
            return body
        place = file.seek(place + length + 12)
    return b""
