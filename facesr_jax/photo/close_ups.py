"""A second look at each face: upright, mirrored, and at its real resolution."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from PIL import Image

from facesr_jax.model import Model
from facesr_jax.ops import Degradation, enlarge, gaussian_blur, warp
from facesr_jax.ops.colour import as_grey
from facesr_jax.ops.resizing import resample
from facesr_jax.photo import alignment
from facesr_jax.photo.shots import Shots
from facesr_jax.photo.views import View
from facesr_jax.pipeline import Draws, Pipeline, run_crops
from facesr_jax.pipeline.crops import Sharpened

_RUNG = 8
_SLIGHT_DETAIL = 2 / 255


class CloseUp(NamedTuple):
    """A view's result, and the share that each of its pixels has beside the whole picture's.

    Its `detail` takes the place of the whole picture's, which stays if that is None.
    """

    view: View
    image: np.ndarray
    shares: np.ndarray
    detail: np.ndarray | None = None


def by_network(
    pipeline: Pipeline, views: Sequence[View], shots: Shots, draws: Draws | None = None
) -> list[CloseUp]:
    """Return each view's result in a mirror, and also as it is if the whole picture's is not."""
    is_plain = [x.treatment == "sharpened" and not alignment.quarter_turns(x.eyes) for x in views]
    ways = [(-1,) if plain else (1, -1) for plain in is_plain]
    looks = [(view, way) for view, theirs in zip(views, ways, strict=True) for way in theirs]
    firsts = [_start(view, shots) for view in views] if shots.others else []
    starts = [first for first, theirs in zip(firsts, ways, strict=False) for _ in theirs]
    draws = None if all(is_plain) else draws
    results = deque(looked_at(pipeline, looks, starts, draws))

    def close_up(view: View, count: int) -> CloseUp:
        made = [results.popleft() for _ in range(count)]
        mean = _close_up(view, np.mean([x.image for x in made], axis=0), count / 2)
        # The mean of two draws would have half of their grain.
        return mean._replace(detail=made[0].deviations[..., 0]) if draws and count > 1 else mean

    return [close_up(view, len(theirs)) for view, theirs in zip(views, ways, strict=True)]


def looked_at(
    pipeline: Pipeline,
    looks: Sequence[tuple[View, int]],
    starts: list[np.ndarray] | None = None,
    draws: Draws | None = None,
) -> list[Sharpened]:
    """Return the result for each view, which is turned upright and mirrored by -1 meanwhile."""
    poses = [(alignment.quarter_turns(view.eyes), way) for view, way in looks]

    def posed(images: list[np.ndarray]) -> list[np.ndarray]:
        return [np.rot90(x, turns)[:, ::way] for x, (turns, way) in zip(images, poses, strict=True)]

    def unposed(made: Sharpened, turns: int, way: int) -> Sharpened:
        # A view would keep its whole canvas in memory.
        return Sharpened(*(np.rot90(x[:, ::way], -turns).copy() for x in made))

    lows = posed([view.low for view, _ in looks])
    results = run_crops(pipeline, lows, starts and posed(starts), draws=draws)
    by_place = {number: unposed(made, *poses[number]) for number, made in results}
    return [by_place[number] for number in range(len(looks))]


def by_fitted_model(model: Model, views: Sequence[View], draws: Draws | None) -> list[CloseUp]:
    """Return the luma that a model finds for each view, in its own frame."""
    scale, (frame, target) = model.degradation.scale, alignment.input_frame(model)

    def close_up(view: View) -> CloseUp:
        height, width = view.low.shape[:2]
        # Sizes come from a ladder, so that few are compiled.
        grey = np.pad(as_grey(view.low), ((0, -height % _RUNG), (0, -width % _RUNG)), mode="edge")
        eyes = alignment.refine_eyes(grey, view.own_eyes)
        upright = alignment.aligned_face(grey, eyes, frame, target)
        ((_, made),) = run_crops(model, [upright], draws=draws)
        faces = made.image, made.drawn(0) if draws else made.image
        wide = (np.asarray(_from_frame(x, grey, eyes, upright, target)) for x in faces)
        image, drawn = (x[: scale * height, : scale * width] for x in wide)
        return _close_up(view, image, 1.0)._replace(detail=drawn - image)

    return list(map(close_up, views))


def _close_up(view: View, image: np.ndarray, share: float) -> CloseUp:
    """Give a reduced view no share where its surroundings are sharper than the face itself."""
    shares = np.full(view.low.shape[:2], share)
    if view.lost is not None:
        side = max(round(0.7 * alignment.face_width(view.own_eyes)), 1)
        corner = np.round(alignment.face_middle(view.own_eyes) - side / 2).astype(int)
        usual = np.quantile(alignment.cut(view.lost, corner, (side, side)), 0.9)
        shares /= 1 + (view.lost / (4 * max(usual, 0) + _SLIGHT_DETAIL**2)) ** 2
    return CloseUp(view, image, resample(shares, image.shape[:2], kernel=Image.Resampling.BILINEAR))


def _start(view: View, shots: Shots) -> np.ndarray:
    """Return a view's first estimate. One that was reduced has no use for finer detail."""
    if view.treatment == "sharpened":
        return shots.merged(alignment.region_of(view.box))
    return resample(view.low, (shots.scale * view.low.shape[0], shots.scale * view.low.shape[1]))


@jax.jit
def _from_frame(face: Array, low: Array, eyes: Array, upright: Array, target: Array) -> Array:
    """Carry the detail found in a model's frame back, and make it agree with the photograph."""
    scale = len(face) // len(upright)
    plain, detail = enlarge(low, scale), face - enlarge(upright, scale)
    weights = np.outer(*(fade(np.linspace(0, 1, size), 0.1) for size in detail.shape))
    moved = warp(detail * weights, target * scale, eyes * scale, (plain.shape[0], plain.shape[1]))
    change = Degradation(scale, "bicubic", noise=2.0).project(plain + moved, low) - plain
    # A slow change of brightness would show as a seam.
    return plain + change - gaussian_blur(change, 2.0 * scale)


def fade(places: np.ndarray, margin: float) -> np.ndarray:
    """Return weights that rise smoothly over a margin from 0, and fall over one before 1."""
    ramp = (np.minimum(places, 1 - places) / margin).clip(0, 1)
    return ramp**2 * (3 - 2 * ramp)
