"""A second look at each face: upright, mirrored, and at its real resolution."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from PIL import Image

from facesr_jax.io.picture import as_grey
from facesr_jax.model import Model
from facesr_jax.ops.filters import gaussian_blur
from facesr_jax.ops.operators import Degradation
from facesr_jax.ops.resizing import enlarge, resample
from facesr_jax.ops.warping import warp
from facesr_jax.photo.alignment import (
    Eyes,
    aligned_face,
    cut,
    face_middle,
    face_width,
    locate_eyes,
    quarter_turns,
    refine_eyes,
)
from facesr_jax.photo.resolution import blur_factor, find_blocks
from facesr_jax.pipeline import hallucinate
from facesr_jax.tiles import sharpened_crops

Treatment = Literal["sharpened", "deblurred", "unpixelated", "already sharp"]

WIDEST_FACE = 96
"""A face with more real pixels across than this has nothing to gain from a close-up."""

_FRAME_IN_FACE_WIDTHS = 2.0
# The network undoes this much blur, and finds detail in it that a reduction would throw away.
_BLUR_LEFT = 2.3
_LEAST_REDUCTION = 1.4
# Even a face that was reduced well has this much.
_BLUR_OF_A_SHARP_FACE = 1.3
_RUNG = 8
_AREA = Image.Resampling.BOX
_SLIGHT_DETAIL = 2 / 255


class View(NamedTuple):
    """A face and its surroundings, at the resolution that the network does best with.

    Attributes:
        low: The pixels, grey or RGB, not turned.
        box: Where they lie in the photograph, as [[left, top], [right, bottom]].
        eyes: The eyes in the photograph.
        treatment: What kind of face it is.
        real_width: How wide a sharp face with as much detail would be, in pixels.
        lost: If `low` was reduced, the power of the detail that each of its pixels lacks.
    """

    low: np.ndarray
    box: np.ndarray
    eyes: Eyes
    treatment: Treatment
    real_width: float
    lost: np.ndarray | None = None

    @property
    def own_eyes(self) -> Eyes:
        """The eyes in `low`."""
        return (self.eyes - self.box[0]) * self.low.shape[1::-1] / (self.box[1] - self.box[0])


class CloseUp(NamedTuple):
    """A view's result, and the share that each of its pixels has beside the whole picture's."""

    view: View
    image: np.ndarray
    shares: np.ndarray


def frame_of(eyes: Eyes) -> np.ndarray:
    """Return the square about a face that its close-up covers, as two corners."""
    return face_middle(eyes) + np.array([[-0.5], [0.5]]) * _FRAME_IN_FACE_WIDTHS * face_width(eyes)


def view_of(seen: np.ndarray, eyes: Eyes) -> View:
    """Cut a face out of what a photograph shows, reduced if it is blurred or pixelated."""
    size, width = np.array(seen.shape[1::-1]), face_width(eyes)
    start = np.floor(frame_of(eyes)[0]).astype(int).clip(0, size - 1)
    stop = np.ceil(frame_of(eyes)[1]).astype(int).clip(start + 1, size)
    low, box = seen[start[1] : stop[1], start[0] : stop[0]], np.array([start, stop], float)
    grey = as_grey(low)
    if (blocks := find_blocks(grey, eyes - start)) and width / blocks.side <= WIDEST_FACE:
        first = (blocks.corner + 0.25) % blocks.side - 0.25
        counts = np.maximum((stop - start + 0.25 - first) // blocks.side, 1).astype(int)
        box = np.clip([first, first + counts * blocks.side], 0, stop - start)
        means = partial(resample, shape=(counts[1], counts[0]), box=box, kernel=_AREA)
        lost = means(grey**2) - means(grey) ** 2
        return View(means(low), start + box, eyes, "unpixelated", width / blocks.side, lost)
    factor = blur_factor(grey, eyes - start)
    real_width = width / max(factor / _BLUR_OF_A_SHARP_FACE, 1)
    if width / factor > WIDEST_FACE:
        return View(low, box, eyes, "already sharp", real_width)
    if (reduction := factor / _BLUR_LEFT) < _LEAST_REDUCTION:
        return View(low, box, eyes, "sharpened", real_width)
    across, down = np.maximum(np.round((stop - start) / reduction), 1).astype(int)
    low = resample(low, (down, across))
    lost = resample((grey - resample(as_grey(low), grey.shape)) ** 2, (down, across), kernel=_AREA)
    return View(low, box, eyes, "deblurred", real_width, lost)


def close_ups(model: Model, views: Sequence[View], start: np.ndarray | None) -> list[CloseUp]:
    """Return the result for each view that has something to gain.

    `start` is the whole photograph's first estimate, if that is not bicubic.
    """
    views = [view for view in views if view.treatment != "already sharp"]
    if model.shape is not None:
        target = locate_eyes(np.asarray(model.mean_face)) / model.degradation.scale
        return [_close_up(view, _by_fitted_model(model, view, target), 1.0) for view in views]
    turns = [quarter_turns(view.eyes) for view in views]
    # The whole picture's result already is the plain look at an upright face.
    looks = [
        (number, way)
        for number, view in enumerate(views)
        for way in ((1, -1) if turns[number] or view.treatment != "sharpened" else (-1,))
    ]
    results: list[list[np.ndarray]] = [[] for _ in views]
    crops = [np.rot90(views[number].low, turns[number])[:, ::way] for number, way in looks]
    scale = model.degradation.scale
    firsts = [] if start is None else [_part_of(start, view, scale) for view in views]
    starts = [np.rot90(firsts[number], turns[number])[:, ::way] for number, way in looks if firsts]
    for index, made in sharpened_crops(model, crops, starts or None):
        number, way = looks[index]
        results[number].append(np.rot90(made.image[:, ::way], -turns[number]))
    return [
        _close_up(view, np.mean(images, axis=0), len(images) / 2)
        for view, images in zip(views, results, strict=True)
    ]


def _close_up(view: View, image: np.ndarray, share: float) -> CloseUp:
    """Give a reduced view no share where its surroundings are sharper than the face itself."""
    shares = np.full(view.low.shape[:2], share)
    if view.lost is not None:
        side = max(round(0.7 * face_width(view.own_eyes)), 1)
        corner = np.round(face_middle(view.own_eyes) - side / 2).astype(int)
        usual = np.quantile(cut(view.lost, corner, (side, side)), 0.9)
        shares /= 1 + (view.lost / (4 * max(usual, 0) + _SLIGHT_DETAIL**2)) ** 2
    return CloseUp(view, image, resample(shares, image.shape[:2], kernel=Image.Resampling.BILINEAR))


def _part_of(start: np.ndarray, view: View, scale: int) -> np.ndarray:
    """Return a view's first estimate. One that was reduced has no use for finer detail."""
    if view.treatment != "sharpened":
        return resample(view.low, (scale * view.low.shape[0], scale * view.low.shape[1]))
    (left, top), (right, bottom) = (scale * view.box).astype(int)
    return start[top:bottom, left:right]


