"""A roster: a gallery that keeps no photograph, only each one's vectors at several sizes.

Its model takes inputs of any size, and its one matcher is an `Embedding`.
"""

import dataclasses
from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import map_chunks
from facesr_jax.model import Model
from facesr_jax.networks.identity import Embedder
from facesr_jax.ops.framing import FRAME_ASPECT
from facesr_jax.ops.resizing import resample
from facesr_jax.pipeline import sharpened
from facesr_jax.recognition.embedding import FACES_AT_ONCE, Embedding, Vectors, to_people
from facesr_jax.recognition.recogniser import LEAST_PEOPLE, Calibration
from facesr_jax.tiles import hallucinate_crops

WIDTHS = np.array([np.inf, 28, 19, 14, 10])
"""The face widths, in pixels, at which each photograph is kept. A narrower face is unknown."""

WIDEST_HALLUCINATED = 60
FRAME = 216, 180
"""A frame of this size shows a face with as many pixels as the network takes."""

_MOST_PROBES = 2000
# From this many people on, thresholds come from the gallery alone.
_PLENTY_OF_PEOPLE = 30
# A photograph that lies this near another person, against the usual nearest, is taken for theirs.
_SAME_PERSON = 0.5
_ONE_PERSON_RATE = 0.1
# The tiniest real probes are badly aligned, which enrolled photographs made small are not.
_SHARE_OF_RATE = np.minimum(WIDTHS / 19, 1) ** 2


def matcher_of(model: Model) -> Embedding:
    """Return a roster's matcher."""
    (matcher,) = model.recogniser.matchers
    assert isinstance(matcher, Embedding)
    return matcher


def pair_limits(model: Model, rate: float) -> np.ndarray | None:
    """Return what the network knows of strangers at each of `WIDTHS`, if anything."""
    network = matcher_of(model).network
    return network.pair_limits(rate) if isinstance(network, Embedder) else None


def same_person_limit(model: Model) -> float:
    """Return the squared distance within which two sharp faces may be one person's."""
    limits = pair_limits(model, _ONE_PERSON_RATE)
    return 0 if limits is None else float(limits[0])


def vector_of(model: Model, sharp: np.ndarray, plain: np.ndarray) -> Float[np.ndarray, " d"]:
    """Return `Embedding.vectors` for one face, by one compiled program whatever its size."""
    frames = (resample(np.atleast_3d(x), FRAME) * np.ones(3, "f") for x in (sharp, plain))
    return np.asarray(_vectors(matcher_of(model), *(frame[None] for frame in frames)))[0]


def profiles(model: Model, faces: Iterable[np.ndarray]) -> Float[np.ndarray, "faces widths d"]:
    """Return each aligned face's vector as it is, and as a probe of each width would give it."""

    def profile(face: np.ndarray) -> list[np.ndarray]:
        face = _in_usual_aspect(face, matcher_of(model).eye_height)
        zooms = np.minimum(WIDTHS[1:] / matcher_of(model).face_width(face.shape), 1)
        shapes = np.maximum(np.outer(zooms, face.shape[:2]).round(), 1).astype(int)
        lows = [np.round(resample(face, tuple(shape)).clip(0, 1) * 255) / 255 for shape in shapes]
        pairs = zip([face, *hallucinate_crops(model, lows)], [face, *lows], strict=True)
        return [vector_of(model, sharp, plain) for sharp, plain in pairs]

    return np.array([profile(np.asarray(face, np.float32)) for face in faces])


def _in_usual_aspect(face: np.ndarray, eye_height: float) -> np.ndarray:
    """Crop a face about its eyes, so that bringing it to `FRAME` does not stretch it."""
    width = min(face.shape[1], len(face) / FRAME_ASPECT)
    size = np.array([width, FRAME_ASPECT * width])
    corner = (face.shape[1::-1] - size) * [0.5, eye_height]
    return resample(
        face, tuple(np.ceil(size[::-1] - 1e-6).astype(int)), box=np.array([corner, corner + size])
    )


def judge_inputs(model: Model, low: Array, colour: bool) -> tuple[Array, Array]:
    """Return `judge` for aligned inputs of one size, with any leading axes."""
    lead, matcher = low.shape[: -2 - colour], matcher_of(model)
    low = low.reshape(-1, *low.shape[len(lead) :])
    width = matcher.face_width(low.shape[1:3])

    def vectors(some: Array) -> Vectors:
        is_small = width <= WIDEST_HALLUCINATED
        return matcher.vectors(sharpened(model, some, None, colour) if is_small else some, some)

    scores, known = judge(model, map_chunks(vectors, low, FACES_AT_ONCE), jnp.full(len(low), width))
    return scores.reshape(*lead, scores.shape[-1]), known.reshape(lead)


