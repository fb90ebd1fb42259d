"""Names of files and people, in spellings that compare equal and lengths that fit."""

import hashlib
import os
import unicodedata
from pathlib import Path

_MOST_NAME_BYTES = 255


def composed(name: str) -> str:
    """Return a name as a keyboard types it. macOS saves a letter and its accent apart."""
    return unicodedata.normalize("NFC", name)


def folded(name: str | Path) -> str:
    """Return one text for all the spellings that some file system takes for the same name."""
    return composed(str(name)).casefold()


def as_stored(path: Path) -> Path:
    """Return a typed path with each accent composed or not, as the file system has it."""
    if str(path).isascii() or os.path.lexists(path):
        return path
    stored = Path()
    for part in path.parts:
        spellings = (part, composed(part), unicodedata.normalize("NFD", part))
        stored /= next((name for name in spellings if os.path.lexists(stored / name)), part)
    return stored


def shortened(name: str, *, spare: int) -> str:
    """Return a file name with room for `spare` more bytes. A digest keeps cut names apart."""
    whole, room = os.fsencode(name), _MOST_NAME_BYTES - spare
    if len(whole) <= room:
        return name
    mark = f"~{hashlib.sha256(whole).hexdigest()[:8]}"
    while len(os.fsencode(name + mark)) > room:
        name = name[:-1]
    return name + mark
