"""The `enroll` command."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from facesr_jax import people, photo
from facesr_jax.cli import options as o
from facesr_jax.cli.console import progress_bars, say
from facesr_jax.cli.faces import (
    find_faces,
    grouping_text,
    identities_text,
    is_in_place,
    write_model,
)
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.io.files import check_replaceable
from facesr_jax.io.folders import find_sources, is_image
from facesr_jax.io.names import composed
from facesr_jax.jobs import protect, sole_writer
from facesr_jax.model import Model
from facesr_jax.progress import silent
from facesr_jax.recognition import check_rate


def enroll(
    out: o.OutModel,
    faces: Annotated[
        Path | None, Argument(metavar="FACES", help="A folder of faces or photographs to add.")
    ] = None,
    model_file: Annotated[
        Path | None, Option("--model", help="The model to change; by default a new roster.")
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
    """Start a roster from photographs, add people to a model, or take people out."""
    if faces is None and not remove and false_accepts is None:
        raise ValueError("there is nothing to do; name a folder of faces, or pass --remove NAME")
    if model_file is None and (remove or faces is None):
        raise ValueError("there is no one to change yet; name the model with --model")
    if false_accepts is not None:
        check_rate(false_accepts)
    with sole_writer(out, say):
        # A model may be kept among its photographs.
        inputs = [x.path for x in find_sources([faces] if faces else []) if is_image(x, silent)]
        in_place = model_file is not None and is_in_place(out, model_file)
        if model_file is None and out.exists() and not force:
            check_replaceable(out)
            raise ValueError(
                f"{out} exists already; to add these people to it, pass --model {out} too, or "
                "name another file for a new roster"
            )
        others = filter(None, [eyes_file, detector])
        protect([out], [*inputs, *others], replace=force or in_place)
        is_shared = in_place and out.stat().st_nlink > 1
        model = load_model(model_file, plugin_types(plugins))
        if remove:
            model = _remove(model, [composed(name) for name in remove])
        aligning: dict[str, Any] = {"eyes_file": eyes_file, "detector": detector}
        failures, before = list[str](), len(model.recogniser.gallery)
        if faces and model.is_local:
            if size:
                raise ValueError("a roster takes faces of any size; leave out --size")
            model = _with_photographs(model, faces, labels, failures, **aligning)
        elif faces:
            shape = o.parse_size(size) or (model.shape if align or eyes_file or detector else None)
            found = find_faces(
                faces, labels, shape, colour=False, known=model.identities, align=align, **aligning
            )
            if found.labels is None:
                raise ValueError(
                    f"{faces} names no one; use a sub-folder for each person, or --labels stem"
                )
            images = np.stack([found.images[row] for row in range(len(found.images))])
            say(grouping_text(found))
            model = people.enroll(model, images, found.labels, files=found.files)
        if faces:
            added = model.recogniser.gallery.names[before:]
            repeats = "No face was added: all are enrolled already."
            say(f"Enrolled {len(added)} faces, with {identities_text(added)}" if added else repeats)
        if false_accepts is not None:
            model = people.calibrate(model, false_accepts=false_accepts)
        write_model(model, out)
        if is_shared:
            say(f"The other hard links to {out} keep the old model.")
    if failures:
        raise ValueError(f"{len(failures)} files could not be read, and are not enrolled")


def _with_photographs(
    model: Model,
    folder: Path,
    labels: str,
    failures: list[str],
    eyes_file: Path | None,
    detector: Path | None,
) -> Model:
    def fail(message: str) -> None:
        failures.append(message)
        say(f"Error: {message}")

    finder = photo.Detector(detector) if detector else None
    with progress_bars() as report:
        options: dict[str, Any] = {"notify": say, "progress": report, "eyes_file": eyes_file}
        return photo.enroll(
            model, folder, labels=labels, detector=finder, on_failure=fail, **options
        )


def _remove(model: Model, names: list[str]) -> Model:
    model = people.remove(model, *names)
    for name in names:
        trained = name in model.learned_from
        weights = "were trained on them; fit again to undo that" if trained else "never saw them"
        say(f"Removed the {model.recogniser.keeps} of {name}. Learned weights {weights}.")
    return model
