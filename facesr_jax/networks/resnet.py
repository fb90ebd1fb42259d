"""The early features of ResNet-18 (He et al., 2016), by which a loss compares textures.

Its pooling takes a root mean square in place of a maximum, and its shortcuts a mean in place of
every second pixel. Both give a gradient with no grid in it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import convolve
from facesr_jax.networks.layers import Features, to_cells

ResNet = dict[str, tuple[Float[Array, "rows columns inputs outputs"], Float[Array, " outputs"]]]
"""The taps and the bias of each convolution, by its usual name."""

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
# About how much larger the maximum of 3x3 is than the root mean square of 2x2.
_POOLING_GAIN = 1.3


def features(network: ResNet, rgb: Float[Array, "batch 3 H W"]) -> list[Features]:
    """Return the stem's features, and two of each stage that it has. Sides divide by 8."""

    def layer(name: str, x: Features) -> Features:
        taps, bias = network[name]
        if name in ("conv1", "layer2.0.conv1", "layer3.0.conv1"):
            return halving(x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2], taps) + bias
        return convolve(x, taps.reshape(-1, len(bias))) + bias

    found = [jax.nn.relu(layer("conv1", (jnp.moveaxis(rgb, 1, -1) - _MEAN) / _DEVIATION))]
    x = _POOLING_GAIN * jnp.sqrt(pooled(found[0] ** 2, 2) + 1e-6)
    for block in sorted({name[:8] for name in network if name.startswith("layer")}):
        inner = jax.nn.relu(layer(f"{block}.conv1", x))
        if shortcut := network.get(f"{block}.downsample.0"):
            x = pooled(x, 2) @ shortcut[0][0, 0] + shortcut[1]
        x = jax.nn.relu(x + layer(f"{block}.conv2", inner))
        found.append(inner if block.endswith("0") else x)
    return found


def halving(x: Features, taps: Array) -> Features:
    """Return a convolution of stride 2 as one of stride 1 on cells, whose gradient is faster."""
    even = jnp.pad(taps, ((1, 0), (1, 0), (0, 0), (0, 0)))
    kernel = jnp.moveaxis(to_cells(jnp.moveaxis(even, -1, 0), 2), 0, -1)
    spare, layout = (len(kernel) // 2, (len(kernel) - 1) // 2), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        to_cells(x, 2), kernel, (1, 1), (spare, spare), dimension_numbers=layout
    )


def pooled(x: Features, side: int) -> Features:
    """Return the mean of each whole square of `side`, or of all if there is less."""
    batch, height, width, channels = x.shape
    down, across = min(side, height), min(side, width)
    whole = x[:, : height // down * down, : width // across * across]
    return whole.reshape(batch, height // down, down, -1, across, channels).mean(axis=(2, 4))
