"""A small residual network that works on the input's pixel grid, in plain JAX."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.ops.resizing import resize

Weights = dict[str, Array]

MATRICES = ("entry", "expand", "mix")
"""The hidden layers' weights, each stored as [..., inputs, outputs]."""

_PLACES = (16, 14)


def initial_weights(key: PRNGKeyArray, *, scale: int, channels: int, blocks: int) -> Weights:
    """Return the weights of a network that changes nothing yet."""
    keys, pixels = iter(jax.random.split(key, 5)), scale**2

    def random(gain: float, *shape: int) -> Array:
        return gain * shape[-2] ** -0.5 * jax.random.normal(next(keys), shape)

    return {
        "entry": random(1.0, 9 * (pixels + 1), channels),
        "places": 0.02 * jax.random.normal(next(keys), (channels, *_PLACES)),
        "expand": random(1.0, blocks, 9 * channels, 2 * channels),
        "expand_bias": jnp.zeros((blocks, 2 * channels)),
        "mix": random(0.4, blocks, channels, channels),
        "exit": jnp.zeros((9 * channels, pixels)),
        "doubt": random(1.0, channels, channels),
        "doubt_exit": jnp.zeros((channels + 1, pixels)),
    }


def predict(weights: Weights, images: Float[Array, "batch H W"], scale: int) -> tuple[Array, Array]:
    """Return the detail to add to each image, and the logarithm of each pixel's expected error."""
    batch, height, width = len(images), images.shape[1] // scale, images.shape[2] // scale
    cells = images.reshape(batch, height, scale, width, scale).swapaxes(2, 3)
    cells = cells.reshape(batch, height, width, -1)
    mean = cells.mean(axis=-1, keepdims=True)
    # The factors bring texture and brightness to about unit size.
    x = _convolve(jnp.concatenate([16 * (cells - mean), 4 * mean - 2], axis=-1), weights["entry"])
    # A learned map, stretched over the image, tells each cell which part of a face it is.
    x += 4 * jnp.moveaxis(resize(weights["places"], (height, width), "bilinear"), 0, -1)
    layers = (jnp.unstack(weights[name]) for name in ("expand", "expand_bias", "mix"))
    for expand, bias, mix in zip(*layers, strict=True):
        value, gate = jnp.split(_convolve(_normalised(x), expand) + bias, 2, axis=-1)
        x += jnp.matmul(value * jax.nn.silu(gate), mix, precision="highest")

    def as_image(y: Array) -> Array:
        return y.reshape(batch, height, width, scale, scale).swapaxes(2, 3).reshape(images.shape)

    # The error is read from the features without shaping them, so it costs no quality.
    hints = jnp.matmul(_normalised(jax.lax.stop_gradient(x)), weights["doubt"], precision="highest")
    hints = jnp.concatenate([jax.nn.silu(hints), jnp.ones_like(mean)], axis=-1)
    log_error = jnp.matmul(hints, weights["doubt_exit"], precision="highest") - 4
    return as_image(_convolve(x, weights["exit"])) / 32, as_image(log_error)


def _normalised(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + 1)


def _convolve(x: Array, matrix: Array) -> Array:
    kernel = matrix.reshape(3, 3, x.shape[-1], -1)
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=layout, precision="highest"
    )
