"""Restore a photograph whose faces have been found: plan their close-ups, run, and paste."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facesr_jax.checks import size_text
from facesr_jax.io.models import builtin_model
from facesr_jax.io.picture import Picture
from facesr_jax.model import Model
from facesr_jax.ops.colour import as_grey, as_rgb
from facesr_jax.ops.resizing import resample
from facesr_jax.photo import close_ups
from facesr_jax.photo.alignment import Eyes, cut, region_of
from facesr_jax.photo.enlargement import Original, original_of
from facesr_jax.photo.pasting import Finish, pasted
from facesr_jax.photo.shots import EnlargedShot, Shots, check_burst, check_mergeable
from facesr_jax.photo.views import Treatment, View, view_of
from facesr_jax.pipeline.sampling import Draws, check_share, draws_for
from facesr_jax.pipeline.tiles import scaled
from facesr_jax.progress import Progress, silent

MOST_OUTPUT_PIXELS = 200_000_000
MOST_STRENGTH = 2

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
    detail: float = 1.0,
    background: float = 1.0,
    seed: int = 0,
    *,
    burst: Sequence[Picture] = (),
    scale: int = 4,
    strength: float = 1.0,
    progress: Progress = silent,
) -> Restoration:
    """Return the photograph at `scale` times its size, sharper and cleaner.

    Args:
        model: One that was fitted to a frame does the faces, and the built-in one the rest.
        picture: The photograph.
        faces: The eyes of each face that is to get a close-up.
        detail: From the faithful estimate at 0 to a tempered draw at 1, if the model can sample.
        background: How far all that is not one of the faces is restored, from 0 to 1.
        seed: Decides the draw.
        burst: Further shots of the same scene, which add what they agree on.
        scale: From 1 to 8.
        strength: How much of the change is made; 0 gives bicubic interpolation.
        progress: Told of each tile.
    """
    check_enlargement(picture.shape, scale, strength)
    check_share("detail", detail)
    check_share("background", background)
    if burst:
        check_mergeable(model, picture.shape)
        check_burst(picture.shape, len(burst) + 1)
    seen = picture.shown
    original = None if burst else original_of(seen)
    views = [_view(seen, original, np.asarray(eyes, float)) for eyes in faces]
    soft = [view for view in views if view.treatment != "already sharp"]

    def draws(of: Model) -> Draws | None:
        return draws_for(of, detail * of.can_sample, seed)

    whole = model if model.is_local else builtin_model()
    if original:
        shots: Shots = EnlargedShot(whole, seen, original, scale)
    else:
        shots = Shots(whole, seen, [_like(seen, shot.shown) for shot in burst])
    if model.is_local:
        looks = close_ups.by_network(model, soft, shots, draws(model))
    else:
        looks = close_ups.by_fitted_model(model, soft, draws(model))
    finish = Finish(scale, strength, detail, background)
    restored = pasted(picture, shots, shots.results(draws(whole)), finish, views, looks, progress)
    if detail and strength and whole.can_sample:
        restored = restored.marked_as_invented()

    regions = [region_of(view.box.clip(0, picture.shape[::-1])) for view in views]
    before = [_thumbnail(picture.part(region), scale) for region in regions]
    after = [_thumbnail(restored.part(scaled(region, scale)), 1) for region in regions]
    return Restoration(restored, before, after, [view.treatment for view in views])


def _view(seen: np.ndarray, original: Original | None, eyes: Eyes) -> View:
    if original is None:
        return view_of(seen, eyes)
    view = view_of(original.pixels, original.inward(eyes))
    return view._replace(box=original.outward(view.box), eyes=eyes)


def _like(first: np.ndarray, shot: np.ndarray) -> np.ndarray:
    """Return a shot in the size of the first, and grey or RGB as that is."""
    if shot.shape[:2] != (shape := (first.shape[0], first.shape[1])):
        shot = cut(shot, np.subtract(shot.shape[:2], shape)[::-1] // 2, shape)
    return as_grey(shot) if first.ndim == 2 else as_rgb(shot)


def _thumbnail(picture: Picture, scale: int) -> np.ndarray:
    shape = scale * np.array(picture.shape)
    shape = np.maximum(np.round(shape / max(shape[0] / _TALLEST_THUMBNAIL, 1)), 1).astype(int)
    return resample(picture.on_white().pixels, tuple(shape))
