"""The commands that train: `fit` and `tune`."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import jax
from typer import Option

from facesr_jax import training
from facesr_jax.cli import options as o
from facesr_jax.cli.console import progress_bars, say
from facesr_jax.cli.faces import find_faces, grouping_text, is_in_place, write_model
from facesr_jax.cli.hosts import on_hosts
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.io.configs import load_config
from facesr_jax.io.faces import FaceFiles, Faces
from facesr_jax.io.files import hidden_beside, real_path
from facesr_jax.io.folders import IMAGE_SUFFIXES, InputFolder, find_sources
from facesr_jax.io.models import model_origin
from facesr_jax.jobs import Hosts, check_apart, protect, sole_writer
from facesr_jax.recognition import check_rate
from facesr_jax.training.fitting import DEFAULT_CONFIG
from facesr_jax.training.supervision import Stopped
from facesr_jax.training.tuning import DEFAULT_STEPS, log_squared_error

Start = Annotated[Path | None, Option(metavar="MODEL", help="Begin from this model's networks.")]
Grey = Annotated[bool, Option("--grey", help="Learn from the faces' luma alone.")]
Log = Annotated[
    Path | None, Option(metavar="FILE", help="Append JSON lines: step, loss and held-out psnr.")
]
Resume = Annotated[bool, Option("--resume", help="Carry on from the checkpoint of a stopped run.")]

_FILES = ("faces", "low", "model_file", "start", "eyes_file", "detector")
_ABOUT_THE_RUN = ("hosts", "out", "log", "resume", "force", "config")


@on_hosts
def fit(
    hosts: Hosts,
    faces: o.FacesFolder,
    out: o.OutModel,
    config: Annotated[
        str,
        Option(
            metavar="NAME|FILE",
            help="best, learned, scratch, local, mrf, sparse, huang, yang, "
            "backprojection, bicubic or a TOML file.",
        ),
    ] = DEFAULT_CONFIG,
    scale: o.Scale = None,
    kind: o.Kind = None,
    noise: o.Noise = None,
    labels: o.Labels = "auto",
    size: o.Size = None,
    settings: o.Settings = None,
    false_accepts: Annotated[
        float, Option(help="The share of strangers that may be named.")
    ] = 0.05,
    align: o.Align = False,
    eyes_file: o.EyesFile = None,
    detector: o.Detector = None,
    low: o.LowFolder = None,
    start: Start = None,
    grey: Grey = False,
    log: Log = None,
    resume: Resume = False,
    plugins: o.Plugins = None,
    seed: o.Seed = 0,
    force: o.Force = False,
) -> None:
    """Fit a model to a folder of sharp faces."""
    command = dict(locals())
    given = {f"0.{name}": x for name, x in o.degradation_changes(scale, kind, noise).items()}
    types, shape = plugin_types(plugins), o.parse_size(size)
    chosen = load_config(config, stages=types).replace(
        **given | o.parse_assignments(settings or [])
    )
    check_rate(false_accepts)
    if low and (align or eyes_file or detector or shape):
        raise ValueError(
            "--low pairs faces as they are; leave out --size and the options that align"
        )
    inputs = [Path(config), eyes_file, detector, start, *map(Path, plugins or [])]
    with sole_writer(out, say) if hosts.index == 0 else nullcontext():
        origin = _origin(command, chosen.as_table())
        if resume and _has_finished(out, origin):
            return
        protect([out], list(filter(None, inputs)), replace=force)
        begun = load_model(start, types) if start else None
        aligning: dict[str, Any] = {"align": align, "eyes_file": eyes_file, "detector": detector}
        found = find_faces(faces, labels, shape, colour=not grey, **aligning)
        with _run(found, out, inputs, low, log, grey=grey, resume=resume, force=force) as options:
            hosts.gather(None)  # No host is to find what a quicker one has begun to write.
            model = training.fit(
                jax.random.key(seed),
                chosen,
                found.images,
                start=begun,
                files=found.files,
                false_accepts=false_accepts,
                peers=hosts,
                **options,
            )
            if hosts.index == 0:
                write_model(model, out, origin)
            hosts.gather(None)  # The checkpoint stays until the model is written.


def tune(
    faces: o.FacesFolder,
    model_file: o.ModelFile,
    out: o.OutModel,
    train: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A traced setting or array; by default all but exemplars."),
    ] = None,
    steps: Annotated[int, Option(help="Gradient steps.")] = DEFAULT_STEPS,
    batch_size: Annotated[int, Option(max=4096, help="Faces in each step.")] = 8,
    identity: Annotated[
        float,
        Option(metavar="WEIGHT", min=0, help="Also keep results near their truth's identity."),
    ] = 0,
    labels: o.Labels = "auto",
    size: o.Size = None,
    low: o.LowFolder = None,
    start: Start = None,
    grey: Grey = False,
    log: Log = None,
    resume: Resume = False,
    plugins: o.Plugins = None,
    seed: o.Seed = 0,
    force: o.Force = False,
) -> None:
    """Train a model's settings and arrays end to end."""
    command = dict(locals())
    if low and size:
        raise ValueError("--low pairs faces as they are; leave out --size")
    types = plugin_types(plugins)
    loss = training.identity_loss(identity) if identity else log_squared_error
    names = [name.strip() for text in train for name in text.split(",")] if train else None
    with sole_writer(out, say):
        origin = _origin(command)
        if resume and _has_finished(out, origin):
            return
        model, begun = load_model(model_file, types), load_model(start, types) if start else None
        found = find_faces(faces, labels, o.parse_size(size), colour=not grey)
        check_apart([model_file, *filter(None, [log])])
        inputs = [start, *map(Path, plugins or [])]
        in_place = is_in_place(out, model_file)
        with _run(
            found, out, inputs, low, log, grey=grey, resume=resume, force=force, in_place=in_place
        ) as options:
            tuned = training.tune(
                jax.random.key(seed),
                model,
                found.images,
                start=begun,
                train=names,
                steps=steps,
                batch_size=batch_size,
                loss=loss,
                **options,
            )
            write_model(tuned, out, origin)


