"""Checks on the arrays that users pass in."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from facesr_jax.ops.patches import crop_to_multiple

_log = logging.getLogger(__name__)


def size_text(shape: tuple[int, ...]) -> str:
    """Write an image's size as messages and `--size` do: height x width."""
    return "x".join(map(str, shape))


def as_pixels(images: ArrayLike, name: str) -> Array:
    """Return images in JAX's default float type, refusing what is not floats in about [0, 1]."""
    array = images if isinstance(images, jax.Array) else np.asarray(images)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{name} must be floats in [0, 1], not {array.dtype}; divide by 255")
    if array.ndim < 2 or any(size == 0 for size in array.shape[-2:]):
        raise ValueError(f"{name} must have the shape [..., height, width], not {array.shape}")
    if not isinstance(array, jax.core.Tracer) and array.size:
        with jax.ensure_compile_time_eval():
            least, most = float(array.min()), float(array.max())
        # Interpolation overshoots and noise leave the range a little, which is fine.
        if not (least >= -0.5 and most <= 1.5):
            raise ValueError(
                f"{name} must lie in [0, 1], but runs from {least:g} to {most:g}; rescale it"
            )
    return jnp.asarray(array, jnp.result_type(float))


def as_grey(images: ArrayLike, name: str, shape: tuple[int, int] | None = None) -> Array:
    """Return checked grey images, of the size `shape` if one is given."""
    array = as_pixels(images, name)
    if array.shape[-2:] == shape:
        return array
    if array.ndim > 2 and array.shape[-1] in (3, 4):
        raise ValueError(
            f"{name} has the shape {array.shape}, which looks like colour; arrays are grey, "
            "[..., h, w]: call hallucinate_colour, or convert with facesr_jax.ops.luma"
        )
    if shape is not None:
        raise ValueError(
            f"{name} is {size_text(array.shape[-2:])}, but the model takes {size_text(shape)} "
            "(height x width); resize it, or fit a model at that size"
        )
    return array


def as_faces(faces: ArrayLike, scale: int, shape: tuple[int, int] | None = None) -> Array:
    """Return a checked stack of grey faces, cropped so that `scale` divides their size."""
    array = as_grey(faces, "faces")
    if array.ndim != 3 or not len(array):
        raise ValueError(f"faces must be a stack [faces, height, width], not {array.shape}")
    given = size_text(array.shape[1:])
    cropped = crop_to_multiple(array, scale)
    kept = size_text(cropped.shape[1:])
    if not cropped.size:
        raise ValueError(f"faces of {given} are smaller than the scale {scale}; use larger ones")
    if shape not in (None, cropped.shape[1:]):
        raise ValueError(
            f"the faces are {given}, but the model makes {size_text(shape or ())} "
            "(height x width); resize them, as --size does"
        )
    if kept != given:
        _log.warning("Cropped the faces from %s to %s, a multiple of %d.", given, kept, scale)
    return cropped


def as_labels(labels: Sequence[Any] | np.ndarray | None, count: int) -> tuple[str, ...]:
    """Return a name for each of `count` faces, or none at all."""
    if labels is None:
        return ()
    if isinstance(labels, str) or len(labels) != count:
        raise ValueError(f"labels must be a list with a name for each of the {count} faces")
    return tuple(map(str, labels))
