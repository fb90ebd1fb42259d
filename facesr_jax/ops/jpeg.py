"""What JPEG compression does to a grey image, for simulating inputs inside a jitted step."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.ops.linear import separable

# The luminance quantisation table of ITU-T T.81, Annex K.
_LUMINANCE_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)


def compress(image: Float[Array, "h w"], quality: ArrayLike) -> Float[Array, "h w"]:
    """Return `image` as it would be after saving at `quality`, on libjpeg's scale of 1 to 100."""
    height, width = image.shape
    padded = jnp.pad(image * 255 - 128, ((0, -height % 8), (0, -width % 8)), mode="edge")
    blocks = padded.reshape(padded.shape[0] // 8, 8, -1, 8).swapaxes(1, 2)
    quality = jnp.asarray(quality, image.dtype)
    percent = jnp.where(quality < 50, 5000 / quality, 200 - 2 * quality)
    steps = jnp.clip(jnp.floor((_LUMINANCE_STEPS * percent + 50) / 100), 1, 255)
    kept = jnp.round(separable(blocks, _DCT, _DCT) / steps) * steps
    decoded = separable(kept, _DCT.T, _DCT.T).swapaxes(1, 2).reshape(padded.shape)
    return (decoded[:height, :width] + 128) / 255
