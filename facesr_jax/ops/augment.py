"""Random changes that leave a face a face."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.ops.degradation import Degradation


def augment(key: PRNGKeyArray, face: Float[Array, "H W"], *, shift: int) -> Float[Array, "H W"]:
    """Mirror a face half the time, move it by up to `shift` pixels, and change its tone.

    A shift also changes where the input's pixels fall, so it gives a new input, not a moved one.
    """
    mirror_key, shift_key, tone_key = jax.random.split(key, 3)
    face = jnp.where(jax.random.bernoulli(mirror_key), face[:, ::-1], face)
    face = _moved(face, jax.random.randint(shift_key, (2,), -shift, shift + 1), shift)
    gamma, gain = jnp.exp(jax.random.uniform(tone_key, (2,), face.dtype, -0.18, 0.18))
    return jnp.minimum(gain * jnp.maximum(face, 1e-6) ** gamma, 1)


def augment_together(
    key: PRNGKeyArray,
    degradation: Degradation,
    highs: Float[Array, "n H W"],
    low: Float[Array, "h w"],
) -> tuple[Array, Array]:
    """Give images at both resolutions one mirroring, one shift by an input pixel and one gain."""
    mirror_key, shift_key, tone_key = jax.random.split(key, 3)
    flip = jax.random.bernoulli(mirror_key)
    highs, low = (
        jnp.where(flip, degradation.mirror(highs), highs),
        jnp.where(flip, low[:, ::-1], low),
    )
    move, scale = jax.random.randint(shift_key, (2,), -1, 2), degradation.scale
    gain = jnp.exp(jax.random.uniform(tone_key, (), low.dtype, -0.25, 0.15))
    highs = jax.vmap(lambda image: _moved(image, move * scale, scale))(highs)
    return gain * highs, gain * _moved(low, move, 1)


def _moved(image: Float[Array, "H W"], move: Array, most: int) -> Float[Array, "H W"]:
    return jax.lax.dynamic_slice(jnp.pad(image, most, mode="reflect"), move + most, image.shape)
