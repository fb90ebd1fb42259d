"""Say who is in a tiny image, or that the evidence is too weak to say."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from facesr_jax.checks import as_grey
from facesr_jax.devices import across_devices
from facesr_jax.metrics import quantise
from facesr_jax.model import Model
from facesr_jax.numerics import einsum
from facesr_jax.ops.filters import normalised_band
from facesr_jax.pipeline import over_faces, run_stages
from facesr_jax.settings import fixed, pytree
from facesr_jax.stages.base import Hidden, Low, Voter

LEAST_PEOPLE = 5
"""With fewer people, leaving one out says too little about strangers to set a threshold."""

_MOST_CALIBRATION_PROBES = 200
_LEAST_RESEMBLANCE = 0.3


@pytree
class Recognition:
    """The outcome of `recognize`.

    Attributes:
        scores: Each person's share of the votes, in the order of `identities`.
        known: Whether the evidence for the best person passes the calibrated thresholds.
        identities: The model's people.
    """

    scores: Float[Array, "*batch people"]
    known: Bool[Array, "*batch"]
    identities: tuple[str, ...] = fixed(())

    @property
    def index(self) -> Int[Array, "*batch"]:
        """The best match, or if unknown the number of people, which indexes no list of names."""
        return jnp.where(self.known, self.scores.argmax(axis=-1), len(self.identities))

    @property
    def identity(self) -> Any:
        """The name, or None if unknown; nested lists of those for a batch. Not for use in jit."""
        names = np.array([*self.identities, None], dtype=object)
        return names[np.asarray(self.index)[None]].tolist()[0]


def recognize(model: Model, low: Float[ArrayLike, "*batch h w"]) -> Recognition:
    """Score every person in the gallery, and name the best if the evidence is strong enough."""
    check_can_recognize(model)
    return _recognize(model, as_grey(low, "the input", model.input_shape))


def vote_map(
    model: Model, low: Float[ArrayLike, "*batch h w"]
) -> Float[Array, "*batch R C people"]:
    """Return the votes of each region of the input. They add up to the scores."""
    check_can_recognize(model)
    return _vote_map(model, as_grey(low, "the input", model.input_shape))


def check_can_recognize(model: Model) -> None:
    """Raise ValueError unless the model has labels and a stage that votes."""
    if model.voter is None:
        raise ValueError("no stage of this model votes; fit the config best, mrf or huang")
    if not model.identities:
        raise ValueError(
            "this model has no labels; fit it on a sub-folder for each person, or pass labels"
        )


def calibrate(model: Model, *, false_accepts: float | None = None) -> Model:
    """Set the thresholds so that at most about `false_accepts` of strangers are named.

    Each gallery face is recognised with its own person hidden, which makes it a stranger.
    """
    rate = model.false_accepts if false_accepts is None else check_rate(false_accepts)
    model = dataclasses.replace(model, false_accepts=rate).uncalibrated()
    if model.voter is None or len(model.identities) < LEAST_PEOPLE:
        return model
    people = np.array(model.people)
    rows = np.linspace(0, len(people) - 1, min(len(people), _MOST_CALIBRATION_PROBES)).astype(int)
    strangers = (model.gallery[rows], people[rows, None] == people)
    scores, resemblance = across_devices(_as_strangers, model, strangers)
    # The rate is itself estimated from few people, so aim a standard error below it.
    aim = max(rate - math.sqrt(rate * (1 - rate) / len(np.unique(people[rows]))), rate / 4)
    best = np.sort(scores.max(axis=1))
    threshold = best[min(math.ceil((len(best) + 1) * (1 - aim)), len(best)) - 1]
    gate = max(np.quantile(resemblance, 0.05), _LEAST_RESEMBLANCE)
    return dataclasses.replace(model, thresholds=jnp.array([threshold, gate], model.gallery.dtype))


def check_rate(false_accepts: float) -> float:
    """Return a false-accept rate, refusing one that is no share."""
    if not 0 < false_accepts < 1:
        raise ValueError(
            f"false accepts must lie between 0 and 1 (0.05 is 5%), not {false_accepts}"
        )
    return float(false_accepts)


def resemblances(model: Model, low: Low) -> Float[Array, "batch faces"]:
    """Return the whole input's correlation with each gallery face, whatever the lighting.

    Votes only compare people with each other, so even a blank image has a winner. This says
    whether it looks like that face at all.
    """

    def pattern(images: Array) -> Array:
        cutoff = low.shape[-2] / 10
        band = normalised_band(jnp.log(0.1 + images.clip(0)), cutoff=cutoff, floor=0.1)[0]
        return band * jax.lax.rsqrt(jnp.mean(band**2, axis=(-2, -1), keepdims=True) + 0.01)

    height, width = low.shape[-2:]
    gallery = pattern(model.degradation(model.gallery))
    padded = jnp.pad(pattern(low), ((0, 0), (1, 1), (1, 1)))
    moved = jnp.stack([padded[:, i : i + height, j : j + width] for i, j in np.ndindex(3, 3)])
    views = jnp.concatenate([moved, moved[..., ::-1]])
    return einsum("sbhw,fhw->sbf", views, gallery).max(axis=0) / (height * width)


def _votes(model: Model, low: Low, hidden: Hidden) -> Float[Array, "batch R C people"]:
    assert model.voter is not None
    voter = model.stages[model.voter]
    assert isinstance(voter, Voter)
    estimate = run_stages(model, low, hidden, stop=model.voter)[0][-1]
    members = jax.nn.one_hot(np.array(model.people), len(model.identities), dtype=low.dtype)
    return voter.vote(model.arrays[model.voter], model.degradation, low, estimate, members, hidden)


def _evidence(model: Model, low: Low, hidden: Hidden) -> tuple[Array, Array]:
    """Return the scores, and how much the input resembles the best person."""
    scores = _votes(model, low, hidden).sum(axis=(1, 2))
    theirs = scores.argmax(axis=1)[:, None] == np.array(model.people)
    return scores, jnp.where(theirs, resemblances(model, low), -1).max(axis=1)


def _as_strangers(model: Model, batch: tuple[Array, Array]) -> tuple[Array, Array]:
    faces, hidden = batch
    return over_faces(_evidence, model, quantise(model.degradation(faces)), hidden)


@jax.jit
def _recognize(model: Model, low: Array) -> Recognition:
    scores, resemblance = over_faces(_evidence, model, low)
    known = (scores.max(axis=-1) > model.thresholds[0]) & (resemblance > model.thresholds[1])
    return Recognition(scores, known, model.identities)


@jax.jit
def _vote_map(model: Model, low: Array) -> Array:
    return over_faces(_votes, model, low)
