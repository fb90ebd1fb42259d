"""What a picture says of itself that its enlargement keeps."""

from datetime import datetime
from typing import NamedTuple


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
    """

    title: str = ""
    caption: str = ""
    creator: str = ""
    copyright: str = ""
    credit: str = ""
    digitised: datetime | None = None
    modified: datetime | None = None
