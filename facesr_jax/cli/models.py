"""The commands that make, change and describe model files."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import jax
from typer import Argument, Option

from facesr_jax import enrolment, exporting, fitting, tuning
from facesr_jax.checks import size_text
from facesr_jax.cli import options as o
from facesr_jax.cli.console import print_table, printable, progress_bars, say
from facesr_jax.cli.recognize import calibration_note
from facesr_jax.io.configs import Config, load_config, parse_assignments
from facesr_jax.io.files import real_path, whole_file
from facesr_jax.io.folders import Faces, label_sources, load_faces
from facesr_jax.io.models import load, save
from facesr_jax.io.names import composed
from facesr_jax.io.outputs import protect, sole_writer
from facesr_jax.model import Model
from facesr_jax.photo.folders import load_aligned_faces
from facesr_jax.recognition import calibrate, check_rate
from facesr_jax.settings import setting_kinds, setting_values

Align = Annotated[bool, Option("--align", help="Find and align the face in each photograph.")]
EyesFile = Annotated[
    Path | None,
    Option(metavar="CSV", help="Align by these pupils: file,left_x,left_y,right_x,right_y."),
]


def fit(
    faces: o.FacesFolder,
    out: o.OutModel,
    config: Annotated[
        str,
        Option(
            metavar="NAME|FILE",
            help="best, learned, local, mrf, sparse, huang, yang, "
            "backprojection, bicubic or a TOML file.",
        ),
    ] = fitting.DEFAULT_CONFIG,
    scale: o.Scale = None,
    kind: o.Kind = None,
    noise: o.Noise = None,
    labels: o.Labels = "auto",
    size: o.Size = None,
    settings: o.Settings = None,
    false_accepts: Annotated[
        float, Option(help="The share of strangers that may be named.")
    ] = 0.05,
    align: Align = False,
    eyes_file: EyesFile = None,
    detector: o.Detector = None,
    seed: o.Seed = 0,
    force: o.Force = False,
) -> None:
    """Fit a model to a folder of sharp faces."""
    given = {f"Degradation.{n}": v for n, v in o.degradation_changes(scale, kind, noise).items()}
    chosen = load_config(config).replace(**given | parse_assignments(settings or []))
    check_rate(false_accepts)
    with sole_writer(out, say):
        protect([out], [Path(config), eyes_file or faces, detector or faces], replace=force)
        found = _read_faces(faces, labels, o.parse_size(size), align, eyes_file, detector)
        protect([out], [source.path for source in found.sources], replace=force)
        _tell_grouping(found)
        with progress_bars() as report:
            model = fitting.fit(
                jax.random.key(seed),
                chosen,
                found.images,
                labels=found.labels,
                false_accepts=false_accepts,
                progress=report,
            )
        _write(model, out)


def tune(
    faces: o.FacesFolder,
    model_file: o.ModelFile,
    out: o.OutModel,
    train: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A traced setting or array; by default all but exemplars."),
    ] = None,
    steps: Annotated[int, Option(help="Gradient steps.")] = tuning.DEFAULT_STEPS,
    batch_size: Annotated[int, Option(max=4096, help="Faces in each step.")] = 4,
    labels: o.Labels = "auto",
    size: o.Size = None,
    seed: o.Seed = 0,
    force: o.Force = False,
) -> None:
    """Train a model's settings and arrays end to end."""
    with sole_writer(out, say):
        model = load(model_file)
        found = load_faces(faces, labels=labels, size=o.parse_size(size), notify=say)
        _protect_update(out, model_file, found, force)
        names = [name.strip() for text in train for name in text.split(",")] if train else None
        with progress_bars() as report:
            tuned = tuning.tune(
                jax.random.key(seed),
                model,
                found.images,
                labels=found.labels,
                train=names,
                steps=steps,
                batch_size=batch_size,
                progress=report,
            )
        if tuned.arrays is model.arrays:
            say("No step did better on the held-out people, so the model is unchanged.")
        _write(tuned, out)


