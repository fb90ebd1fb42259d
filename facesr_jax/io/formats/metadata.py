"""The orientation, print size and capture date in a file's tags. Nothing else is kept."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from PIL import ExifTags, Image

_UNITS_IN_AN_INCH = {2: 1.0, 3: 2.54}
_XMP_DATES = ("exif:DateTimeOriginal", "photoshop:DateCreated", "xmp:CreateDate")


class Metadata(NamedTuple):
    """The EXIF orientation, the stored pixels per inch (across, down), and the capture date."""

    orientation: int = 1
    dpi: tuple[float, float] | None = None
    taken: datetime | None = None

    def turned(self) -> "Metadata":
        """Return the metadata of the same pixels once they are upright."""
        swaps = self.orientation in range(5, 9)
        return Metadata(1, self.dpi[::-1] if self.dpi and swaps else self.dpi, self.taken)


def from_tags(tags: Mapping[str, Any], dpi: Any = None) -> Metadata:
    """Read tags by their names. A container's own `dpi` comes first; a senseless tag is ignored."""
    if not (dpi or any(tags.values())):
        return Metadata()
    unit = _UNITS_IN_AN_INCH.get(round(_number(tags.get("ResolutionUnit", 2))), 0)
    across = tags.get("XResolution")
    tagged = [unit * _number(value) for value in (across, tags.get("YResolution", across))]
    pairs = ([_number(value) for value in dpi or (0, 0)], tagged)
    return Metadata(
        round(_number(tags.get("Orientation"))) or 1,
        next(((x, y) for x, y in pairs if x and y), None),
        _taken(tags),
    )


def image_tags(image: Image.Image) -> dict[str, Any]:
    """Return an image's EXIF tags by name, with its XMP and PNG's `Creation Time`."""
    tags = {"XMP": image.info.get("xmp"), "Creation Time": image.info.get("Creation Time")}
    # A viewer shows a picture whatever the state of its EXIF, on which Pillow raises any type.
    with suppress(Exception):
        exif = image.getexif()
        tags.update((ExifTags.TAGS.get(tag, ""), value) for tag, value in exif.items())
        details = exif.get_ifd(ExifTags.IFD.Exif)
        tags.update((ExifTags.TAGS.get(tag, ""), value) for tag, value in details.items())
    return tags


def date_as_exif(taken: datetime) -> bytes:
    """Return the body of an EXIF block that holds only this capture date."""
    tags = {ExifTags.Base.DateTimeOriginal: f"{taken.year:04}:{taken:%m:%d %H:%M:%S}"}
    if offset := f"{taken:%z}":
        tags[ExifTags.Base.OffsetTimeOriginal] = f"{offset[:3]}:{offset[3:5]}"
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = tags
    return exif.tobytes().removeprefix(b"Exif\0\0")


def _number(value: Any) -> float:
    """Return a positive number or a TIFF fraction as a float, and all else as 0."""
    with suppress(TypeError, ValueError, IndexError, ZeroDivisionError):
        number = value[0] / value[1] if isinstance(value, tuple) else float(value)
        return number if 0 < number < 2**32 else 0
    return 0


def _taken(tags: Mapping[str, Any]) -> datetime | None:
    def text(name: str) -> str:
        value = tags.get(name) or ""
        return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip("\0 ")

    def exif_date(which: str) -> list[str]:
        date = text(f"DateTime{which}").replace(":", "-", 2)
        return [date + text(f"OffsetTime{which}"), date]

    xmp = text("XMP")
    in_xmp = [date for name in _XMP_DATES for date in re.findall(f"{name}(?:=.|>)([^\"'<]+)", xmp)]
    in_png = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text("Creation Time"))
    dates = [*exif_date("Original"), *in_xmp, *exif_date("Digitized"), in_png, *exif_date("")]
    for date in filter(None, dates):
        for parse in (datetime.fromisoformat, parsedate_to_datetime):
            with suppress(ValueError, OverflowError):
                return parse(date)
    return None
