"""Score a model on faces whose truth is known, beside the baselines."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facesr_jax.checks import as_faces, as_inputs, as_labels
from facesr_jax.evaluation.results import Evaluation
from facesr_jax.kernels import across_devices, shared_out
from facesr_jax.metrics import psnr, quantise, rmse, ssim
from facesr_jax.model import Model
from facesr_jax.ops.colour import luma
from facesr_jax.ops.operators import Operator
from facesr_jax.ops.resizing import enlarge
from facesr_jax.people import recognized
from facesr_jax.pipeline.calls import Call, operator_override, sharpened
from facesr_jax.recognition import Gallery
from facesr_jax.settings import unknown_name
from facesr_jax.stages import BackProjection

Channels = Literal["rgb", "y", "luma"]
Metric = Callable[[np.ndarray, np.ndarray], Any]

_METRICS = {"psnr": psnr, "ssim": ssim, "rmse": rmse}
_TAKEN_NAMES = {*_METRICS, "rank", "images", "in_gallery", "baselines", "recognition"}


class Scoring(NamedTuple):
    """Which of an 8-bit image's values are compared with the truth."""

    channels: Channels
    border: int = 0

    def view(self, images: Float[Array, "faces H W *channels"]) -> Array:
        """Return those values."""
        height, width, cut = *images.shape[1:3], self.border
        images = images[:, cut : height - cut, cut : width - cut]
        if self.channels == "rgb":
            return images
        grey = luma(images) if images.ndim == 4 else images
        return (16 + 219 * grey) / 255 if self.channels == "y" else grey


def evaluate(
    model: Model,
    faces: Float[ArrayLike, "faces H W *channels"],
    *,
    labels: Sequence[Any] | np.ndarray | None = None,
    low: Float[ArrayLike, "faces h w *channels"] | None = None,
    key: PRNGKeyArray | None = None,
    degradation: Operator | None = None,
    channels: Channels = "rgb",
    border: int = 0,
    metrics: Mapping[str, Metric] | None = None,
) -> Evaluation:
    """Score the model's 8-bit results against the true faces.

    Args:
        model: What to score.
        faces: The truth, grey or RGB.
        labels: Each face's person, to score recognition too.
        low: The inputs, grey or RGB as the faces are. By default the operator simulates them.
        key: Seeds that simulation.
        degradation: The inputs' operator, if not the model's own.
        channels: All that the faces have (`rgb`), BT.601 studio-range `y`, or full-range `luma`.
        border: Pixels left out on every side.
        metrics: More scores by name. Each maps one result and its truth to a number, and gets
            NumPy arrays of those channels without that border.
    """
    call = Call(model.using_prepared(), operator_override(model, degradation), model.recogniser)
    operator, metrics = call.operator, dict(metrics or {})
    truth = as_faces(faces, operator.scale, model.shape)
    shape = truth.shape[1], truth.shape[2]
    scoring = check_scoring(channels, border, shape)
    for name in metrics.keys() & _TAKEN_NAMES:
        raise ValueError(f"the metric's name {name!r} is taken; choose another")
    if low is None:
        seed = jax.random.key(0) if key is None else key
        low = simulate_each(operator, seed, truth, np.arange(len(truth)))
    lows = as_inputs(low, operator, shape, None)[0]
    if lows.shape != (len(truth), *operator.input_shape(shape), *truth.shape[3:]):
        raise ValueError(
            f"the faces have the shape {truth.shape}, but their inputs {lows.shape}; "
            "give one for each, in colour if the faces are"
        )
    names, colour = as_labels(labels, len(truth)), truth.ndim == 4

    # These are the programs that `hallucinate` and `recognize` run, so each is compiled once.
    results = shared_out(sharpened, call._replace(extra=None), lows, colour)
    columns, images = shared_out(_scores, operator, (truth, lows, results), scoring, bool(metrics))
    columns["in_gallery"] = across_devices(_is_in, model.recogniser.gallery, truth)
    if names and not model.recogniser.why_unable(model):
        index = {name: person for person, name in enumerate(model.identities)}
        people = np.array([index.get(name, -1) for name in names])
        found = shared_out(recognized, call, lows, colour)
        columns["named"], simpler = found.known, across_devices(_simpler, call, (lows, results))
        for name, scores in ({"model": found.scores} | simpler).items():
            ranks = np.argmax(np.argsort(-scores, 1, kind="stable") == people[:, None], axis=1) + 1
            columns[f"{name}_rank"] = np.where(people >= 0, ranks, 0)
    wanted = images.pop("truth", None)
    for method, results in images.items():
        for name, metric in metrics.items():
            pairs = zip(results, wanted, strict=True)
            columns[f"{method}_{name}"] = np.array([np.asarray(metric(*x)).item() for x in pairs])
    return Evaluation(dict(sorted(columns.items())))


