"""The random damage that a blind model is trained on."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.ops import jpeg
from facesr_jax.ops.linear import separable
from facesr_jax.ops.resizing import gaussian_matrix, resize_matrix
from facesr_jax.settings import fixed, pytree

# Of the bicubic, area, Lanczos, bilinear and Gaussian kernels; then of the three that alias.
_SMOOTH_SHARES = np.array([24, 20, 18, 7, 7]) / 76
_ALIASED_SHARES = np.array([6, 10, 8]) / 24


class Damage:
    """What the kind `unknown` draws its inputs from. Subclass it under `@pytree`.

    Attributes:
        mismatch: How far such an input may lie from the bicubic reduction that stands in for it,
            as a standard deviation on the 0-255 scale.
        aliased_share: The share of inputs that are reduced without antialiasing.
    """

    mismatch: float = 12.0
    aliased_share: float = 0.0

    def __call__(
        self, key: PRNGKeyArray, planes: Float[Array, "planes H W"], scale: int
    ) -> Float[Array, "planes h w"]:
        """Reduce one picture, grey or in planes, as some resizer or camera might."""
        raise NotImplementedError


@pytree
class RandomDamage(Damage):
    """One of eight kernels, then sometimes noise, and sometimes JPEG.

    Attributes:
        mismatch: As for `Damage`.
        aliased_share: As for `Damage`.
        noisy_share: The share of inputs that get noise.
        most_noise: Its largest standard deviation, on the 0-255 scale.
        jpeg_share: The share of inputs that are compressed.
        least_quality: The lowest JPEG quality.
        most_quality: The highest.
    """

    mismatch: float = fixed(12.0, least=0, most=255)
    aliased_share: float = fixed(0.24, least=0, most=1)
    noisy_share: float = fixed(0.25, least=0, most=1)
    most_noise: float = fixed(7.0, least=0, most=255)
    jpeg_share: float = fixed(0.25, least=0, most=1)
    least_quality: float = fixed(60.0, most=100)
    most_quality: float = fixed(95.0, most=100)

    def check(self) -> None:
        """Refuse an empty range of qualities."""
        if self.least_quality > self.most_quality:
            raise ValueError("RandomDamage.least_quality is above most_quality; swap them")

    def __call__(
        self, key: PRNGKeyArray, planes: Float[Array, "planes H W"], scale: int
    ) -> Float[Array, "planes h w"]:
        """Reduce one picture, grey or in planes, as some resizer or camera might."""
        keys = jax.random.split(key, 6)
        kernel_key, blur_key, noise_key, level_key, quality_key, chance_key = keys
        blur = scale * jax.random.uniform(blur_key, minval=0.2, maxval=0.55)
        shares = np.r_[
            (1 - self.aliased_share) * _SMOOTH_SHARES, self.aliased_share * _ALIASED_SHARES
        ]
        kernel = jax.random.choice(kernel_key, len(shares), p=jnp.asarray(shares))

        def factor(size: int) -> Array:
            reduced = size // scale
            choices: list[np.ndarray | Array] = [
                resize_matrix(size, reduced, "bicubic"),
                resize_matrix(size, reduced, "area"),
                resize_matrix(size, reduced, "lanczos"),
                resize_matrix(size, reduced, "bilinear"),
                gaussian_matrix(size, reduced, blur),
                resize_matrix(size, reduced, "bilinear", antialias=False),
                resize_matrix(size, reduced, "nearest"),
                np.eye(size)[::scale],
            ]
            return jnp.stack(choices)[kernel]

        low = separable(planes, *map(factor, planes.shape[-2:]))
        chances = jnp.array([self.noisy_share, self.jpeg_share])
        is_noisy, is_jpeg = jax.random.bernoulli(chance_key, chances)
        level = is_noisy * jax.random.uniform(level_key, maxval=self.most_noise / 255)
        low = (low + level * jax.random.normal(noise_key, low.shape)).clip(0, 1)
        low = low.astype(planes.dtype)
        quality = jax.random.uniform(
            quality_key, minval=self.least_quality, maxval=self.most_quality
        )
        return jnp.where(is_jpeg, jpeg.compress_planes(low, quality), low)
