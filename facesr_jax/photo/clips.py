"""Enlarge a clip, frame after frame, each with the help of its neighbours."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from facesr_jax.frames import REACH, nearness
from facesr_jax.io.clips import Clip, Frame, clip_writer
from facesr_jax.io.files import PathLike
from facesr_jax.io.folders import Notify, ignore
from facesr_jax.io.picture import Picture
from facesr_jax.model import Model
from facesr_jax.photo.bursts import check_mergeable, first_estimate
from facesr_jax.photo.restoration import check_enlargement, enlarged
from facesr_jax.stages.base import Progress, no_progress


def restore_clip(
    model: Model,
    source: PathLike,
    target: PathLike,
    *,
    scale: int = 4,
    strength: float = 1.0,
    lossless: bool = False,
    notify: Notify = ignore,
    progress: Progress = no_progress,
) -> int:
    """Write a clip at `scale` times its size, with its sound, and return how many frames it has.

    The result is H.264 in MP4, or if `lossless` FFV1 in Matroska. `notify` hears of any track that
    is converted or left out.
    """
    clip, done = Clip(source), 0
    check_mergeable(model, clip.shape)
    check_enlargement(clip.shape, scale, strength)
    with clip_writer(target, clip, scale, lossless=lossless, notify=notify) as (frames, write):
        for frame, others, counts in _with_neighbours(frames):
            start = first_estimate(frame.pixels, others, model.degradation.scale, counts)
            made = enlarged(model, Picture(frame.pixels), (), start, scale=scale, strength=strength)
            write(frame._replace(pixels=made.pixels))
            progress("Frames", done := done + 1, max(clip.frames, done))
    return done


def _with_neighbours(frames: Iterable[Frame]) -> Iterator[tuple[Frame, np.ndarray, np.ndarray]]:
    """Yield each frame with those about it, and their counts: 0 beyond the clip's ends."""
    window: deque[Frame | None] = deque([None] * (2 * REACH + 1), 2 * REACH + 1)
    for newest in itertools.chain(frames, [None] * REACH):
        window.append(newest)
        others = list(window)
        if frame := others.pop(REACH):
            counts = nearness(REACH) * [other is not None for other in others]
            yield frame, np.array([(other or frame).pixels for other in others]), counts
