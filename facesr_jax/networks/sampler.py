"""A small network that invents the luma which an estimate lacks, from grain.

It reads the estimate and its expected error, and sets a gain for each band of the grain. Then it
sees the grain so shaped, and corrects it. Most grain thus reaches the result by a path that has no
grid. One network makes full draws, which spread as the real error does, and tempered ones, which
keep just what makes a picture look photographed, and leave writing and flat grounds alone.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facesr_jax.kernels import add_up, convolve
from facesr_jax.networks import layers
from facesr_jax.networks.layers import Features, Weights, from_cells, masked, normalised, to_cells
from facesr_jax.ops.grain import BANDS, Places, Table

CELL = 4
CHANNELS = 48
_PIXELS = CELL**2
# A tempered draw fades out between these chances that a cell is plain.
_PLAIN = (0.15, 0.45)
# The linear shares of the cell before, its own and the one after, for each pixel of a cell.
_SHARES = (1 - abs((np.arange(CELL)[:, None] + 0.5) / CELL - 0.5 - np.arange(-1, 2))).clip(0)

Luma = Float[Array, "batch H W"]


class Plan(NamedTuple):
    """All that the draws for one estimate share.

    Attributes:
        features: What the network has made of the estimate.
        spread: Each pixel's expected error, in cells.
        plainness: The log odds that a cell shows writing or a flat ground.
        mask: The cells in use, if not all are.
    """

    features: Features
    spread: Features
    plainness: Float[Array, "batch h w 1"]
    mask: Array | None


@partial(jax.jit, static_argnums=1)
def initial_weights(key: PRNGKeyArray, channels: int = CHANNELS) -> Weights:
    """Return the weights of a sampler that adds a little plain grain."""
    keys = iter(jax.random.split(key, 16))
    random = partial(layers.random_matrices, keys)
    return {
        "entry": random(1.0, 9 * (3 * _PIXELS + 1), channels),
        **layers.gated_weights(keys, "", 2, channels),
        **layers.context_weights(keys, 2, channels),
        "plain_exit": random(0.01, channels, 1),
        "gain_exit": random(0.01, channels, 2 * BANDS),
        "gain_bias": jnp.full(2 * BANDS, 0.1),
        "grain_entry": random(0.7, _PIXELS, channels),
        "full_bias": 0.5 * jax.random.normal(next(keys), (channels,)),
        **layers.gated_weights(keys, "late_", 3, channels),
        "exit": random(0.01, 9 * channels, _PIXELS),
    }


def planned(
    weights: Weights, luma: Luma, spread: Luma, inside: Bool[Array, "batch h w"] | None = None
) -> Plan:
    """Return the plan for some estimates. Cells that are not `inside` lie beyond the edge."""
    mask = None if inside is None else inside[..., None]
    luma, spread = in_cells(luma), in_cells(spread) + 1e-5
    mean = luma.mean(axis=-1, keepdims=True)
    # The factors bring each to about unit size.
    relative = (luma - mean) / (2 * spread.mean(axis=-1, keepdims=True) + 1e-3)
    x = jnp.concatenate([4 * mean - 2, 16 * (luma - mean), relative, jnp.log(spread) + 4], axis=-1)
    x = layers.with_context(weights, convolve(masked(x, mask), weights["entry"]), mask)
    return Plan(x, spread, 2 * normalised(x) @ weights["plain_exit"] - 3, mask)


def invented(weights: Weights, plan: Plan, table: Table, places: Places, is_full: Any) -> Luma:
    """Return what one draw adds to the estimates: a full one, or else a tempered one."""
    x, spread, plainness, mask = plan
    both = 0.25 * normalised(x) @ weights["gain_exit"] + weights["gain_bias"]
    gains = masked(jnp.where(is_full, both[..., BANDS:], both[..., :BANDS]), mask)
    grain = table.astype(x.dtype)[in_cells(places.reshape(-1, *places.shape[-2:]))]
    shaped = jnp.sum(_for_each_pixel(gains) * grain, axis=-1)
    x += 2 * shaped @ weights["grain_entry"] + jnp.where(is_full, weights["full_bias"], 0)
    x = layers.gated_blocks(weights, "late_", x, mask)
    detail = spread * (shaped + 0.5 * convolve(masked(normalised(x), mask), weights["exit"]))
    chance = jax.nn.sigmoid(plainness)
    detail *= jnp.where(is_full, 1, ((_PLAIN[1] - chance) / (_PLAIN[1] - _PLAIN[0])).clip(0, 1))
    return from_cells(detail, CELL)[:, : places.shape[-2], : places.shape[-1], 0]


def in_cells(images: Any) -> Features:
    """Return images as cells, with their last rows and columns repeated to fill those."""
    spare = (0, 0), *((0, -size % CELL) for size in images.shape[1:])
    return to_cells(jnp.pad(images, spare, mode="edge")[..., None], CELL)


def _for_each_pixel(gains: Features) -> Float[Array, "batch h w pixels bands"]:
    """Interpolate the cells' gains, since steps in those of a coarse band would show."""
    batch, height, width, bands = gains.shape
    wide, shares = jnp.pad(gains, ((0, 0), (1, 1), (1, 1), (0, 0))), _SHARES.astype(gains.dtype)
    rows = add_up(wide[:, n : n + height, :, None] * shares[:, n, None] for n in range(3))
    each = add_up(rows[:, :, n : n + width, :, None] * shares[:, n, None] for n in range(3))
    return jnp.reshape(each, (batch, height, width, _PIXELS, bands))
