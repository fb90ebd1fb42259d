"""Run a model's stages, from the bicubic enlargement to the finished face."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_inputs
from facesr_jax.kernels import keeping_sharding, map_faces, targeting
from facesr_jax.model import Model
from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.filters import gaussian_blur
from facesr_jax.ops.operators import Operator
from facesr_jax.settings import with_settings
from facesr_jax.stages.arrays import Arrays, frozen, in_precision, thawed
from facesr_jax.stages.base import Diagnostics, Hidden, High, Low, Stage, refine


class Explanation(NamedTuple):
    """How a result came about. Images and residual are in colour if the input was.

    Attributes:
        images: The bicubic enlargement, then the estimate after each stage.
        diagnostics: What each stage reports.
        uncertainty: How much each pixel was guessed: its luma's expected error.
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


def hallucinate(
    model: Model, low: Float[ArrayLike, "*batch h w"], *, degradation: Operator | None = None
) -> Float[Array, "*batch H W"]:
    """Return sharp faces, `scale` times the size of the grey inputs in [0, 1], and not clipped.

    `degradation` says how these inputs came about, if not by the model's own operator.
    """
    return called(sharpened, model, *checked_call(model, low, degradation, colour=False))


def hallucinate_colour(
    model: Model, low: Float[ArrayLike, "*batch h w 3"], *, degradation: Operator | None = None
) -> Float[Array, "*batch H W 3"]:
    """Return RGB faces. Unless the model has learned colour, their chroma is interpolated."""
    return called(sharpened, model, *checked_call(model, low, degradation, colour=True))


def explain(
    model: Model, low: Float[ArrayLike, "*batch h w"], *, degradation: Operator | None = None
) -> Explanation:
    """Return each stage's image and diagnostics, an uncertainty map and the residual."""
    return called(explained, model, *checked_call(model, low, degradation, colour=None))


def prepare(model: Model) -> Model:
    """Return the model with its exemplars described, so that a call on one face need not do it.

    The results are the same. Gradients reach the inputs, but no longer the exemplars. Prepare
    again after changing leaves with `jax.tree.map` or the like.
    """
    ready = dataclasses.replace(model)
    vars(ready)["prepared"] = _prepared(model.stages, model.arrays, model.degradation)
    return ready


@jax.jit
def _prepared(
    stages: tuple[Stage, ...], arrays: tuple[Arrays, ...], degradation: Operator
) -> tuple[Arrays | None, ...]:
    pairs = zip(stages, thawed(arrays), strict=True)
    return frozen(tuple(stage.prepare(own, degradation) for stage, own in pairs))


def export(
    model: Model,
    *,
    input_shape: tuple[int, ...] | None = None,
    platforms: Sequence[str] | None = None,
) -> jax.export.Exported:
    """Return `hallucinate` for [batch, h, w] inputs, with the model built in and any batch size.

    Args:
        model: What to export.
        input_shape: Height and width of an input, for a model that takes any size. With a last
            entry of 3 after those, the program is `hallucinate_colour`.
        platforms: Any of "cpu", "cuda", "rocm" and "tpu"; by default this machine's.
    """
    if (shape := input_shape or model.input_shape) is None:
        raise ValueError("this model takes inputs of any size; pass input_shape")
    (batch,) = jax.export.symbolic_shape("batch")
    function = hallucinate_colour if len(shape) > 2 and shape[-1] == 3 else hallucinate

    def run(low: jax.Array) -> jax.Array:
        # The barrier stops the compiler from slowly folding the model's arrays as constants.
        return function(jax.lax.optimization_barrier(model), low)

    inputs = jax.ShapeDtypeStruct((batch, *shape), jnp.float32)
    with targeting(platforms or [jax.export.default_export_platform()]):
        return jax.export.export(jax.jit(run), platforms=platforms)(inputs)


def checked_call(
    model: Model, low: ArrayLike, degradation: Operator | None, *, colour: bool | None
) -> tuple[Array, Operator | None, bool]:
    """Return the inputs, their operator unless it is the model's own, and whether they are RGB."""
    told = other_operator(model, degradation)
    inputs, is_colour = as_inputs(low, told or model.degradation, model.shape, colour)
    return inputs, told, is_colour


def called(
    function: Callable[..., Any], model: Model, low: Array, told: Operator | None, colour: bool
) -> Any:
    """Return `function(model, low, told, colour)`, sharded over the faces as `low` is."""
    shape = jax.ShapeDtypeStruct(low.shape[: low.ndim - colour], low.dtype)
    lead = len(shape.shape) - len((told or model.degradation).own_axes(shape))  # type: ignore[arg-type]
    return keeping_sharding(_unpacked, (model, told), low, lead, function, colour)


def _unpacked(shared: Any, low: Array, function: Callable[..., Any], colour: bool) -> Any:
    return function(shared[0], low, shared[1], colour)


