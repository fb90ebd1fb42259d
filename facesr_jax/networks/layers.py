"""The layers that the restorer and the sampler share. Features lie on a grid of cells."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.kernels import convolve

Weights = dict[str, Array]
Features = Float[Array, "batch h w channels"]

# Together these reach 7 cells each way.
_STRIDES = (1, 2, 4)


def random_matrices(keys: Iterator[PRNGKeyArray], gain: float, *shape: int) -> Array:
    """Return matrices that multiply the size of their inputs by about `gain`."""
    return gain * shape[-2] ** -0.5 * jax.random.normal(next(keys), shape)


def gated_weights(keys: Iterator[PRNGKeyArray], prefix: str, count: int, width: int) -> Weights:
    """Return fresh weights for `gated_blocks`."""
    return {
        f"{prefix}expand": random_matrices(keys, 1.0, count, 9 * width, 2 * width),
        f"{prefix}expand_bias": jnp.zeros((count, 2 * width)),
        f"{prefix}mix": random_matrices(keys, 0.4, count, width, width),
    }


def context_weights(keys: Iterator[PRNGKeyArray], count: int, channels: int) -> Weights:
    """Return fresh weights for `with_context`'s coarse blocks."""
    wide = 3 * channels // 2
    return gated_weights(keys, "coarse_", count, wide) | {
        "down": random_matrices(keys, 1.0, 4 * channels, wide),
        "up": random_matrices(keys, 0.3, wide, 4 * channels),
    }


def pooling_weights(keys: Iterator[PRNGKeyArray], count: int, width: int) -> Weights:
    """Return weights for `modulated`, which change nothing yet."""
    powers = max(width // 3, 1)
    return {
        "pool_entry": random_matrices(keys, 1.0, count, width, powers),
        "pool_mix": random_matrices(keys, 1.0, count, powers, 2 * powers),
        "pool_exit": jnp.zeros((count, 2 * powers, 2 * width)),
    }


def gated_blocks(
    weights: Weights, prefix: str, x: Features, mask: Array | None, some: slice = slice(None)
) -> Features:
    """Return the features after residual blocks. Cells off the `mask` lie beyond the edge."""
    layers = (jnp.unstack(weights[prefix + n])[some] for n in ("expand", "expand_bias", "mix"))
    for expand, bias, mix in zip(*layers, strict=True):
        value, gate = jnp.split(convolve(masked(normalised(x), mask), expand) + bias, 2, axis=-1)
        x += (value * jax.nn.silu(gate)) @ mix
    return x


def with_context(weights: Weights, x: Features, mask: Array | None) -> Features:
    """Return the features after all blocks, with any at half the resolution in the middle.

    Those see twice as far at half the cost.
    """
    half, (height, width) = len(weights["mix"]) // 2, x.shape[1:3]
    x = gated_blocks(weights, "", x, mask, slice(half))
    if "down" in weights:
        spare = (0, 0), (0, height % 2), (0, width % 2), (0, 0)
        y = to_cells(jnp.pad(masked(normalised(x), mask), spare), 2) @ weights["down"]
        y = _coarse_blocks(weights, y, None if mask is None else mask[:, ::2, ::2])
        x += from_cells(y @ weights["up"], 2)[:, :height, :width]
    return gated_blocks(weights, "", x, mask, slice(half, None))


def _coarse_blocks(weights: Weights, x: Features, mask: Array | None) -> Features:
    if "pool_mix" not in weights:
        return gated_blocks(weights, "coarse_", x, mask)
    blocks, poolings = len(weights["coarse_mix"]), len(weights["pool_mix"])
    for number in range(poolings):
        some = slice(number * blocks // poolings, (number + 1) * blocks // poolings)
        x = gated_blocks(weights, "coarse_", modulated(weights, number, x, mask), mask, some)
    return x


def modulated(weights: Weights, number: int, x: Features, mask: Array | None) -> Features:
    """Return the features, scaled and shifted by what their powers are over a wide area.

    Blur, noise and compression show in such statistics, and convolutions gather those slowly.
    """
    entry, mix, last = (weights[f"pool_{name}"][number] for name in ("entry", "mix", "exit"))
    levels = jnp.log(diffused((normalised(x) @ entry) ** 2, mask) + 0.01) + 1
    gain, shift = jnp.split(jax.nn.silu(levels @ mix) @ last, 2, axis=-1)
    return x * (1 + gain) + shift


def diffused(x: Features, mask: Array | None) -> Features:
    """Return the features smoothed. Nothing flows over an edge, so each crop keeps its own sum."""
    for axis in (1, 2):
        for stride in (n for n in _STRIDES if n < x.shape[axis]):
            x = _exchanged(x, mask, axis, stride)
    return x


def _exchanged(x: Features, mask: Array | None, axis: int, stride: int) -> Features:
    """Let each cell even out a third of its difference with those a `stride` before and after."""
    before, after = ((slice(None),) * axis + (n,) for n in (slice(-stride), slice(stride, None)))
    flow = (x[after] - x[before]) / 3
    if mask is not None:
        gaps = jnp.cumsum(~mask, axis)
        flow = masked(flow, mask[before] & (gaps[after] == gaps[before]))
    into, out_of = (
        [ends if n == axis else (0, 0) for n in range(4)] for ends in ((0, stride), (stride, 0))
    )
    return x + jnp.pad(flow, into) - jnp.pad(flow, out_of)


def to_cells(x: Features, side: int) -> Features:
    """Return each square of `side` as one place, with its pixels in the channels."""
    batch, height, width, channels = x.shape
    squares = x.reshape(batch, height // side, side, width // side, side, channels).swapaxes(2, 3)
    return squares.reshape(*squares.shape[:3], side**2 * channels)


def from_cells(x: Features, side: int) -> Features:
    """Undo `to_cells`."""
    batch, rows, columns, channels = x.shape
    squares = x.reshape(batch, rows, columns, side, side, channels // side**2).swapaxes(2, 3)
    return squares.reshape(batch, rows * side, columns * side, channels // side**2)


def normalised(x: Features) -> Features:
    """Return features whose root mean square is below 1. Small ones stay as they are."""
    return x * jax.lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + 1)


def masked(x: Features, mask: Array | None) -> Features:
    """Return zeros off the mask."""
    return x if mask is None else jnp.where(mask, x, 0)
