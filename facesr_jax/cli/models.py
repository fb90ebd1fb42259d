"""The commands that describe and export model files."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from typer import Argument, Option

from facesr_jax import pipeline
from facesr_jax.checks import size_text
from facesr_jax.cli import options as o
from facesr_jax.cli.console import print_table, printable, say
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.io.configs import Config
from facesr_jax.io.files import whole_file
from facesr_jax.jobs import protect, sole_writer
from facesr_jax.settings import inner_parts, setting_kinds, setting_values
from facesr_jax.stages import named_leaves


def info(
    model_file: Annotated[
        Path | None, Argument(metavar="MODEL", help="A model file; by default the built-in one.")
    ] = None,
    as_json: o.Json = False,
    plugins: o.Plugins = None,
) -> None:
    """Describe a model, and the devices that JAX sees."""
    model = load_model(model_file, plugin_types(plugins))
    recogniser, has_pixels = model.recogniser, bool(model.recogniser.gallery.faces.size)
    devices = Counter(device.device_kind for device in jax.local_devices())
    if as_json:
        about = {n: getattr(model, n) for n in ("input_shape", "shape", "colour", "identities")}
        about |= {"faces": len(recogniser.gallery), "photographs": has_pixels, "devices": devices}
        print(json.dumps(about | Config(model.degradation, model.parts[1:]).as_table()))
        return
    sizes = [size_text(x) if x else "any size" for x in (model.input_shape, model.shape)]
    print(f"Turns {sizes[0]} into {sizes[1]} (height x width){', in colour' * model.colour}.")
    people = ", ".join(model.identities) or "no labels"
    print(printable(f"{len(model.identities)} identities: {people}"))
    if count := len(recogniser.gallery):
        lacking = "" if has_pixels else ", and no photograph"
        print(f"Holds the {recogniser.keeps} of {count} faces{lacking}.")
    if not recogniser.why_unable(model):
        rate = recogniser.calibration.false_accepts
        print(recogniser.why_uncalibrated(model) or f"Calibrated to name {rate:.1%} of strangers.")
    for pair in recogniser.calibration.conflicts:
        first, second = map(recogniser.gallery.caption, pair)
        print(printable(f"Perhaps one person: {first} and {second}"))
    print("Devices: " + ", ".join(f"{n} x {kind}" for kind, n in devices.items()))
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
        model = load_model(model_file, plugin_types(plugins))
        program = pipeline.export(model, platforms=platform).serialize()
        with whole_file(out) as file:
            file.write(program)
    say(f"Wrote {out}.")
