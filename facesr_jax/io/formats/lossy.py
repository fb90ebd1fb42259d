"""Write JPEG and WebP."""

from typing import BinaryIO

from PIL import ExifTags

from facesr_jax.io.formats.metadata import as_exif, as_xmp
from facesr_jax.io.picture import Picture, as_image

FORMATS = dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG") | {".webp": "WEBP"}
_LONGEST_SIDES = {"JPEG": 65500, "WEBP": 16383}
_QUALITY = 95


def check_size(shape: tuple[int, int], suffix: str) -> None:
    """Refuse a picture that the format of this suffix cannot hold."""
    if max(shape) > (most := _LONGEST_SIDES.get(FORMATS.get(suffix.lower(), ""), max(shape))):
        raise ValueError(f"a {suffix} file holds at most {most} pixels a side; write PNG")


def encode(picture: Picture, file: BinaryIO, suffix: str) -> None:
    """Write 8 bits with the profile, print size, dates and credits. JPEG is laid on white."""
    check_size(picture.shape, suffix)
    kind = FORMATS[suffix.lower()]
    exif, options = as_exif(picture), {"icc_profile": picture.profile, "xmp": as_xmp(picture)}
    if picture.dpi:
        tags = ExifTags.Base.XResolution, ExifTags.Base.YResolution, ExifTags.Base.ResolutionUnit
        exif.update(zip(tags, (*picture.dpi, 2), strict=True))
    image = as_image(picture.on_white() if kind == "JPEG" else picture)
    image.save(file, kind, quality=_QUALITY, subsampling="4:4:4", exif=exif, **options)
