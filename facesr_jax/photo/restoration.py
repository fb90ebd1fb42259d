"""Enlarge a photograph, and blend a hallucinated version of each face into it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from facesr_jax.checks import size_text
from facesr_jax.io.picture import Picture, resample
from facesr_jax.model import Model
from facesr_jax.ops.filters import gaussian_blur
from facesr_jax.ops.operators import Degradation
from facesr_jax.ops.resizing import enlarge
from facesr_jax.ops.warping import warp
from facesr_jax.photo.alignment import (
    FRAME_ASPECT,
    FRAME_IN_FACE_WIDTHS,
    WIDTH_IN_EYE_DISTANCES,
    Eyes,
    aligned_face,
    cut,
    eye_distance,
    frame_eyes,
    locate_eyes,
    refine_eyes,
)
from facesr_jax.pipeline import hallucinate

MOST_OUTPUT_PIXELS = 200_000_000
WIDEST_FACE = 96
"""A face with more real pixels across than this has nothing to gain, and is only enlarged."""

_NARROWEST_FACE = 12
_MOST_TILT = math.radians(20)
# Crop sizes come from a ladder with rungs this far apart, so that few are compiled.
_RUNG = 1.15
# A sharp face keeps about half as much power above any frequency as in the octave below it.
_BLURRY_POWER_RATIO = 0.06


class Restoration(NamedTuple):
    """The enlarged photograph, and each face in it before (bicubic) and after, on white."""

    picture: Picture
    before: list[np.ndarray]
    after: list[np.ndarray]


def check_enlargement(shape: tuple[int, int], scale: int) -> None:
    """Refuse a scale out of range, or a result too large to hold."""
    if not 1 <= scale <= 8:
        raise ValueError(f"scale must be from 1 to 8, not {scale}")
    if shape[0] * shape[1] * scale**2 > MOST_OUTPUT_PIXELS:
        raise ValueError(
            f"{size_text(shape)} at {scale}x is more than {MOST_OUTPUT_PIXELS // 10**6} "
            "megapixels; crop it or lower `scale=`"
        )


def restore(
    model: Model, picture: Picture, faces: Sequence[Eyes], *, scale: int = 4
) -> Restoration:
    """Return the photograph at `scale` times its size, with the faces at these eyes made sharp.

    Only luma changes, and only around the faces; all else is bicubic interpolation.
    """
    check_enlargement(picture.shape, scale)
    if len(model.input_shape or ()) > 2:
        raise ValueError("this model takes several frames, and a photograph is one; use another")
    grey, enlarged = (
        picture.grey,
        picture.resized((picture.shape[0] * scale, picture.shape[1] * scale)),
    )
    target = None if model.shape is None else locate_eyes(np.asarray(model.mean_face))
    patches = [_face_patch(model, target, grey, refine_eyes(grey, eyes), scale) for eyes in faces]
    regions = [patch.region(enlarged.shape) for patch in patches]
    before = [_thumbnail(_part(enlarged, region)) for region in regions]

    restored = dataclasses.replace(enlarged, pixels=np.array(enlarged.pixels), frames=1)
    gain = picture.luma_gain(enlarged.shape)
    for patch, region in zip(patches, regions, strict=True):
        # Where faces overlap, each pixel goes mostly to the one whose middle is nearest.
        claims = sum(other.over(region, other.claim) for other in patches)
        change = patch.over(region, patch.change * patch.claim) / (claims + 1e-12)
        restored.pixels[region] = _part(restored, region).lightened(change * gain[region]).pixels
    after = [_thumbnail(_part(restored, region)) for region in regions]
    return Restoration(restored, before, after)


def blur_factor(grey: np.ndarray, eyes: Eyes) -> float:
    """Return how many of the photograph's pixels make one that carries real detail of the face."""
    width = WIDTH_IN_EYE_DISTANCES * eye_distance(eyes)
    side = max(round(width), 4)
    face = cut(
        grey, np.round(eyes.mean(axis=0) - [width / 2, 0.3 * width]).astype(int), (side, side)
    )
    shrunk = max(side / 512, 1)
    face = resample(face, (512, 512)) if side > 512 else face
    window = np.hanning(len(face) + 2)[1:-1]
    power = np.abs(np.fft.rfft2((face - face.mean()) * np.outer(window, window))) ** 2
    frequency = 2 * np.maximum(
        np.abs(np.fft.fftfreq(len(face)))[:, None], np.fft.rfftfreq(len(face))
    )
    # Grain and rounding are white, and the finest band shows how strong they are.
    power -= np.median(power[frequency > 0.8])
    for factor in np.geomspace(8, 1.5, 13):
        above = power[frequency > 1 / factor].sum()
        octave = power[(frequency > 0.5 / factor) & (frequency <= 1 / factor)].sum()
        if width / shrunk / factor >= _NARROWEST_FACE and above < _BLURRY_POWER_RATIO * octave:
            return float(factor * shrunk)
    return 1.0


