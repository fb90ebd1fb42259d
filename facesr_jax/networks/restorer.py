"""A small residual network that works on the input's pixel grid, in plain JAX."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.kernels import matmul
from facesr_jax.ops.colour import from_luma_and_chroma, to_luma_and_chroma
from facesr_jax.ops.resizing import resize

Weights = dict[str, Array]

MATRICES = ("entry", "expand", "mix")
"""The hidden layers' weights, each stored as [..., inputs, outputs]."""

_PLACES = (16, 14)


def initial_weights(
    key: PRNGKeyArray, *, scale: int, channels: int, blocks: int, planes: int
) -> Weights:
    """Return the weights of a network for one or three planes, which changes nothing yet."""
    keys, pixels = iter(jax.random.split(key, 5)), scale**2

    def random(gain: float, *shape: int) -> Array:
        return gain * shape[-2] ** -0.5 * jax.random.normal(next(keys), shape)

    return {
        "entry": random(planes**0.5, 9 * planes * (pixels + 1), channels),
        "places": 0.02 * jax.random.normal(next(keys), (channels, *_PLACES)),
        "expand": random(1.0, blocks, 9 * channels, 2 * channels),
        "expand_bias": jnp.zeros((blocks, 2 * channels)),
        "mix": random(0.4, blocks, channels, channels),
        "exit": jnp.zeros((9 * channels, planes * pixels)),
        "error": random(1.0, channels, channels),
        "error_exit": jnp.zeros((channels + 1, pixels)),
    }


def plane_count(weights: Weights) -> int:
    """Return 1 for a grey network, and 3 for one in colour."""
    return weights["exit"].shape[1] // weights["error_exit"].shape[1]


def with_planes(weights: Weights, planes: int) -> Weights:
    """Return a network for one or three planes, which does to grey images what this one does."""

    def resized(matrix: Array, rows: int) -> Array:
        parts = matrix.reshape(rows, plane_count(weights), -1)[:, :planes]
        return jnp.pad(parts, ((0, 0), (0, planes - parts.shape[1]), (0, 0)))

    entry, last = weights["entry"], weights["exit"]
    return weights | {
        "entry": resized(entry, 9).reshape(-1, entry.shape[1]),
        "exit": resized(last, len(last)).reshape(len(last), -1),
    }


def predict(
    weights: Weights, images: Float[Array, "batch planes H W"], scale: int
) -> tuple[Float[Array, "batch planes H W"], Float[Array, "batch H W"]]:
    """Return the detail to add to each image, and the logarithm of the luma's expected error."""
    batch, planes = images.shape[:2]
    height, width = images.shape[2] // scale, images.shape[3] // scale
    centred = (images if planes == 1 else to_luma_and_chroma(images, 1)).at[:, 0].add(-0.5)
    cells = centred.reshape(batch, planes, height, scale, width, scale).transpose(0, 2, 4, 1, 3, 5)
    cells = cells.reshape(batch, height, width, planes, scale**2)
    mean = cells.mean(axis=-1, keepdims=True)
    # The factors bring texture and brightness to about unit size.
    x = jnp.concatenate([16 * (cells - mean), 4 * mean], axis=-1)
    x = _convolve(x.reshape(batch, height, width, planes * (scale**2 + 1)), weights["entry"])
    # A learned map, stretched over the image, tells each cell which part of a face it is.
    x += 4 * jnp.moveaxis(resize(weights["places"], (height, width), "bilinear"), 0, -1)
    layers = (jnp.unstack(weights[name]) for name in ("expand", "expand_bias", "mix"))
    for expand, bias, mix in zip(*layers, strict=True):
        value, gate = jnp.split(_convolve(_normalised(x), expand) + bias, 2, axis=-1)
        x += matmul(value * jax.nn.silu(gate), mix)

    def as_planes(y: Array) -> Array:
        count = y.shape[-1] // scale**2
        blocks = y.reshape(batch, height, width, count, scale, scale).transpose(0, 3, 1, 4, 2, 5)
        return blocks.reshape(batch, count, *images.shape[2:])

    # The error is read from the features without shaping them, so it costs no quality.
    hints = matmul(_normalised(jax.lax.stop_gradient(x)), weights["error"])
    hints = jnp.concatenate([jax.nn.silu(hints), jnp.ones_like(hints[..., :1])], axis=-1)
    log_error = as_planes(matmul(hints, weights["error_exit"]) - 4)[:, 0]
    detail = as_planes(_convolve(x, weights["exit"])) / 32
    return detail if planes == 1 else from_luma_and_chroma(detail, 1), log_error


def _normalised(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + 1)


def _convolve(x: Array, matrix: Array) -> Array:
    kernel = matrix.reshape(3, 3, x.shape[-1], -1)
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=layout, precision="highest"
    )
