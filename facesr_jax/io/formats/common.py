"""Decode with Pillow, which knows most formats."""

import numpy as np
from PIL import Image

from facesr_jax.io.formats import metadata
from facesr_jax.io.formats.samples import Samples, to_unit_range

_GREY_MODES = {"1", "L", "LA", "La"}


def decode(image: Image.Image) -> Samples:
    """Return the first frame of an open image."""
    frames, alpha, bits = getattr(image, "n_frames", 1), None, 8
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        values = values if image.mode == "F" else values.clip(0, 65535).astype(np.uint16)
        colour, bits = to_unit_range(values, 16)[..., None], 16
    elif image.mode == "CMYK":
        colour = np.asarray(image) / np.float32(255)
    else:
        is_grey = image.mode in _GREY_MODES
        planes = np.asarray(image.convert("LA" if is_grey else "RGBA"))
        is_grey |= image.mode == "P" and not np.ptp(planes[..., :3], axis=-1).any()
        colour = planes[..., : 1 if is_grey else 3] / np.float32(255)
        alpha = planes[..., -1] / np.float32(255) if image.has_transparency_data else None
    return Samples(colour, alpha, bits, image.info.get("icc_profile"), frames, read_metadata(image))


def read_metadata(image: Image.Image) -> metadata.Metadata:
    """Return the metadata of an image that has been loaded."""
    # Where JFIF gives no unit, Pillow makes up 72 dpi or takes one of EXIF's axes for both.
    is_guess = image.format in ("JPEG", "MPO") and image.info.get("jfif_unit") not in (1, 2)
    dpi = None if is_guess else image.info.get("dpi")
    return metadata.from_tags(metadata.image_tags(image), dpi)
