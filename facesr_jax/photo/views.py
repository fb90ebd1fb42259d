"""Plan each face's close-up: where it lies, and at what resolution it is best seen."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from facesr_jax.ops.colour import as_grey
from facesr_jax.ops.resizing import resample
from facesr_jax.photo.alignment import Eyes, face_middle, face_width
from facesr_jax.photo.resolution import blur_factor, find_blocks

Treatment = Literal["sharpened", "deblurred", "unpixelated", "already sharp"]

WIDEST_FACE = 96
"""A face with more real pixels across than this has nothing to gain from a close-up."""

_FRAME_IN_FACE_WIDTHS = 2.0
# The network undoes this much blur, and finds detail in it that a reduction would throw away.
_BLUR_LEFT = 2.3
_LEAST_REDUCTION = 1.4
# Even a face that was reduced well has this much.
_BLUR_OF_A_SHARP_FACE = 1.3
_AREA = Image.Resampling.BOX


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
