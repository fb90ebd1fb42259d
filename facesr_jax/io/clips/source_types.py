"""Read and write the IPTC digital source type by which a clip says that some of it is made up."""

import io
from typing import Any, BinaryIO

from facesr_jax.io.clips.containers import opened
from facesr_jax.io.files import PathLike
from facesr_jax.io.formats import xmp
from facesr_jax.io.provenance import GENERATED, PARTLY_GENERATED

MATROSKA_TAG = "DIGITAL_SOURCE_TYPE"
# The XMP specification's name for its box in an MP4.
_XMP_BOX = b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac")


def source_type_of(path: PathLike, container: Any) -> str:
    """Return the type of a clip that PyAV has open, if it says that a network had a part in it."""
    found = container.metadata.get(MATROSKA_TAG)
    if "mp4" in container.format.name:
        with opened(path, export_xmp="1") as (again, _):
            found = xmp.read(again.metadata.get("xmp", "")).get(xmp.SOURCE_TYPE)
    return found if found in (GENERATED, PARTLY_GENERATED) else ""


def append_to_mp4(file: BinaryIO, source_type: str) -> None:
    """Add the type to a finished MP4 as XMP, which FFmpeg does not write."""
    box = _XMP_BOX + xmp.written({xmp.SOURCE_TYPE: source_type})
    file.seek(0, io.SEEK_END)
    file.write((4 + len(box)).to_bytes(4) + box)
