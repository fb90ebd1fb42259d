"""The commands that change, describe and export model files."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from facesr_jax import pipeline, recognition
from facesr_jax.checks import size_text
from facesr_jax.cli import options as o
from facesr_jax.cli.console import print_table, printable, say
from facesr_jax.cli.faces import find_faces, grouping_text, is_in_place, write_model
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.io.configs import Config
from facesr_jax.io.files import whole_file
from facesr_jax.io.names import composed
from facesr_jax.jobs.outputs import protect, sole_writer
from facesr_jax.model import Model
from facesr_jax.recognition.calibration import why_uncalibrated
from facesr_jax.recognition.naming import can_recognize
from facesr_jax.settings import inner_parts, setting_kinds, setting_values
from facesr_jax.stages.arrays import named_leaves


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
    align: o.Align = False,
    eyes_file: o.EyesFile = None,
    detector: o.Detector = None,
    plugins: o.Plugins = None,
    force: o.Force = False,
) -> None:
    """Add people or photographs to a model, or take people out, and recalibrate."""
    if faces is None and not remove and false_accepts is None:
        raise ValueError("there is nothing to do; name a folder of faces, or pass --remove NAME")
    with sole_writer(out, say):
        model, found = load_model(model_file, plugin_types(plugins)), None
        if faces is not None:
            shape = o.parse_size(size) or (model.shape if align or eyes_file or detector else None)
            aligning: dict[str, Any] = {
                "align": align,
                "eyes_file": eyes_file,
                "detector": detector,
            }
            found = find_faces(
                faces, labels, shape, colour=False, known=model.identities, **aligning
            )
        inputs = [source.path for source in (found.sources if found else ())]
        in_place = is_in_place(out, model_file)
        protect([out], [*inputs, *filter(None, [eyes_file, detector])], replace=force or in_place)
        is_shared = in_place and out.stat().st_nlink > 1
        if remove:
            model = _remove(model, [composed(name) for name in remove])
        if found is not None:
            if found.labels is None:
                raise ValueError(
                    f"{faces} names no one; use a sub-folder for each person, or --labels stem"
                )
            images = np.stack([found.images[row] for row in range(len(found.images))])
            say(grouping_text(found))
            model = recognition.enroll(model, images, found.labels, files=found.files)
        if false_accepts is not None:
            model = recognition.calibrate(model, false_accepts=false_accepts)
        write_model(model, out)
        if is_shared:
            say(f"The other hard links to {out} keep the old model.")


def info(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A model file.")],
    as_json: o.Json = False,
    plugins: o.Plugins = None,
) -> None:
    """Describe a model."""
    model = load_model(model_file, plugin_types(plugins))
    recogniser = model.recogniser
    if as_json:
        about = {n: getattr(model, n) for n in ("input_shape", "shape", "colour", "identities")}
        print(json.dumps(about | Config(model.degradation, model.parts[1:]).as_table()))
        return
    sizes = [size_text(x) if x else "any size" for x in (model.input_shape, model.shape)]
    print(f"Turns {sizes[0]} into {sizes[1]} (height x width){', in colour' * model.colour}.")
    people = ", ".join(model.identities) or "no labels"
    print(printable(f"{len(model.identities)} identities: {people}"))
    if len(recogniser.gallery):
        print(f"Holds {len(recogniser.gallery)} training faces.")
    if can_recognize(model):
        rate = recogniser.calibration.false_accepts
        print(why_uncalibrated(model) or f"Calibrated to name {rate:.1%} of strangers.")
    for pair in recogniser.calibration.conflicts:
        print(
            printable(f"Perhaps one person: {' and '.join(map(recogniser.gallery.caption, pair))}")
        )
    rows = []
    owned: list[Any] = [{}, *model.arrays, *recogniser.descriptions]
    for index, arrays in enumerate(owned):
        for path, part in inner_parts(model.parts[index]):
            entries = _entries(part, {} if path else named_leaves(arrays))
            for line, entry in enumerate(entries or [["", "", ""]]):
                rows.append(["" if line else f"{index} {type(part).__name__}", *entry])
    print_table(["Part", "Name", "Value", "Kind"], rows)


def _entries(part: Any, arrays: dict[str, Any]) -> list[list[str]]:
    kinds = setting_kinds(part) | dict.fromkeys(arrays, "array")
    return [
        [name, size_text(np.shape(value)) if kinds[name] == "array" else str(value), kinds[name]]
        for name, value in (setting_values(part) | arrays).items()
        if kinds[name] != "part"
    ]


def export(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A model file.")],
    out: Annotated[Path, Option(help="The file to write.")],
    platform: Annotated[
        list[str] | None, Option(help="cpu, cuda, rocm or tpu; by default this machine's.")
    ] = None,
    plugins: o.Plugins = None,
    force: o.Force = False,
) -> None:
    """Write a program that hallucinates with JAX alone, for any batch size."""
    with sole_writer(out, say):
        protect([out], [model_file], replace=force)
        program = pipeline.export(
            load_model(model_file, plugin_types(plugins)), platforms=platform
        ).serialize()
        with whole_file(out) as file:
            file.write(program)
    say(f"Wrote {out}.")


def _remove(model: Model, names: list[str]) -> Model:
    model = recognition.remove(model, *names)
    for name in names:
        trained = name in model.learned_from
        weights = "were trained on them; fit again to undo that" if trained else "never saw them"
        say(f"Removed the exemplars of {name}. Learned weights {weights}.")
    return model