def _origin(command: dict[str, Any], settings: Any = None) -> str:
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


def _has_finished(out: Path, origin: str) -> bool:
    if has := model_origin(out) == origin and not hidden_beside(out, ".checkpoint").exists():
        say(f"This run has finished already, and {out} is its result; nothing was changed.")
    return has


@contextmanager
def _run(
    found: Faces,
    out: Path,
    inputs: list[Path | None],
    low: Path | None,
    log: Path | None,
    *,
    grey: bool,
    resume: bool,
    force: bool,
    in_place: bool = False,
) -> Iterator[dict[str, Any]]:
    """Guard a run's files and yield its options. Its checkpoint stays unless the block succeeds."""
    pairs = list(map(InputFolder(low).pair, found.sources)) if low else []
    originals = [source.path for source in (*found.sources, *pairs)] + list(filter(None, inputs))
    checkpoint = hidden_beside(out, ".checkpoint")
    protect([out], originals, replace=force or in_place)
    if log:
        check_apart([out, checkpoint, log])
        protect([log], originals, replace=True)
    if checkpoint.exists() and not (resume or force):
        raise ValueError(
            f"a run for {out} was stopped; pass --resume to carry on, or --force to start anew"
        )

    with progress_bars() as report:

        def progress(task: str, done: int, total: int) -> None:
            if task == "Reading faces" and done == total:
                say(grouping_text(found))
            report(task, done, total)

        try:
            yield {
                "labels": found.labels,
                "low": FaceFiles(pairs, colour=not grey, notify=say) if low else None,
                "log": log,
                "checkpoint": checkpoint,
                "resume": resume,
                "progress": progress,
            }
        except Stopped:
            say("Stopped, with all steps kept; repeat the command with --resume to carry on.")
            raise
    checkpoint.unlink(missing_ok=True)
