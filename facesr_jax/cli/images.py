"""The commands that turn images into images: `hallucinate` and `degrade`."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
from typer import Option

from facesr_jax import pipeline
from facesr_jax.checks import size_text
from facesr_jax.cli import options as o
from facesr_jax.cli.console import say
from facesr_jax.cli.streaming import Run, default_batch_size, join_hosts, list_inputs, read_input
from facesr_jax.devices import across_devices, replicate
from facesr_jax.io.folders import Source, check_size, output_names
from facesr_jax.io.images import Picture, fit_to, read_origin, write_picture
from facesr_jax.io.jobs import origin
from facesr_jax.io.models import builtin_model, fingerprint, load
from facesr_jax.io.outputs import protect
from facesr_jax.io.picture import premultiply, unpremultiply
from facesr_jax.model import Model
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.patches import crop_to_multiple
from facesr_jax.settings import with_settings

# An expected error of 32 grey levels is drawn as white.
_UNCERTAINTY_GAIN = 8
_UNCERTAINTY_ENDING = ".uncertainty.png"


def plan_outputs(
    sources: Sequence[Source], out: Path, endings: Sequence[str] = (".png",)
) -> dict[Source, list[Path]]:
    """Return the files that each source is written to."""
    names = output_names(sources, endings)
    return {
        source: [out / f"{name}{ending}" for ending in endings]
        for source, name in zip(sources, names, strict=True)
    }


def hallucinate(
    out: o.OutFolder,
    inputs: o.Inputs = None,
    model_file: o.OptionalModel = None,
    uncertainty: Annotated[
        bool,
        Option("--uncertainty", help="Also write NAME.uncertainty.png: brighter is more guessed."),
    ] = False,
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
    model = load(model_file) if model_file else builtin_model()
    sources = list_inputs(inputs, files_from, out)
    targets = plan_outputs(sources, out, (".png", _UNCERTAINTY_ENDING)[: 1 + uncertainty])
    originals = [source.path for source in sources]
    own = [path for source in hosts.share(sources) for path in targets[source]]
    protect(own, originals, replace=force or resume)
    run = Run("Hallucinating", sources, hosts, failures)
    run.protect_failures_file(model_file, files_from, outputs=targets.values())
    recipe, model, skipped, written = fingerprint(model), replicate(model), [], 0
    remove_old_map = _map_remover(targets) if force and not uncertainty else None

    def read(source: Source) -> tuple[Picture, str] | None:
        stamp = origin(source, recipe)
        if resume:
            stale = [p for p in targets[source] if p.exists() and read_origin(p) != stamp]
            if stale and not force:
                raise ValueError(
                    f"{stale[0]} came from another model or input; add --force to redo it"
                )
            if not stale and all(path.exists() for path in targets[source]):
                skipped.append(source)
                return None
        picture = read_input(source, model)
        return None if picture is None else (picture, stamp)

    def write(paths: list[Path], picture: Picture, stamp: str, images: list[np.ndarray]) -> None:
        sharp = picture.with_luma(images[0])
        if remove_old_map:
            remove_old_map(paths[0])
        write_picture(paths[0], sharp, origin=stamp)
        if uncertainty:
            guessed = Picture(_UNCERTAINTY_GAIN * images[1], dpi=sharp.dpi)
            write_picture(paths[1], guessed, origin=stamp)

    size = batch_size if batch_size and model.shape else default_batch_size(model)
    with run.job(size) as job:
        for batch in job.batches(read):
            low = job.stack([picture.grey for _, (picture, _) in batch])
            try:
                results = across_devices(_with_uncertainty if uncertainty else _plain, model, low)
            except ValueError as error:
                for source, _ in batch:
                    job.fail(source, error)
                continue
            for row, (source, item) in enumerate(batch):
                job.write(source, partial(write, targets[source], *item, [r[row] for r in results]))
            written += len(batch)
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


def _plain(model: Model, low: jax.Array) -> list[jax.Array]:
    return _as_batches(pipeline.hallucinate(model, _alone_or_stacked(low)))


def _with_uncertainty(model: Model, low: jax.Array) -> list[jax.Array]:
    explanation = pipeline.explain(model, _alone_or_stacked(low))
    return _as_batches(explanation.image, explanation.uncertainty)


def _alone_or_stacked(low: jax.Array) -> jax.Array:
    # A stack of one crop that is 3 or 4 pixels wide has the shape of a colour image.
    return low[0] if len(low) == 1 else low


def _as_batches(*images: jax.Array) -> list[jax.Array]:
    return [image.reshape(-1, *image.shape[-2:]) for image in images]


def degrade(
    faces: o.FacesFolder,
    out: o.OutFolder,
    scale: o.Scale = None,
    kind: o.Kind = None,
    noise: o.Noise = None,
    blur: Annotated[
        float | None,
        Option(help="Sigma of the gaussian kind, in the faces' pixels. [default: 1.6]"),
    ] = None,
    size: o.Size = None,
    seed: o.Seed = 0,
    force: o.Force = False,
) -> None:
    """Shrink sharp faces into test inputs; by default bicubic, 4x."""
    changes = o.degradation_changes(scale, kind, noise) | ({} if blur is None else {"blur": blur})
    degradation, shape = with_settings(Degradation(), **changes), check_size(o.parse_size(size))
    if blur is not None and degradation.kind != "gaussian":
        raise ValueError("--blur belongs to the gaussian kind; add --degradation gaussian")
    sources = list_inputs([faces], None, out)
    targets = plan_outputs(sources, out)
    protect([paths[0] for paths in targets.values()], [s.path for s in sources], replace=force)
    run, told, written = Run("Degrading", sources), set(), 0
    with run.job(1) as job:
        for ((source, picture),) in job.batches(lambda source: source.read(say)):
            planes, zoom = _premultiplied_planes(picture), 1.0
            if shape:
                planes = np.stack([fit_to(np.ascontiguousarray(plane), shape) for plane in planes])
                zoom = max(shape[0] / picture.shape[0], shape[1] / picture.shape[1])
            kept = crop_to_multiple(planes, degradation.scale)
            if not kept.size:
                job.fail(source, ValueError("it is smaller than the scale; use a larger image"))
                continue
            if kept.shape != planes.shape and planes.shape not in told:
                told.add(planes.shape)
                say(f"Cropping {size_text(planes.shape[1:])} to {size_text(kept.shape[1:])}.")
            key = jax.random.fold_in(jax.random.key(seed), source.number)
            small = _shrunk(degradation, key, picture, kept, zoom / degradation.scale)
            job.write(source, partial(write_picture, targets[source][0], small))
            written += 1
    run.finish(written)
    say(f"Wrote {written} to {out}.")


def _premultiplied_planes(picture: Picture) -> np.ndarray:
    pixels = np.atleast_3d(picture.pixels)
    if picture.alpha is not None:
        pixels = np.dstack([premultiply(pixels, picture.alpha), picture.alpha])
    return np.moveaxis(pixels, -1, 0)


def _shrunk(
    degradation: Degradation, key: jax.Array, picture: Picture, planes: np.ndarray, zoom: float
) -> Picture:
    def channels_last(planes: jax.Array | np.ndarray) -> np.ndarray:
        return np.moveaxis(np.asarray(planes), 0, -1)

    # One key for all channels gives them one kernel, and noise of the stated level in the luma.
    if picture.alpha is None:
        low, alpha = channels_last(_simulate(degradation, key, planes)), None
    else:
        colours, opacity = planes[:-1], planes[-1]
        # Some kernels darken the border, which must not turn it transparent.
        alpha = np.asarray(degradation(opacity) / degradation(np.ones_like(opacity)))
        # Noise and a drawn kernel do not act on alpha, so they are found on an opaque copy, whose
        # hidden parts have the mean colour, and added to the straight colour.
        mean = colours.sum(axis=(1, 2), keepdims=True) / max(opacity.sum(), 1e-6)
        opaque = colours + mean * (1 - opacity)
        faults = _simulate(degradation, key, opaque) - degradation(opaque)
        low = unpremultiply(channels_last(degradation(colours)), alpha) + channels_last(faults)
    dpi = picture.dpi and (picture.dpi[0] * zoom, picture.dpi[1] * zoom)
    pixels = low[..., 0] if picture.pixels.ndim == 2 else low
    return dataclasses.replace(picture, pixels=pixels, alpha=alpha, dpi=dpi)


_simulate = jax.jit(jax.vmap(Degradation.simulate, (None, None, 0)))
