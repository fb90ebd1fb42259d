"""Put the results together: the tiles into the enlarged photograph, and the close-ups over them."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from facesr_jax.io.picture import Picture
from facesr_jax.ops.colour import as_grey
from facesr_jax.ops.resizing import resample
from facesr_jax.photo.alignment import region_of
from facesr_jax.photo.close_ups import CloseUp, fade
from facesr_jax.photo.shots import Shots
from facesr_jax.photo.views import View, frame_of
from facesr_jax.pipeline.crops import Sharpened
from facesr_jax.pipeline.tiles import Region, Tile, scaled
from facesr_jax.progress import Progress, silent

_MARGIN = 0.17


class Finish(NamedTuple):
    """The size of a result, and how much of each change is made, as `restore` takes them."""

    scale: int = 4
    strength: float = 1.0
    detail: float = 0.0
    background: float = 1.0


def pasted(
    picture: Picture,
    shots: Shots,
    results: Iterable[tuple[Tile, Sharpened]],
    finish: Finish,
    views: Sequence[View] = (),
    looks: Sequence[CloseUp] = (),
    progress: Progress = silent,
) -> Picture:
    """Return the enlarged picture, with each tile's change as it is made."""
    scale, sharp = finish.scale, [view for view in views if view.treatment == "already sharp"]
    shape = picture.shape[0] * scale, picture.shape[1] * scale
    restored, gain = dataclasses.replace(picture.resized(shape), frames=1), picture.luma_gain(shape)
    details = [x._replace(image=x.detail) for x in looks if x.detail is not None]
    for done, (tile, made) in enumerate(results, 1):
        window = shots.first[tile.window]
        region, inner = scaled(tile.kept, scale), tile.inner(scale)
        size = scale * window.shape[0], scale * window.shape[1]
        image = _with_close_ups(resample(made.image, size)[inner], region, looks, scale)
        change, share = (image - resample(window, size)[inner]).T, finish.strength * gain[region]
        if made.deviations.size:
            added = resample(made.deviations[..., 0], size)[inner]
            added = _with_close_ups(added, region, details, scale) if details else added
            change += (finish.detail * (1 - _within(sharp, region, scale)) * added).T
        if finish.background != 1:
            share *= finish.background + (1 - finish.background) * _within(views, region, scale)
        restored.pixels[region] = restored.part(region).lightened((change * share.T).T).pixels
        progress("Tiles", done, len(shots.tiles))
    return restored


def _within(views: Sequence[View], region: Region, scale: int) -> np.ndarray | float:
    """Return 1 on some faces in a region of the result, fading to 0 around their heads."""
    found: np.ndarray | float = 0.0
    for frame in (scale * frame_of(view.eyes) for view in views):
        down, across = (
            fade((np.arange(part.start, part.stop) + 0.5 - ends[0]) / np.ptp(ends), _MARGIN)
            for part, ends in zip(region, frame.T[::-1], strict=True)
        )
        if down.any() and across.any():
            found = np.maximum(found, np.outer(down, across).astype(np.float32))
    return found


def _with_close_ups(
    image: np.ndarray, region: Region, looks: Sequence[CloseUp], scale: int
) -> np.ndarray:
    """Return one region of the result, with the close-ups that reach it faded in."""
    corner = np.array([region[1].start, region[0].start])
    total, claims = np.zeros_like(image), np.full(image.shape[:2], 1e-12, np.float32)
    for view, pixels, shares, _ in looks:
        box, frame = scale * view.box - corner, scale * frame_of(view.eyes) - corner
        shared = np.clip([np.ceil(box[0]), np.floor(box[1])], 0, image.shape[1::-1])
        if not (shared[1] > shared[0]).all():
            continue
        part = region_of(shared)
        source = (shared - box[0]) * pixels.shape[1::-1] / (box[1] - box[0])
        face, share = (resample(x, image[part].shape[:2], box=source) for x in (pixels, shares))
        # A fitted model gives luma, and the colour stays the built-in one's.
        change = face - (image[part] if face.ndim == image.ndim else as_grey(image[part]))
        across, down = (
            (np.arange(*shared[:, n]) + 0.5 - frame[0, n]) / np.ptp(frame[:, n]) for n in (0, 1)
        )
        # Where faces overlap, each pixel goes mostly to the one whose middle is nearest.
        claim = np.outer(fade(down, 0.5), fade(across, 0.5)) ** 2
        weight = share * claim * np.outer(fade(down, _MARGIN), fade(across, _MARGIN))
        total[part].T[...] += change.T * weight.T
        claims[part] += claim
    return image + (total.T / claims.T).T
