"""The calls that users make: check the inputs, then `run` on as many faces at once as fit."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_inputs, check_operator
from facesr_jax.kernels import keeping_sharding, map_faces, targeting, without_scalar_loops
from facesr_jax.ops.operators import Operator
from facesr_jax.pipeline.core import Explanation, Pipeline
from facesr_jax.pipeline.prepared import Prepared
from facesr_jax.settings import with_settings
from facesr_jax.stages import in_precision


def hallucinate(
    model: Pipeline, low: Float[ArrayLike, "*batch h w"], *, degradation: Operator | None = None
) -> Float[Array, "*batch H W"]:
    """Return sharp faces, `scale` times the size of the grey inputs in [0, 1], and not clipped.

    `degradation` says how these inputs came about, if not by the model's own operator.
    """
    return called(sharpened, model, low, degradation, colour=False)


def hallucinate_colour(
    model: Pipeline, low: Float[ArrayLike, "*batch h w 3"], *, degradation: Operator | None = None
) -> Float[Array, "*batch H W 3"]:
    """Return RGB faces. Unless the model has learned colour, their chroma is interpolated."""
    return called(sharpened, model, low, degradation, colour=True)


def explain(
    model: Pipeline, low: Float[ArrayLike, "*batch h w"], *, degradation: Operator | None = None
) -> Explanation:
    """Return each stage's image and diagnostics, an uncertainty map and the residual."""
    return called(explained, model, low, degradation)


def prepare[P: Pipeline](model: P) -> P:
    """Return the model with its exemplars described, so that a call on one face need not do it.

    Results and gradients stay the same. If the model's arrays change, the descriptions are ignored
    until you prepare again.
    """
    ready = dataclasses.replace(model)
    vars(ready)["prepared"] = Prepared.of(model.degradation, model.stages, model.arrays)
    return ready


def export(
    model: Pipeline,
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
    function = hallucinate_colour if len(shape) > 2 and shape[-1] == 3 else hallucinate
    pipeline = dataclasses.replace(model.using_prepared(), sampler=None)
    inputs = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), jnp.float32)
    # The barrier stops the compiler from slowly folding the model's arrays as constants.
    run = jax.jit(lambda low: function(jax.lax.optimization_barrier(pipeline), low))
    # When JAX fills the batch size in, it drops the mark that makes scalar loops one kernel.
    with targeting(platforms or [jax.export.default_export_platform()]), without_scalar_loops():
        return jax.export.export(run, platforms=platforms)(inputs)


class Call(NamedTuple):
    """All that the faces of one call share: a pipeline, their operator if another, and the rest."""

    pipeline: Pipeline
    operator_override: Operator | None = None
    extra: Any = None

    @property
    def operator(self) -> Operator:
        """How the inputs came about."""
        return self.operator_override or self.pipeline.degradation

    def lead(self, low: Array, colour: bool) -> int:
        """Return how many of the inputs' first axes count faces."""
        grey: Any = jax.ShapeDtypeStruct(low.shape[: low.ndim - colour], low.dtype)
        return grey.ndim - len(self.operator.own_axes(grey))

    def over_faces(self, function: Callable[..., Any], low: Array, colour: bool, *more: Any) -> Any:
        """Apply `function(call, batch, *more)` to inputs with any leading axes, in bounded memory.

        RGB inputs reach it as [batch, 3, ...]. `more` holds arrays with a row for each face.
        """
        lead, call = low.shape[: self.lead(low, colour)], in_precision(self, low.dtype)
        low = low.reshape(-1, *low.shape[len(lead) :])
        low = jnp.moveaxis(low, -1, 1) if colour else low
        shape = *low.shape[1:], self.operator.scale**2
        results = map_faces(lambda chunk: function(call, *chunk), (low, *more), shape)
        return jax.tree.map(lambda x: x.reshape(*lead, *x.shape[1:]), results)


def called(
    function: Callable[[Call, Array, bool], Any],
    model: Pipeline,
    low: ArrayLike,
    degradation: Operator | None,
    *,
    colour: bool | None = None,
    extra: Any = None,
    is_split: bool = True,
) -> Any:
    """Check a call, and return `function(call, low, colour)`, sharded over faces as `low` is."""
    call = Call(model, operator_override(model, degradation), extra)
    inputs, is_colour = as_inputs(low, call.operator, model.shape, colour)
    lead = call.lead(inputs, is_colour) if is_split else 0
    return model.using_prepared(
        lambda x: keeping_sharding(function, call._replace(pipeline=x), inputs, lead, is_colour)
    )


def operator_override(model: Pipeline, degradation: Operator | None) -> Operator | None:
    """Return a checked operator for one call, or None if it is known to be the model's own."""
    if degradation is None or degradation is model.degradation:
        return None
    other = with_settings(check_operator(degradation))
    (ours, structure), (theirs, its_structure) = map(jax.tree.flatten, (model.degradation, other))
    is_known = not any(isinstance(leaf, jax.core.Tracer) for leaf in ours + theirs)
    is_alike = is_known and len({structure, its_structure}) == 1
    return None if is_alike and all(map(np.array_equal, ours, theirs)) else other


def _explained(call: Call, low: Array, colour: bool, start: Array | None = None) -> Explanation:
    def batch(call: Call, low: Array, start: Array | None) -> Explanation:
        override = call.operator_override
        made = call.pipeline.run(low, colour=colour, operator_override=override, start=start)
        last = partial(jax.tree.map, lambda x: jnp.moveaxis(x, 1, -1) if colour else x)
        return made._replace(images=last(made.images), residual=last(made.residual))

    return call.over_faces(batch, low, colour, start)


explained = jax.jit(_explained, static_argnums=2)


@partial(jax.jit, static_argnums=2)
def sharpened(call: Call, low: Array, colour: bool, start: Array | None = None) -> Array:
    """Return the results alone, for inputs that have been checked."""
    return _explained(call, low, colour, start).image
