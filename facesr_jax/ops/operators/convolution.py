"""Blur by any point-spread function."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from facesr_jax.ops.operators.base import MOST_SCALE, High, Low, Operator, checked_images
from facesr_jax.settings import fixed, floats, pytree, traced


@pytree
class Convolution(Operator):
    """Convolve with a kernel, then take the mean of each block. Edge pixels repeat.

    Attributes:
        kernel: The image of a point, which lies at (rows // 2, columns // 2). It is used as it is,
            so it should sum to 1.
        scale: Side of a block.
        noise: Standard deviation of the input's noise, on the 0-255 scale.
    """

    kernel: Float[ArrayLike, "rows columns"] = floats()
    scale: int = fixed(4, most=MOST_SCALE)
    noise: float = traced(0.0, most=255)

    non_negative = ("kernel",)

    def check(self) -> None:
        """Refuse a kernel that is no picture."""
        shape = jnp.asarray(self.kernel).shape
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"Convolution.kernel must have the shape [rows, columns], not {shape}")

    def __call__(self, high: High) -> Low:
        """Return M high, with no noise or rounding."""
        self.check()
        high, scale = checked_images(high, self.scale), self.scale
        flipped = jnp.asarray(self.kernel, high.dtype)[::-1, ::-1]
        taps, widths = flipped, []
        for axis, size in enumerate(flipped.shape):
            # The block's mean joins the kernel, which is then padded to whole blocks.
            reach = -(-(size + scale - 1) // scale) * scale
            lag = np.arange(reach)[:, None] - np.arange(size)
            box = ((lag >= 0) & (lag < scale)).astype(high.dtype) / scale
            taps = jnp.tensordot(box, taps, (1, axis), precision="highest").swapaxes(0, axis)
            widths.append(((size - 1) // 2, reach - scale - (size - 1) // 2))
        images = jnp.pad(high.reshape(-1, *high.shape[-2:]), [(0, 0), *widths], mode="edge")

        def as_channels(x: jax.Array) -> jax.Array:
            rows, columns = x.shape[1] // scale, x.shape[2] // scale
            blocks = x.reshape(-1, rows, scale, columns, scale).swapaxes(2, 3)
            return blocks.reshape(-1, rows, columns, scale**2)

        # With a block's pixels as channels, neither this nor its transpose has a stride.
        low = jax.lax.conv_general_dilated(
            as_channels(images),
            as_channels(taps[None]),
            (1, 1),
            "VALID",
            dimension_numbers=("NHWC", "OHWI", "NHWC"),
            precision="highest",
        )
        return low.reshape(*high.shape[:-2], *low.shape[1:3])
