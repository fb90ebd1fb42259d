"""A roster: a recogniser that keeps no photograph, only each one's vectors at several sizes."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_faces
from facesr_jax.kernels import map_chunks
from facesr_jax.networks.identity import Embedder
from facesr_jax.ops.colour import as_rgb
from facesr_jax.ops.framing import FRAME_ASPECT
from facesr_jax.ops.resizing import resample
from facesr_jax.pipeline import Pipeline, hallucinate_crops
from facesr_jax.pipeline.calls import Call, sharpened
from facesr_jax.recognition.embedding import FACES_AT_ONCE, Embedding, Vectors, to_people
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.recognition.recogniser import LEAST_PEOPLE, Calibration, Recogniser, Recognition
from facesr_jax.settings import pytree
from facesr_jax.stages import Arrays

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
# The squared distance within which two vectors are of one photograph, perhaps saved again.
_SAME_PHOTOGRAPH = 2e-3
# The tiniest real probes are badly aligned, which enrolled photographs made small are not.
_SHARE_OF_RATE = np.minimum(WIDTHS / 19, 1) ** 2


@pytree
class Roster(Recogniser):
    """Its pipeline takes inputs of any size, and its one matcher is an `Embedding`."""

    matchers: tuple[Embedding]

    keeps = "vectors"

    @property
    def profiles(self) -> Float[Any, "faces widths d"]:
        """Each enrolled face's vector at each of `WIDTHS`."""
        return self.descriptions[0].get("vectors", np.zeros((0, len(WIDTHS), 0)))

    @property
    def same_person_limit(self) -> float:
        """The squared distance within which two sharp faces may be one person's."""
        limits = self._pair_limits(_ONE_PERSON_RATE)
        return 0 if limits is None else float(limits[0])

    @property
    def least_people(self) -> int:
        """One is enough if the network knows how near strangers come."""
        return 1 if self.same_person_limit else LEAST_PEOPLE

    def why_unable(self, pipeline: Pipeline) -> str | None:
        """It needs people."""
        return None if len(self.gallery) else "this roster is empty; enroll someone first"

    def recognize(self, call: Call, low: Array, colour: bool) -> Recognition:
        """Return `score` for aligned inputs of one size."""
        (matcher,), lead = self.matchers, low.shape[: call.lead(low, colour)]
        low = low.reshape(-1, *low.shape[len(lead) :])
        width = matcher.face_width(low.shape[-2 - colour :][:2])

        def vectors(some: Array) -> Vectors:
            preview = jax.vmap(call.operator.preview, -1, -1) if colour else call.operator.preview
            sharp = sharpened(call, some, colour) if width <= WIDEST_HALLUCINATED else preview(some)
            return matcher.vectors(sharp, preview(some))

        found = self.score(map_chunks(vectors, low, FACES_AT_ONCE), jnp.full(len(low), width))
        return jax.tree.map(lambda x: x.reshape(*lead, *x.shape[1:]), found)

    @jax.jit
    def score(self, vectors: Vectors, widths: Float[Array, " n"]) -> Recognition:
        """Share the vote by distance, and name the best person if they are near enough.

        The limit itself competes for the vote, so a share means something in a gallery of one.
        """
        coarseness, thresholds = (WIDTHS[-1] / WIDTHS) ** 2, self.calibration.thresholds
        mix = jax.vmap(jnp.interp, (None, None, 0))(
            (WIDTHS[-1] / widths) ** 2, coarseness, jnp.eye(len(WIDTHS))
        )
        each = self._distances(jnp.broadcast_to(vectors, (len(WIDTHS), *vectors.shape)))
        distances, is_calibrated = jnp.sum(mix[..., None] * each, 0), jnp.isfinite(thresholds).all()
        limits = jnp.sum(mix * jnp.where(is_calibrated, thresholds, 4)[:, None], axis=0)
        rivals = jnp.concatenate([distances, limits[:, None]], axis=1)
        shares = jax.nn.softmax(-rivals / self.matchers[0].temperature)[:, :-1]
        known = is_calibrated & (distances.min(axis=1) < limits) & (widths >= WIDTHS[-1])
        return Recognition(shares, known, self.gallery.identities)

    def vector_of(self, sharp: np.ndarray, plain: np.ndarray) -> Float[np.ndarray, " d"]:
        """Return `Embedding.vectors` for one face, by one compiled program whatever its size."""
        frames = (as_rgb(resample(x, FRAME))[None] for x in (sharp, plain))
        return np.asarray(_vectors(self.matchers[0], *frames))[0]

    def profiles_of(self, pipeline: Pipeline, faces: Iterable[np.ndarray]) -> np.ndarray:
        """Return each aligned face's vector as it is, and as a probe of each width gives it."""

        def profile(face: np.ndarray) -> list[np.ndarray]:
            face = _in_usual_aspect(face, self.matchers[0].eye_height)
            zooms = np.minimum(WIDTHS[1:] / self.matchers[0].face_width(face.shape), 1)
            shapes = np.maximum(np.outer(zooms, face.shape[:2]).round(), 1).astype(int)
            lows = [np.round(resample(face, tuple(x)).clip(0, 1) * 255) / 255 for x in shapes]
            sharp = [face, *hallucinate_crops(pipeline, lows)]
            return list(map(self.vector_of, sharp, [face, *lows]))

        return np.array([profile(np.asarray(face, np.float32)) for face in faces])

    def enrolled(
        self, pipeline: Pipeline, faces: ArrayLike, names: Sequence[str], files: Sequence[str]
    ) -> tuple[tuple[Arrays, ...], Self]:
        """Add the vectors of faces of any size, in the usual frame."""
        profiles = self.profiles_of(pipeline, np.asarray(as_faces(faces, 1)))
        return pipeline.arrays, self.with_profiles(profiles, names, files)

    def with_profiles(self, profiles: Any, names: Sequence[str], files: Sequence[str]) -> Self:
        """Return the roster with more faces, given as `profiles_of` them. Repeats count once."""
        gallery = self.gallery.joined(Gallery.of(jnp.zeros((len(profiles), 0, 0)), names, files))
        every, old = np.array([*np.asarray(self.profiles), *profiles]), len(self.gallery)
        sharp = every[:, 0].astype(float)
        squares = np.sum(sharp**2, axis=1)
        is_same = squares[old:, None] + squares - 2 * sharp[old:] @ sharp.T < _SAME_PHOTOGRAPH
        rows = np.r_[:old, old + gallery.unrepeated(is_same)]
        return self._holding(gallery.take(rows), every[rows])

    def keeping(self, pipeline: Pipeline, rows: np.ndarray) -> tuple[tuple[Arrays, ...], Self]:
        """Drop the other faces' vectors."""
        return pipeline.arrays, self._holding(self.gallery.take(rows), self.profiles[rows])

    def check_stages_may_change(self) -> None:
        """Refuse once anyone is enrolled."""
        if len(self.gallery):
            raise ValueError(
                "a roster's vectors were made with its stages as they are; change the model "
                "first, and then enroll"
            )

    def calibration_for(self, pipeline: Pipeline, false_accepts: float) -> Calibration:
        """Return a limit for each width, from how near each photograph comes to the other people.

        A small gallery says little about strangers, so its limits are blended with the network's.
        """
        people = len(self.gallery.identities)
        limits = self._pair_limits(false_accepts / max(people, 1))
        nearest, conflicts = self._as_strangers() if people >= LEAST_PEOPLE else (np.zeros(0), [])
        if nearest.size:
            aims = zip(nearest, false_accepts * _SHARE_OF_RATE, strict=True)
            own = np.array([np.quantile(x, aim, method="lower") for x, aim in aims])
            trust = min(people / _PLENTY_OF_PEOPLE, 1)
            limits = own if limits is None else trust * own + (1 - trust) * limits
        thresholds = jnp.full(len(WIDTHS), jnp.inf if limits is None else limits, float)
        return Calibration(thresholds, jnp.zeros(0), false_accepts, tuple(conflicts))

    def _holding(self, gallery: Gallery, profiles: Any) -> Self:
        described = ({"vectors": jnp.asarray(profiles)},)
        return dataclasses.replace(self, gallery=gallery, descriptions=described)

    def _pair_limits(self, rate: float) -> np.ndarray | None:
        network = self.matchers[0].network
        return network.pair_limits(rate) if isinstance(network, Embedder) else None

    def _as_strangers(self) -> tuple[Float[np.ndarray, "widths n"], list[tuple[int, int]]]:
        """Return photographs' distances to the nearest other person, and any that seem misfiled."""
        owners, vectors = self.gallery.owners, np.asarray(self.profiles).swapaxes(0, 1)
        rows = np.linspace(0, len(owners) - 1, min(len(owners), _MOST_PROBES)).astype(int)
        distances = np.array(self._distances(vectors[:, rows]))
        distances[:, np.arange(len(rows)), owners[rows]] = np.inf
        is_same = distances[0] < _SAME_PERSON * np.median(distances[0].min(axis=1))
        is_kin, conflicts = np.eye(len(self.gallery.identities), dtype=bool), []
        for probe, person in np.argwhere(is_same)[np.argsort(distances[0][is_same])]:
            row, theirs = rows[probe], np.flatnonzero(owners == person)
            if not is_kin[owners[row], person]:
                closest = np.sum((vectors[0, theirs] - vectors[0, row]) ** 2, axis=1).argmin()
                conflicts.append((int(row), int(theirs[closest])))
            is_kin[owners[row], person] = is_kin[person, owners[row]] = True
        distances[:, is_kin[owners[rows]]] = np.inf
        nearest = distances.min(axis=2)
        return nearest[:, np.isfinite(nearest[0])], conflicts

    @jax.jit
    def _distances(self, probes: Float[Array, "widths n d"]) -> Float[Array, "widths n people"]:
        templates, gallery = (self.profiles + self.profiles[:, :1]) / 2, self.gallery
        each = partial(to_people, owners=gallery.owners, people=len(gallery.identities))
        return jax.vmap(each, (0, 1))(probes, templates)


def _in_usual_aspect(face: np.ndarray, eye_height: float) -> np.ndarray:
    """Crop a face about its eyes, so that bringing it to `FRAME` does not stretch it."""
    width = min(face.shape[1], len(face) / FRAME_ASPECT)
    size = np.array([width, FRAME_ASPECT * width])
    corner = (face.shape[1::-1] - size) * [0.5, eye_height]
    return resample(
        face, tuple(np.ceil(size[::-1] - 1e-6).astype(int)), box=np.array([corner, corner + size])
    )


_vectors = jax.jit(Embedding.vectors)
