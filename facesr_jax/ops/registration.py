"""Find how frames have moved against a reference, and where they show the same as it does."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.kernels import map_pieces, materialise
from facesr_jax.ops.flow import local_mean, optical_flow, sampled

Frames = Float[Array, "frames h w channels"]

# Noise and aliasing lie in the finest detail, and a mouth that has moved shows below it.
_DIFFERENCE_BLUR, _NEIGHBOURHOOD, _TEXTURE_NEIGHBOURHOOD = 0.9, 1.0, 3.0
# A difference of this many times the reference's finest detail, in power, halves the trust.
_TOLERANCE, _STEEPNESS = 0.7, 3
_LEAST_DIFFERENCE = 1 / 255
# That allows for a changed stroke of writing too. So the luma's difference must also lie within
# these multiples of the frame's noise, and of the detail that a move by half a pixel aliases.
_NOISE_TOLERANCE, _ALIAS_TOLERANCE, _LEAST_ALIASING = 4.5, 0.045, 0.1
# Noise seldom passes this many times its usual power. Aliasing is about this share of the detail.
_MOST_NOISE, _USUAL_ALIASING, _LEAST_NOISE = 3.0, 0.06, (0.5 / 255) ** 2
_STRICT_NEIGHBOURHOOD, _MOVE_NEIGHBOURHOOD = 1.5, 2.5
# Noise varies with the light, so it is the calmest of the differences nearby. Bars and burnt-out
# skies, which have less detail than this, show none of it.
_CALM_NEIGHBOURHOOD, _BLANK = 10.0, 0.15 / 255
# Where a fine pattern changes, as digits do, an 8 may pass for a 9, so no frame is trusted. These
# are the shares of the frames that differ there, and the pattern's power over the noise's.
_CHANGING, _PATTERNED, _LEAST_PATTERN = (0.2, 0.55), (2.0, 8.0), 2 / 255
# Noise has at most this many times the power in the finest detail that it has in a difference.
_FINE_NOISE = 10.0
# A frame that agrees in less than this share of the picture shows something else.
_LEAST_AGREEMENT = 0.35


class Registration(NamedTuple):
    """How frames relate to a reference.

    Attributes:
        flow: Where each of the reference's pixels lies in the frame.
        trust: From 1 where the frame agrees with the reference, down to 0.
        gain: What brings the frame to the reference's exposure.
        doubt: 1 where a fine pattern differs between frames by more than noise, down to 0.
    """

    flow: Float[Array, "frames 2 h w"]
    trust: Float[Array, "frames h w"]
    gain: Float[Array, "frames channels"]
    doubt: Float[Array, "h w"]


def register(
    reference: Float[Array, "h w channels"], frames: Frames, counts: Array
) -> Registration:
    """Return each frame's motion, and where it shows the same as the reference.

    `counts` scales each frame's trust. One of 0 only fills the compiled program's shape.
    """
    planes = jnp.moveaxis(reference, -1, 0)
    finest = jnp.mean((planes - local_mean(planes, 0.6)) ** 2, axis=0)
    texture = local_mean(finest, _TEXTURE_NEIGHBOURHOOD)
    calm = partial(_calm, _ramp(finest, 0, _BLANK**2) + 1e-4)
    expected = _TOLERANCE * texture + _LEAST_DIFFERENCE**2

    def one(frame: Array) -> tuple[Any, ...]:
        flow = optical_flow(reference.mean(axis=-1), frame.mean(axis=-1))
        moved, inside = materialise(sampled)(frame, flow)
        ours, theirs = local_mean(jnp.stack([planes, jnp.moveaxis(moved, -1, 0)]), _DIFFERENCE_BLUR)
        weight = inside
        for _ in range(2):
            lights = [jnp.mean(weight * x, axis=(1, 2)) + 1e-3 for x in (ours, theirs)]
            gain = (lights[0] / lights[1]).clip(0.4, 2.5)
            difference = ours - gain[:, None, None] * theirs
            power = jnp.mean(difference**2, axis=0)
            weight = inside / (1 + power / 0.03**2)
        excess = jnp.minimum(local_mean(power, _NEIGHBOURHOOD) / expected, 100)
        trust = inside / (1 + excess**_STEEPNESS)
        agreement = trust.sum() / (inside.sum() + 1e-3)
        relevance = (4 * (agreement - _LEAST_AGREEMENT)).clip(0, 1)
        compared = _compared(difference.mean(axis=0), flow, texture, calm)
        return flow, gain, trust * relevance, inside * relevance, compared

    flow, gain, trust, present, compared = map_pieces(jax.vmap(one), frames, 16 * reference.size)
    counts = jnp.reshape(counts, (-1, 1, 1))
    noise = jnp.where(counts > 0, compared.noise, 1).min(axis=0)
    pattern = _patterned(planes.mean(axis=0), noise, calm)

    def widely(differs: Array) -> Array:
        share = jnp.sum(counts * present * differs, 0) / (jnp.sum(counts * present, 0) + 1e-3)
        return pattern * _ramp(local_mean(share, _NEIGHBOURHOOD), *_CHANGING)

    trust *= counts * (1 - compared.changed) * (1 - widely(compared.changed))
    return Registration(flow, trust, gain, widely(compared.beyond_noise))


class _Comparison(NamedTuple):
    """A frame's noise, and from 0 to 1 where it differs by more, and by more than aliasing too."""

    noise: Array
    beyond_noise: Array
    changed: Array


def _compared(
    difference: Float[Array, "h w"], flow: Array, texture: Array, calm: Callable[[Array], Array]
) -> _Comparison:
    power = local_mean(difference**2, _STRICT_NEIGHBOURHOOD)
    between = (jnp.sin(jnp.pi * local_mean(flow, _MOVE_NEIGHBOURHOOD)) ** 2).max(axis=0)
    aliased = texture * (_LEAST_ALIASING + (1 - _LEAST_ALIASING) * between)
    # In a picture that is detailed all over, even the calmest difference is partly aliasing.
    noise = (calm(power) - _USUAL_ALIASING * calm(aliased)).clip(_LEAST_NOISE)
    allowed = _MOST_NOISE * noise, _NOISE_TOLERANCE * noise + _ALIAS_TOLERANCE * aliased
    return _Comparison(noise, *(_ramp(power / most, 1, 2) for most in allowed))


def _patterned(luma: Float[Array, "h w"], noise: Array, calm: Callable[[Array], Array]) -> Array:
    """Return 1 where the finest detail stands well out of the noise, and 0 where it does not."""
    fine = local_mean((luma - local_mean(luma, 0.6)) ** 2, _STRICT_NEIGHBOURHOOD)
    usual = jnp.minimum(calm(fine), _FINE_NOISE * noise)
    return _ramp(fine / (usual + _LEAST_PATTERN**2), *_PATTERNED)


def _calm(weights: Array, power: Float[Array, "h w"]) -> Array:
    """Return the harmonic mean nearby, which a few large values hardly move."""
    total, inverse = local_mean(
        jnp.stack([weights, weights / (power + _LEAST_NOISE)]), _CALM_NEIGHBOURHOOD
    )
    return total / inverse


def _ramp(values: Array, start: float, end: float) -> Array:
    return ((values - start) / (end - start)).clip(0, 1)