def enroll(
    model_file: o.ModelFile,
    out: o.OutModel,
    faces: Annotated[
        Path | None, Argument(metavar="FACES", help="A folder of faces to add.")
    ] = None,
    remove: Annotated[
        list[str] | None, Option(metavar="NAME", help="A person to take out.")
    ] = None,
    false_accepts: Annotated[
        float | None, Option(help="A new share of strangers that may be named.")
    ] = None,
    labels: o.Labels = "auto",
    size: o.Size = None,
    align: Align = False,
    eyes_file: EyesFile = None,
    detector: o.Detector = None,
    force: o.Force = False,
) -> None:
    """Add people or photographs to a model, or take people out, and recalibrate."""
    if faces is None and not remove and false_accepts is None:
        raise ValueError("there is nothing to do; name a folder of faces, or pass --remove NAME")
    with sole_writer(out, say):
        model, found = load(model_file), None
        if faces is not None:
            shape = o.parse_size(size) or (model.shape if align or eyes_file else None)
            found = _read_faces(faces, labels, shape, align, eyes_file, detector)
        _protect_update(out, model_file, found, force, eyes_file, detector)
        is_shared = _is_in_place(out, model_file) and out.stat().st_nlink > 1
        if remove:
            model = _remove(model, [composed(name) for name in remove])
        if found is not None:
            names = label_sources(found.sources, labels, known=model.identities)
            if names is None:
                raise ValueError(
                    f"{faces} names no one; use a sub-folder for each person, or --labels stem"
                )
            _tell_grouping(found._replace(labels=names))
            model = enrolment.enroll(model, found.images, names)
        _write(
            model if false_accepts is None else calibrate(model, false_accepts=false_accepts), out
        )
        if is_shared:
            say(f"The other hard links to {out} keep the old model.")


def info(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A model file.")],
    as_json: o.Json = False,
) -> None:
    """Describe a model."""
    model = load(model_file)
    if as_json:
        about = {name: getattr(model, name) for name in ("input_shape", "shape", "identities")}
        print(json.dumps(about | Config(model.degradation, model.stages).as_table()))
        return
    sizes = [
        size_text(shape) if shape else "any size" for shape in (model.input_shape, model.shape)
    ]
    print(f"Turns {sizes[0]} into {sizes[1]} (height x width).")
    print(
        printable(
            f"{len(model.identities)} identities: {', '.join(model.identities) or 'no labels'}"
        )
    )
    if len(model.gallery):
        print(f"Holds {len(model.gallery)} training faces.")
    if model.voter is not None and model.identities:
        print(
            calibration_note(model) or f"Calibrated to name {model.false_accepts:.1%} of strangers."
        )
    rows = []
    parts = zip((model.degradation, *model.stages), ({}, *model.arrays), strict=True)
    for index, (part, arrays) in enumerate(parts):
        kinds = setting_kinds(part)
        entries = [[name, str(value), kinds[name]] for name, value in setting_values(part).items()]
        entries += [[name, size_text(array.shape), "array"] for name, array in arrays.items()]
        for line, entry in enumerate(entries or [["", "", ""]]):
            rows.append(["" if line else f"{index} {type(part).__name__}", *entry])
    print_table(["Part", "Name", "Value", "Kind"], rows)


def export(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A model file.")],
    out: Annotated[Path, Option(help="The file to write.")],
    platform: Annotated[
        list[str] | None, Option(help="cpu, cuda, rocm or tpu; by default this machine's.")
    ] = None,
    force: o.Force = False,
) -> None:
    """Write a program that hallucinates with JAX alone, for any batch size."""
    with sole_writer(out, say):
        protect([out], [model_file], replace=force)
        program = exporting.export(load(model_file), platforms=platform).serialize()
        with whole_file(out) as file:
            file.write(program)
    say(f"Wrote {out}.")


def _read_faces(
    folder: Path,
    labels: str,
    size: tuple[int, int] | None,
    align: bool,
    eyes_file: Path | None,
    detector: Path | None,
) -> Faces:
    if align or eyes_file or detector:
        return load_aligned_faces(
            folder, labels=labels, size=size, eyes_file=eyes_file, detector=detector, notify=say
        )
    return load_faces(folder, labels=labels, size=size, notify=say)


def _tell_grouping(faces: Faces) -> None:
    read = f"Read {len(faces.images)} faces of {size_text(faces.images.shape[1:])}"
    if faces.labels is None:
        say(f"{read}, with no labels.")
        return
    counts = Counter(faces.labels)
    listed = ", ".join(f"{name} ({count})" for name, count in counts.most_common(20))
    say(f"{read}, with {len(counts)} identities: {listed}{', ...' if len(counts) > 20 else ''}")


def _remove(model: Model, names: list[str]) -> Model:
    model = enrolment.remove(model, *names)
    for name in names:
        trained = name in model.learned_from
        weights = "were trained on them; fit again to undo that" if trained else "never saw them"
        say(f"Removed the exemplars of {name}. Learned weights {weights}.")
    return model


def _is_in_place(out: Path, model_file: Path) -> bool:
    # Another hard link is the same file now, but writing to it would leave the model as it is.
    return real_path(out) == real_path(model_file)


def _protect_update(
    out: Path, model_file: Path, faces: Faces | None, force: bool, *others: Path | None
) -> None:
    inputs = [*(source.path for source in (faces.sources if faces else ())), *filter(None, others)]
    protect([out], inputs, replace=force or _is_in_place(out, model_file))


def _write(model: Model, out: Path) -> None:
    save(model, out)
    if note := calibration_note(model):
        say(note)
    say(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
