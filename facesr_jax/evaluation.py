"""Score a model on faces whose truth is known, beside the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facesr_jax.checks import as_faces, as_grey, as_labels
from facesr_jax.devices import across_devices
from facesr_jax.metrics import psnr, quantise, rmse, ssim
from facesr_jax.model import Model
from facesr_jax.numerics import einsum
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.resizing import enlarge
from facesr_jax.pipeline import hallucinate
from facesr_jax.recognition import recognize
from facesr_jax.stages.projection import BackProjection

BASELINES = ("nearest", "bilinear", "bicubic", "backprojection")
MATCHERS = ("model", "nearest_pixels", "hallucinate_then_match")
_METRICS = {"psnr": psnr, "ssim": ssim, "rmse": rmse}
# A mean squared difference below this is one photograph saved twice.
_SAME_IMAGE = (1.5 / 255) ** 2


@dataclass(frozen=True)
class Evaluation:
    """Scores of each image, as columns of equal length.

    The columns are `<method>_<metric>` for the model and each of `BASELINES`, and `in_gallery`.
    With labels and a stage that votes there are also `<matcher>_rank` for each of `MATCHERS`
    (1 is best; 0 for a person who is not in the gallery), and `named`.
    """

    columns: dict[str, np.ndarray]

    @staticmethod
    def join(parts: Sequence["Evaluation"]) -> "Evaluation":
        """Return one evaluation of all the parts' images."""
        names = parts[0].columns
        return Evaluation({n: np.concatenate([part.columns[n] for part in parts]) for n in names})

    @property
    def psnr(self) -> float:
        """The model's mean PSNR, in dB."""
        return self.means("model")["psnr"]

    @property
    def ssim(self) -> float:
        """The model's mean SSIM."""
        return self.means("model")["ssim"]

    @property
    def rmse(self) -> float:
        """The model's mean RMS error, on the 0-255 scale."""
        return self.means("model")["rmse"]

    def means(self, method: str) -> dict[str, float]:
        """Return the mean of each metric for "model" or a baseline."""
        return {
            name: float(self.columns[f"{method}_{name}"].mean(dtype=float)) for name in _METRICS
        }

    def summary(self) -> dict[str, Any]:
        """Return every mean and rate, ready for JSON."""
        summary = {
            **self.means("model"),
            "images": len(self.columns["in_gallery"]),
            "in_gallery": int(self.columns["in_gallery"].sum()),
            "baselines": {name: self.means(name) for name in BASELINES},
        }
        return summary | ({"recognition": self._recognition()} if "named" in self.columns else {})

    def _recognition(self) -> dict[str, Any]:
        def share(flags: np.ndarray) -> float | None:
            return float(flags.mean()) if len(flags) else None

        ranks, named = self.columns["model_rank"], self.columns["named"]
        known = ranks > 0

        def matching(matcher: str) -> dict[str, Any]:
            found = self.columns[f"{matcher}_rank"][known]
            curve = [share(found <= rank) for rank in range(1, found.max(initial=0) + 1)]
            return {"rank1": share(found <= 1), "rank5": share(found <= 5), "cmc": curve}

        return {
            **matching("model"),
            "known_probes": int(known.sum()),
            "strangers": int((~known).sum()),
            "named_correctly": share((named & (ranks == 1))[known]),
            "named_wrongly": share((named & (ranks > 1))[known]),
            "strangers_named": share(named[~known]),
            "baselines": {matcher: matching(matcher) for matcher in MATCHERS[1:]},
        }


def evaluate(
    model: Model,
    faces: Float[ArrayLike, "faces H W"],
    *,
    labels: Sequence[Any] | np.ndarray | None = None,
    low: Float[ArrayLike, "faces h w"] | None = None,
    key: PRNGKeyArray | None = None,
) -> Evaluation:
    """Score the model's 8-bit results against the true faces.

    Args:
        model: What to score.
        faces: The truth.
        labels: Each face's person, to score recognition too.
        low: The inputs. By default the model's degradation simulates them.
        key: Seeds that simulation.
    """
    truth = as_faces(faces, model.degradation.scale, model.shape)
    if low is None:
        seed = jax.random.key(0) if key is None else key
        low = simulate_each(model.degradation, seed, truth, np.arange(len(truth)))
    lows = as_grey(low, "low", model.input_shape)
    if lows.shape[:-2] != truth.shape[:1]:
        raise ValueError(f"there are {len(truth)} faces, but inputs of the shape {lows.shape}")
    names = as_labels(labels, len(truth))
    people = None
    if names and model.identities and model.voter is not None:
        index = {name: person for person, name in enumerate(model.identities)}
        people = np.array([index.get(name, -1) for name in names])
    return Evaluation(across_devices(_score, model, (truth, lows, people)))


@jax.jit
def simulate_each(
    degradation: Degradation, key: PRNGKeyArray, faces: Array, numbers: Array
) -> Array:
    """Return simulated inputs that depend on each face's number, not on its batch."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
    return jax.vmap(degradation.simulate)(keys, faces)


@jax.jit
def baselines(degradation: Degradation, low: Float[Array, "faces h w"]) -> dict[str, Array]:
    """Return the result of each of `BASELINES`."""
    bicubic = enlarge(low, degradation.scale)
    return {
        "nearest": enlarge(low, degradation.scale, "nearest"),
        "bilinear": enlarge(low, degradation.scale, "bilinear"),
        "bicubic": bicubic,
        "backprojection": BackProjection().apply({}, degradation, low, bicubic)[0],
    }


def gallery_distances(images: Array, gallery: Array) -> Float[Array, "images gallery"]:
    """Return the mean squared difference between each image and each gallery face."""
    first, second = ((x - 0.5).reshape(len(x), -1) for x in (images, gallery))
    lengths = jnp.mean(first**2, axis=1)[:, None] + jnp.mean(second**2, axis=1)
    return lengths - 2 * einsum("id,gd->ig", first, second) / first.shape[1]


def in_gallery(images: Array, gallery: Array) -> Array:
    """Return, for each image and gallery face, whether they are one photograph."""
    if not len(gallery):
        return jnp.zeros((len(images), 0), bool)
    return gallery_distances(images, gallery) < _SAME_IMAGE


def _score(model: Model, batch: tuple[Array, Array, Array | None]) -> dict[str, Array]:
    truth, low, people = batch
    results = {"model": hallucinate(model, low), **baselines(model.degradation, low)}
    columns = {
        f"{method}_{name}": metric(quantise(images), truth)
        for method, images in results.items()
        for name, metric in _METRICS.items()
    }
    columns["in_gallery"] = in_gallery(truth, model.gallery).any(axis=1)
    if people is None:
        return columns

    def closeness(images: Array, gallery: Array) -> Array:
        distances = gallery_distances(images, gallery).T
        return -jax.ops.segment_min(distances, np.array(model.people), len(model.identities)).T

    found = recognize(model, low)
    scores = (
        found.scores,
        closeness(low, model.degradation(model.gallery)),
        closeness(results["model"], model.gallery),
    )
    for matcher, score in zip(MATCHERS, scores, strict=True):
        order = jnp.argsort(-score, axis=1)
        rank = jnp.argmax(order == people[:, None], axis=1) + 1
        columns[f"{matcher}_rank"] = jnp.where(people >= 0, rank, 0)
    return columns | {"named": found.known}
