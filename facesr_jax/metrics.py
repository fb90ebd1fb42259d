"""Image quality scores, one for each image, for pixels in [0, 1].

Behind two other axes, a last one of up to four entries holds channels, which are scored together.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import compiled
from facesr_jax.ops.linear import separable

__all__ = ["psnr", "quantise", "rmse", "ssim"]

Images = Float[Array, "*batch H W"] | Float[Array, "*batch H W 3"]
Scores = Float[Array, "*batch"]


@compiled
def quantise(images: Images) -> Images:
    """Return images as an 8-bit file would hold them."""
    return jnp.round(jnp.clip(images, 0, 1) * 255) / 255


@compiled
def rmse(images: Images, truth: Images) -> Scores:
    """Return the root-mean-square error, on the 0-255 scale."""
    images, truth = _planes(images, truth)
    return 255 * jnp.sqrt(jnp.mean((images - truth) ** 2, axis=(-3, -2, -1)) + 1e-20)


@compiled
def psnr(images: Images, truth: Images) -> Scores:
    """Return the peak signal-to-noise ratio in dB. Equal images score 200, not infinity."""
    return 20 * jnp.log10(255 / rmse(images, truth))


@compiled
def ssim(images: Images, truth: Images) -> Scores:
    """Return structural similarity under an 11x11 Gaussian window of sigma 1.5 (Wang et al.)."""
    images, truth = _planes(images, truth)

    def window(size: int) -> np.ndarray:
        reach = min(5, (size - 1) // 2)
        lag = np.arange(size) - np.arange(reach, size - reach)[:, None]
        weights = np.exp(-0.5 * (lag / 1.5) ** 2) * (np.abs(lag) <= reach)
        return weights / weights.sum(axis=1, keepdims=True)

    # Centring keeps the variances from cancelling in float32.
    x, y = images - 0.5, truth - 0.5
    moments = separable(jnp.stack([x, y, x * x + y * y, x * y]), *map(window, x.shape[-2:]))
    variances = moments[2] - moments[0] ** 2 - moments[1] ** 2
    covariance = moments[3] - moments[0] * moments[1]
    first, second = moments[:2] + 0.5
    brightness = (2 * first * second + 0.01**2) / (first**2 + second**2 + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return jnp.mean(brightness * structure, axis=(-3, -2, -1))


def _planes(images: Images, truth: Images) -> list[Float[Array, "*batch channels H W"]]:
    if images.shape != truth.shape:
        raise ValueError(f"images {images.shape} and their truth {truth.shape} must match")
    for x in (images, truth):
        if not jnp.issubdtype(x.dtype, jnp.floating):
            raise ValueError(f"pixels must be floats in [0, 1], not {x.dtype}; divide by 255")
    has_channels = images.ndim > 2 and images.shape[-1] <= 4
    return [jnp.moveaxis(x if has_channels else x[..., None], -1, -3) for x in (images, truth)]
