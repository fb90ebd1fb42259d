"""Recognition by an identity network's vectors, compared at the probe's real resolution."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.kernels import einsum, map_chunks
from facesr_jax.networks import identity
from facesr_jax.ops.framing import EYE_DISTANCE, EYE_HEIGHT, FRAME_ASPECT, WIDTH_IN_EYE_DISTANCES
from facesr_jax.ops.linear import separable
from facesr_jax.ops.resizing import window_matrix
from facesr_jax.pipeline import Pipeline
from facesr_jax.recognition.matcher import Matcher, Probes
from facesr_jax.settings import fixed, pytree, traced
from facesr_jax.stages import Arrays

Faces = Float[Array, "n H W *channels"]
Vectors = Float[Array, "n d"]

FACES_AT_ONCE = 16


@pytree
class Embedding(Matcher):
    """Vote for people by how near their mean vector lies to the hallucinated probe's.

    Attributes:
        network: Any function from RGB faces [n, 150, 150, 3] to vectors [n, d]. With None, `fit`
            takes the identity network.
        eye_height: How far down a face's frame the eyes lie, as a share of its height.
        eye_distance: How far apart they are, as a share of its width.
        temperature: The difference in squared distance, between unit vectors, that makes a vote
            e times as large.
    """

    network: Any = None
    eye_height: float = fixed(EYE_HEIGHT, least=0.05, most=0.95)
    eye_distance: float = fixed(EYE_DISTANCE, least=0.05, most=1)
    temperature: float = traced(0.015, least=1e-4)

    def check(self) -> None:
        """Refuse what is no function."""
        if not (self.network is None or callable(self.network)):
            raise ValueError("Embedding.network must be a function from faces to vectors")

    def stages_used(self, pipeline: Pipeline) -> int:
        """Return all stages."""
        return len(pipeline.stages)

    def face_width(self, shape: tuple[int, ...]) -> float:
        """Return how many pixels wide the face in a frame of this height and width is."""
        return WIDTH_IN_EYE_DISTANCES * self.eye_distance * min(shape[1], shape[0] / FRAME_ASPECT)

    def vectors(self, sharp: Faces, plain: Faces) -> Vectors:
        """Return the mean of each sharp face's unit vector, and that of its plain one mirrored.

        A hallucination shows more, and the plain picture invents nothing. They may differ in size.
        """
        chips = jnp.concatenate([self._chips(sharp), self._chips(plain)[:, :, ::-1]])
        vectors = unit_vectors(self.network, chips)
        return (vectors[: len(sharp)] + vectors[len(sharp) :]) / 2

    def describe(self, faces: Float[Array, "n H W"], previews: Float[Array, "n h w"]) -> Arrays:
        """Return each face's vector, between its sharp self and what an input would show."""
        return {"vectors": map_chunks(lambda x: self.vectors(*x), (faces, previews), FACES_AT_ONCE)}

    def vote(
        self, description: Arrays, probes: Probes, members: Float[Array, "faces people"]
    ) -> Float[Array, "batch 1 1 people"]:
        """Return one region's votes."""
        model, low, previews, hidden = probes
        vectors = self.describe(model.run(low, hidden=hidden).image, previews)["vectors"]
        distances = to_people(vectors, description["vectors"], members.argmax(1), len(members.T))
        if hidden is not None:
            distances += 4 * einsum("bf,fp->bp", hidden.astype(members.dtype), members)
        return jax.nn.softmax(-distances / self.temperature)[:, None, None]

    def _chips(self, faces: Faces) -> identity.Chips:
        height, width = faces.shape[1:3]
        side = self.face_width((height, width)) / WIDTH_IN_EYE_DISTANCES / identity.EYE_DISTANCE
        top = self.eye_height * height - identity.EYE_HEIGHT * side
        return chips_at(faces, top, (width - side) / 2, side)


def chips_at(faces: Faces, top: float, left: float, side: float) -> identity.Chips:
    """Return a square of each grey or RGB image, as an embedder takes it."""
    down, across = (
        window_matrix(size, start, side, identity.SIDE)
        for size, start in zip(faces.shape[1:3], (top, left), strict=True)
    )
    planes = faces[:, None] if faces.ndim == 3 else jnp.moveaxis(faces, -1, 1)
    chips = jnp.moveaxis(separable(planes, down, across), 1, -1)
    return jnp.broadcast_to(chips, (*chips.shape[:3], 3))


def unit_vectors(network: Any, chips: identity.Chips) -> Vectors:
    """Return a network's vectors, each scaled to a length of 1."""
    vectors = network(chips).reshape(len(chips), -1)
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-12)


def to_people(
    probes: Vectors, gallery: Vectors, owners: Any, people: int
) -> Float[Array, "n people"]:
    """Return each probe's squared distance to a typical photograph of each person.

    A mean of many photographs lies nearer to everyone, strangers too. The spread that averaging
    took out is therefore put back, and one limit suits people with any number of photographs.
    """
    counts = jnp.bincount(owners, length=people)
    means = jax.ops.segment_sum(gallery, owners, people) / counts[:, None]
    spread = jnp.sum((gallery - means[owners]) ** 2) / max(len(owners) - people, 1)
    lengths = jnp.sum(probes**2, axis=1)[:, None] + jnp.sum(means**2, axis=1)
    return lengths - 2 * einsum("nd,pd->np", probes, means) + (spread - spread / counts)
