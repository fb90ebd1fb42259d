"""The orientation, print size, dates and credits in a file's tags. Nothing else is kept."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from PIL import ExifTags, Image, IptcImagePlugin

from facesr_jax.io.formats import xmp
from facesr_jax.io.locations import holds_location
from facesr_jax.io.picture import Picture
from facesr_jax.io.provenance import Provenance

_UNITS_IN_AN_INCH = {2: 1.0, 3: 2.54}


class _Names(NamedTuple):
    """Where each standard keeps one text."""

    xmp: str
    exif: str
    png: str
    iptc: int
    windows: str = ""


_TEXTS = {
    "title": _Names("dc:title", "", "Title", 5, "XPTitle"),
    "caption": _Names("dc:description", "ImageDescription", "Description", 120, "XPComment"),
    "creator": _Names("dc:creator", "Artist", "Author", 80, "XPAuthor"),
    "copyright": _Names("dc:rights", "Copyright", "Copyright", 116),
    "credit": _Names("photoshop:Credit", "", "", 110),
    "source_type": _Names(xmp.SOURCE_TYPE, "", "", -1),
}
# The ending of each date's EXIF tags, and then its names elsewhere, XMP's first.
_DATES = {
    "taken": (
        "Original",
        "exif:DateTimeOriginal",
        "photoshop:DateCreated",
        "IPTC 55",
        "Creation Time",
    ),
    "digitised": ("Digitized", "xmp:CreateDate", "exif:DateTimeDigitized", "IPTC 62"),
    "modified": ("", "xmp:ModifyDate"),
}
# Scientific programs describe a file's layout where its caption would be.
_LAYOUT = re.compile(r'\{\s*"|<\?xml|<OME|ImageJ=|shape=')
_LONGEST_TEXT = 10_000


class Metadata(NamedTuple):
    """The EXIF orientation, the stored pixels per inch (across, down), the dates and credits."""

    orientation: int = 1
    dpi: tuple[float, float] | None = None
    taken: datetime | None = None
    provenance: Provenance = Provenance()

    def turned(self) -> "Metadata":
        """Return the metadata of the same pixels once they are upright."""
        swaps = self.orientation in range(5, 9)
        return self._replace(orientation=1, dpi=self.dpi[::-1] if self.dpi and swaps else self.dpi)


def from_tags(tags: Mapping[str, Any], dpi: Any = None) -> Metadata:
    """Read tags by their names. A container's own `dpi` comes first; a senseless tag is ignored."""
    if not (dpi or any(tags.values())):
        return Metadata()
    unit = _UNITS_IN_AN_INCH.get(round(_number(tags.get("ResolutionUnit", 2))), 0)
    across = tags.get("XResolution")
    tagged = [unit * _number(value) for value in (across, tags.get("YResolution", across))]
    pairs = ([_number(value) for value in dpi or (0, 0)], tagged)
    if isinstance(packet := tags.get("XMP"), bytes | str):
        tags = {**tags, **xmp.read(packet)}
    found: dict[str, Any] = {name: _credit(tags, names) for name, names in _TEXTS.items()}
    found |= {name: _date(tags, *names) for name, names in _DATES.items()}
    return Metadata(
        round(_number(tags.get("Orientation"))) or 1,
        next(((x, y) for x, y in pairs if x and y), None),
        found.pop("taken"),
        Provenance(**found),
    )


def image_tags(image: Image.Image) -> dict[str, Any]:
    """Return an image's EXIF tags by name, with its XMP, its IPTC and PNG's texts."""
    keywords = ("Creation Time", *(names.png for names in _TEXTS.values()))
    tags = {"XMP": image.info.get("xmp")} | {name: image.info.get(name) for name in keywords}
    # A viewer shows a picture whatever the state of its tags, on which Pillow raises any type.
    with suppress(Exception):
        exif = image.getexif()
        for some in (exif, exif.get_ifd(ExifTags.IFD.Exif)):
            tags.update((ExifTags.TAGS[tag], x) for tag, x in some.items() if tag in ExifTags.TAGS)
    with suppress(Exception):
        records = IptcImagePlugin.getiptcinfo(image) or {}  # type: ignore[arg-type]
        tags.update((f"IPTC {number}", x) for (kind, number), x in records.items() if kind == 2)
    return tags


