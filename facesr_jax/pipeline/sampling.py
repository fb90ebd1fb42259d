"""Draw sharp faces that could have given an input: the estimate, and what it may lack."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from facesr_jax.networks import sampler
from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.grain import Table, grain_places, grain_table, smooth_grain
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.pipeline import tiles
from facesr_jax.pipeline.calls import Call, called
from facesr_jax.pipeline.core import Explanation, Pipeline
from facesr_jax.settings import fixed, pytree
from facesr_jax.stages import thawed

Deviations = Float[Array, "count batch H W"]

# The standard deviation of Laplace errors, over their mean size.
_DEVIATION = 2**0.5
# A stage draws in full, and a tempered draw takes this share of that.
_TEMPERED = 0.5


@pytree
class Draws:
    """Which draws to make.

    Attributes:
        keys: One for each.
        is_full: Whether each is full, or else tempered.
        projects: Whether they are made to agree with the input under the model's own operator.
    """

    keys: PRNGKeyArray
    is_full: Bool[Any, " count"]
    projects: bool = fixed(True)

    @staticmethod
    def of(key: PRNGKeyArray, model: Pipeline, *, tempered: int = 0, full: int = 0) -> "Draws":
        """Return the first draws of each kind from a key, refusing a model that has none."""
        if not model.can_sample:
            raise ValueError(
                "this model cannot sample; use the built-in one, or fit one with PatchMRF or "
                "LearnedPrior (the configs mrf and best have them)"
            )
        keys = _folded(key, np.r_[:tempered, :full].astype(np.uint32))
        return Draws(keys, np.arange(tempered + full) >= tempered, model.trusts_operator)

    def tables(self) -> Iterator[tuple[Table, Any]]:
        """Yield each draw's grain, and whether it is full."""
        for number, is_full in enumerate(self.is_full):
            yield _table(self.keys, number), is_full


_folded = jax.jit(jax.vmap(jax.random.fold_in, (None, 0)))
_table = jax.jit(lambda keys, number: grain_table(keys[number]))


def draws_for(model: Pipeline, detail: float, seed: int, samples: int = 0) -> Draws | None:
    """Return a tempered draw if there is to be any detail, and then so many full ones."""
    check_share("detail", detail)
    if not (detail or samples):
        return None
    return Draws.of(jax.random.key(seed), model, tempered=int(detail > 0), full=samples)


def check_share(name: str, share: float) -> None:
    """Refuse a number that is not from 0 to 1."""
    if not 0 <= share <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {share}")


def sample(
    key: PRNGKeyArray,
    model: Pipeline,
    low: Float[ArrayLike, "*batch h w"],
    count: int = 8,
    degradation: Operator | None = None,
    *,
    tempered: bool = False,
) -> Float[Array, "count *batch H W"]:
    """Return `count` sharp faces for each grey or RGB input, not clipped.

    They spread about the estimate as far as the truth does. `tempered` ones keep nearer to it, and
    look better. A draw depends on the key, its number and its own input alone.
    """
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"count must be a whole number from 1, and static under jit, not {count}")
    draws = Draws.of(key, model, **{"tempered" if tempered else "full": int(count)})
    made = called(sampled, model, low, degradation, extra=draws)
    return jnp.moveaxis(made, -4 if made.shape[-1] == 3 else -3, 0)


@partial(jax.jit, static_argnums=2)
def sampled(call: Call, low: Array, colour: bool) -> Float[Array, "*batch count H W"]:
    """Return the `Draws` that a call holds as its `extra`, for inputs that have been checked."""

    def batch(call: Call, low: Array) -> Array:
        made = jnp.moveaxis(_drawn(call, low, colour), 0, 1)
        return jnp.moveaxis(made, 2, -1) if colour else made

    return call.over_faces(batch, low, colour)


def _drawn(call: Call, low: Low, colour: bool) -> Array:
    pipeline, other, draws = call
    made = pipeline.run(low, colour=colour, operator_override=other)
    spread, in_holes = pipeline.expected_errors(made.images, made.diagnostics, low, colour, other)
    if pipeline.sampler:
        luma = luma_of_planes(made.image) if colour else made.image
        deviations = _of_sampler(pipeline.sampler, draws, luma, spread)
    else:
        own = pipeline.as_own_input(low, other)
        inner = pipeline.run(own, colour=colour) if other else made
        sizes = _DEVIATION * jnp.where(draws.is_full, 1, _TEMPERED).reshape(-1, 1, 1, 1)
        deviations = sizes * spread * _of_stage(pipeline, draws.keys, own, inner, colour)

    def finished(one: tuple[Array, Array, Array]) -> High:
        key, is_full, deviation = one
        if in_holes is not None:
            table = grain_table(jax.random.fold_in(key, 1))
            filling = smooth_grain(table, grain_places(spread.shape[1:]))
            deviation += _DEVIATION * jnp.where(is_full, 1, _TEMPERED) * in_holes * filling
        image = made.image + (deviation[:, None] if colour else deviation).astype(low.dtype)
        return call.operator.project(image, low) if other or draws.projects else image

    return jax.lax.map(finished, (draws.keys, draws.is_full, deviations))


def _of_sampler(weights: Any, draws: Draws, luma: High, spread: High) -> Deviations:
    def whole(luma: High, spread: High, corner: Any = (0, 0)) -> Deviations:
        plan, places = sampler.planned(weights, luma, spread), grain_places(luma.shape[1:], corner)

        def one(key: PRNGKeyArray, is_full: Array) -> High:
            return sampler.invented(weights, plan, grain_table(key), places, is_full)

        return jax.lax.map(lambda x: one(*x), (draws.keys, draws.is_full))

    cell, (height, width) = sampler.CELL, luma.shape[1:]
    if max(height, width) <= cell * tiles.TILE_SIDE:
        return whole(luma, spread)
    spare = (0, 0), (0, 0), (0, -height % cell), (0, -width % cell)
    both = jnp.pad(jnp.stack([luma, spread]), spare, mode="edge")

    def in_tile(corner: Array, size: tuple[int, ...]) -> Deviations:
        part = tiles.window(both, cell * corner, (cell * size[0], cell * size[1]), range(-2, 0))
        return whole(part[0], part[1], cell * corner)

    cells = both.shape[2] // cell, both.shape[3] // cell
    return tiles.map_tiles(in_tile, cells, tiles.TILE_SIDE)[..., :height, :width]


def _of_stage(
    pipeline: Pipeline, keys: PRNGKeyArray, low: Low, made: Explanation, colour: bool
) -> Deviations:
    """Ask the last stage that can draw, on the luma that it refined."""
    index = max(n for n, stage in enumerate(pipeline.stages) if hasattr(stage, "deviations"))
    stage: Any = pipeline.stages[index]
    given = (luma_of_planes(x) if colour else x for x in (low, made.images[index]))
    return stage.deviations(keys, thawed(pipeline.arrays[index]), pipeline.degradation, *given)
