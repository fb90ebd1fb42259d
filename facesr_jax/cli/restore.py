"""The `restore` command."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from facesr_jax import photo
from facesr_jax.cli import options as o
from facesr_jax.cli.console import printable, say
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.streaming import Run, list_inputs
from facesr_jax.io.images import read_origin, write_picture
from facesr_jax.io.picture import Picture
from facesr_jax.jobs.outputs import plan_outputs, protect
from facesr_jax.photo.alignment import check_eyes
from facesr_jax.photo.restoration import check_enlargement

_SHEET_PAIRS_ACROSS = 4
_SHEET_ORIGIN = "sheet of faces"


def restore(
    photos: Annotated[list[Path], Argument(metavar="PHOTO...", help="Files or folders.")],
    out: o.OutFolder,
    model_file: o.OptionalModel = None,
    detector: o.Detector = None,
    scale: Annotated[int, Option(help="How many times larger the result is, 1 to 8.")] = 4,
    eyes: Annotated[
        str | None,
        Option(metavar="X1,Y1,X2,Y2", help="One face's pupils, in place of the detector."),
    ] = None,
    plugins: o.Plugins = None,
    force: o.Force = False,
) -> None:
    """Enlarge photographs, with every face in them made sharp."""
    check_enlargement((1, 1), scale)
    given = None if eyes is None else _parse_eyes(eyes)
    model = load_model(model_file, plugin_types(plugins))
    sources = list_inputs(photos, None, out)
    targets = plan_outputs(sources, out, (".png", ".faces.png"))
    protect(
        [path for paths in targets.values() for path in paths],
        [s.path for s in sources],
        replace=force,
    )
    find = photo.Detector(detector) if given is None else None
    run, done = Run("Restoring", sources), 0
    with run.job(1) as job:
        for ((source, picture),) in job.batches(lambda source: source.read(say)):
            try:
                check_enlargement(picture.shape, scale)
                faces = (
                    list(find(picture))
                    if find
                    else [check_eyes(np.array(given), picture.shape, "--eyes")]
                )
                result = photo.restore(model, picture, faces, scale=scale)
                enlarged, sheet = targets[source]
                write_picture(enlarged, result.picture)
                if faces:
                    write_picture(sheet, _sheet(result), origin=_SHEET_ORIGIN)
                elif read_origin(sheet) == _SHEET_ORIGIN:
                    sheet.unlink()
            except (ValueError, OSError) as error:
                job.fail(source, error)
                continue
            count = (
                f"{len(faces)} face{'s' * (len(faces) > 1)} restored"
                if faces
                else "no face found, so only enlarged"
            )
            print(printable(f"{source.path}: {count}: {enlarged}"), flush=True)
            done += 1
    run.finish(done)


def _parse_eyes(text: str) -> np.ndarray:
    try:
        return np.array(text.split(","), float).reshape(2, 2)
    except ValueError:
        raise ValueError(f"--eyes takes four numbers, like 41,52,50.5,52, not {text!r}") from None


def _sheet(result: photo.Restoration) -> Picture:
    """Return every face twice: bicubic on the left, restored on the right."""
    pairs = [np.hstack(pair) for pair in zip(result.before, result.after, strict=True)]
    height, width = (max(pair.shape[axis] for pair in pairs) + 8 for axis in (0, 1))
    across = min(len(pairs), _SHEET_PAIRS_ACROSS)
    pixels = np.ones(
        (-(-len(pairs) // across) * height, across * width, *pairs[0].shape[2:]), np.float32
    )
    for number, pair in enumerate(pairs):
        top, left = number // across * height + 4, number % across * width + 4
        pixels[top : top + pair.shape[0], left : left + pair.shape[1]] = pair
    return Picture(pixels, profile=result.picture.profile)
