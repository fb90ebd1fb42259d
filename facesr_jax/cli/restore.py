"""The `restore` command."""

import importlib.util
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
from facesr_jax.io.clips import is_animated
from facesr_jax.io.folders import CLIP_SUFFIXES, IMAGE_SUFFIXES, Source, only_images
from facesr_jax.io.formats import lossy, tiff
from facesr_jax.io.images import WRITTEN_SUFFIXES, read_origin, read_picture, write_picture
from facesr_jax.io.picture import Picture
from facesr_jax.io.sheets import contact_sheet
from facesr_jax.jobs import FILE_ERRORS, plan_outputs, protect
from facesr_jax.jobs.outputs import is_among
from facesr_jax.photo.alignment import check_eyes
from facesr_jax.photo.detection import CONFIDENCE, check_confidence, face_at
from facesr_jax.photo.restoration import check_enlargement
from facesr_jax.photo.shots import check_burst
from facesr_jax.pipeline.sampling import check_share

_SHEET_PAIRS_ACROSS = 4
_SHEET_ORIGIN = "sheet of faces"
_SUFFIXES = {
    "png": ".png",
    "jpeg": ".jpg",
    "jpg": ".jpg",
    "webp": ".webp",
    "tiff": ".tif",
    "tif": ".tif",
}
_CLIP_SUFFIXES = (".mp4", ".mkv")
_STILLS = ".png, .jpg, .webp and .tif"
_SHEET_ENDING = ".faces.png"
_FOR_STILLS = "the options or the model are for stills"


def restore(
    photos: Annotated[list[Path], Argument(metavar="INPUT...", help="Files or folders.")],
    out: Annotated[
        Path,
        Option(help="A folder, or one .png, .jpg, .webp, .tif, .mp4 or .mkv file."),
    ],
    model_file: o.OptionalModel = None,
    detector: o.Detector = None,
    scale: Annotated[int, Option(help="How many times larger the result is, 1 to 8.")] = 4,
    strength: Annotated[float, Option(help="0 is bicubic, and 2 doubles the change.")] = 1.0,
    detail: o.Detail = 1.0,
    background: Annotated[
        float, Option(help="How far all that is not a face is restored, 0 to 1.")
    ] = 1.0,
    seed: o.Seed = 0,
    confidence: o.Confidence = CONFIDENCE,
    eyes: Annotated[
        str | None,
        Option(metavar="X1,Y1,X2,Y2", help="One face's pupils, in place of the detector."),
    ] = None,
    kind: Annotated[
        Literal["png", "jpeg", "jpg", "webp", "tiff", "tif"] | None,
        Option("--format", case_sensitive=False, help="Of pictures in a folder. [default: png]"),
    ] = None,
    burst: Annotated[
        bool, Option("--burst", help="Make one picture of all the shots, framed as the first.")
    ] = False,
    lossless: Annotated[
        bool, Option("--lossless", help="Write clips as FFV1 in MKV, not H.264 in MP4.")
    ] = False,
    as_json: o.Json = False,
    plugins: o.Plugins = None,
    force: o.Force = False,
) -> None:
    """Enlarge photographs and clips, sharper and cleaner, with most care for the faces."""
    check_enlargement((1, 1), scale, strength)
    check_share("detail", detail)
    check_share("background", background)
    check_confidence(confidence)
    given = None if eyes is None else _parse_eyes(eyes)
    model = load_model(model_file, plugin_types(plugins))
    suffix = "" if out.is_dir() else out.suffix.lower()
    is_file = suffix in (*WRITTEN_SUFFIXES, *_CLIP_SUFFIXES)
    if suffix in CLIP_SUFFIXES and not is_file:
        raise ValueError(f"{out} is a clip's name, but only .mp4 and .mkv are written; change it")
    if suffix in IMAGE_SUFFIXES and not is_file:
        raise ValueError(f"{out} is a picture's name, but only {_STILLS} are written; change it")
    sources = list_inputs(photos, None, None if is_file else out)
    originals = [*(source.path for source in sources), *filter(None, [model_file, detector])]
    sources, shots = _first_and_others(sources) if burst else (sources, [])
    wants_stills = burst or eyes or kind or not model.is_local or suffix in WRITTEN_SUFFIXES
    can_be = not wants_stills and bool(importlib.util.find_spec("av"))
    films = {source for source in sources if _is_film(source, can_be=can_be)}
    if films and background != 1:
        raise ValueError("--background is for stills, as no face is looked for in a clip; drop it")
    if is_file:
        targets = _one_file(sources, out, kind, lossless=lossless, is_film=bool(films))
    else:
        stills, clips = ([x for x in sources if (x in films) == wanted] for wanted in (False, True))
        targets = plan_outputs(stills, out, (_SUFFIXES[(kind or "png").lower()], _SHEET_ENDING))
        targets |= plan_outputs(clips, out, (".mkv" if lossless else ".mp4",))
    protect([path for paths in targets.values() for path in paths], originals, replace=force)
    is_optional = not detector and background == 1
    looks = given is None and set(sources) - films
    finder = _detector(detector, confidence, is_optional=is_optional) if looks else None
    if detail and not model.can_sample:
        say("This model cannot sample, so what it restores gets no invented detail.")
    run, done = Run("Restoring", sources, as_json=as_json), 0
    options: dict[str, Any] = {"scale": scale, "strength": strength, "detail": detail, "seed": seed}

    def still(picture: Picture, target: Path, *sheets: Path) -> dict[str, Any]:
        check_enlargement(picture.shape, scale)
        lossy.check_size((scale * picture.shape[0], scale * picture.shape[1]), target.suffix)
        faces = finder.find(picture) if finder else []
        if given is not None:
            faces = [face_at(check_eyes(given, picture.shape, "--eyes"))]
        pairs = [face.eyes for face in faces]
        more: dict[str, Any] = {"background": background, "burst": shots, **options}
        result = photo.restore(model, picture, pairs, progress=run.report, **more)
        write_picture(target, result.picture)
        sheet = sheets[0] if sheets else target.with_name(target.stem + _SHEET_ENDING)
        if sheets and result.before:
            _write_sheet(sheet, result)
        elif force and read_origin(sheet) == _SHEET_ORIGIN and not is_among(sheet, originals):
            sheet.unlink()  # It shows an earlier run's faces.
        return {"faces": _faces(faces, result) if finder or faces else None}

    def clip(source: Path, target: Path) -> dict[str, Any]:
        more: dict[str, Any] = {"notify": say, "progress": run.report, **options}
        is_lossless = target.suffix.lower() == ".mkv"
        return {"frames": photo.restore_clip(model, source, target, lossless=is_lossless, **more)}

    def read(source: Source) -> Any:
        if source in films:
            return source.path
        if source.path.suffix.lower() not in CLIP_SUFFIXES:
            return source.read(say)
        cause = _FOR_STILLS if wants_stills else 'pip install ".[video]"'
        say(f"Passed over the clip {source.path}: {cause}.")
        return None

    with run.job(1) as job:
        for ((source, item),) in job.batches(read):
            paths, work = targets[source], clip if source in films else still
            try:
                made = work(item, *paths)
            except FILE_ERRORS as error:
                job.fail(source, error)
                continue
            record = {"file": str(source.path), "out": str(paths[0])} | made
            print(json.dumps(record) if as_json else _line(record), flush=True)
            done += 1
    run.finish(done)


