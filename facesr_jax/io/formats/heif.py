"""Decode HEIC with libheif, and its relative AVIF with Pillow."""

import re
import struct
from typing import BinaryIO

import numpy as np
from PIL import Image

from facesr_jax.io.formats import code_points, common, metadata
from facesr_jax.io.formats.samples import Samples, check_pixels, split_alpha

_HEADER_BYTES = 2**16


def decode_heic(file: BinaryIO) -> Samples:
    """Return the primary image."""
    import pillow_heif  # Its wheels are under the GPL, so it is not installed unasked.

    images = pillow_heif.open_heif(file, convert_hdr_to_8bit=False)
    image = images[images.primary_index]
    check_pixels(image.size[0] * image.size[1])
    bits, stored = image.info["bit_depth"], np.atleast_3d(np.asarray(image))
    # Deep samples come shifted to the top of 16 bits.
    planes = stored / np.float32((2**bits - 1) << (8 * stored.itemsize - bits))
    colour, alpha = planes, None
    if planes.shape[-1] in (2, 4):
        colour, alpha = split_alpha(planes, premultiplied=image.premultiplied_alpha)

    holder = Image.Image()
    holder.info.update({key: image.info[key] for key in ("exif", "xmp") if image.info.get(key)})
    # libheif has turned the pixels already, and EXIF only repeats the container's orientation.
    found = metadata.from_tags(metadata.image_tags(holder)).turned()
    samples = Samples(colour, alpha, bits, image.info.get("icc_profile"), len(images), found)
    if points := image.info.get("nclx_profile"):
        primaries, transfer = points["color_primaries"], points["transfer_characteristics"]
        return code_points.apply(samples, primaries, transfer)
    return samples


def decode_avif(image: Image.Image, file: BinaryIO) -> Samples:
    """Return the first frame of the AVIF that Pillow has opened from `file`."""
    file.seek(0)
    # Pillow does not report this box.
    box = re.search(rb"\0\0\0\x13colrnclx(.{4})", file.read(_HEADER_BYTES), re.DOTALL)
    samples = common.decode(image)
    if box and not samples.profile:
        return code_points.apply(samples, *struct.unpack(">HH", box[1]))
    return samples
