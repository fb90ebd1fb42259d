"""Read ResNet-18's early layers. Only the training of a sampler needs them."""

import jax.numpy as jnp
import numpy as np

from facesr_jax.io.downloads import Download
from facesr_jax.networks.resnet import ResNet

# Wightman, Touvron and Jégou (2021), under Apache-2.0.
_WEIGHTS = Download(
    "ResNet-18",
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "model.safetensors",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)


def resnet() -> ResNet:
    """Return the stem and three stages, each normalisation folded into its convolution."""
    try:
        from safetensors.numpy import load_file
    except ImportError:
        raise ValueError('this needs the train extra; run pip install ".[train]"') from None
    tensors, network = load_file(_WEIGHTS.path()), {}
    for full_name, taps in tensors.items():
        if taps.ndim == 4 and not full_name.startswith("layer4"):
            name = full_name.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            gain = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
            bias = tensors[f"{norm}.bias"] - gain * tensors[f"{norm}.running_mean"]
            network[name] = jnp.asarray(taps.transpose(2, 3, 1, 0) * gain), jnp.asarray(bias)
    return network
