"""Resampling under a similarity transform or a flow, differentiable in both."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import compiled
from facesr_jax.ops.linear import separable
from facesr_jax.ops.resizing import cubic

Points = Float[ArrayLike, "2 2"]


@compiled
def warp(
    image: Float[Array, "h w"], source: Points, target: Points, shape: tuple[int, int]
) -> Array:
    """Return `image` turned, scaled and moved so that two `source` points land on `target`.

    Points are (x, y), with the first pixel's centre at (0.5, 0.5). Interpolation is bicubic, edge
    pixels repeat, and nothing is antialiased: blur first when shrinking.
    """
    start, goal = (x[:, 0] + 1j * x[:, 1] for x in map(jnp.asarray, (source, target)))
    centres = jnp.arange(shape[1]) + 0.5 + 1j * (jnp.arange(shape[0])[:, None] + 0.5)
    place = start[0] + (centres - goal[0]) * (start[1] - start[0]) / (goal[1] - goal[0])
    rows, down = _taps(place.imag - 0.5, image.shape[0])
    columns, across = _taps(place.real - 0.5, image.shape[1])
    return jnp.sum(image[rows[:, None], columns] * down[:, None] * across, axis=(0, 1))


@compiled
def move(
    images: Float[Array, "*batch H W"], motion: Float[Array, " 2"] | Float[Array, "H W 2"]
) -> Float[Array, "*batch H W"]:
    """Return images(p - motion), for one (x, y) or one at each pixel. It interpolates as `warp`."""
    height, width = images.shape[-2:]
    rows, down = _taps(jnp.arange(height)[:, None] - motion[..., 1], height)
    columns, across = _taps(jnp.arange(width)[None] - motion[..., 0], width)
    if motion.ndim > 1:
        return jnp.sum(images[..., rows[:, None], columns] * down[:, None] * across, axis=(-4, -3))

    def matrix(places: Array, weights: Array, size: int) -> Array:
        shares = jax.nn.one_hot(places, size) * weights[..., None]
        return shares.sum(axis=0).reshape(size, size)

    return separable(images, matrix(rows, down, height), matrix(columns, across, width))


def _taps(position: Array, size: int) -> tuple[Array, Array]:
    """Return the four pixels around each position, and their Catmull-Rom weights."""
    places = jnp.floor(position).astype(jnp.int32) + jnp.arange(-1, 3)[:, None, None]
    return places.clip(0, size - 1), cubic(position - places)
