"""Say who is in a tiny image, or that the evidence is too weak to say."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from facesr_jax.model import Model
from facesr_jax.ops.colour import luma
from facesr_jax.ops.linear import separable
from facesr_jax.ops.operators import Operator
from facesr_jax.ops.resizing import resize_matrix
from facesr_jax.pipeline import as_own_input, called, checked_call, over_faces
from facesr_jax.recognition.likeness import extra_likeness, least_likeness, likeness, resemblances
from facesr_jax.recognition.matcher import Probes
from facesr_jax.recognition.roster import judge_inputs
from facesr_jax.settings import fixed, pytree
from facesr_jax.stages.base import Hidden, Low

# Likeness is taken with so many of the best person's photographs: those that resemble most.
_COMPARED = 3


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


class Evidence(NamedTuple):
    """Everyone's score, and what speaks for the best person whoever else is enrolled.

    Attributes:
        scores: Each person's share of the votes.
        resemblance: The whole input's best correlation with one of that person's faces.
        likeness: How well its patches match the best of them.
        closest: That face's row in the gallery.
    """

    scores: Any
    resemblance: Any
    likeness: Any
    closest: Any


def recognize(
    model: Model, low: Float[ArrayLike, "*batch h w"], *, degradation: Operator | None = None
) -> Recognition:
    """Score every person in the gallery, and name the best if the evidence is strong enough.

    With `degradation`, the gallery is seen through that too. Colour counts only for a roster.
    """
    return called(_recognize, model, *_checked(model, low, degradation))


def vote_map(
    model: Model, low: Float[ArrayLike, "*batch h w"], *, degradation: Operator | None = None
) -> Float[Array, "*batch R C people"]:
    """Return the votes of each region of the input. They add up to the scores."""
    return called(_vote_map, model, *_checked(model, low, degradation))


def can_recognize(model: Model) -> bool:
    """Return whether the model has labels, and something that votes."""
    return bool(model.recogniser.voters(model) and model.identities)


def check_can_recognize(model: Model) -> None:
    """Raise ValueError unless `can_recognize`."""
    if not model.recogniser.voters(model):
        raise ValueError(
            "no stage of this model votes; enroll photographs, or fit the config best, mrf or huang"
        )
    if model.is_roster and not model.identities:
        raise ValueError("this roster is empty; enroll someone first")
    if not model.identities:
        raise ValueError(
            "this model has no labels; fit it on a sub-folder for each person, or pass labels"
        )


def gather_evidence(
    model: Model, low: Array, hidden: Hidden = None, told: Operator | None = None
) -> Evidence:
    """Return the evidence on grey inputs."""

    def weigh(probes: Probes, gallery: Array) -> Evidence:
        scores = _votes(probes).sum(axis=(1, 2))
        previews, gallery = jax.lax.stop_gradient((probes.previews, gallery))
        theirs = scores.argmax(axis=1)[:, None] == model.recogniser.gallery.owners
        alike, rows = jax.lax.top_k(
            jnp.where(theirs, resemblances(previews, gallery), -1), min(_COMPARED, len(gallery))
        )
        rows = jnp.where(alike > -1, rows, rows[:, :1])
        matches = likeness(previews.repeat(rows.shape[1], axis=0), gallery[rows.ravel()])
        matches = matches.reshape(rows.shape)
        closest = jnp.take_along_axis(rows, matches.argmax(axis=1, keepdims=True), axis=1)
        return Evidence(scores, alike[:, 0], matches.max(axis=1), closest[:, 0])

    return _over_probes(weigh, model, low, hidden, told)


def _checked(
    model: Model, low: ArrayLike, degradation: Operator | None
) -> tuple[Array, Operator | None, bool]:
    check_can_recognize(model)
    inputs, told, is_colour = checked_call(model, low, degradation, colour=None)
    if model.is_roster and told is not None:
        raise ValueError("a roster is blind to how inputs came about; leave out `degradation=`")
    return inputs, told, is_colour


def _over_probes(
    function: Callable[[Probes, Array], Any],
    model: Model,
    low: Array,
    hidden: Hidden,
    told: Operator | None,
) -> Any:
    """Apply a function of some probes and the gallery's previews, both through one operator."""
    own, recogniser = model.degradation, model.recogniser
    faces = recogniser.gallery.faces.astype(low.dtype)
    as_own = partial(as_own_input, model, told) if told else jnp.asarray
    lows = told(faces) if told else recogniser.gallery.inputs(own).astype(low.dtype)
    gallery = own.preview(as_own(lows))
    if told:
        descriptions = tuple(matcher.describe(faces, gallery) for matcher in recogniser.matchers)
        recogniser = dataclasses.replace(recogniser, descriptions=descriptions)
        model = dataclasses.replace(model, recogniser=recogniser)

    def batch(model: Model, low: Low, hidden: Hidden) -> Any:
        low = as_own(low)
        return function(Probes(model, low, own.preview(low), hidden), gallery)

    return over_faces(batch, model, low, hidden, told=told)


def _votes(probes: Probes) -> Float[Array, "batch R C people"]:
    """Return the weighted mean of the matchers' votes, spread over the regions of the first."""
    model, recogniser = probes.model, probes.model.recogniser
    members = jax.nn.one_hot(
        recogniser.gallery.owners, len(model.identities), dtype=probes.low.dtype
    )
    first, *others = (
        share * matcher.vote(description, probes, members)
        for matcher, description, share in recogniser.weighted_voters(model)
    )
    for votes in others:
        shares = [
            resize_matrix(*sizes, "area").T
            for sizes in zip(first.shape[1:3], votes.shape[1:3], strict=True)
        ]
        first += jnp.moveaxis(separable(jnp.moveaxis(votes, -1, 1), *shares), 1, -1)
    return first


@partial(jax.jit, static_argnums=3)
def _recognize(model: Model, low: Array, told: Operator | None, colour: bool) -> Recognition:
    if model.is_roster:
        scores, known = judge_inputs(model, low, colour)
        return Recognition(scores, known, model.identities)
    low = luma(low) if colour else low
    found, calibration = gather_evidence(model, low, told=told), model.recogniser.calibration
    rows = min(low.shape[-2], (model.input_shape or low.shape)[-2])
    margin = (
        extra_likeness(found.scores, calibration.isolation) if len(calibration.isolation) else 0
    )
    known = (
        (found.scores.max(axis=-1) > calibration.thresholds[0])
        & (found.resemblance > calibration.thresholds[1])
        & (found.likeness > least_likeness(rows, calibration.false_accepts) + margin)
    )
    return Recognition(found.scores, known, model.identities)


@partial(jax.jit, static_argnums=3)
def _vote_map(model: Model, low: Array, told: Operator | None, colour: bool) -> Array:
    if model.is_roster:
        return judge_inputs(model, low, colour)[0][..., None, None, :]
    low = luma(low) if colour else low
    return _over_probes(lambda probes, _: _votes(probes), model, low, None, told)
