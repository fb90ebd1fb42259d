"""A raster scan over overlapping patches, run a diagonal at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import compiled
from facesr_jax.ops.patches import Grid


@compiled
def raster_scan(
    solve: Callable[[Any, Array, Array], tuple[Array, Any]],
    inputs: Any,
    grid: Grid,
    filler: Any = None,
) -> tuple[Float[Array, "batch R C pixels"], Any]:
    """Give each patch what the patches before it, in reading order, made of their overlap.

    Patches on one wavefront share no pixel and all that they depend on lie on earlier ones, so
    solving a wavefront at once gives exactly the sequential answer.

    Args:
        solve: Maps some patches' inputs, the mean of earlier patches on `grid.leading_overlap`
            and a mask of where there were any, to flat patches and any notes.
        inputs: A pytree of arrays that start with the axes [batch, R, C].
        grid: Where the patches lie.
        filler: Inputs that cost little to solve, to fill a short wavefront with. Nothing is known
            of their overlap.
    """
    first = jax.tree.leaves(inputs)[0]
    batch, rows, columns = first.shape[:3]
    lag = -(-grid.patch // grid.stride)
    waves, lanes = columns + lag * (rows - 1), min(rows, -(-columns // lag))
    wave = np.arange(waves)[:, None]
    start = np.maximum(-(-(wave - columns + 1) // lag), 0)
    row = start + np.arange(lanes)
    column = wave - lag * row
    live = (row < rows) & (column >= 0)

    line = (columns - 1) * grid.stride + grid.patch
    square = (np.arange(grid.patch)[:, None] * line + np.arange(grid.patch)).ravel()
    overlap = grid.leading_overlap

    def step(canvas: tuple[Array, Array], front: tuple[Array, ...]) -> tuple[Any, Any]:
        (total, count), (i, j, is_live) = canvas, front
        pixels = ((i * line + j) * grid.stride)[:, None] + square
        seen = count[pixels[:, overlap]]
        earlier = total[:, pixels[:, overlap]] / jnp.maximum(seen, 1)
        known = jnp.broadcast_to((seen > 0) & is_live[:, None], earlier.shape)
        own = jax.tree.map(lambda x: x[:, i, j], inputs)
        if filler is not None:
            own = jax.tree.map(
                lambda x, blank: jnp.where(is_live.reshape(-1, *[1] * (x.ndim - 2)), x, blank),
                own,
                filler,
            )
        here = own, earlier, known
        solved = solve(*jax.tree.map(lambda x: x.reshape(batch * lanes, *x.shape[2:]), here))
        patches, notes = jax.tree.map(lambda x: x.reshape(batch, lanes, *x.shape[1:]), solved)
        total = total.at[:, pixels].add(patches * is_live[:, None])
        return (total, count.at[pixels].add(is_live[:, None].astype(count.dtype))), (patches, notes)

    area = ((rows - 1) * grid.stride + grid.patch) * line
    blank = (jnp.zeros((batch, area), first.dtype), jnp.zeros(area, first.dtype))
    results = jax.lax.scan(step, blank, (row * live, column * live, live))[1]
    i, j = np.indices((rows, columns))
    when = j + lag * i
    return jax.tree.map(lambda x: x.swapaxes(0, 1)[:, when, i - start[when, 0]], results)
