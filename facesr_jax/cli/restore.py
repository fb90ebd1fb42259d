"""The `restore` command."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from typer import Argument, Option

from facesr_jax import photo
from facesr_jax.cli import options as o
from facesr_jax.cli.console import printable, say, with_flags
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.streaming import Run, list_inputs
from facesr_jax.io.folders import Source
from facesr_jax.io.formats import lossy
from facesr_jax.io.images import read_origin, write_picture
from facesr_jax.io.picture import Picture
from facesr_jax.jobs.outputs import plan_outputs, protect
from facesr_jax.photo.alignment import check_eyes
from facesr_jax.photo.detection import CONFIDENCE, check_confidence, face_at
from facesr_jax.photo.restoration import check_enlargement

_SHEET_PAIRS_ACROSS = 4
_SHEET_ORIGIN = "sheet of faces"
_SUFFIXES = {"png": ".png", "jpeg": ".jpg", "jpg": ".jpg", "webp": ".webp"}


def restore(
    photos: Annotated[list[Path], Argument(metavar="INPUT...", help="Files or folders.")],
    out: Annotated[
        Path, Option(help="The folder to write to, or for one input a .png, .jpg or .webp file.")
    ],
    model_file: o.OptionalModel = None,
    detector: o.Detector = None,
    scale: Annotated[int, Option(help="How many times larger the result is, 1 to 8.")] = 4,
    strength: Annotated[float, Option(help="0 is bicubic, and 2 doubles the change.")] = 1.0,
    confidence: o.Confidence = CONFIDENCE,
    eyes: Annotated[
        str | None,
        Option(metavar="X1,Y1,X2,Y2", help="One face's pupils, in place of the detector."),
    ] = None,
    kind: Annotated[
        Literal["png", "jpeg", "jpg", "webp"] | None,
        Option("--format", case_sensitive=False, help="Of pictures in a folder. [default: png]"),
    ] = None,
    as_json: o.Json = False,
    plugins: o.Plugins = None,
    force: o.Force = False,
) -> None:
    """Enlarge photographs, sharper and cleaner, with most care for the faces."""
    check_enlargement((1, 1), scale, strength)
    check_confidence(confidence)
    given = None if eyes is None else _parse_eyes(eyes)
    model = load_model(model_file, plugin_types(plugins))
    is_file = out.suffix.lower() in (".png", *lossy.FORMATS) and not out.is_dir()
    sources = list_inputs(photos, None, None if is_file else out)
    targets = _targets(sources, out, kind, is_file=is_file)
    outputs = [path for paths in targets.values() for path in paths]
    originals = [*(source.path for source in sources), *filter(None, [model_file, detector])]
    protect(outputs, originals, replace=force)
    finder = None if given is not None else _detector(detector, confidence)
    run, done = Run("Restoring", sources, as_json=as_json), 0
    with run.job(1) as job:
        for ((source, picture),) in job.batches(lambda source: source.read(say)):
            target, *sheets = targets[source]
            try:
                check_enlargement(picture.shape, scale)
                lossy.check_size(
                    (scale * len(picture.pixels), scale * picture.shape[1]), target.suffix
                )
                faces = finder.find(picture) if finder else []
                if given is not None:
                    faces = [face_at(check_eyes(given, picture.shape, "--eyes"))]
                result = photo.restore(
                    model,
                    picture,
                    [face.eyes for face in faces],
                    scale=scale,
                    strength=strength,
                    progress=run.report,
                )
                write_picture(target, result.picture)
                for sheet in sheets:
                    _write_sheet(sheet, result)
            except (ValueError, OSError) as error:
                job.fail(source, error)
                continue
            found = _faces(faces, result) if finder or faces else None
            record = {"file": str(source.path), "out": str(target), "faces": found}
            print(json.dumps(record) if as_json else _line(record), flush=True)
            done += 1
            del result  # The next picture needs the room.
    run.finish(done)


def _targets(
    sources: Sequence[Source], out: Path, kind: str | None, *, is_file: bool
) -> dict[Source, list[Path]]:
    """Return each source's result, and in a folder also its sheet of faces."""
    suffix = _SUFFIXES[(kind or "png").lower()]
    if not is_file:
        return plan_outputs(sources, out, (suffix, ".faces.png"))
    if len(sources) > 1:
        raise ValueError(f"{out} is one file, but there are {len(sources)} inputs; name a folder")
    if kind and suffix != _SUFFIXES[out.suffix[1:].lower()]:
        raise ValueError(f"{out} is not a name for {kind}; change it, or leave out --format")
    return {sources[0]: [out]}


def _detector(weights: Path | None, confidence: float) -> photo.Detector | None:
    """Return the detector. Unless the user named it, the work can go on without."""
    try:
        return photo.Detector(weights, confidence=confidence)
    except ValueError as error:
        if weights:
            raise
        say(
            "Whole pictures are restored, but faces that are sideways, blurred or pixelated get no "
            f"care of their own: {with_flags(str(error))}."
        )
        return None


def _faces(faces: Sequence[photo.Face], result: photo.Restoration) -> list[dict[str, Any]]:
    return [
        {"box": face.box.round(1).tolist(), "score": round(face.score, 3), "done": treatment}
        for face, treatment in zip(faces, result.treatments, strict=True)
    ]


def _line(record: dict[str, Any]) -> str:
    counts = Counter(face["done"] == "already sharp" for face in record["faces"] or [])
    parts = [
        f"{counts[is_sharp]} face{'s' * (counts[is_sharp] > 1)} {words}"
        for is_sharp, words in ((False, "restored"), (True, "already sharp"))
        if counts[is_sharp]
    ]
    nothing = "no face found" if record["faces"] == [] else "faces not looked for"
    return printable(f"{record['file']}: {', '.join(parts) or nothing}: {record['out']}")


def _parse_eyes(text: str) -> np.ndarray:
    try:
        return np.array(text.split(","), float).reshape(2, 2)
    except ValueError:
        raise ValueError(f"--eyes takes four numbers, like 41,52,50.5,52, not {text!r}") from None


def _write_sheet(path: Path, result: photo.Restoration) -> None:
    """Show every face twice, bicubic on the left, or else remove an earlier run's sheet."""
    pairs = [np.hstack(pair) for pair in zip(result.before, result.after, strict=True)]
    if not pairs:
        if read_origin(path) == _SHEET_ORIGIN:
            path.unlink()
        return
    height, width = (max(pair.shape[axis] for pair in pairs) + 8 for axis in (0, 1))
    across = min(len(pairs), _SHEET_PAIRS_ACROSS)
    pixels = np.ones(
        (-(-len(pairs) // across) * height, across * width, *pairs[0].shape[2:]), np.float32
    )
    for number, pair in enumerate(pairs):
        top, left = number // across * height + 4, number % across * width + 4
        pixels[top : top + pair.shape[0], left : left + pair.shape[1]] = pair
    write_picture(path, Picture(pixels, profile=result.picture.profile), origin=_SHEET_ORIGIN)