class _Patch(NamedTuple):
    """A change of luma at the (x, y) `corner` of the enlarged photograph, and its weight."""

    corner: np.ndarray
    change: np.ndarray
    claim: np.ndarray

    def region(self, shape: tuple[int, int]) -> tuple[slice, slice]:
        start = self.corner[::-1].clip(0, np.subtract(shape, 1))
        stop = (self.corner[::-1] + self.change.shape).clip(start + 1, shape)
        return slice(start[0], stop[0]), slice(start[1], stop[1])

    def over(self, region: tuple[slice, slice], values: np.ndarray) -> np.ndarray:
        """Return values that lie at this patch as they fall on a region, with zeros elsewhere."""
        result = np.zeros([part.stop - part.start for part in region], np.float32)
        offset = self.corner[::-1] - [part.start for part in region]
        start, stop = offset.clip(0, result.shape), (offset + values.shape).clip(0, result.shape)
        if (stop > start).all():
            inside = tuple(map(slice, start - offset, stop - offset))
            result[tuple(map(slice, start, stop))] = values[inside]
        return result


def _face_patch(
    model: Model, target: Eyes | None, grey: np.ndarray, eyes: Eyes, scale: int
) -> _Patch:
    factor = blur_factor(grey, eyes)
    true_width = WIDTH_IN_EYE_DISTANCES * eye_distance(eyes) / factor
    rung = round(_RUNG ** round(math.log(max(FRAME_IN_FACE_WIDTHS * true_width, 8), _RUNG)))
    low_shape = round(FRAME_ASPECT * rung), rung
    shape = round(low_shape[0] * factor), round(low_shape[1] * factor)
    corner = np.round(eyes.mean(axis=0) - frame_eyes(shape).mean(axis=0)).astype(int)
    big = shape[0] * scale, shape[1] * scale
    if true_width > WIDEST_FACE or (factor == 1 and scale == 1):
        nothing = np.broadcast_to(np.float32(0), big)
        return _Patch(corner * scale, nothing, nothing)

    crop = cut(grey, corner, shape)
    low, low_eyes = resample(crop, low_shape), (eyes - corner) * low_shape[1] / shape[1]
    tilt = abs(math.atan2(*(eyes[1] - eyes[0])[::-1]))
    if model.shape is None and tilt < _MOST_TILT:
        # The model comes to the photograph's own pixel grid, so nothing is blurred by resampling.
        face = hallucinate(model, low)
    else:
        frame = (model.input_shape or low_shape)[-2], (model.input_shape or low_shape)[-1]
        wanted = frame_eyes(frame) if target is None else target / model.degradation.scale
        upright = aligned_face(low, low_eyes, frame, wanted)
        face = _through_frame(model, low, low_eyes, upright, wanted)
    change = resample(np.asarray(_same_shading(face, low)), big) - resample(crop, big)
    fade = np.outer(_fade(big[0], 0.2, 0.14), _fade(big[1], 0.17, 0.17)).astype(np.float32)
    middle = np.outer(np.hanning(big[0] + 2)[1:-1], np.hanning(big[1] + 2)[1:-1]).astype(np.float32)
    return _Patch(corner * scale, change * fade, middle**2 + 1e-9)


@jax.jit
def _through_frame(model: Model, low: Array, eyes: Array, upright: Array, target: Array) -> Array:
    """Carry the detail found in the model's frame back, and make it agree with the photograph."""
    scale = model.degradation.scale
    plain = enlarge(low, scale)
    detail = hallucinate(model, upright) - enlarge(upright, scale)
    fade = np.outer(*(_fade(size, 0.1, 0.1) for size in detail.shape))
    moved = warp(detail * fade, target * scale, eyes * scale, (plain.shape[0], plain.shape[1]))
    return Degradation(scale, "bicubic", noise=2.0).project(plain + moved, low)


@jax.jit
def _same_shading(face: Array, low: Array) -> Array:
    """Take out any slow change of brightness, which would show as a seam."""
    scale = len(face) // len(low)
    return face - gaussian_blur(face - enlarge(low, scale), 2.0 * scale)


def _fade(size: int, start: float, end: float) -> np.ndarray:
    """Return weights that rise from 0 over a share of the start, and fall over one of the end."""
    place = np.linspace(0, 1, size)
    ramp = np.minimum(place / start, (1 - place) / end).clip(0, 1)
    return ramp**2 * (3 - 2 * ramp)


def _part(picture: Picture, region: tuple[slice, slice]) -> Picture:
    alpha = None if picture.alpha is None else picture.alpha[region]
    return dataclasses.replace(picture, pixels=picture.pixels[region], alpha=alpha)


def _thumbnail(picture: Picture) -> np.ndarray:
    pixels = picture.on_white().pixels
    shrink = max(len(pixels) / 400, 1)
    return resample(pixels, (round(len(pixels) / shrink), max(round(pixels.shape[1] / shrink), 1)))