def check_single_frame(model: Model) -> None:
    """Refuse a model whose input is a stack of frames."""
    if len(model.input_shape or ()) > 2:
        raise ValueError("this model takes several frames, and a photograph is one; use another")


def _by_fitted_model(model: Model, view: View, target: Eyes) -> np.ndarray:
    """Return the luma that a model finds for a view in its own frame."""
    scale, (height, width) = model.degradation.scale, view.low.shape[:2]
    # Sizes come from a ladder, so that few are compiled.
    grey = np.pad(as_grey(view.low), ((0, -height % _RUNG), (0, -width % _RUNG)), mode="edge")
    eyes, frame = refine_eyes(grey, view.own_eyes), model.input_shape or ()
    upright = aligned_face(grey, eyes, (frame[0], frame[1]), target)
    made = np.asarray(_through_frame(model, grey, eyes, upright, target))
    return made[: scale * height, : scale * width]


@jax.jit
def _through_frame(model: Model, low: Array, eyes: Array, upright: Array, target: Array) -> Array:
    """Carry the detail found in the model's frame back, and make it agree with the photograph."""
    scale = model.degradation.scale
    plain = enlarge(low, scale)
    detail = hallucinate(model, upright) - enlarge(upright, scale)
    weights = np.outer(*(fade(np.linspace(0, 1, size), 0.1) for size in detail.shape))
    moved = warp(detail * weights, target * scale, eyes * scale, (plain.shape[0], plain.shape[1]))
    change = Degradation(scale, "bicubic", noise=2.0).project(plain + moved, low) - plain
    # A slow change of brightness would show as a seam.
    return plain + change - gaussian_blur(change, 2.0 * scale)


def fade(places: np.ndarray, margin: float) -> np.ndarray:
    """Return weights that rise smoothly over a margin from 0, and fall over one before 1."""
    ramp = (np.minimum(places, 1 - places) / margin).clip(0, 1)
    return ramp**2 * (3 - 2 * ramp)
