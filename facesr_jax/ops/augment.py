"""Random changes that leave a face a face."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.ops.operators import Operator


def augment(key: PRNGKeyArray, face: Float[Array, "*planes H W"], *, shift: int) -> Array:
    """Mirror a face half the time, move it by up to `shift` pixels, and change its tone.

    A shift also changes where the input's pixels fall, so it gives a new input, not a moved one.
    """
    mirror_key, shift_key, tone_key = jax.random.split(key, 3)
    face = jnp.where(jax.random.bernoulli(mirror_key), face[..., ::-1], face)
    face = _moved(face, jax.random.randint(shift_key, (2,), -shift, shift + 1), shift)
    gamma, gain = jnp.exp(jax.random.uniform(tone_key, (2,), face.dtype, -0.18, 0.18))
    return jnp.minimum(gain * jnp.maximum(face, 1e-6) ** gamma, 1)


def augment_together(
    key: PRNGKeyArray,
    degradation: Operator,
    highs: Float[Array, "*n H W"],
    low: Float[Array, "*m h w"],
    *,
    mirror: bool,
) -> tuple[Array, Array]:
    """Give images at both resolutions one mirroring, one shift by an input pixel and one gain."""
    mirror_key, shift_key, tone_key = jax.random.split(key, 3)
    flip = mirror & jax.random.bernoulli(mirror_key)
    highs = jnp.where(flip, degradation.mirror(highs), highs)
    low = jnp.where(flip, low[..., ::-1], low)
    move, scale = jax.random.randint(shift_key, (2,), -1, 2), degradation.scale
    gain = jnp.exp(jax.random.uniform(tone_key, (), low.dtype, -0.25, 0.15))
    return gain * _moved(highs, move * scale, scale), gain * _moved(low, move, 1)


def _moved(images: Float[Array, "*n H W"], move: Array, most: int) -> Float[Array, "*n H W"]:
    moved = jnp.pad(images, [(0, 0)] * (images.ndim - 2) + [(most, most)] * 2, mode="reflect")
    for axis in (-2, -1):
        moved = jax.lax.dynamic_slice_in_dim(moved, move[axis] + most, images.shape[axis], axis)
    return moved
