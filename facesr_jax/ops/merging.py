"""Merge frames into one enlargement, in which their noise and their aliasing cancel."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import add_up, map_pieces, stored
from facesr_jax.ops.flow import local_mean, optical_flow, sampled

Frames = Float[Array, "frames h w channels"]

# Noise and aliasing lie in the finest detail, and a mouth that has moved shows below it.
_DIFFERENCE_BLUR, _NEIGHBOURHOOD, _TEXTURE_NEIGHBOURHOOD = 0.9, 1.0, 3.0
# A difference of this many times the reference's finest detail, in power, halves the trust.
_TOLERANCE, _STEEPNESS = 0.7, 3
_LEAST_DIFFERENCE = 1 / 255
# A frame that agrees in less than this share of the picture shows something else.
_LEAST_AGREEMENT = 0.35
# Enough for the cubic kernel, from any subpixel of a cell.
_TAPS = 5


class Registration(NamedTuple):
    """How frames relate to a reference.

    Attributes:
        flow: Where each of the reference's pixels lies in the frame.
        trust: From 1 where the frame agrees with the reference, down to 0.
        gain: What brings the frame to the reference's exposure.
    """

    flow: Float[Array, "frames 2 h w"]
    trust: Float[Array, "frames h w"]
    gain: Float[Array, "frames channels"]


def register(
    reference: Float[Array, "h w channels"], frames: Frames, counts: ArrayLike = 1
) -> Registration:
    """Return each frame's motion, and where it shows the same as the reference.

    `counts` scales each frame's trust. One of 0 only fills the compiled program's shape.
    """
    planes = jnp.moveaxis(reference, -1, 0)
    finest = jnp.mean((planes - local_mean(planes, 0.6)) ** 2, axis=0)
    expected = _TOLERANCE * local_mean(finest, _TEXTURE_NEIGHBOURHOOD) + _LEAST_DIFFERENCE**2

    def one(frame: Array) -> Registration:
        flow = optical_flow(reference.mean(axis=-1), frame.mean(axis=-1))
        moved, inside = stored(sampled)(frame, flow)
        ours, theirs = local_mean(jnp.stack([planes, jnp.moveaxis(moved, -1, 0)]), _DIFFERENCE_BLUR)
        weight = inside
        for _ in range(2):
            lights = [jnp.mean(weight * x, axis=(1, 2)) + 1e-3 for x in (ours, theirs)]
            gain = (lights[0] / lights[1]).clip(0.4, 2.5)
            power = jnp.mean((ours - gain[:, None, None] * theirs) ** 2, axis=0)
            weight = inside / (1 + power / 0.03**2)
        excess = jnp.minimum(local_mean(power, _NEIGHBOURHOOD) / expected, 100)
        trust = inside / (1 + excess**_STEEPNESS)
        agreement = trust.sum() / (inside.sum() + 1e-3)
        return Registration(flow, trust * (4 * (agreement - _LEAST_AGREEMENT)).clip(0, 1), gain)

    found = map_pieces(jax.vmap(one), frames, 16 * reference.size)
    return found._replace(trust=found.trust * jnp.reshape(counts, (-1, 1, 1)))


def merged(
    reference: Float[Array, "h w channels"], frames: Frames, found: Registration, scale: int
) -> Float[Array, "H W channels"]:
    """Return the weighted mean of the reference's and the frames' bicubic enlargements, aligned."""
    height, width, channels = reference.shape
    frames = jnp.concatenate([reference[None], frames * found.gain[:, None, None]])
    flow = jnp.pad(found.flow, ((1, 0), (0, 0), (0, 0), (0, 0)))
    shares = jnp.pad(found.trust, ((1, 0), (0, 0), (0, 0)), constant_values=1)
    shares /= shares.sum(axis=0)

    def some_rows(items: tuple[Array, Array, Array]) -> Array:
        tops, flows, weights = items

        def add(total: Array, one: tuple[Array, Array, Array]) -> tuple[Array, None]:
            frame, flow, share = one
            rows, down = stored(partial(_taps, height, scale))(tops[:, None] + flow[:, 0])
            columns, across = stored(partial(_taps, width, scale))(jnp.arange(width) + flow[:, 1])
            wide = stored(_combined)(stored(_near)(frame, rows, columns), across)
            return total + share * _combined(wide, down), None

        nothing = jnp.zeros((scale, scale, channels, len(tops), width), frames.dtype)
        total = jax.lax.scan(add, nothing, (frames, flows.swapaxes(0, 1), weights.swapaxes(0, 1)))[
            0
        ]
        return total.transpose(3, 1, 4, 0, 2)

    rows = jnp.arange(height), jnp.moveaxis(flow, 2, 0), jnp.moveaxis(shares, 1, 0)
    made = map_pieces(some_rows, rows, 16 * _TAPS**2 * width)
    return made.reshape(height * scale, width * scale, channels)


def _near(frame: Array, rows: Array, columns: Array) -> Float[Array, "across down channels h w"]:
    return jnp.moveaxis(frame[rows, columns[:, None]], -1, 2)


def _combined(values: Array, weights: Float[Array, "taps subpixels h w"]) -> Array:
    """Interpolate along the first axis. Its subpixels come after the second, which moves up."""
    return add_up(values[tap, :, None] * weights[tap, :, None] for tap in range(_TAPS))


def _taps(size: int, scale: int, middles: Float[Array, "h w"]) -> tuple[Array, Array]:
    """Return the pixels about each cell's middle, and their weights for each of its subpixels.

    As in Pillow, taps beyond the edge are dropped.
    """
    middles = middles.clip(-0.25, size - 0.75)
    places = jnp.round(middles).astype(int) + np.arange(_TAPS)[:, None, None] - _TAPS // 2
    subpixels = ((np.arange(scale) + 0.5) / scale - 0.5).astype(middles.dtype)
    x = jnp.abs((places - middles)[:, None] - subpixels[:, None, None])
    weights = jnp.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, -0.5 * (x - 1) * jax.nn.relu(2 - x) ** 2)
    weights *= ((places >= 0) & (places < size))[:, None]
    return places.clip(0, size - 1), weights / add_up(weights)
