"""Enlarge a whole photograph with the network, and blend a close-up of each face into it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facesr_jax.checks import size_text
from facesr_jax.io.models import builtin_model
from facesr_jax.io.picture import Picture, as_grey
from facesr_jax.model import Model
from facesr_jax.ops.resizing import resample
from facesr_jax.photo.alignment import Eyes
from facesr_jax.photo.bursts import merged_shots
from facesr_jax.photo.close_ups import (
    CloseUp,
    Treatment,
    check_single_frame,
    close_ups,
    fade,
    frame_of,
    view_of,
)
from facesr_jax.stages.base import Progress, no_progress
from facesr_jax.tiles import Region, scaled, sharpened_crops, tiles_of

MOST_OUTPUT_PIXELS = 200_000_000
MOST_STRENGTH = 2

_MARGIN = 0.17
_TALLEST_THUMBNAIL = 400


class Restoration(NamedTuple):
    """The enlarged photograph, and its faces.

    Attributes:
        picture: The result.
        before: Each face by bicubic interpolation, on white.
        after: Each face in the result, on white.
        treatments: What was done to each.
    """

    picture: Picture
    before: list[np.ndarray]
    after: list[np.ndarray]
    treatments: list[Treatment]


def check_enlargement(shape: tuple[int, int], scale: int, strength: float = 1.0) -> None:
    """Refuse a scale or a strength out of range, or a result too large to hold."""
    if not 1 <= scale <= 8:
        raise ValueError(f"scale must be from 1 to 8, not {scale}")
    if not 0 <= strength <= MOST_STRENGTH:
        raise ValueError(f"strength must be from 0 to {MOST_STRENGTH}, not {strength}")
    if shape[0] * shape[1] * scale**2 > MOST_OUTPUT_PIXELS:
        raise ValueError(
            f"{size_text(shape)} at {scale}x is more than {MOST_OUTPUT_PIXELS // 10**6} "
            "megapixels; crop it or lower `scale=`"
        )


def restore(
    model: Model,
    picture: Picture,
    faces: Sequence[Eyes] = (),
    *,
    burst: Sequence[Picture] = (),
    scale: int = 4,
    strength: float = 1.0,
    progress: Progress = no_progress,
) -> Restoration:
    """Return the photograph at `scale` times its size, sharper and cleaner.

    Args:
        model: One that was fitted to a frame does the faces, and the built-in one the rest.
        picture: The photograph.
        faces: The eyes of each face that is to get a close-up.
        burst: Further shots of the same scene, which add what they agree on.
        scale: From 1 to 8.
        strength: How much of the change is made; 0 gives bicubic interpolation.
        progress: Told of each tile.
    """
    check_enlargement(picture.shape, scale, strength)
    check_single_frame(model)
    seen = picture.shown
    views = [view_of(seen, np.asarray(eyes, float)) for eyes in faces]
    start = merged_shots(model, picture, burst) if burst else None
    looks, general = close_ups(model, views, start), builtin_model() if model.shape else model
    restored = enlarged(
        general, picture, looks, start, scale=scale, strength=strength, progress=progress
    )
    before = [_thumbnail(_part(picture, _region(view.box)), scale) for view in views]
    after = [_thumbnail(_part(restored, scaled(_region(view.box), scale)), 1) for view in views]
    return Restoration(restored, before, after, [view.treatment for view in views])


def enlarged(
    model: Model,
    picture: Picture,
    looks: Sequence[CloseUp],
    start: np.ndarray | None,
    *,
    scale: int,
    strength: float,
    progress: Progress = no_progress,
) -> Picture:
    """Return the picture with each tile's result, from a first estimate or else from bicubic."""
    seen, shape = picture.shown, (picture.shape[0] * scale, picture.shape[1] * scale)
    restored, gain = dataclasses.replace(picture.resized(shape), frames=1), picture.luma_gain(shape)
    tiles, own_scale = tiles_of(picture.shape), model.degradation.scale
    windows = [seen[tile.window] for tile in tiles]
    starts = None if start is None else [start[scaled(tile.window, own_scale)] for tile in tiles]
    for done, (number, made) in enumerate(sharpened_crops(model, windows, starts), 1):
        window, region = windows[number], scaled(tiles[number].kept, scale)
        size, inner = (scale * window.shape[0], scale * window.shape[1]), tiles[number].inner(scale)
        image = _with_close_ups(resample(made.image, size)[inner], region, looks, scale)
        change = (image - resample(window, size)[inner]).T * (strength * gain[region]).T
        restored.pixels[region] = _part(restored, region).lightened(change.T).pixels
        progress("Tiles", done, len(tiles))
    return restored


def _with_close_ups(
    image: np.ndarray, region: Region, looks: Sequence[CloseUp], scale: int
) -> np.ndarray:
    """Return one region of the result, with the close-ups that reach it faded in."""
    corner = np.array([region[1].start, region[0].start])
    total, claims = np.zeros_like(image), np.full(image.shape[:2], 1e-12, np.float32)
    for view, pixels, shares in looks:
        box, frame = scale * view.box - corner, scale * frame_of(view.eyes) - corner
        shared = np.clip([np.ceil(box[0]), np.floor(box[1])], 0, image.shape[1::-1])
        if not (shared[1] > shared[0]).all():
            continue
        part = _region(shared)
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


def _region(box: np.ndarray) -> Region:
    (left, top), (right, bottom) = np.round(box).astype(int)
    return slice(top, bottom), slice(left, right)


def _part(picture: Picture, region: Region) -> Picture:
    alpha = None if picture.alpha is None else picture.alpha[region]
    return dataclasses.replace(picture, pixels=picture.pixels[region], alpha=alpha)


def _thumbnail(picture: Picture, scale: int) -> np.ndarray:
    shape = scale * np.array(picture.shape)
    shape = np.maximum(np.round(shape / max(shape[0] / _TALLEST_THUMBNAIL, 1)), 1).astype(int)
    return resample(picture.on_white().pixels, tuple(shape))