@jax.jit
def judge(model: Model, vectors: Vectors, widths: Float[Array, " n"]) -> tuple[Array, Array]:
    """Return each person's share of the vote, and whether the best one is near enough for a name.

    The limit itself competes for the vote, so a share means something in a gallery of one.
    """
    coarseness = (WIDTHS[-1] / WIDTHS) ** 2
    mix = jax.vmap(jnp.interp, (None, None, 0))(
        (WIDTHS[-1] / widths) ** 2, coarseness, jnp.eye(len(WIDTHS))
    )
    each = _distances(model, jnp.broadcast_to(vectors, (len(WIDTHS), *vectors.shape)))
    distances = jnp.sum(mix[..., None] * each, axis=0)
    thresholds = model.recogniser.calibration.thresholds
    is_calibrated = jnp.isfinite(thresholds).all()
    limits = jnp.sum(mix * jnp.where(is_calibrated, thresholds, 4)[:, None], axis=0)
    rivals = jnp.concatenate([distances, limits[:, None]], axis=1)
    shares = jax.nn.softmax(-rivals / matcher_of(model).temperature)[:, :-1]
    return shares, is_calibrated & (distances.min(axis=1) < limits) & (widths >= WIDTHS[-1])


def calibration_of(model: Model, rate: float) -> Calibration:
    """Return a limit for each width, from how near each photograph comes to the other people.

    A small gallery says little about strangers, and leans on what the network knows of them.
    """
    people, conflicts = len(model.identities), list[tuple[int, int]]()
    limits = pair_limits(model, rate / max(people, 1))
    if people >= LEAST_PEOPLE:
        nearest, conflicts = _as_strangers(model)
        if nearest.size:
            aims = zip(nearest, rate * _SHARE_OF_RATE, strict=True)
            own = np.array([np.quantile(x, aim, method="lower") for x, aim in aims])
            trust = min(people / _PLENTY_OF_PEOPLE, 1)
            limits = own if limits is None else trust * own + (1 - trust) * limits
    thresholds = jnp.full(len(WIDTHS), jnp.inf if limits is None else limits, float)
    return dataclasses.replace(
        Calibration.naming_no_one(rate), thresholds=thresholds, conflicts=tuple(conflicts)
    )


def _as_strangers(model: Model) -> tuple[Float[np.ndarray, "widths n"], list[tuple[int, int]]]:
    """Return photographs' distances to the nearest other person, and those that seem misfiled."""
    owners, vectors = model.recogniser.gallery.owners, _stored(model)
    rows = np.linspace(0, len(owners) - 1, min(len(owners), _MOST_PROBES)).astype(int)
    distances = np.array(jax.jit(_distances)(model, vectors[:, rows]))
    distances[:, np.arange(len(rows)), owners[rows]] = np.inf
    is_same = distances[0] < _SAME_PERSON * np.median(distances[0].min(axis=1))
    is_kin, conflicts = np.eye(len(model.identities), dtype=bool), []
    for probe, person in np.argwhere(is_same)[np.argsort(distances[0][is_same])]:
        row, theirs = rows[probe], np.flatnonzero(owners == person)
        if not is_kin[owners[row], person]:
            closest = np.sum((vectors[0, theirs] - vectors[0, row]) ** 2, axis=1).argmin()
            conflicts.append((int(row), int(theirs[closest])))
        is_kin[owners[row], person] = is_kin[person, owners[row]] = True
    nearest = np.where(is_kin[owners[rows]], np.inf, distances).min(axis=2)
    return nearest[:, np.isfinite(nearest[0])], conflicts


def _stored(model: Model) -> Float[np.ndarray, "widths faces d"]:
    return np.asarray(model.recogniser.descriptions[0]["vectors"]).swapaxes(0, 1)


def _distances(model: Model, probes: Float[Array, "widths n d"]) -> Float[Array, "widths n people"]:
    vectors = model.recogniser.descriptions[0]["vectors"]
    templates, owners = (vectors + vectors[:, :1]) / 2, model.recogniser.gallery.owners
    return jax.vmap(partial(to_people, owners=owners), (0, 1))(probes, templates)


_vectors = jax.jit(Embedding.vectors)
