"""Smoothing, derivatives and band splitting."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.kernels import compiled
from facesr_jax.ops.linear import separable


@compiled
def gaussian_blur(images: Float[Array, "*batch H W"], sigma: ArrayLike) -> Array:
    """Return Gaussian-weighted means of the pixels inside each image."""
    return separable(images, *_gaussian_matrices(images, sigma))


def _gaussian_matrices(images: Array, sigma: Any) -> list[Any]:
    def matrix(size: int) -> Any:
        xp: Any = np
        lag: Any = np.arange(size) - np.arange(size)[:, None]
        if isinstance(sigma, jax.Array):
            # The barrier stops the compiler from slowly folding the weights of a constant sigma.
            lag, xp = jax.lax.optimization_barrier(jnp.asarray(lag, images.dtype)), jnp
        weights = xp.exp(-0.5 * (lag / sigma) ** 2)
        weights = xp.where(weights > 1e-12, weights, 0)  # denormal products are slow
        return weights / weights.sum(axis=1, keepdims=True)

    return list(map(matrix, images.shape[-2:]))


def _shifted(images: Array, reach: int, down: int, across: int) -> Array:
    height, width = images.shape[-2:]
    padded = jnp.pad(images, [(0, 0)] * (images.ndim - 2) + [(reach, reach)] * 2, mode="edge")
    top, left = reach + down, reach + across
    return padded[..., top : top + height, left : left + width]


@compiled
def laplacian(images: Float[Array, "*batch H W"]) -> Array:
    """Return the five-point Laplacian, with edge pixels repeated."""
    around = [_shifted(images, 1, *step) for step in ((0, 1), (0, -1), (1, 0), (-1, 0))]
    return sum(around, -4 * images)


@compiled
def roughness(bands: Float[Array, "*batch H W"]) -> Float[Array, "*batch"]:
    """Return the logarithm of the share of each band's power that lies in its finest detail."""
    fine, whole = (jnp.mean(x**2, axis=(-2, -1)) for x in (laplacian(bands), bands))
    return jnp.log((fine + 1e-8) / (whole + 1e-4))


@compiled
def derivatives(images: Float[Array, "*batch H W"]) -> Float[Array, "*batch 4 H W"]:
    """Return the filters [-1, 0, 1] and [1, 0, -2, 0, 1], across and down."""
    first, second = [], []
    for down, across in ((0, 1), (1, 0)):
        at = {n: _shifted(images, 2, n * down, n * across) for n in (-2, -1, 1, 2)}
        first.append(at[1] - at[-1])
        second.append(at[2] + at[-2] - 2 * images)
    return jnp.stack(first + second, axis=-3)


@compiled
def normalised_band(
    images: Float[Array, "*batch H W"], *, cutoff: ArrayLike, floor: ArrayLike
) -> tuple[Array, Array]:
    """Return the band above a blur of sigma `cutoff`, over its local contrast, and that contrast.

    `floor` is the least contrast, which keeps flat regions from turning into amplified noise.
    """
    blur = _gaussian_matrices(images, cutoff)
    band = images - separable(images, *blur)
    contrast = jnp.sqrt(separable(band**2, *blur) + jnp.square(floor))
    return band / contrast, contrast


@partial(jax.jit, static_argnames="spatial")
def bilateral(
    images: Float[Array, "*batch H W"], *, spatial: float = 1.5, tonal: float = 0.08
) -> Array:
    """Smooth within regions but not across edges. Both arguments are Gaussian sigmas."""
    reach = int(np.ceil(2 * spatial))
    total = weights = jnp.zeros_like(images)
    for down, across in np.array(list(np.ndindex(2 * reach + 1, 2 * reach + 1))) - reach:
        other = _shifted(images, reach, int(down), int(across))
        spread = float(down**2 + across**2) / spatial**2 + ((other - images) / tonal) ** 2
        weight = jnp.exp(-0.5 * spread)
        total, weights = total + weight * other, weights + weight
    return total / weights
