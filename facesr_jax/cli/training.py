"""The commands that train: `fit` and `tune`."""

import inspect
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import jax
from typer import Option

from facesr_jax import training
from facesr_jax.cli import options as o
from facesr_jax.cli.console import say
from facesr_jax.cli.faces import find_faces, is_in_place, write_model
from facesr_jax.cli.hosts import on_hosts
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.training_runs import guarded_run, has_finished, origin_of, run_on_faces
from facesr_jax.io.configs import errors_naming, is_recipe, load_config, read_tables
from facesr_jax.jobs import Hosts, check_apart, protect, sole_writer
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
        origin = origin_of(command, chosen.as_table())
        if resume and has_finished(out, origin):
            return
        protect([out], list(filter(None, inputs)), replace=force)
        begun = load_model(start, types) if start else None
        aligning: dict[str, Any] = {"align": align, "eyes_file": eyes_file, "detector": detector}
        found = find_faces(faces, labels, shape, colour=not grey, **aligning)
        with run_on_faces(
            found, out, inputs, low, log, grey=grey, resume=resume, force=force
        ) as options:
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


def _fit_recipe(tables: dict[str, Any], command: dict[str, Any]) -> None:
    """Train a model like the built-in one."""
    hosts, data, out, start = (command[name] for name in ("hosts", "faces", "out", "start"))
    for name, usual in inspect.signature(fit).parameters.items():
        if name in command and name not in _FOR_RECIPES and command[name] != usual.default:
            flag = {"kind": "degradation", "plugins": "plugin"}.get(name, name.replace("_", "-"))
            raise ValueError(f"a recipe cuts and damages its own crops; leave out --{flag}")
    with errors_naming(command["config"]):
        recipe = Recipe.of(tables, o.parse_assignments(command["settings"] or []))
    with sole_writer(out, say) if hosts.index == 0 else nullcontext():
        origin = origin_of(command, tables)
        if command["resume"] and has_finished(out, origin):
            return
        arguments, begun = recipe.arguments(data), load_model(start, []) if start else None
        inputs = [Path(command["config"]), start, *(y for x in arguments["sets"] for y in x.files)]
        guards = {name: command[name] for name in ("log", "resume", "force")}
        with guarded_run(out, inputs, **guards) as options:
            hosts.gather(None)
            key = jax.random.key(command["seed"])
            model = training.fit_restorer(key, start=begun, peers=hosts, **arguments, **options)
            if hosts.index == 0:
                write_model(model, out, origin)
            hosts.gather(None)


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
        origin = origin_of(command)
        if resume and has_finished(out, origin):
            return
        model, begun = load_model(model_file, types), load_model(start, types) if start else None
        found = find_faces(faces, labels, o.parse_size(size), colour=not grey)
        check_apart([model_file, *filter(None, [log])])
        inputs = [start, *map(Path, plugins or [])]
        in_place = is_in_place(out, model_file)
        with run_on_faces(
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
