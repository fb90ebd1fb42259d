"""A small residual network that works on the input's pixel grid, in plain JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facesr_jax.kernels import convolve, einsum
from facesr_jax.networks import layers
from facesr_jax.networks.layers import Weights, masked, normalised
from facesr_jax.ops.colour import from_luma_and_chroma, to_luma_and_chroma
from facesr_jax.ops.resizing import resize, resize_matrix

_PLACES = (16, 14)


@partial(jax.jit, static_argnums=range(1, 8))
def initial_weights(
    key: PRNGKeyArray,
    scale: int,
    channels: int,
    blocks: int,
    planes: int,
    coarse_blocks: int = 0,
    places: bool = True,
    poolings: int = 0,
) -> Weights:
    """Return the weights of a network for one or three planes, which changes nothing yet."""
    keys, pixels = iter(jax.random.split(key, 9)), scale**2
    random = partial(layers.random_matrices, keys)
    weights = layers.gated_weights(keys, "", blocks, channels) | {
        "entry": random(planes**0.5, 9 * planes * (pixels + 1), channels),
        "exit": jnp.zeros((9 * channels, planes * pixels)),
        "error": random(1.0, channels, channels),
        "error_exit": jnp.zeros((channels + 1, pixels)),
    }
    if places:
        weights["places"] = 0.02 * jax.random.normal(next(keys), (channels, *_PLACES))
    if coarse_blocks:
        weights |= layers.context_weights(keys, coarse_blocks, channels)
    if poolings:
        keys = iter(jax.random.split(jax.random.fold_in(key, 1)))
        weights |= layers.pooling_weights(keys, poolings, weights["down"].shape[1])
    return weights


@partial(jax.jit, static_argnames=("planes", "scale", "places"))
def adapted(weights: Weights, *, planes: int, scale: int, places: bool) -> Weights:
    """Return a network of another form, which does to grey images about what this one does."""
    pixels = weights["error_exit"].shape[1]
    old_planes, old_scale = weights["exit"].shape[1] // pixels, round(pixels**0.5)
    channels = weights["entry"].shape[1]
    larger, smaller = (
        np.kron(*[resize_matrix(source, target, "bilinear")] * 2)
        for source, target in ((old_scale, scale), (scale, old_scale))
    )

    def in_planes(x: Array) -> Array:
        x = x[:, :planes]
        return jnp.pad(x, [(0, 0), (0, planes - x.shape[1])] + [(0, 0)] * (x.ndim - 2))

    entry = in_planes(weights["entry"].reshape(9, old_planes, -1, channels))
    texture = einsum("tpoc,on->tpnc", entry[:, :, :-1], smaller)
    last = in_planes(weights["exit"].reshape(9 * channels, old_planes, -1))
    made = weights | {
        "entry": jnp.concatenate([texture, entry[:, :, -1:]], axis=2).reshape(-1, channels),
        "exit": einsum("cpo,no->cpn", last, larger).reshape(len(last), -1),
        "error_exit": einsum("co,no->cn", weights["error_exit"], larger),
    }
    known = made.pop("places", jnp.zeros((channels, *_PLACES)))
    return made | {"places": known} if places else made


def predict(
    weights: Weights,
    images: Float[Array, "batch planes H W"],
    scale: int,
    inside: Bool[Array, "batch h w"] | None = None,
    *,
    keeps_mean: bool = False,
) -> tuple[Float[Array, "batch planes H W"], Float[Array, "batch H W"]]:
    """Return the detail to add to each image, and the logarithm of the luma's expected error.

    Cells that are not `inside` count as lying beyond the image's edge. With `keeps_mean`, the
    detail adds up to nothing.
    """
    batch, planes = images.shape[:2]
    height, width = images.shape[2] // scale, images.shape[3] // scale
    mask = None if inside is None else inside[..., None]
    centred = (images if planes == 1 else to_luma_and_chroma(images, 1)).at[:, 0].add(-0.5)
    cells = centred.reshape(batch, planes, height, scale, width, scale).transpose(0, 2, 4, 1, 3, 5)
    cells = cells.reshape(batch, height, width, planes, scale**2)
    mean = cells.mean(axis=-1, keepdims=True)
    # The factors bring texture and brightness to about unit size.
    x = jnp.concatenate([16 * (cells - mean), 4 * mean], axis=-1)
    x = x.reshape(batch, height, width, planes * (scale**2 + 1))
    x = convolve(masked(x, mask), weights["entry"])
    if "places" in weights:
        # A learned map, stretched over the image, tells each cell which part of a face it is.
        x += 4 * jnp.moveaxis(resize(weights["places"], (height, width), "bilinear"), 0, -1)
    x = layers.with_context(weights, x, mask)

    def as_planes(y: Array) -> Array:
        count = y.shape[-1] // scale**2
        blocks = y.reshape(batch, height, width, count, scale, scale).transpose(0, 3, 1, 4, 2, 5)
        return blocks.reshape(batch, count, *images.shape[2:])

    # The error is read from the features without shaping them, so it costs no quality.
    hints = normalised(jax.lax.stop_gradient(x)) @ weights["error"]
    hints = jnp.concatenate([jax.nn.silu(hints), jnp.ones_like(hints[..., :1])], axis=-1)
    log_error = as_planes(hints @ weights["error_exit"] - 4)[:, 0]
    change = convolve(masked(x, mask), weights["exit"]) / 32
    if keeps_mean:
        means = change.reshape(batch, height, width, planes, scale**2).mean(axis=-1)
        change -= layers.diffused(means, mask).repeat(scale**2, axis=-1)
    detail = as_planes(change)
    return detail if planes == 1 else from_luma_and_chroma(detail, 1), log_error
