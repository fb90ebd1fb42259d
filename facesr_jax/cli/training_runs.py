"""What the commands that train share: they know a finished run, and guard a stopped one."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from facesr_jax.cli.console import progress_bars, say
from facesr_jax.cli.faces import grouping_text
from facesr_jax.io.faces import FaceFiles, Faces
from facesr_jax.io.files import hidden_beside, real_path
from facesr_jax.io.folders import IMAGE_SUFFIXES, InputFolder, find_sources
from facesr_jax.io.models import model_origin
from facesr_jax.jobs import check_apart, protect
from facesr_jax.training.supervision import Stopped

_FILES = ("faces", "low", "model_file", "start", "eyes_file", "detector")
_ABOUT_THE_RUN = ("hosts", "out", "log", "resume", "force", "config")


def origin_of(command: dict[str, Any], settings: Any = None) -> str:
    """Return a digest of a command's options, and of the names and sizes of its faces."""
    given = {name: x for name, x in command.items() if name not in _ABOUT_THE_RUN}
    given |= {name: real_path(x) for name, x in given.items() if name in _FILES and x}
    folders = list(filter(None, (given["faces"], given["low"])))
    files = [
        (source.key, source.path.stat().st_size)
        for source in find_sources(folders)
        if source.path.is_file() and source.path.suffix.lower() in IMAGE_SUFFIXES
    ]
    return hashlib.sha256(ascii([sorted(given.items()), settings, files]).encode()).hexdigest()[:32]


def has_finished(out: Path, origin: str) -> bool:
    """Return whether `out` is the result of this very command, and say so if it is."""
    if has := model_origin(out) == origin and not hidden_beside(out, ".checkpoint").exists():
        say(f"This run has finished already, and {out} is its result; nothing was changed.")
    return has


@contextmanager
def guarded_run(
    out: Path,
    inputs: Sequence[Path | None],
    log: Path | None,
    *,
    resume: bool,
    force: bool,
    in_place: bool = False,
) -> Iterator[dict[str, Any]]:
    """Guard a run's files and yield its options. Its checkpoint stays unless the block succeeds."""
    originals, checkpoint = list(filter(None, inputs)), hidden_beside(out, ".checkpoint")
    protect([out], originals, replace=force or in_place)
    if log:
        check_apart([out, checkpoint, log])
        protect([log], originals, replace=True)
    if checkpoint.exists() and not (resume or force):
        raise ValueError(
            f"a run for {out} was stopped; pass --resume to carry on, or --force to start anew"
        )
    with progress_bars() as report:
        try:
            yield {"log": log, "checkpoint": checkpoint, "resume": resume, "progress": report}
        except Stopped:
            say("Stopped, with all steps kept; repeat the command with --resume to carry on.")
            raise
    checkpoint.unlink(missing_ok=True)


@contextmanager
def run_on_faces(
    found: Faces,
    out: Path,
    inputs: Sequence[Path | None],
    low: Path | None,
    log: Path | None,
    *,
    grey: bool,
    **guards: bool,
) -> Iterator[dict[str, Any]]:
    """Return `guarded_run`, with the faces' labels and any real inputs among its options."""
    pairs = list(map(InputFolder(low).pair, found.sources)) if low else []
    originals = [*(source.path for source in (*found.sources, *pairs)), *inputs]
    with guarded_run(out, originals, log, **guards) as options:

        def progress(task: str, done: int, total: int) -> None:
            if task == "Reading faces" and done == total:
                say(grouping_text(found))
            options["progress"](task, done, total)

        lows = FaceFiles(pairs, colour=not grey, notify=say) if low else None
        yield options | {"labels": found.labels, "low": lows, "progress": progress}
