"""Files of JSON lines. One that grows as work goes on may have been cut short by a kill."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from facesr_jax.io.files import PathLike, write_text


def append_json_line(path: PathLike, record: dict[str, Any]) -> None:
    """Add a record, on a line of its own."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    is_cut = Path(path).is_file() and Path(path).read_bytes()[-1:] not in (b"", b"\n")
    with open(path, "a", encoding="ascii") as file:
        file.write("\n" * is_cut + json.dumps(record) + "\n")


def read_json_lines(path: PathLike) -> list[dict[str, Any]]:
    """Return the whole records in a file, if there is one."""
    records = []
    for line in Path(path).read_bytes().splitlines() if Path(path).is_file() else []:
        with suppress(ValueError):
            records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict)]


def write_json_lines(path: PathLike, records: Sequence[dict[str, Any]]) -> None:
    """Write a whole file with one JSON object on each line."""
    write_text(path, "".join(json.dumps(record) + "\n" for record in records))
