"""A network's 3x3 convolution: Winograd's on a CPU, and the tensor cores' elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# Winograd's F(4, 3), as in Lavin and Gray (2016): Bᵀ, G and Aᵀ. It takes a quarter of the products.
_OF_INPUTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OF_PRODUCTS = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
# With fewer, the transforms cost more than they spare.
_LEAST_CHANNELS = 24


def convolve(
    x: Float[Array, "batch h w inputs"], taps: Float[Array, "9*inputs outputs"]
) -> Float[Array, "batch h w outputs"]:
    """Return each 3x3 neighbourhood, with zeros beyond the edges, times `taps`."""
    if min(x.shape[-1], taps.shape[-1]) < _LEAST_CHANNELS:
        return direct(x, taps)
    return jax.lax.platform_dependent(x, taps, cpu=winograd, default=direct)


def direct(x: Array, taps: Array) -> Array:
    """Return `convolve` at the device's own precision, which is enough for a network."""
    kernel, layout = taps.reshape(3, 3, x.shape[-1], -1), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def winograd(x: Array, taps: Array) -> Array:
    """Return `convolve`, from overlapping tiles of 6x6 that each give 4x4."""
    batch, height, width, inputs = x.shape
    rows, columns, outputs = -(-height // 4), -(-width // 4), taps.shape[-1]
    spare = (1, 4 * rows + 3 - height), (1, 4 * columns + 3 - width)
    tiles = jnp.pad(x, ((0, 0), *spare, (0, 0))).reshape(batch, rows + 1, 4, columns + 1, 4, inputs)
    tiles = tiles.transpose(2, 4, 0, 1, 3, 5)
    tiles = jnp.concatenate([tiles[:, :, :, :-1], tiles[:2, :, :, 1:]])
    tiles = jnp.concatenate([tiles[:, :, :, :, :-1], tiles[:, :2, :, :, 1:]], axis=1)
    spectra = _on_both_axes(_OF_INPUTS, tiles).reshape(36, batch * rows * columns, inputs)
    filters = jnp.asarray(np.kron(_OF_TAPS, _OF_TAPS), x.dtype) @ taps.reshape(9, -1)
    made = _on_both_axes(_OF_PRODUCTS, spectra @ filters.reshape(36, inputs, outputs))
    made = made.reshape(4, 4, batch, rows, columns, outputs).transpose(2, 3, 0, 4, 1, 5)
    return made.reshape(batch, 4 * rows, 4 * columns, outputs)[:, :height, :width]


def _on_both_axes(matrix: np.ndarray, tiles: Array) -> Array:
    factor, each = jnp.asarray(matrix, tiles.dtype), tiles.size // 36
    half = (factor @ tiles.reshape(6, 6 * each)).reshape(len(matrix), 6, each)
    return jnp.broadcast_to(factor, (len(matrix), *matrix.shape)) @ half
