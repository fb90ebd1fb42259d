"""Recognition of the tiniest faces, as combinations of one person's photographs."""

import math
import statistics
from collections import Counter

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.kernels import einsum
from facesr_jax.ops.resizing import resize
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.recognition.matcher import Matcher, Probes
from facesr_jax.settings import fixed, pytree, traced
from facesr_jax.stages import Arrays

_MIRRORED_SHARE = 0.15
# About the length of a face that is all but black.
_DARKNESS = 0.02


@pytree
class WholeFace(Matcher):
    """Vote for the person under whom the input x is likeliest: the least xᵀ C⁻¹ x |C|^(1/pixels).

    C is the second moment of that person's photographs, with their mirror images and small shifts.
    Light adds up, so any lighting of a face is nearly a combination of a few (Basri and Jacobs).

    Attributes:
        most_pixels: Inputs with more are left to the other matchers.
        movement: How far faces are off their places, in input pixels.
        pooling: How much each person is taken to vary as the others do.
        slack: The error that no combination explains, as a share of a face.
        decisiveness: How strongly the vote goes to the best person.
    """

    most_pixels: int = fixed(100, most=400)
    movement: float = traced(0.1, most=2)
    pooling: float = 0.4
    slack: float = traced(0.015, least=0.002, most=1)
    decisiveness: float = traced(5.0, least=0.1, most=100)

    def weight(self, gallery: Gallery, input_shape: tuple[int, ...]) -> float:
        """Return half the photographs that most people have, or 0 for larger inputs."""
        if math.prod(input_shape) > self.most_pixels:
            return 0
        return statistics.median(Counter(gallery.people).values()) / 2

    def describe(self, faces: Float[Array, "n H W"], previews: Float[Array, "n h w"]) -> Arrays:
        """Return each preview, and how it changes as the face moves down and across."""
        shape = previews.shape[1], previews.shape[2]
        if math.prod(shape) > self.most_pixels:
            return {}
        slopes = resize(jnp.stack(jnp.gradient(faces, axis=(1, 2)), axis=1), shape)
        return {"previews": previews, "slopes": slopes * faces.shape[1] / shape[0]}

    def vote(
        self, description: Arrays, probes: Probes, members: Float[Array, "faces people"]
    ) -> Float[Array, "batch 1 1 people"]:
        """Return one region's votes."""
        inputs = _unit(probes.previews.reshape(len(probes.previews), -1))
        inverses, log_sizes = _inverted(self._moments(description, members))
        energy = jnp.sum(einsum("bd,pde->bpe", inputs, inverses) * inputs[:, None], axis=-1)
        closeness = -self.decisiveness * (jnp.log(energy + 1e-3) + log_sizes / inputs.shape[1])
        if probes.hidden is not None:
            closeness -= 1e4 * einsum("bf,fp->bp", probes.hidden.astype(members.dtype), members)
        return jax.nn.softmax(closeness)[:, None, None]

    def _moments(self, description: Arrays, members: Array) -> Float[Array, "people d d"]:
        previews = description["previews"][:, None]
        views = jnp.concatenate([previews, self.movement * description["slopes"]], axis=1)
        views *= jax.lax.rsqrt(jnp.sum(previews**2, axis=(2, 3), keepdims=True) + _DARKNESS**2)
        views = jnp.stack([views, views[..., ::-1]], axis=1).reshape(len(views), 2, 3, -1)
        shares = (
            jnp.array([1 - _MIRRORED_SHARE, _MIRRORED_SHARE]) / (members @ members.sum(0))[:, None]
        )
        owners, people = members.argmax(axis=1), members.shape[1]
        each = einsum("fmvd,fmve->fde", views * shares[..., None, None], views)
        moments = jax.ops.segment_sum(each, owners, people)
        means = jax.ops.segment_sum(einsum("fm,fmd->fd", shares, views[:, :, 0]), owners, people)
        within = moments.mean(axis=0) - einsum("pd,pe->de", means, means) / people
        return moments + self.pooling * within + self.slack**2 / len(within) * jnp.eye(len(within))


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + _DARKNESS**2)


def _inverted(matrices: Float[Array, "people d d"]) -> tuple[Array, Array]:
    """Return the inverses and the log determinants, by the sweep operator: LAPACK's can hang."""

    def sweep(table: Array, at: Array) -> tuple[Array, Array]:
        row = einsum("pde,e->pd", table, at)
        pivot = jnp.sum(row * at, axis=-1)[:, None, None]
        rest, moved = 1 - at, row * (1 - at) - at
        kept = table * rest * rest[:, None]
        return kept - moved[..., None] * moved[:, None] / pivot, jnp.log(pivot[:, 0, 0])

    swept, logs = jax.lax.scan(sweep, matrices, jnp.eye(matrices.shape[-1], dtype=matrices.dtype))
    return -swept, logs.sum(axis=0)
