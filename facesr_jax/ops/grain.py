"""Grain: white noise split into bands, as a repeating table that each pixel reads at its place.

A pixel's noise depends on nothing but its place, so tiles agree, and places can follow a motion.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from facesr_jax.ops.flow import optical_flow

SIDE = 256
# Each band's middle in cycles a pixel, and its direction in sixths of a half turn if it has one.
_BANDS = (
    *((middle, turn) for middle in (0.28, 0.12) for turn in range(6)),
    *((middle, None) for middle in (0.55, 0.06, 0.028, 0.012)),
)
BANDS = len(_BANDS)
_OCTAVES = 0.6
# A move within this of whole pixels is taken for that, or the flow's errors would make grain jump.
_SNAP = 0.3

Table = Float[Array, "places bands"]
Places = Int[Any, "*batch H W"]
Offsets = Int[np.ndarray, "2 #h #w"]
"""How far down and across the pixels of each input pixel read the table, from their own place."""

NO_OFFSETS = np.zeros((2, 1, 1), np.int32)


@jax.jit
def grain_table(key: PRNGKeyArray) -> Table:
    """Return every band of one white noise, each with a mean of 0 and a variance of 1."""
    down, across = jnp.fft.fftfreq(SIDE)[:, None], jnp.fft.rfftfreq(SIDE)
    radius = jnp.hypot(down, across) + 1e-6

    def gains(middle: float, turn: int | None) -> Array:
        ring = jnp.exp(-0.5 * (jnp.log2(radius / middle) / _OCTAVES) ** 2)
        if turn is None:
            return ring
        angle = np.pi * turn / 6
        return ring * ((across * np.cos(angle) + down * np.sin(angle)) / radius) ** 8

    white = jnp.fft.rfft2(jax.random.normal(key, (SIDE, SIDE), jnp.float32))
    spectra = white * jnp.stack([gains(*band) for band in _BANDS]).astype(jnp.float32)
    bands = jnp.fft.irfft2(spectra, (SIDE, SIDE)).reshape(BANDS, -1)
    return (bands / bands.std(axis=1, keepdims=True)).T


def grain_places(shape: tuple[int, ...], offsets: Any = (0, 0)) -> Places:
    """Return each pixel's row of the table. `offsets` go down and across, for all or for each."""
    rows, columns = np.arange(shape[0], dtype=np.int32), np.arange(shape[1], dtype=np.int32)
    return (rows[:, None] + offsets[0]) % SIDE * SIDE + (columns + offsets[1]) % SIDE


def smooth_grain(table: Table, places: Places) -> Float[Array, "*batch H W"]:
    """Return the coarse bands together, with a variance of 1."""
    total = table[:, -3:].sum(axis=1)
    return (total / total.std())[places]


def corner_offsets(region: tuple[slice, ...], scale: int) -> Offsets:
    """Return where a region of an input starts in its result."""
    return scale * np.array([part.start for part in region], np.int32)[:, None, None]


def offsets_within(offsets: Offsets, region: tuple[slice, ...], scale: int) -> Offsets:
    """Return the offsets with which a region, taken alone, gets the grain that it has in place."""
    own = offsets[:, *region] if offsets.size > 2 else offsets
    return own + corner_offsets(region, scale)


@partial(jax.jit, static_argnums=3)
def carried(
    offsets: Float[Array, "2 h w"], earlier: Float[Array, "h w"], frame: Array, scale: int
) -> Float[Array, "2 h w"]:
    """Return the offsets under which each point of a frame keeps the grain of the earlier one."""
    flow, (height, width) = optical_flow(frame, earlier), frame.shape
    rows, columns = jnp.round(jnp.indices(frame.shape) + flow).astype(int)
    exact, whole = scale * flow, jnp.round(scale * flow)
    step = jnp.where(jnp.abs(exact - whole) < _SNAP, whole, exact)
    # Interpolating would stretch the grain wherever two motions meet.
    moved = offsets[:, rows.clip(0, height - 1), columns.clip(0, width - 1)] + step
    # Medians keep neighbours from drifting apart with the flow's errors.
    for _ in range(2):
        wide = jnp.pad(moved, ((0, 0), (0, 0), (1, 1)), mode="edge")
        before, after = wide[..., :-2], wide[..., 2:]
        moved = moved.clip(jnp.minimum(before, after), jnp.maximum(before, after)).swapaxes(1, 2)
    return moved
