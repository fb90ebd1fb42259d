"""Hallucinate a run of frames, each with the help of its neighbours."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import add_up, faces_at_once, map_chunks
from facesr_jax.model import Model
from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.flow import sampled
from facesr_jax.ops.merging import Registration, merged, register
from facesr_jax.ops.resizing import resize
from facesr_jax.pipeline import checked_call, sharpened
from facesr_jax.tiles import is_local, refined

REACH = 14
"""A frame draws on so many before it, and so many after."""

_FADING = 8


def nearness(reach: int) -> Float[np.ndarray, " 2*reach"]:
    """Return how much each neighbour counts. A face drifts in ways that flow does not follow."""
    return np.exp(-np.abs(np.r_[-reach:0, 1 : reach + 1]) / _FADING).astype(np.float32)


def hallucinate_frames(
    model: Model, frames: Float[ArrayLike, "frames h w *channels"]
) -> Float[Array, "frames H W *channels"]:
    """Return every frame sharp, grey or RGB as it is given, and not clipped.

    Where its neighbours show something else, a frame gets what `hallucinate` would give it.
    """
    low, _, colour = checked_call(model, frames, None, colour=None)
    if low.ndim != 3 + colour or len(model.input_shape or ()) > 2:
        raise ValueError(
            f"frames must be [frames, h, w] or [frames, h, w, 3], not {low.shape}, and the model "
            "one for single pictures; use vmap for several clips"
        )
    return _sharpened_frames(model, low)


@jax.jit
def _sharpened_frames(model: Model, low: Array) -> Array:
    colour, count, scale = low.ndim == 4, len(low), model.degradation.scale
    if count < 2:
        return sharpened(model, low, None, colour)
    frames = low if colour else low[..., None]
    reach = min(REACH, count - 1)
    offsets = np.delete(np.arange(-reach, reach + 1), reach)

    def neighbours(time: Array) -> tuple[Array, Registration]:
        times = (time + offsets).clip(0, count - 1)
        counts = (times == time + offsets) * nearness(reach)
        return times, register(frames[time], frames[times], counts)

    @jax.checkpoint
    def start(time: Array) -> Array:
        times, found = neighbours(time)
        return jnp.moveaxis(merged(frames[time], frames[times], found, scale), -1, 0)

    if is_local(model):
        starts = jnp.tile(jax.lax.map(start, jnp.arange(count)), (1, 1 if colour else 3, 1, 1))
        size = faces_at_once(starts.shape[1:])
        images = map_chunks(lambda some: refined(model, (some, None))[0], starts, size)
        return jnp.moveaxis(images, 1, -1) if colour else luma_of_planes(images)

    # Other models have never seen merged frames, so it is their results that are merged.
    alone = sharpened(model, low, None, colour)
    images = alone if colour else alone[..., None]
    shape = images.shape[1], images.shape[2]

    @jax.checkpoint
    def mean(time: Array) -> Array:
        times, (flow, trust, gain) = neighbours(time)
        moved = jax.vmap(sampled)(images[times], scale * resize(flow, shape, "bilinear"))[0]
        weights = resize(trust, shape, "bilinear")[..., None]
        total = add_up(weights * moved * gain[:, None, None])
        return (images[time] + total) / (1 + add_up(weights))

    return jax.lax.map(mean, jnp.arange(count)).reshape(alone.shape)
