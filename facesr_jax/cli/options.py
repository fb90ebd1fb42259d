"""Arguments and options that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

FacesFolder = Annotated[Path, Argument(metavar="FACES", help="A folder of sharp faces.")]
Inputs = Annotated[list[Path] | None, Argument(metavar="INPUT...", help="Files or folders.")]
ModelFile = Annotated[Path, Option("--model", help="A model file.")]
OptionalModel = Annotated[
    Path | None, Option("--model", help="A model file; by default the built-in one.")
]
OutModel = Annotated[Path, Option("--out", help="The model file to write.")]
OutFolder = Annotated[Path, Option("--out", help="The folder to write to.")]
Force = Annotated[bool, Option("--force", help="Replace existing outputs.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="Seeds everything random.")]
Detail = Annotated[
    float, Option(help="Invented detail: 0 is the faithful estimate, and 1 looks photographed.")
]
Labels = Annotated[str, Option(help="How files name people: auto, folders, prefix, stem or none.")]
Size = Annotated[
    str | None, Option(metavar="HxW", help="Crop centrally to this aspect ratio, and resize.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting. Qualify shared names: PatchMRF.radius=2.",
    ),
]
Scale = Annotated[
    int | None, Option(help="How many times smaller an input is, 2 to 16. [default: 4]")
]
Kind = Annotated[
    str | None,
    Option(
        "--degradation", metavar="KIND", help="bicubic, gaussian, area, mean-bicubic or unknown."
    ),
]
Noise = Annotated[float | None, Option(metavar="SD", help="The inputs' noise, on the 0-255 scale.")]
Detector = Annotated[
    Path | None, Option(metavar="FILE", help="YuNet's .onnx file; by default it is downloaded.")
]

Confidence = Annotated[float, Option(help="The least score of a face, between 0 and 1.")]
Align = Annotated[bool, Option("--align", help="Find and align the face in each photograph.")]
EyesFile = Annotated[
    Path | None,
    Option(metavar="CSV", help="Align by these pupils: file,left_x,left_y,right_x,right_y."),
]
LowFolder = Annotated[
    Path | None, Option(metavar="DIR", help="Existing inputs, named like the faces.")
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin", metavar="FILE.py|MODULE", help="Run this code, for its stages and operators."
    ),
]

BatchSize = Annotated[
    int | None, Option(min=1, max=65536, help="Faces at once; by default what fits the memory.")
]
FilesFrom = Annotated[
    Path | None, Option(metavar="LIST", help="A file with one input path a line.")
]
Resume = Annotated[
    bool, Option("--resume", help="Skip what this model already did to the same input.")
]
Failures = Annotated[
    Path | None, Option(metavar="FILE", help="Also list the files that failed here, as JSON lines.")
]


def parse_size(text: str | None) -> tuple[int, int] | None:
    """Read `--size`."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", text)):
        raise ValueError(f"--size takes height x width, like 112x92, not {text!r}")
    return int(match[1]), int(match[2])


def degradation_changes(
    scale: int | None = None, kind: str | None = None, noise: float | None = None
) -> dict[str, object]:
    """Return the degradation's settings that the user gave."""
    given = {"scale": scale, "kind": kind, "noise": noise}
    return {name: value for name, value in given.items() if value is not None}


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Turn KEY=VALUE texts into settings. A value that is no number or boolean is a word."""
    changes = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, not {assignment!r}")
        changes[key] = _parse_value(text)
    return changes


def _parse_value(text: str) -> Any:
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text.strip("\"'"))