def other_operator(model: Model, degradation: Operator | None) -> Operator | None:
    """Return a checked operator for one call, or None if it is known to be the model's own."""
    if degradation is None or degradation is model.degradation:
        return None
    if not isinstance(degradation, Operator):
        raise ValueError(
            f"degradation must be an Operator, such as Degradation(), not {degradation!r}"
        )
    told = with_settings(degradation)
    (ours, structure), (theirs, other) = map(jax.tree.flatten, (model.degradation, told))
    is_known = not any(isinstance(leaf, jax.core.Tracer) for leaf in ours + theirs)
    return (
        None
        if is_known and len({structure, other}) == 1 and all(map(np.array_equal, ours, theirs))
        else told
    )


def run_stages(
    model: Model, low: Low, hidden: Hidden = None, *, stop: int | None = None
) -> tuple[list[High], list[Diagnostics]]:
    """Return the estimates and diagnostics of the stages before `stop`, in the model's planes."""
    images, notes = [model.degradation.enlarge(low)], []
    for stage, arrays in zip(model.stages[:stop], model.working_arrays, strict=False):
        image, note = refine(stage, arrays, model.degradation, low, images[-1], hidden)
        images.append(image)
        notes.append(note)
    return images, notes


def run(
    model: Model,
    low: Low,
    hidden: Hidden = None,
    *,
    told: Operator | None = None,
    colour: bool = False,
    stop: int | None = None,
) -> tuple[list[High], list[Diagnostics]]:
    """Return `run_stages` for one batch from any operator, in grey or as [batch, 3, ...]."""
    if colour and not model.colour:
        images, notes = run(model, luma_of_planes(low), hidden, told=told, stop=stop)
        plain = (told or model.degradation).enlarge(low)
        return [plain + (image - images[0])[:, None] for image in images], notes
    if model.colour and not colour:
        planes = jnp.stack([low] * 3, axis=1)
        images, notes = run(model, planes, hidden, told=told, colour=True, stop=stop)
        return [luma_of_planes(image) for image in images], notes
    if told is None:
        return run_stages(model, low, hidden, stop=stop)
    if all(stage.suits_any_operator for stage in model.stages):
        return run_stages(dataclasses.replace(model, degradation=told), low, hidden, stop=stop)
    images, notes = run_stages(model, as_own_input(model, told, low), hidden, stop=stop)
    return [told.enlarge(low), *images[1:-1], told.project(images[-1], low)], notes


def as_own_input(model: Model, told: Operator, low: Low) -> Low:
    """Return about what the model's own operator would have made of another one's faces."""
    return model.degradation(told.project(told.enlarge(low), low))


def raw_spread(images: Sequence[High], notes: Sequence[Diagnostics], scale: int) -> High:
    """Return the last stage's account of its error, or else the detail that was added."""
    if spreads := [note["spread"] for note in notes if "spread" in note]:
        return spreads[-1]
    added = images[-1] - images[0]
    added = luma_of_planes(added) if added.ndim == 4 else added
    return jnp.sqrt(gaussian_blur(added**2, scale / 2) + 1e-12)


def calibrated(model: Model, spread: High) -> High:
    """Return the expected error that a raw spread stands for."""
    return (
        spread
        if model.uncertainty is None
        else model.uncertainty[0] * spread + model.uncertainty[1]
    )


def over_faces(
    function: Callable[[Model, Low, Hidden], Any],
    model: Model,
    low: Array,
    hidden: Hidden = None,
    *,
    told: Operator | None = None,
    colour: bool = False,
) -> Any:
    """Apply a function of one batch to inputs with any leading axes, in bounded memory.

    RGB inputs reach it as [batch, 3, ...].
    """
    model, operator = in_precision(model, low.dtype), told or model.degradation
    rank = len(operator.own_axes(low[..., 0] if colour else low)) + colour
    lead, low = low.shape[:-rank], low.reshape(-1, *low.shape[-rank:])
    low = jnp.moveaxis(low, -1, 1) if colour else low
    shape = *low.shape[1:], operator.scale**2
    results = map_faces(lambda chunk: function(model, *chunk), (low, hidden), shape)
    return jax.tree.map(lambda x: x.reshape(*lead, *x.shape[1:]), results)


@partial(jax.jit, static_argnums=3)
def sharpened(model: Model, low: Array, told: Operator | None, colour: bool) -> Array:
    """Return the results for inputs that `checked_call` has passed."""

    def batch(model: Model, low: Low, hidden: Hidden) -> Array:
        image = run(model, low, hidden, told=told, colour=colour)[0][-1]
        return jnp.moveaxis(image, 1, -1) if colour else image

    return over_faces(batch, model, low, told=told, colour=colour)


@partial(jax.jit, static_argnums=3)
def explained(model: Model, low: Array, told: Operator | None, colour: bool) -> Explanation:
    """Return the explanation for inputs that `checked_call` has passed."""

    def batch(model: Model, low: Low, hidden: Hidden) -> Explanation:
        operator = told or model.degradation
        images, notes = run(model, low, hidden, told=told, colour=colour)
        uncertainty = calibrated(model, raw_spread(images, notes, operator.scale))
        residual = operator.residual(images[-1], low)
        if colour:
            *images, residual = (jnp.moveaxis(x, 1, -1) for x in (*images, residual))
        return Explanation(tuple(images), tuple(notes), uncertainty, residual)

    return over_faces(batch, model, low, told=told, colour=colour)
