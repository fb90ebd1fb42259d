"""Run a model's stages, from the bicubic enlargement to the finished face."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_grey, as_pixels
from facesr_jax.chunks import map_chunks
from facesr_jax.model import Model
from facesr_jax.ops.colour import luma, recolour
from facesr_jax.ops.filters import gaussian_blur
from facesr_jax.ops.resizing import enlarge
from facesr_jax.stages.base import Diagnostics, Hidden, High, Low, refine


class Explanation(NamedTuple):
    """How a result came about.

    Attributes:
        images: The bicubic enlargement, then the estimate after each stage.
        diagnostics: What each stage reports.
        uncertainty: How much each pixel was guessed: its expected error, on the pixels' scale.
        residual: The input minus the degraded result.
    """

    images: tuple[Float[Array, "*batch H W"], ...]
    diagnostics: tuple[Diagnostics, ...]
    uncertainty: Float[Array, "*batch H W"]
    residual: Float[Array, "*batch h w"]

    @property
    def image(self) -> Float[Array, "*batch H W"]:
        """The result, as `hallucinate` returns it."""
        return self.images[-1]


def hallucinate(model: Model, low: Float[ArrayLike, "*batch h w"]) -> Float[Array, "*batch H W"]:
    """Return sharp faces, `scale` times the size of the grey inputs in [0, 1], and not clipped."""
    return _hallucinate(model, as_grey(low, "the input", model.input_shape))


def hallucinate_colour(
    model: Model, low: Float[ArrayLike, "*batch h w 3"]
) -> Float[Array, "*batch H W 3"]:
    """Return RGB faces whose luma comes from the model and whose chroma is interpolated."""
    rgb = as_pixels(low, "the input")
    if rgb.ndim < 3 or rgb.shape[-1] != 3:
        raise ValueError(f"the input must have the shape [..., h, w, 3], not {rgb.shape}")
    return recolour(hallucinate(model, luma(rgb)), rgb)


def explain(model: Model, low: Float[ArrayLike, "*batch h w"]) -> Explanation:
    """Return each stage's image and diagnostics, an uncertainty map and the residual."""
    return _explain(model, as_grey(low, "the input", model.input_shape))


def run_stages(
    model: Model, low: Low, hidden: Hidden = None, *, stop: int | None = None
) -> tuple[list[High], list[Diagnostics]]:
    """Return the estimates and diagnostics of the stages before `stop`, for one batch."""
    images, notes = [enlarge(low, model.degradation.scale)], []
    for stage, arrays in zip(model.stages[:stop], model.arrays, strict=False):
        image, note = refine(stage, arrays, model.degradation, low, images[-1], hidden)
        images.append(image)
        notes.append(note)
    return images, notes


def faces_at_once(shape: tuple[int, ...]) -> int:
    """Return how many faces of this size to hold in one device's memory at a time."""
    pixels = 2**20 if jax.default_backend() == "cpu" else 2**23
    return max(pixels // (shape[0] * shape[1]), 1)


def over_faces(
    function: Callable[[Model, Low, Hidden], Any], model: Model, low: Array, hidden: Hidden = None
) -> Any:
    """Apply a function of one batch to inputs with any leading axes, in bounded memory."""
    model = jax.tree.map(lambda leaf: jnp.asarray(leaf, low.dtype), model)
    *lead, height, width = low.shape
    scale = model.degradation.scale
    results = map_chunks(
        lambda chunk: function(model, *chunk),
        (low.reshape(-1, height, width), hidden),
        faces_at_once((height * scale, width * scale)),
    )
    return jax.tree.map(lambda x: x.reshape(*lead, *x.shape[1:]), results)


@jax.jit
def _hallucinate(model: Model, low: Array) -> Array:
    return over_faces(lambda *batch: run_stages(*batch)[0][-1], model, low)


@jax.jit
def _explain(model: Model, low: Array) -> Explanation:
    def batch(model: Model, low: Low, hidden: Hidden) -> Explanation:
        images, notes = run_stages(model, low, hidden)
        spreads = [note["spread"] for note in notes if "spread" in note]
        # Without a stage's own account, the detail that was added shows where it was guessed.
        added = gaussian_blur((images[-1] - images[0]) ** 2, model.degradation.scale / 2)
        uncertainty = spreads[-1] if spreads else jnp.sqrt(added + 1e-12)
        residual = low - model.degradation(images[-1])
        return Explanation(tuple(images), tuple(notes), uncertainty, residual)

    return over_faces(batch, model, low)