def exif_tags(picture: Picture) -> dict[str, bytes]:
    """Return a picture's dates and credits by their names in EXIF, as UTF-8."""
    tags = {_TEXTS[name].exif: text for name, text in _texts(picture).items()}
    for name, date in _dates(picture).items():
        tags[f"DateTime{_DATES[name][0]}"] = f"{date.year:04}:{date:%m:%d %H:%M:%S}"
        if offset := f"{date:%z}":
            tags[f"OffsetTime{_DATES[name][0]}"] = f"{offset[:3]}:{offset[3:5]}"
    return {name: text.encode() for name, text in tags.items() if name}


def as_exif(picture: Picture) -> Image.Exif:
    """Return `exif_tags`, each in its own directory."""
    exif, details = Image.Exif(), {}
    for name, text in exif_tags(picture).items():
        if name.startswith(("DateTime", "Offset")) and name != "DateTime":
            details[ExifTags.Base[name]] = text.decode()
        else:
            exif[ExifTags.Base[name]] = text  # Pillow would spoil text beyond ASCII.
    exif.update({ExifTags.IFD.Exif: details} if details else {})
    return exif


def as_xmp(picture: Picture) -> bytes:
    """Return a packet with a picture's dates and credits, or nothing if it has none."""
    properties = {_TEXTS[name].xmp: text for name, text in _texts(picture).items()}
    properties |= {_DATES[name][1]: date.isoformat() for name, date in _dates(picture).items()}
    return xmp.written(properties) if properties else b""


def png_texts(picture: Picture) -> dict[str, str]:
    """Return a picture's credits by PNG's own keywords."""
    return {_TEXTS[name].png: text for name, text in _texts(picture).items() if _TEXTS[name].png}


def _texts(picture: Picture) -> dict[str, str]:
    return {name: text for name in _TEXTS if (text := _text(getattr(picture.provenance, name)))}


def _dates(picture: Picture) -> dict[str, datetime]:
    given: dict[str, Any] = picture.provenance._asdict() | {"taken": picture.taken}
    return {name: given[name] for name in _DATES if given[name]}


def _number(value: Any) -> float:
    """Return a positive number or a TIFF fraction as a float, and all else as 0."""
    with suppress(TypeError, ValueError, IndexError, ZeroDivisionError):
        number = value[0] / value[1] if isinstance(value, tuple) else float(value)
        return number if 0 < number < 2**32 else 0
    return 0


def _text(value: Any) -> str:
    """Return a tag's text without what XML cannot hold. Old tags are UTF-8 or else Latin-1."""
    if isinstance(value, list | tuple):
        return "; ".join(filter(None, map(_text, value)))
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    if not isinstance(text, str):
        return ""
    with suppress(UnicodeError):
        text = text.encode("latin-1").decode()
    return re.sub("[\0-\b\v\f\x0e-\x1f\ud800-\udfff\ufffe\uffff]+", " ", text).strip()


def _credit(tags: Mapping[str, Any], names: _Names) -> str:
    windows = tags.get(names.windows)
    values = [tags.get(name) for name in (names.xmp, names.exif, names.png, f"IPTC {names.iptc}")]
    values.append(windows.decode("utf-16-le", "replace") if isinstance(windows, bytes) else None)
    text = next((text for text in map(_text, values) if text and not _LAYOUT.match(text)), "")
    return "" if len(text) > _LONGEST_TEXT or holds_location(text) else text


def _date(tags: Mapping[str, Any], ending: str, *others: str) -> datetime | None:
    first, *rest = (
        re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", _text(tags.get(name)))
        for name in (f"DateTime{ending}", *others)
    )
    for date in filter(None, (first + _text(tags.get(f"OffsetTime{ending}")), first, *rest)):
        for parse in (datetime.fromisoformat, parsedate_to_datetime):
            with suppress(ValueError, OverflowError):
                return parse(date)
    return None
