"""Optical flow between tiny, noisy frames, by Lucas and Kanade's method from coarse to fine."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import add_up, compiled, materialise
from facesr_jax.ops.linear import separable
from facesr_jax.ops.resizing import centre_offsets, resize

Flow = Float[Array, "2 h w"]
"""At each pixel, how far down and right the same point lies in the other frame."""

_SMALLEST_SIDE = 10
_STEPS = 2
# Lengths are Gaussian sigmas, in pixels of each level.
_SMOOTHING, _WINDOW, _WIDE_WINDOW = 0.6, 2.5, 8.0
# Where a window has no texture, the wide one decides, and failing that the whole frame.
_WIDE_SHARE, _WHOLE_SHARE = 0.3, 0.05
_OUTLIER = 0.06
_DAMPING = 2e-6


def optical_flow(reference: Float[Array, "h w"], other: Float[Array, "h w"]) -> Flow:
    """Return the flow under which `other` looks most like `reference`. It is differentiable."""
    # Exposure changes between frames.
    levels = [jnp.stack([reference, other * (reference.mean() + 0.02) / (other.mean() + 0.02)])]
    while min(levels[-1].shape[1:]) >= 2 * _SMALLEST_SIDE:
        height, width = levels[-1].shape[1:]
        levels.append(resize(levels[-1], (height // 2, width // 2), "bilinear"))
    flow = jnp.zeros_like(levels[-1])
    for pair in reversed(levels):
        zoom = np.divide(pair.shape[1:], flow.shape[1:])[:, None, None].astype(flow.dtype)
        flow = zoom * resize(flow, (pair.shape[1], pair.shape[2]), "bilinear")
        step = partial(_improved, materialise(partial(local_mean, sigma=_SMOOTHING))(pair))
        flow = jax.lax.fori_loop(0, _STEPS * (2 if pair is levels[-1] else 1), step, flow)
    return flow


def sampled(image: Float[Array, "h w *channels"], flow: Flow) -> tuple[Array, Float[Array, "h w"]]:
    """Return image(p + flow), interpolated linearly, and how far each point is inside the image."""
    sizes = np.array(image.shape[:2])[:, None, None]
    places = jnp.indices(image.shape[:2]) + flow
    inside = jnp.minimum(places + 1, sizes - places).clip(0, 1).prod(axis=0)
    whole = jnp.floor(places)
    part, made = (places - whole).reshape(*places.shape, *[1] * (image.ndim - 2)), []
    for down, across in np.ndindex(2, 2):
        rows, columns = (whole.astype(int) + np.array([[[down]], [[across]]])).clip(0, sizes - 1)
        share = (part[0] if down else 1 - part[0]) * (part[1] if across else 1 - part[1])
        made.append(share * image[rows, columns])
    return add_up(made), inside


@compiled
def local_mean(images: Float[Array, "*batch h w"], sigma: float) -> Array:
    """Return Gaussian means, at a cost that suits a whole video frame."""
    shape = images.shape[-2], images.shape[-1]
    if sigma < 2:
        return _along_rows(_along_rows(images, sigma).swapaxes(-1, -2), sigma).swapaxes(-1, -2)
    weights = [np.exp(-0.5 * (centre_offsets(n, -int(-n // sigma)) / sigma) ** 2) for n in shape]
    down, across = (np.round(x / x.sum(axis=1, keepdims=True), 9) for x in weights)
    return resize(separable(images, down, across), shape, "bilinear")


def _along_rows(images: Array, sigma: float) -> Array:
    reach, width = round(2 * sigma), images.shape[-1]
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    wide = jnp.pad(images, [(0, 0)] * (images.ndim - 1) + [(reach, reach)], mode="edge")
    return add_up(
        tap * wide[..., n : n + width] for n, tap in enumerate((taps / taps.sum()).tolist())
    )


def _improved(pair: Float[Array, "2 h w"], _: int, flow: Flow) -> Flow:
    """Solve for the flow that is constant in each window, the frames being linearised here."""
    reference, other = pair
    moved, inside = materialise(sampled)(other, flow)
    wide = jnp.pad((reference + moved) / 2, 1, mode="edge")
    down, across = (wide[2:, 1:-1] - wide[:-2, 1:-1]) / 2, (wide[1:-1, 2:] - wide[1:-1, :-2]) / 2
    error = moved - reference
    target = down * flow[0] + across * flow[1] - error
    weight = inside / (1 + (error / _OUTLIER) ** 2)
    terms = weight * jnp.stack([down**2, down * across, across**2, down * target, across * target])
    sums = local_mean(terms, _WINDOW) + _WIDE_SHARE * local_mean(terms, _WIDE_WINDOW)
    a, b, c, p, q = sums + _WHOLE_SHARE * terms.mean(axis=(1, 2), keepdims=True)
    a, c, p, q = a + _DAMPING, c + _DAMPING, p + _DAMPING * flow[0], q + _DAMPING * flow[1]
    size = a + c  # Scaled by it, the determinant is far from underflow.
    a, b, c, p, q = (x / size for x in (a, b, c, p, q))
    return jnp.stack([c * p - b * q, a * q - b * p]) / (a * c - b**2)
