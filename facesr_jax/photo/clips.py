"""Enlarge a clip, frame after frame, each with the help of its neighbours."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from facesr_jax.io.clips import Frame, clip_writer, open_clip
from facesr_jax.io.files import PathLike
from facesr_jax.io.picture import Picture
from facesr_jax.io.provenance import with_invention
from facesr_jax.model import Model
from facesr_jax.ops.colour import as_grey
from facesr_jax.ops.grain import carried
from facesr_jax.photo.pasting import Finish, pasted
from facesr_jax.photo.restoration import check_enlargement
from facesr_jax.photo.shots import Shots, check_mergeable
from facesr_jax.pipeline.frames import REACH, neighbours
from facesr_jax.pipeline.sampling import check_share, draws_for
from facesr_jax.progress import Notify, Progress, silent


def restore_clip(
    model: Model,
    source: PathLike,
    target: PathLike,
    *,
    scale: int = 4,
    strength: float = 1.0,
    detail: float = 1.0,
    seed: int = 0,
    lossless: bool = False,
    notify: Notify = silent,
    progress: Progress = silent,
) -> int:
    """Write a clip at `scale` times its size, with its sound, and return how many frames it has.

    The result is H.264 in MP4, or if `lossless` FFV1 in Matroska. `notify` hears of any track that
    is converted or left out. `detail` is as for `restore`, and moves with what it lies on.
    """
    clip, done = open_clip(source), 0
    check_mergeable(model, clip.shape)
    check_enlargement(clip.shape, scale, strength)
    check_share("detail", detail)
    draws = draws_for(model, detail * model.can_sample, seed)
    finish = Finish(scale, strength, detail)
    offsets, earlier = np.zeros((2, *clip.shape), np.float32), None
    kind = with_invention(clip.source_type) if draws and strength else clip.source_type
    writer = clip_writer(target, clip, scale, lossless=lossless, source_type=kind, notify=notify)
    with writer as (frames, write):
        for frame, others, counts in _with_neighbours(frames):
            shots, luma = Shots(model, frame.pixels, others, counts), as_grey(frame.pixels)
            if draws and earlier is not None:
                offsets = np.asarray(carried(offsets, earlier, luma, shots.scale))
            results, earlier = shots.results(draws, offsets.round().astype(np.int32)), luma
            made = pasted(Picture(frame.pixels), shots, results, finish)
            write(frame._replace(pixels=made.pixels))
            progress("Frames", done := done + 1, max(clip.frames, done))
    return done


def _with_neighbours(
    frames: Iterable[Frame],
) -> Iterator[tuple[Frame, list[np.ndarray], np.ndarray]]:
    """Yield each frame with those about it, and their counts: 0 beyond the clip's ends."""
    window: deque[Frame | None] = deque([None] * (2 * REACH + 1), 2 * REACH + 1)
    for newest in itertools.chain(frames, [None] * REACH):
        window.append(newest)
        others = list(window)
        if frame := others.pop(REACH):
            counts = neighbours(REACH)[1] * [other is not None for other in others]
            yield frame, [(other or frame).pixels for other in others], counts
