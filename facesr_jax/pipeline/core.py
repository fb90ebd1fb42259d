"""A pipeline: an operator and fitted stages, with the one `run` behind every result."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from facesr_jax.checks import size_text
from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.filters import gaussian_blur
from facesr_jax.ops.holes import filling_error
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.pipeline import tiles
from facesr_jax.pipeline.prepared import Prepared
from facesr_jax.settings import fixed, pytree
from facesr_jax.stages import Arrays, Diagnostics, Hidden, Stage, refine

MOST_FLOATS = 2**30
"""Settings that would need a single array larger than this (4 GiB) are refused."""

_MOST_CROP_PIXELS = 1024 * 1024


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


@pytree
class Pipeline:
    """An operator and fitted stages: all that it takes to hallucinate.

    Attributes:
        degradation: The operator M.
        stages: The settings of each stage.
        arrays: What each stage learned.
        shape: Height and width of an output, or None if inputs may be of any size.
        colour: Whether a stage has learned colour.
        uncertainty: The gain and the floor that turn the stages' own account of their error into
            the error that was measured; None if it was not. If the operator leaves holes, a third
            number weighs `hole_error`.
        sampler: The weights of the network that invents what an estimate lacks, if it has one.
        prepared: What `prepare` worked out. It only saves time, and never changes a result.
    """

    degradation: Operator
    stages: tuple[Stage, ...]
    arrays: tuple[Arrays, ...]
    shape: tuple[int, int] | None = fixed(None)
    colour: bool = fixed(False)
    uncertainty: Float[Array, " 2"] | Float[Array, " 3"] | None = None
    sampler: dict[str, Array] | None = None
    prepared: Prepared | None = dataclasses.field(default=None, init=False)

    @property
    def pipeline(self) -> "Pipeline":
        """The pipeline alone. Code that is compiled for it outlasts any enrolment."""
        names = [field.name for field in dataclasses.fields(Pipeline) if field.init]
        return Pipeline(**{name: getattr(self, name) for name in names})

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of a grey input, or None for any."""
        return self.shape and self.degradation.input_shape(self.shape)

    @property
    def sample_shape(self) -> tuple[int, int]:
        """A size of output that the pipeline can make."""
        return self.shape or (8 * self.degradation.scale, 8 * self.degradation.scale)

    @property
    def is_local(self) -> bool:
        """Whether it takes any size, and reads only each pixel's surroundings, so can be tiled."""
        return not self.shape and [getattr(x, "is_local", False) for x in self.stages] == [True]

    @property
    def can_sample(self) -> bool:
        """Whether it has a sampler, or a stage that can draw."""
        return bool(self.sampler) or any(hasattr(x, "deviations") for x in self.stages)

    @property
    def trusts_operator(self) -> bool:
        """Whether its own operator explains the inputs that it learned from."""
        return all(getattr(stage, "projects", True) for stage in self.stages)

    def check_picture(self, shape: tuple[int, ...], name: object) -> None:
        """Refuse a single picture that is no input for this pipeline."""
        wanted, size = self.input_shape, f"{name} is {size_text(shape)}"
        if len(wanted or ()) > 2:
            raise ValueError(f"{name} is one picture, but the model takes several frames at once")
        if wanted not in (None, shape):
            raise ValueError(
                f"{size}, but the model takes {size_text(wanted or ())} (height x width); "
                "resize it, or fit a model at that size"
            )
        if not wanted and shape[0] * shape[1] > _MOST_CROP_PIXELS:
            raise ValueError(f"{size}, past the 1 megapixel of a face crop; use facesr restore")

    def using_prepared(self, function: Callable[["Pipeline"], Any] = lambda x: x) -> Any:
        """Return `function(pipeline)`, with the prepared arrays wherever those still hold."""
        plain = self.pipeline
        if self.prepared is None:
            return function(plain)
        ready = dataclasses.replace(plain, arrays=self.prepared.in_place_of(self.arrays))
        is_fresh = self.prepared.is_made_from(self.degradation, self.stages, self.arrays)
        if isinstance(is_fresh, jax.core.Tracer):
            return jax.lax.cond(is_fresh, partial(function, ready), partial(function, plain))
        return function(ready if is_fresh else plain)

    def run(
        self,
        low: Low,
        *,
        colour: bool = False,
        operator_override: Operator | None = None,
        hidden: Hidden = None,
        start: High | None = None,
        inside: Bool[Array, "batch h w"] | None = None,
    ) -> Explanation:
        """Run the stages on one batch. A local pipeline takes a large input in tiles.

        Args:
            low: The inputs, [batch, ..., h, w].
            colour: Whether they have R, G and B on their second axis. So do the results then.
            operator_override: How they came about, if not by the pipeline's own operator.
            hidden: The training faces that each must not draw on.
            start: The first estimate, if not the bicubic enlargement.
            inside: For a local pipeline, the pixels in use. The rest count as beyond the edge.
        """
        operator = operator_override or self.degradation

        def in_tile(corner: Array, size: tuple[int, ...]) -> Explanation:
            def part(x: Array) -> Array:
                zoom = x.shape[-1] // low.shape[-1]
                extent = zoom * size[0], zoom * size[1]
                return tiles.window(x, zoom * corner, extent, range(-2, 0))

            return whole(*jax.tree.map(part, (low, start, inside)))

        def whole(low: Low, start: High | None, inside: Array | None) -> Explanation:
            images, notes = self._estimates(low, start, colour, operator_override, hidden, inside)
            spread, in_holes = self.expected_errors(images, notes, low, colour, operator_override)
            spread = spread if in_holes is None else jnp.hypot(spread, in_holes)
            return Explanation(images, notes, spread, operator.residual(images[-1], low))

        if self.is_local and not operator_override and max(low.shape[-2:]) > tiles.TILE_SIDE:
            return tiles.map_tiles(in_tile, low.shape[-2:], tiles.TILE_SIDE)
        return whole(low, start, inside)

    def expected_errors(
        self,
        images: Sequence[High],
        notes: Sequence[Diagnostics],
        low: Low,
        colour: bool,
        operator_override: Operator | None,
    ) -> tuple[High, High | None]:
        """Return the error to expect of a run's luma, and what any holes add to it."""
        operator = operator_override or self.degradation
        sizes = jnp.array([1, 0]) if self.uncertainty is None else self.uncertainty
        spread = sizes[0] * _spread(images, notes, self.degradation.scale) + sizes[1]
        if operator.observed is None:
            return spread, None
        weight = 1 if operator_override or len(sizes) < 3 else sizes[2]
        return spread, weight * hole_error(operator, low, colour)

    def as_own_input(self, low: Low, operator_override: Operator | None) -> Low:
        """Return about what the pipeline's operator would have made of another one's faces."""
        if not operator_override:
            return low
        return self.degradation(operator_override.project(operator_override.enlarge(low), low))

    def _estimates(
        self,
        low: Low,
        start: Any,
        colour: bool,
        other: Operator | None,
        hidden: Hidden,
        inside: Any,
    ) -> tuple[tuple[High, ...], tuple[Diagnostics, ...]]:
        operator = other or self.degradation
        first = operator.enlarge(low) if start is None else start
        if colour != self.colour:
            convert = luma_of_planes if colour else lambda grey: jnp.stack([grey] * 3, axis=1)
            low, start = jax.tree.map(convert, (low, start))
            made, notes = self._estimates(low, start, self.colour, other, hidden, inside)
            if colour:
                return tuple(first + (image - made[0])[:, None] for image in made), notes
            return tuple(map(luma_of_planes, made)), notes
        if other and not all(stage.suits_any_operator for stage in self.stages):
            made, notes, *_ = self.run(self.as_own_input(low, other), colour=colour, hidden=hidden)
            return (first, *made[1:-1], other.project(made[-1], low)), notes
        made, notes, extra = (first,), (), {} if inside is None else {"inside": inside}
        for stage, arrays in zip(self.stages, self.arrays, strict=True):
            image, note = refine(stage, arrays, operator, low, made[-1], hidden, **extra)
            made, notes = (*made, image), (*notes, note)
        return made, notes


