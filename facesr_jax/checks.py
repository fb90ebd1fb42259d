"""Checks on the arrays that users pass in."""

import logging
import unicodedata
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from facesr_jax.ops.operators import Operator

_log = logging.getLogger(__name__)


def size_text(shape: tuple[int, ...]) -> str:
    """Write an image's size as messages do: height x width."""
    return "x".join(map(str, shape))


def as_pixels(images: ArrayLike, name: str) -> Array:
    """Return images in JAX's default float type, refusing what is not floats in about [0, 1]."""
    return jnp.asarray(check_range(check_floats(images, name), name), jnp.result_type(float))


def check_floats(images: Any, name: str) -> Any:
    """Return a JAX or a NumPy array, refusing what is not images of floats."""
    array = images if isinstance(images, jax.Array) else np.asarray(images)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{name} must be floats in [0, 1], not {array.dtype}; divide by 255")
    if array.ndim < 2 or any(size == 0 for size in array.shape[-2:]):
        raise ValueError(f"{name} must have the shape [..., height, width], not {array.shape}")
    return array


def check_range[Pixels: (Array, np.ndarray)](array: Pixels, name: str) -> Pixels:
    """Return an array as it is, refusing one that is known not to lie in about [0, 1]."""
    if not isinstance(array, jax.core.Tracer) and array.size:
        with jax.ensure_compile_time_eval():
            least, most = float(array.min()), float(array.max())
        # Interpolation overshoots and noise leave the range a little, which is fine.
        if not (least >= -0.5 and most <= 1.5):
            raise ValueError(
                f"{name} must lie in [0, 1], but runs from {least:g} to {most:g}; rescale it"
            )
    return array


def check_operator(degradation: Any) -> Operator:
    """Return an operator as it is, refusing anything else."""
    if not isinstance(degradation, Operator):
        raise ValueError(
            f"degradation must be an Operator, such as Degradation(), not {degradation!r}"
        )
    return degradation


def as_inputs(
    low: ArrayLike, operator: Operator, shape: tuple[int, int] | None, colour: bool | None
) -> tuple[Array, bool]:
    """Return checked inputs for faces of `shape`, or of any size, and whether they are in colour.

    `colour` says what they must be. With None their own shape decides.
    """
    array = check_floats(low, "the input")
    wanted = shape and operator.input_shape(shape)
    fits_as_grey = bool(wanted) and array.shape[-2:] == (wanted or ())[-2:]
    looks_coloured = array.ndim > 2 and array.shape[-1] in (3, 4) and not fits_as_grey
    if colour is None:
        colour = looks_coloured
    if colour and (array.ndim < 3 or array.shape[-1] != 3):
        raise ValueError(f"the input must have the shape [..., h, w, 3], not {array.shape}")
    if looks_coloured and not colour:
        raise ValueError(
            f"the input has the shape {array.shape}, which looks like colour; arrays are grey, "
            "[..., h, w]: call hallucinate_colour, or convert with facesr_jax.ops.luma"
        )
    given = array.shape[: -1 if colour else None]
    wanted = wanted or operator.input_shape(
        (given[-2] * operator.scale, given[-1] * operator.scale)
    )
    if given[-len(wanted) :] != wanted:
        raise ValueError(
            f"the input is {size_text(given[-len(wanted) :])}, but the model takes "
            f"{size_text(wanted)} ({'frames x ' * (len(wanted) - 2)}height x width); "
            "resize it, or fit a model at that size"
        )
    if (observed := operator.observed) is not None:
        array = jnp.where(observed[..., None] if colour else observed, array, 0)
    return as_pixels(array, "the input"), colour


def as_faces(faces: ArrayLike, scale: int, shape: tuple[int, int] | None = None) -> Array:
    """Return a checked stack of grey or RGB faces, cropped so that `scale` divides their size."""
    array = as_pixels(faces, "faces")
    is_stack = array.shape[3:] == (3,) or (array.ndim == 3 and array.shape[-1] not in (3, 4))
    if not (is_stack and len(array)):
        raise ValueError(
            f"faces must be a stack [faces, height, width], or of RGB faces, not {array.shape}"
        )
    return array[(slice(None), *face_crop(array.shape[1:3], scale, shape))]


def face_crop(
    given: tuple[int, ...], scale: int, shape: tuple[int, int] | None = None
) -> tuple[slice, ...]:
    """Return the central crop to a multiple of `scale`, which must be `shape` if that is given."""
    kept = tuple(size // scale * scale for size in given)
    if not all(kept):
        raise ValueError(
            f"faces of {size_text(given)} are smaller than the scale {scale}; use larger ones"
        )
    if shape not in (None, kept):
        raise ValueError(
            f"the faces are {size_text(given)}, but the model makes {size_text(shape or ())} "
            "(height x width); resize them, as loading them with `size=` does"
        )
    if kept != given:
        sizes = size_text(given), size_text(kept)
        _log.warning("Cropped the faces from %s to %s, a multiple of %d.", *sizes, scale)
    return tuple(slice((n - k) // 2, (n - k) // 2 + k) for n, k in zip(given, kept, strict=True))


def as_labels(labels: Sequence[Any] | np.ndarray | None, count: int) -> tuple[str, ...]:
    """Return a name for each of `count` faces, with accents composed, or none at all."""
    if labels is None:
        return ()
    if isinstance(labels, str) or len(labels) != count:
        raise ValueError(f"labels must be a list with a name for each of the {count} faces")
    return tuple(unicodedata.normalize("NFC", str(label)) for label in labels)
