"""From a face to a vector that says who it is: the contract, and Davis King's ResNet from dlib."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import convolve
from facesr_jax.settings import floats, pytree

SIDE = 150
EYE_HEIGHT, EYE_DISTANCE = 0.314, 0.35
"""Where the eyes lie in the square that an embedder gets, as shares of its side."""

Chips = Float[Array, "batch 150 150 3"]

# Each block's channels, and whether it halves the resolution.
_BLOCKS = [
    (channels, number == 0 and channels > 32)
    for channels, count in ((32, 3), (64, 4), (128, 3), (256, 3), (256, 1))
    for number in range(count)
]
_MEAN_COLOUR = np.array([122.782, 117.001, 104.298])
_DIMENSIONS = 128
# Winograd's method first transforms the weights, which fewer pixels do not repay.
_LEAST_TILED_PIXELS = 100

# For faces that are sharp, then 28, 19, 14 and 10 pixels wide: the squared distance under which a
# tenth and a thousandth of different people's pairs lie. `scripts/confusions.py` measures them.
_PAIR_LIMITS = np.array([[0.15, 0.148, 0.136, 0.124, 0.109], [0.071, 0.073, 0.074, 0.065, 0.059]])


class Embedder:
    """Maps aligned RGB faces in [0, 1] to vectors. Subclass it under `@pytree` to have it saved."""

    def __call__(self, chips: Chips) -> Float[Array, "batch d"]:
        """Return a vector for each face."""
        raise NotImplementedError

    def pair_limits(self, rate: float) -> np.ndarray | None:
        """Return, if known, the squared distances that this share of strangers come within."""
        return None


@pytree
class IdentityNetwork(Embedder):
    """dlib's 29-layer ResNet. `facesr_jax.identity_network` reads its weights.

    Attributes:
        weights: The taps and then the biases of each of `convolution_shapes`, and the last matrix.
    """

    weights: Float[Array, " weights"] = floats()

    def check(self) -> None:
        """Refuse another network's weights."""
        count = sum(math.prod(shape) + shape[-1] for shape in convolution_shapes())
        if jnp.shape(self.weights) != (count + _BLOCKS[-1][0] * _DIMENSIONS,):
            raise ValueError("these are not the identity network's weights; use identity_network()")

    def __call__(self, chips: Chips) -> Float[Array, "batch 128"]:
        """Return the vectors that dlib gives for the same pixels."""
        if chips.shape[1:] != (SIDE, SIDE, 3):
            raise ValueError(f"faces must be [batch, {SIDE}, {SIDE}, 3], not {chips.shape}")
        # The barrier stops the compiler from slowly folding weights that a closure holds.
        weights = jax.lax.optimization_barrier(self.weights).astype(chips.dtype)
        layers = _layers(weights)
        x = (255 * chips - _MEAN_COLOUR.astype(chips.dtype)) / 256
        x = jax.nn.relu(_convolved(x, *next(layers), stride=2))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")
        for _, halves in _BLOCKS:
            y = jax.nn.relu(_convolved(x, *next(layers), stride=1 + halves))
            y = _convolved(y, *next(layers), stride=1)
            x = _halved(x) if halves else x
            # Where the two paths differ in size, dlib fills the smaller with zeros.
            sizes = [max(pair) for pair in zip(x.shape[1:], y.shape[1:], strict=True)]
            x = jax.nn.relu(_filled(x, sizes) + _filled(y, sizes))
        return x.mean(axis=(1, 2)) @ weights[-x.shape[-1] * _DIMENSIONS :].reshape(-1, _DIMENSIONS)

    def pair_limits(self, rate: float) -> np.ndarray:
        """Return the limits for FairFace's adults of one group and sex, linear in log rate."""
        rarity = max(-math.log10(rate) - 1, 0) / 2
        return _PAIR_LIMITS[0] * (_PAIR_LIMITS[1] / _PAIR_LIMITS[0]) ** rarity


def convolution_shapes() -> list[tuple[int, int, int, int]]:
    """Return the rows, columns, inputs and outputs of each convolution, in order."""
    shapes = [(7, 7, 3, 32)]
    for channels, _ in _BLOCKS:
        shapes += [(3, 3, shapes[-1][-1], channels), (3, 3, channels, channels)]
    return shapes


def _layers(weights: Array) -> Iterator[tuple[Array, Array]]:
    start = 0
    for shape in convolution_shapes():
        middle = start + math.prod(shape)
        yield weights[start:middle].reshape(shape), weights[middle : middle + shape[-1]]
        start = middle + shape[-1]


def _convolved(x: Array, taps: Array, bias: Array, *, stride: int) -> Array:
    if stride == 1 and math.prod(x.shape[:3]) >= _LEAST_TILED_PIXELS:
        return convolve(x, taps.reshape(-1, len(bias))) + bias
    padding, layout = "SAME" if stride == 1 else "VALID", ("NHWC", "HWIO", "NHWC")
    return bias + jax.lax.conv_general_dilated(
        x, taps, (stride, stride), padding, dimension_numbers=layout
    )


def _halved(x: Array) -> Array:
    batch, half, channels = x.shape[0], x.shape[1] // 2, x.shape[-1]
    return x[:, : 2 * half, : 2 * half].reshape(batch, half, 2, half, 2, channels).mean(axis=(2, 4))


def _filled(x: Array, sizes: list[int]) -> Array:
    return jnp.pad(
        x, [(0, 0), *((0, size - n) for size, n in zip(sizes, x.shape[1:], strict=True))]
    )