def _first_and_others(sources: Sequence[Source]) -> tuple[list[Source], list[Picture]]:
    """Return a burst's first shot as the one source, and the pictures of the others."""
    shots = only_images(sources, say)
    check_burst(read_picture(shots[0].path).shape, len(shots))
    return shots[:1], [picture for shot in shots[1:] if (picture := shot.read(say))]


def _is_film(source: Source, *, can_be: bool) -> bool:
    """Where clips cannot be done, an animation is a still, and only a named clip is an error."""
    if source.path.suffix.lower() in CLIP_SUFFIXES:
        return can_be or source.required
    return can_be and is_animated(source.path)


def _one_file(
    sources: Sequence[Source], out: Path, kind: str | None, *, lossless: bool, is_film: bool
) -> dict[Source, list[Path]]:
    """Return the only source with its output, refusing a name that belies what it would hold."""
    if len(sources) > 1:
        raise ValueError(f"{out} is one file, but there are {len(sources)} inputs; name a folder")
    (source,), suffix = sources, out.suffix.lower()
    if kind and _SUFFIXES[kind.lower()] != _SUFFIXES.get(suffix[1:]):
        raise ValueError(f"{out} is not a name for {kind}; change it, or leave out --format")
    if lossless and suffix not in (".mkv", ".png", *tiff.SUFFIXES):
        raise ValueError(f"{out} cannot be lossless; name a .mkv, .png or .tif file")
    if (suffix in _CLIP_SUFFIXES) != is_film:
        fitting = ".mp4 or .mkv" if is_film else _STILLS.replace("and", "or")
        raise ValueError(f"{source.path} cannot become {out}; name a {fitting} file")
    return {source: [out]}


def _detector(
    weights: Path | None, confidence: float, *, is_optional: bool
) -> photo.Detector | None:
    """Return the detector, or None if there is none and the work can go on without."""
    try:
        return photo.Detector(weights, confidence=confidence)
    except ValueError as error:
        if not is_optional:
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
    if "frames" in record:
        return printable(f"{record['file']}: {record['frames']} frames restored: {record['out']}")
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
    """Show every face twice, bicubic on the left."""
    pairs = [np.hstack(pair) for pair in zip(result.before, result.after, strict=True)]
    sheet = contact_sheet(pairs, _SHEET_PAIRS_ACROSS, like=result.picture)
    write_picture(path, sheet, origin=_SHEET_ORIGIN)
