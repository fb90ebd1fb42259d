"""CSV files: per-image scores going out, and eye positions coming in."""

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from facesr_jax.io.files import PathLike, write_text
from facesr_jax.io.names import composed

_EYE_COLUMNS = ("file", "left_x", "left_y", "right_x", "right_y")


def write_csv(path: PathLike, columns: Mapping[str, Sequence[Any]]) -> None:
    """Write columns as CSV. Text that a spreadsheet would run as a formula gains an apostrophe."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows(map(cell, row) for row in zip(*columns.values(), strict=True))
    write_text(path, text.getvalue())


def eyes_key(name: str) -> str:
    """Return a relative path in the one spelling under which `read_eyes` lists it."""
    return composed(Path(name.strip().replace("\\", "/")).as_posix())


def read_eyes(path: PathLike) -> dict[str, np.ndarray]:
    """Return each listed file's pupils as [[x, y], [x, y]], the picture's left one first."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    start, delimiter, places, width = _find_header(path, lines)
    eyes: dict[str, np.ndarray] = {}
    for where, row in _rows(path, lines, start, delimiter):
        if not any(cell.strip() for cell in row):
            continue
        if len(row) <= max(places) or any(cell.strip() for cell in row[width:]):
            raise ValueError(f"{where} has {len(row)} cells, but the header has {width}")
        name, *numbers = (row[place] for place in places)
        pair = np.array([_number(text, where) for text in numbers]).reshape(2, 2)
        if (eyes.setdefault(eyes_key(name), pair) != pair).any():
            raise ValueError(f"{where} lists {name} again with other eyes; keep one row")
    if not eyes:
        raise ValueError(f"{path} lists no files; add a row for each photograph")
    return eyes


def _rows(
    path: PathLike, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[str, list[str]]]:
    """Yield each row after the words for where it starts."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    where = f"{path}, line {start + 1}"
    try:
        for row in reader:
            yield where, row
            where = f"{path}, line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise ValueError(f"{where} is not CSV ({error}); look for an unclosed quote") from None


def _find_header(path: PathLike, lines: list[str]) -> tuple[int, str, list[int], int]:
    """Return the first line after the header, the delimiter, the columns' places and count."""
    for number, line in enumerate(lines[:20], 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower().replace(" ", "_") for cell in cells]
            if set(_EYE_COLUMNS) <= set(names):
                return number, delimiter, [names.index(name) for name in _EYE_COLUMNS], len(names)
    raise ValueError(f"{path} has no header with the columns {', '.join(_EYE_COLUMNS)}; add one")


def _number(text: str, where: str) -> float:
    # Three digits after a comma may be thousands or decimals.
    is_ambiguous = "," in text and len(text.strip().rpartition(",")[2]) == 3
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if is_ambiguous or not math.isfinite(value):
        raise ValueError(f"{where}: cannot read {text!r} as a pixel position; write it like 1234.5")
    return value
