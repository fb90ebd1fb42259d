"""The `degrade` command."""

import dataclasses
from functools import partial
from typing import Annotated

import jax
import numpy as np
from typer import Option

from facesr_jax.checks import size_text
from facesr_jax.cli import options as o
from facesr_jax.cli.console import say
from facesr_jax.cli.streaming import Run, list_inputs
from facesr_jax.io.faces import check_size
from facesr_jax.io.images import write_picture
from facesr_jax.io.picture import Picture, fit_to, premultiply, unpremultiply
from facesr_jax.jobs import plan_outputs, protect
from facesr_jax.ops.operators import Degradation
from facesr_jax.ops.patches import crop_to_multiple
from facesr_jax.settings import with_settings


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
