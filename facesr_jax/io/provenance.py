"""What a picture says of itself that its enlargement keeps."""

from datetime import datetime
from typing import NamedTuple

_SOURCE_TYPES = "http://cv.iptc.org/newscodes/digitalsourcetype/"
GENERATED = f"{_SOURCE_TYPES}trainedAlgorithmicMedia"
PARTLY_GENERATED = f"{_SOURCE_TYPES}compositeWithTrainedAlgorithmicMedia"


def with_invention(source_type: str) -> str:
    """Return the source type of a picture or a clip once a network has made some of it up."""
    return GENERATED if source_type == GENERATED else PARTLY_GENERATED


class Provenance(NamedTuple):
    """A picture's credits, and its dates other than that of its capture.

    Attributes:
        title: Its short name.
        caption: What it shows.
        creator: Who made it.
        copyright: Its copyright notice.
        credit: The credit line to print with it.
        digitised: When it was scanned, or stored by the camera.
        modified: When its file was last changed.
        source_type: How it was made, as an address in IPTC's list of digital source types.
    """

    title: str = ""
    caption: str = ""
    creator: str = ""
    copyright: str = ""
    credit: str = ""
    digitised: datetime | None = None
    modified: datetime | None = None
    source_type: str = ""