def check_scoring(channels: Any, border: int, shape: tuple[int, int] | None) -> Scoring:
    """Return a way of scoring, refusing one that leaves too little of images of this shape."""
    if channels not in get_args(Channels):
        raise unknown_name("channels", channels, get_args(Channels))
    if border < 0 or (border and shape and min(shape) - 2 * border < 5):
        raise ValueError(
            f"the border must be 0 or more, and leave 5 pixels a side; {border} does not"
        )
    return Scoring(channels, border)


@jax.jit
def simulate_each(degradation: Operator, key: PRNGKeyArray, faces: Array, numbers: Array) -> Array:
    """Return simulated inputs that depend on each face's number, not on its batch."""

    def simulate(number: Array, face: Array) -> Array:
        own_key = jax.random.fold_in(key, number)
        if face.ndim == 2:
            return degradation.simulate(own_key, face)
        planes = degradation.simulate_planes(own_key, jnp.moveaxis(face, -1, 0)[None])[0]
        # A grey picture's noise is grey too, in however many channels it is held.
        is_grey = jnp.ptp(face, axis=-1).max() == 0
        grey = degradation.simulate(own_key, face[..., 0])
        return jnp.moveaxis(jnp.where(is_grey, grey, planes), 0, -1)

    return jax.vmap(simulate)(numbers, faces)


def baselines(degradation: Operator, low: ArrayLike, *, colour: bool = False) -> dict[str, Array]:
    """Return the result of each baseline."""
    results = _baselines(degradation, jnp.moveaxis(low, -1, 1) if colour else low)
    return {name: jnp.moveaxis(x, 1, -1) if colour else x for name, x in results.items()}


@jax.jit
def _baselines(degradation: Operator, low: Array) -> dict[str, Array]:
    preview, bicubic = degradation.preview(low), degradation.enlarge(low)
    return {
        "nearest": enlarge(preview, degradation.scale, "nearest"),
        "bilinear": enlarge(preview, degradation.scale, "bilinear"),
        "bicubic": bicubic,
        "backprojection": BackProjection().apply({}, degradation, low, bicubic)[0],
    }


@partial(jax.jit, static_argnums=(2, 3))
def _scores(
    operator: Operator, batch: tuple[Array, ...], scoring: Scoring, keeps_images: bool
) -> Any:
    truth, low, made = batch
    results = baselines(operator, low, colour=truth.ndim == 4) | {"model": made}
    wanted = scoring.view(truth)
    views = jax.vmap(scoring.view)(quantise(jnp.stack(list(results.values()))))
    # An axis of channels keeps a narrow grey stack from being taken for one colour image.
    pair = [x.reshape(*views.shape[:4], -1) for x in jnp.broadcast_arrays(views, wanted)]
    columns = {
        f"{method}_{name}": scores
        for name, metric in _METRICS.items()
        for method, scores in zip(results, metric(*pair), strict=True)
    }
    return columns, dict(zip(results, views, strict=True), truth=wanted) if keeps_images else {}


def _is_in(gallery: Gallery, truth: Array) -> Array:
    return gallery.holds(luma(truth) if truth.ndim == 4 else truth).any(axis=1)


def _simpler(call: Call, batch: tuple[Array, Array]) -> dict[str, Array]:
    return call.extra.baselines(call, *(luma(x) if batch[1].ndim == 4 else x for x in batch))
