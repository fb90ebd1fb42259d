"""The `hallucinate` command."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from typer import Option

from facesr_jax import pipeline
from facesr_jax.cli import options as o
from facesr_jax.cli.console import say
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.streaming import Run, default_batch_size, join_hosts, list_inputs, read_input
from facesr_jax.io.faces import stacked
from facesr_jax.io.folders import Source
from facesr_jax.io.images import read_origin, write_picture
from facesr_jax.io.models import fingerprint
from facesr_jax.io.picture import Picture
from facesr_jax.jobs.outputs import plan_outputs, protect
from facesr_jax.jobs.resume import Resumption
from facesr_jax.jobs.stream import Job
from facesr_jax.kernels import across_devices, replicate
from facesr_jax.model import Model
from facesr_jax.ops.colour import LUMA_WEIGHTS
from facesr_jax.tiles import sharpened_crops

# An expected error of 32 grey levels is drawn as white.
_UNCERTAINTY_GAIN = 8
_UNCERTAINTY_ENDING = ".uncertainty.png"
_CROPS = 100


def hallucinate(
    out: o.OutFolder,
    inputs: o.Inputs = None,
    model_file: o.OptionalModel = None,
    uncertainty: Annotated[
        bool,
        Option("--uncertainty", help="Also write NAME.uncertainty.png: brighter is more guessed."),
    ] = False,
    plugins: o.Plugins = None,
    force: o.Force = False,
    resume: o.Resume = False,
    files_from: o.FilesFrom = None,
    batch_size: o.BatchSize = None,
    failures: o.Failures = None,
    distributed: o.Distributed = False,
    coordinator: o.Coordinator = None,
    processes: o.Processes = None,
    process_id: o.ProcessId = None,
) -> None:
    """Turn tiny face crops into sharp ones."""
    hosts = join_hosts(distributed, coordinator, processes, process_id)
    model = load_model(model_file, plugin_types(plugins))
    sources = list_inputs(inputs, files_from, out)
    targets = plan_outputs(sources, out, (".png", _UNCERTAINTY_ENDING)[: 1 + uncertainty])
    originals = [source.path for source in sources]
    own = [path for source in hosts.share(sources) for path in targets[source]]
    protect(own, originals, replace=force or resume)
    run = Run("Hallucinating", sources, hosts, failures)
    run.protect_failures_file(model_file, files_from, outputs=targets.values())
    resumption = Resumption(fingerprint(model), resume, force)
    model, skipped, written = replicate(model), resumption.done, 0
    remove_old_map = _map_remover(targets) if force and not uncertainty else None

    def read(source: Source) -> tuple[Picture, str] | None:
        stamp = resumption.pending(source, {path: read_origin(path) for path in targets[source]})
        if stamp is None:
            return None
        picture = read_input(source, model)
        return None if picture is None else (picture, stamp)

    def write(paths: list[Path], picture: Picture, stamp: str, images: Sequence[Any]) -> None:
        sharp = _with_result(picture, images[0])
        if remove_old_map:
            remove_old_map(paths[0])
        write_picture(paths[0], sharp, origin=stamp)
        if uncertainty:
            guessed = Picture(_UNCERTAINTY_GAIN * images[1], dpi=sharp.dpi)
            write_picture(paths[1], guessed, origin=stamp)

    with run.job(batch_size or (default_batch_size(model) if model.shape else _CROPS)) as job:
        for batch in job.batches(read):
            pixels = [x.shown if model.colour else x.grey for _, (x, _) in batch]
            waiting = dict(enumerate(batch))
            try:
                for row, images in _results(model, pixels, job, with_uncertainty=uncertainty):
                    source, item = waiting.pop(row)
                    job.write(source, partial(write, targets[source], *item, images))
            except ValueError as error:
                for source, _ in waiting.values():
                    job.fail(source, error)
            written += len(batch) - len(waiting)
    if not run.failures and (written or skipped):
        say(
            f"Wrote {written} to {out}." + (f" {len(skipped)} were done already." if resume else "")
        )
    run.finish(written + len(skipped))


def _map_remover(targets: dict[Source, list[Path]]) -> Callable[[Path], None]:
    """Return a function that removes the uncertainty map of a picture about to be replaced."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    inputs = {identity(source.path) for source in targets if os.path.exists(source.path)}
    outputs = {str(paths[0]).casefold() for paths in targets.values()}

    def remove(picture: Path) -> None:
        old = picture.with_name(picture.name.removesuffix(".png") + _UNCERTAINTY_ENDING)
        # A map carries the same origin as the picture that it was written with.
        is_ours = (stamp := read_origin(old)) is not None and stamp == read_origin(picture)
        if is_ours and str(old).casefold() not in outputs and identity(old) not in inputs:
            old.unlink()

    return remove


def _results(
    model: Model, pixels: list[np.ndarray], job: Job, *, with_uncertainty: bool
) -> Iterator[tuple[int, Sequence[np.ndarray]]]:
    """Yield each input's place in its batch, with its result and perhaps its uncertainty."""
    if model.shape is None:
        yield from sharpened_crops(model, pixels)
        return
    low = stacked(job.padded(pixels), colour=model.colour)
    results = across_devices(_with_uncertainty if with_uncertainty else _plain, model, low)
    yield from enumerate(list(zip(*results, strict=True))[: len(pixels)])


def _plain(model: Model, low: jax.Array) -> list[jax.Array]:
    return [pipeline.sharpened(model, low, None, model.colour)]


def _with_uncertainty(model: Model, low: jax.Array) -> list[jax.Array]:
    explanation = pipeline.explained(model, low, None, model.colour)
    return [explanation.image, explanation.uncertainty]


def _with_result(picture: Picture, image: np.ndarray) -> Picture:
    if image.ndim == picture.pixels.ndim == 3:
        return picture.with_colour(image)
    return picture.with_luma(image if image.ndim == 2 else image @ LUMA_WEIGHTS)
