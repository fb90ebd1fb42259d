"""What JPEG compression does to a picture, for simulating inputs inside a jitted step."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.ops.colour import from_luma_and_chroma, to_luma_and_chroma
from facesr_jax.ops.linear import separable
from facesr_jax.ops.resizing import resize

# The quantisation tables of ITU-T T.81, Annex K.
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
_CHROMINANCE_STEPS = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)
_DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)


def compress_planes(planes: Float[Array, "planes h w"], quality: ArrayLike) -> Array:
    """Compress three planes as RGB with halved chroma, and any other number each as grey."""
    if len(planes) != 3:
        return jax.vmap(compress, (0, None))(planes, quality)
    height, width = planes.shape[1:]
    luma, chroma = jnp.split(to_luma_and_chroma(planes, 0), [1])
    chroma = jnp.pad(chroma + 128 / 255, ((0, 0), (0, height % 2), (0, width % 2)), mode="edge")
    even = chroma.shape[1], chroma.shape[2]
    chroma = resize(chroma, (even[0] // 2, even[1] // 2), "area")
    chroma = jax.vmap(lambda plane: compress(plane, quality, _CHROMINANCE_STEPS))(chroma)
    chroma = resize(chroma, even, "bilinear")[:, :height, :width] - 128 / 255
    return from_luma_and_chroma(jnp.concatenate([compress(luma[0], quality)[None], chroma]), 0)


def compress(
    image: Float[Array, "h w"], quality: ArrayLike, table: np.ndarray = _LUMINANCE_STEPS
) -> Float[Array, "h w"]:
    """Return `image` as it would be after saving at `quality`, on libjpeg's scale of 1 to 100."""
    height, width = image.shape
    padded = jnp.pad(image * 255 - 128, ((0, -height % 8), (0, -width % 8)), mode="edge")
    blocks = padded.reshape(padded.shape[0] // 8, 8, -1, 8).swapaxes(1, 2)
    quality = jnp.asarray(quality, image.dtype)
    percent = jnp.where(quality < 50, 5000 / quality, 200 - 2 * quality)
    steps = jnp.clip(jnp.floor((table * percent + 50) / 100), 1, 255)
    kept = jnp.round(separable(blocks, _DCT, _DCT) / steps) * steps
    decoded = separable(kept, _DCT.T, _DCT.T).swapaxes(1, 2).reshape(padded.shape)
    return (decoded[:height, :width] + 128) / 255
