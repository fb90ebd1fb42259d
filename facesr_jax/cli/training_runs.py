"""What the commands that train share: they know a finished run, and guard a stopped one."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import jax

from facesr_jax.cli.console import progress_bars, say
from facesr_jax.cli.faces import grouping_text, write_model
from facesr_jax.io.faces import FaceFiles, Faces
from facesr_jax.io.files import hidden_beside, real_path
from facesr_jax.io.folders import IMAGE_SUFFIXES, InputFolder, find_sources
from facesr_jax.io.models import model_origin
from facesr_jax.jobs import Hosts, check_apart, protect, sole_writer
from facesr_jax.model import Model
from facesr_jax.progress import Progress
from facesr_jax.training.supervision import Stopped

_FILES = ("faces", "low", "model_file", "start", "eyes_file", "detector")
_ABOUT_THE_RUN = ("hosts", "context", "out", "log", "resume", "force", "config")


class Run(NamedTuple):
    """A training that is ready to begin.

    Attributes:
        train: Takes a key, and `log`, `checkpoint`, `resume` and `progress`.
        inputs: The files that it reads, which no output may replace.
        in_place: Whether the output is meant to replace the model that it continues.
    """

    train: Callable[..., Model]
    inputs: Sequence[Path | None]
    in_place: bool = False


def run_on_faces(
    learn: Callable[..., Model],
    found: Faces,
    low: Path | None,
    inputs: Sequence[Path | None],
    *,
    grey: bool,
) -> Run:
    """Return the run of a `learn` that also takes the faces, their `labels` and any real `low`."""
    pairs = list(map(InputFolder(low).pair, found.sources)) if low else []
    lows = FaceFiles(pairs, colour=not grey, notify=say) if low else None

    def train(key: jax.Array, progress: Progress, **options: Any) -> Model:
        def report(task: str, done: int, total: int) -> None:
            if task == "Reading faces" and done == total:
                say(grouping_text(found))
            progress(task, done, total)

        return learn(key, found.images, labels=found.labels, low=lows, progress=report, **options)

    return Run(train, [*(source.path for source in (*found.sources, *pairs)), *inputs])


def train_model(command: dict[str, Any], settings: Any, prepare: Callable[[], Run]) -> None:
    """Do a run and write its model, unless it has finished. A stopped one keeps its checkpoint."""
    out, log, resume, force = (command[name] for name in ("out", "log", "resume", "force"))
    hosts, checkpoint = command.get("hosts") or Hosts(), hidden_beside(out, ".checkpoint")
    with sole_writer(out, say) if hosts.index == 0 else nullcontext():
        origin = _origin(command, settings)
        if resume and model_origin(out) == origin and not checkpoint.exists():
            say(f"This run has finished already, and {out} is its result; nothing was changed.")
            return
        run = prepare()
        inputs = list(filter(None, run.inputs))
        protect([out], inputs, replace=force or run.in_place)
        if log:
            check_apart([out, checkpoint, log])
            protect([log], inputs, replace=True)
        if checkpoint.exists() and not (resume or force):
            raise ValueError(
                f"a run for {out} was stopped; pass --resume to carry on, or --force to start anew"
            )
        hosts.gather(None)  # No host is to find what a quicker one has begun to write.
        key = jax.random.key(command["seed"])
        with progress_bars() as shown:
            try:
                model = run.train(
                    key, log=log, checkpoint=checkpoint, resume=resume, progress=shown
                )
            except Stopped:
                say("Stopped, with all steps kept; repeat the command with --resume to carry on.")
                raise
        if hosts.index == 0:
            write_model(model, out, origin)
        hosts.gather(None)  # The checkpoint stays until the model is written.
        checkpoint.unlink(missing_ok=True)


def _origin(command: dict[str, Any], settings: Any) -> str:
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