def hole_error(operator: Operator, low: Low, colour: bool) -> High:
    """Return the error to expect of the luma where an operator has seen nothing."""
    assert operator.observed is not None
    preview = operator.preview(luma_of_planes(low) if colour else low)
    return filling_error(preview, operator.observed, operator.scale)


def _spread(images: Sequence[High], notes: Sequence[Diagnostics], scale: int) -> High:
    """Return the last stage's account of its error, or else the detail that was added."""
    if spreads := [note["spread"] for note in notes if "spread" in note]:
        return spreads[-1]
    added = images[-1] - images[0]
    added = luma_of_planes(added) if added.ndim == 4 else added
    return jnp.sqrt(gaussian_blur(added**2, scale / 2) + 1e-12)


def check_memory(steps: Sequence[Any], scale: int, shape: tuple[int, int], faces: int) -> None:
    """Refuse settings of stages and matchers that no ordinary machine could run."""
    for step in (step for step in steps if hasattr(step, "working_floats")):
        if (floats := step.working_floats(shape, scale, max(faces, 1))) > MOST_FLOATS:
            raise ValueError(
                f"{type(step).__name__} would need an array of {floats / 2**28:.0f} GiB for "
                f"{faces} faces of {size_text(shape)}; use smaller settings or smaller faces"
            )
