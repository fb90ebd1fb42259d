"""Batches for training: read a few at a time, and varied at random."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from facesr_jax.ops.augment import augment, augment_together
from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.operators import Operator
from facesr_jax.stages import Examples

# A colour model gets grey inputs too.
_GREY_SHARE = 0.1


class Batch(NamedTuple):
    """Examples, where they lie in their set, and a number that seeds what is done to each."""

    examples: Any
    rows: Int[Any, " batch"]
    seeds: Int[Any, " batch"]


def varied(
    key: PRNGKeyArray, degradation: Operator, batch: Batch, shift: int, is_explained: bool
) -> Examples:
    """Return complete examples, each changed at random.

    Args:
        key: Seeds the changes, with each example's own seed.
        degradation: The operator M.
        batch: The examples.
        shift: How many pixels a face may move, if its input is simulated afterwards.
        is_explained: Whether given inputs are M of their faces, but for noise. Otherwise nothing is
            mirrored, since the camera need not be symmetric.
    """

    def vary(seed: Array, example: Examples) -> Examples:
        change_key, low_key, grey_key = jax.random.split(jax.random.fold_in(key, seed), 3)
        face, low, estimate = example
        if low is None:
            face = augment(change_key, face, shift=shift)
        else:
            # Fresh noise would be a second look at the face, which an estimate never gets in use.
            highs = jnp.stack([face] if estimate is None else [face, estimate])
            rest = degradation.residual(face, low) if is_explained else low
            highs, rest = augment_together(
                change_key, degradation, highs, rest, mirror=is_explained
            )
            face, estimate = highs[0], None if estimate is None else highs[1]
            low = degradation(face) + rest if is_explained else rest
        one = jax.tree.map(lambda x: x[None], Examples(face, low, estimate))
        one = one.completed(low_key, degradation)
        if face.ndim == 3:
            is_grey = jax.random.bernoulli(grey_key, _GREY_SHARE)
            one = jax.tree.map(lambda x: jnp.where(is_grey, luma_of_planes(x)[:, None], x), one)
        return jax.tree.map(lambda x: x[0], one)

    return jax.vmap(vary)(batch.seeds, batch.examples)


def shuffled_batches(
    read: Callable[[np.ndarray], Any],
    rows: np.ndarray | range,
    seed: int | None,
    size: int,
    steps: range,
    own: slice,
) -> Iterator[Batch]:
    """Yield a batch for each step, reading the next meanwhile. Each pass takes every row once.

    A batch depends on nothing but its step's number, so a run can carry on from any. Only the
    `own` part of it is read. With no `seed`, the rows stay in order.
    """

    @lru_cache(1)
    def order(epoch: int) -> np.ndarray | range:
        return rows if seed is None else np.random.default_rng([seed, epoch]).permutation(rows)

    def batch(step: int) -> Batch:
        places = step * size + np.arange(size)[own]
        chosen = np.array(
            [order(place // len(rows))[place % len(rows)] for place in places.tolist()]
        )
        return Batch(read(chosen), chosen, places.astype(np.uint32))

    with ThreadPoolExecutor(1) as reader:
        waiting = [reader.submit(batch, step) for step in steps[:1]]
        for step in steps:
            if step + 1 in steps:
                waiting.append(reader.submit(batch, step + 1))
            yield waiting.pop(0).result()
