"""Make one picture from several shots of the same scene."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.checks import size_text
from facesr_jax.io.picture import Picture, as_grey
from facesr_jax.model import Model
from facesr_jax.ops.merging import merged, register
from facesr_jax.photo.alignment import cut
from facesr_jax.tiles import is_local

MOST_PIXELS = 13_000_000
MOST_SHOTS = 32
MOST_PIXELS_IN_ALL = 100_000_000


def check_mergeable(model: Model, shape: tuple[int, int]) -> None:
    """Refuse a model that has not learned from merged frames, and frames too large to hold."""
    if not is_local(model):
        raise ValueError("clips and bursts need the built-in model; leave out `model=`")
    if shape[0] * shape[1] > MOST_PIXELS:
        raise ValueError(
            f"{size_text(shape)} is more than the {MOST_PIXELS // 10**6} megapixels of a frame "
            "that can be merged; crop it"
        )


def check_burst(shape: tuple[int, int], count: int) -> None:
    """Refuse more shots of a size than fit in memory."""
    if count > (most := min(MOST_SHOTS, MOST_PIXELS_IN_ALL // (shape[0] * shape[1]))):
        raise ValueError(
            f"a burst of {size_text(shape)} has at most {most} shots, not {count}; drop some"
        )


def merged_shots(model: Model, first: Picture, others: Sequence[Picture]) -> np.ndarray:
    """Return the first estimate of a picture, with what other shots add to it."""
    check_mergeable(model, first.shape)
    check_burst(first.shape, len(others) + 1)
    reference = first.shown

    def like_the_first(shot: Picture) -> np.ndarray:
        corner = np.subtract(shot.shape, first.shape)[::-1] // 2
        pixels = cut(shot.shown, corner, first.shape)
        return as_grey(pixels) if reference.ndim == 2 else np.atleast_3d(pixels) * np.ones(3, "f")

    frames = np.array([like_the_first(shot) for shot in others])
    return first_estimate(reference, frames, model.degradation.scale)


def first_estimate(
    reference: Float[np.ndarray, "h w *channels"],
    frames: Float[np.ndarray, "frames h w *channels"],
    scale: int,
    counts: Float[np.ndarray, " frames"] | None = None,
) -> Float[np.ndarray, "H W *channels"]:
    """Return the merged enlargement. Frames that count 0 only fill the compiled program's shape."""
    counts = np.ones(len(frames), "f") if counts is None else counts
    planes = np.atleast_3d(reference)
    made = np.asarray(_merged(planes, frames.reshape(-1, *planes.shape), counts, scale))
    return made.reshape(*made.shape[:2], *reference.shape[2:])


@partial(jax.jit, static_argnums=3)
def _merged(reference: Array, frames: Array, counts: Array, scale: int) -> Array:
    return merged(reference, frames, register(reference, frames, counts), scale)
