"""Hallucinate a run of frames, each with the help of its neighbours."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import add_up
from facesr_jax.ops import merging
from facesr_jax.ops.flow import sampled
from facesr_jax.ops.registration import register
from facesr_jax.ops.resizing import resize
from facesr_jax.pipeline.calls import Call, called, sharpened
from facesr_jax.pipeline.core import Pipeline
from facesr_jax.pipeline.tiles import map_tiles, window

REACH = 14
"""A frame draws on so many before it, and so many after."""

MERGED_SIDE = 486
"""Larger frames are merged in tiles of about this side, which fill four of the network's."""

_FADING = 8


def neighbours(reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the neighbours' offsets in time, and how much each counts, since faces drift."""
    offsets = np.r_[-reach:0, 1 : reach + 1]
    return offsets, np.exp(-np.abs(offsets) / _FADING).astype(np.float32)


def hallucinate_frames(
    model: Pipeline, frames: Float[ArrayLike, "frames h w *channels"]
) -> Float[Array, "frames H W *channels"]:
    """Return every frame sharp, grey or RGB as it is given, and not clipped.

    Where its neighbours show something else, a frame gets what `hallucinate` would give it.
    """
    return called(_sharpened_frames, model, frames, None, is_split=False)


@partial(jax.jit, static_argnums=2)
def _sharpened_frames(call: Call, low: Array, colour: bool) -> Array:
    if call.lead(low, colour) != 1 or low.ndim != 3 + colour:
        raise ValueError(
            f"frames must be [frames, h, w] or [frames, h, w, 3], not {low.shape}, and the model "
            "one for single pictures; use vmap for several clips"
        )
    if (count := len(low)) < 2:
        return sharpened(call, low, colour)
    frames, scale = low if colour else low[..., None], call.operator.scale
    offsets, nearness = neighbours(min(REACH, count - 1))
    times = np.arange(count)[:, None] + offsets
    each = frames, times.clip(0, count - 1), ((times >= 0) & (times < count)) * nearness

    def merged(frame: Array, times: Array, counts: Array) -> tuple[Array, Array]:
        moves = merging.coarse_moves(frame, frames[times], MERGED_SIDE)

        def in_tile(corner: Array, size: tuple[int, ...]) -> tuple[Array, Array]:
            cut = partial(window, size=size, axes=range(2))
            corners = merging.followed(moves, corner, size, frame.shape)
            others = jax.vmap(lambda time, corner: cut(frames[time], corner))(times, corners)
            made, doubt = merging.merge(cut(frame, corner), others, counts, scale)
            return jnp.moveaxis(made, -1, 0), doubt

        planes, doubt = map_tiles(in_tile, frame.shape, MERGED_SIDE)
        return planes if colour else planes[0], doubt

    if call.pipeline.is_local:
        starts, doubts = jax.lax.map(lambda x: merged(*x), each)
        made = sharpened(call, low, colour, starts)
        results = made if colour else made[..., None], frames, doubts
        return jax.lax.map(lambda x: merging.faithful(*x), results).reshape(made.shape)

    # Other models have never seen merged frames, so it is their results that are merged.
    alone = sharpened(call, low, colour)
    images = alone if colour else alone[..., None]
    shape = images.shape[1], images.shape[2]

    @jax.checkpoint
    def mean(one: Any) -> Array:
        image, (frame, times, counts) = one
        flow, trust, gain, _ = register(frame, frames[times], counts)
        moved = jax.vmap(sampled)(images[times], scale * resize(flow, shape, "bilinear"))[0]
        weights = resize(trust, shape, "bilinear")[..., None]
        return (image + add_up(weights * moved * gain[:, None, None])) / (1 + add_up(weights))

    return jax.lax.map(mean, (images, each)).reshape(alone.shape)
