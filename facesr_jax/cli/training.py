"""The commands that train: `fit` and `tune`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from facesr_jax import training
from facesr_jax.cli import options as o
from facesr_jax.cli.faces import find_faces, is_in_place
from facesr_jax.cli.hosts import on_hosts
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.training_runs import Run, run_on_faces, train_model
from facesr_jax.io.configs import errors_naming, is_recipe, load_config, read_tables
from facesr_jax.jobs import Hosts, check_apart, protect
from facesr_jax.model import Model
from facesr_jax.recognition import check_rate
from facesr_jax.training.fitting import DEFAULT_CONFIG
from facesr_jax.training.recipes import Recipe
from facesr_jax.training.tuning import DEFAULT_STEPS, log_squared_error

Start = Annotated[Path | None, Option(metavar="MODEL", help="Begin from this model's networks.")]
Grey = Annotated[bool, Option("--grey", help="Learn from the faces' luma alone.")]
Log = Annotated[
    Path | None, Option(metavar="FILE", help="Append JSON lines: step, loss and held-out psnr.")
]
Resume = Annotated[bool, Option("--resume", help="Carry on from the checkpoint of a stopped run.")]

_FOR_RECIPES = ("faces", "out", "config", "settings", "start", "log", "resume", "seed", "force")


@on_hosts
def fit(
    hosts: Hosts,
    context: Context,
    faces: o.FacesFolder,
    out: o.OutModel,
    config: Annotated[
        str,
        Option(
            metavar="NAME|FILE",
            help="best, learned, scratch, local, mrf, sparse, huang, yang, "
            "backprojection, bicubic or a TOML file. "
            "builtin trains a restorer on whole photographs.",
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
    if is_recipe(tables := read_tables(config)):
        _fit_recipe(tables, command)
        return
    given = {f"0.{name}": x for name, x in o.degradation_changes(scale, kind, noise).items()}
    types, shape = plugin_types(plugins), o.parse_size(size)
    chosen = load_config(config, stages=types)
    chosen = chosen.replace(**given | o.parse_assignments(settings or []))
    check_rate(false_accepts)
    if low and (align or eyes_file or detector or shape):
        raise ValueError(
            "--low pairs faces as they are; leave out --size and the options that align"
        )
    inputs = [Path(config), eyes_file, detector, start, *map(Path, plugins or [])]

    def prepare() -> Run:
        protect([out], list(filter(None, inputs)), replace=force)  # before the long search
        begun = load_model(start, types) if start else None
        aligning: dict[str, Any] = {"align": align, "eyes_file": eyes_file, "detector": detector}
        found = find_faces(faces, labels, shape, colour=not grey, **aligning)

        def run(key: Any, images: Any, **options: Any) -> Model:
            options |= {"start": begun, "files": found.files, "false_accepts": false_accepts}
            return training.fit(key, chosen, images, peers=hosts, **options)

        return run_on_faces(run, found, low, inputs, grey=grey)

    train_model(command, chosen.as_table(), prepare)


def _fit_recipe(tables: dict[str, Any], command: dict[str, Any]) -> None:
    """Train a model like the built-in one."""
    config, start = command["config"], command["start"]
    for option in command["context"].command.params:
        if option.name not in _FOR_RECIPES and (
            command.get(option.name, option.default) != option.default
        ):
            raise ValueError(f"a recipe cuts and damages its own crops; leave out {option.opts[0]}")
    with errors_naming(config):
        recipe = Recipe.of(tables, o.parse_assignments(command["settings"] or []))

    def prepare() -> Run:
        arguments = recipe.arguments(command["faces"])
        begun = load_model(start, []) if start else None
        train = partial(training.fit_restorer, start=begun, peers=command["hosts"], **arguments)
        return Run(train, [Path(config), start, *(y for x in arguments["sets"] for y in x.files)])

    train_model(command, tables, prepare)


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

    def prepare() -> Run:
        model, begun = load_model(model_file, types), load_model(start, types) if start else None
        found = find_faces(faces, labels, o.parse_size(size), colour=not grey)
        check_apart([model_file, *filter(None, [log])])

        def run(key: Any, images: Any, **options: Any) -> Model:
            options |= {"start": begun, "train": names, "steps": steps, "batch_size": batch_size}
            return training.tune(key, model, images, loss=loss, **options)

        ready = run_on_faces(run, found, low, [start, *map(Path, plugins or [])], grey=grey)
        return ready._replace(in_place=is_in_place(out, model_file))

    train_model(command, None, prepare)
