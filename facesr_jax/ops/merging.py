"""Merge frames into one enlargement, in which their noise and their aliasing cancel."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import add_up, map_pieces, materialise
from facesr_jax.ops.flow import optical_flow
from facesr_jax.ops.registration import Frames, Registration, register
from facesr_jax.ops.resizing import cubic, enlarge

# Enough for the cubic kernel, from any subpixel of a cell.
_TAPS = 5
_COARSE_SIDE = 96


@partial(jax.jit, static_argnums=3)
def merge(reference: Array, frames: Frames, counts: Array, scale: int) -> tuple[Array, Array]:
    """Return the reference's enlargement with what the frames add to it, and the `doubt`."""
    found = register(reference, frames, counts)
    return merged(reference, frames, found, scale), found.doubt


@jax.jit
def faithful(result: Float[Array, "H W channels"], reference: Array, doubt: Array) -> Array:
    """Return a result whose luma reduces to the reference's wherever there is `doubt`.

    A network takes small, changing writing for noise, and would smooth a 6 into a 5.
    """
    (height, width), scale = doubt.shape, len(result) // len(doubt)

    def reduced(luma: Array) -> Array:
        return luma.reshape(height, scale, width, scale).mean(axis=(1, 3))

    lacking = reference.mean(axis=-1) - reduced(result.mean(axis=-1))
    lacking += lacking - reduced(enlarge(lacking, scale))  # Enlarging alone would soften it.
    return result + enlarge(doubt * lacking, scale)[..., None]


def coarse_moves(reference: Any, frames: Any, side: int) -> Any:
    """Return each frame's flow on a coarse grid, or zeros if the picture is one tile of `side`."""
    if max(reference.shape[:2]) <= side:
        return np.zeros((len(frames), 2, 1, 1), np.float32)
    step = min(-(-max(reference.shape[:2]) // _COARSE_SIDE), *reference.shape[:2])
    rows, columns = (size // step for size in reference.shape[:2])
    blocks = (x[: rows * step, : columns * step] for x in (reference, *frames))
    small = jnp.stack([x.reshape(rows, step, columns, -1).mean(axis=(1, 3)) for x in blocks])
    return step * _flows(small[0], small[1:])


@partial(jax.jit, static_argnums=(2, 3))
def followed(moves: Array, corner: Array, size: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Return the corner of each frame's window that shows what the reference's window does."""
    sizes, whole = np.array(size), np.array(shape[:2])
    row, column = ((corner + sizes / 2) / whole * np.array(moves.shape[2:])).astype(int)
    return (corner + moves[..., row, column].round().astype(int)).clip(0, whole - sizes)


_flows = jax.jit(jax.vmap(optical_flow, (None, 0)))


def merged(
    reference: Float[Array, "h w channels"], frames: Frames, found: Registration, scale: int
) -> Float[Array, "H W channels"]:
    """Return the weighted mean of the reference's and the frames' bicubic enlargements, aligned."""
    height, width, channels = reference.shape
    frames = jnp.concatenate([reference[None], frames * found.gain[:, None, None]])
    flow = jnp.pad(found.flow, ((1, 0), (0, 0), (0, 0), (0, 0)))
    shares = jnp.pad(found.trust, ((1, 0), (0, 0), (0, 0)), constant_values=1)
    shares /= shares.sum(axis=0)

    def some_rows(items: tuple[Array, Array, Array]) -> Array:
        tops, flows, weights = items

        def add(total: Array, one: tuple[Array, Array, Array]) -> tuple[Array, None]:
            frame, flow, share = one
            rows, down = materialise(partial(_taps, height, scale))(tops[:, None] + flow[:, 0])
            middles = jnp.arange(width) + flow[:, 1]
            columns, across = materialise(partial(_taps, width, scale))(middles)
            wide = materialise(_combined)(materialise(_near)(frame, rows, columns), across)
            return total + share * _combined(wide, down), None

        nothing = jnp.zeros((scale, scale, channels, len(tops), width), frames.dtype)
        each = frames, flows.swapaxes(0, 1), weights.swapaxes(0, 1)
        return jax.lax.scan(add, nothing, each)[0].transpose(3, 1, 4, 0, 2)

    rows = jnp.arange(height), jnp.moveaxis(flow, 2, 0), jnp.moveaxis(shares, 1, 0)
    made = map_pieces(some_rows, rows, 16 * _TAPS**2 * width)
    return made.reshape(height * scale, width * scale, channels)


def _near(frame: Array, rows: Array, columns: Array) -> Float[Array, "across down channels h w"]:
    return jnp.moveaxis(frame[rows, columns[:, None]], -1, 2)


def _combined(values: Array, weights: Float[Array, "taps subpixels h w"]) -> Array:
    """Interpolate along the first axis. Its subpixels come after the second, which moves up."""
    return add_up(values[tap, :, None] * weights[tap, :, None] for tap in range(_TAPS))


def _taps(size: int, scale: int, middles: Float[Array, "h w"]) -> tuple[Array, Array]:
    """Return the pixels about each cell's middle, and their weights for each of its subpixels.

    As in Pillow, taps beyond the edge are dropped.
    """
    middles = middles.clip(-0.25, size - 0.75)
    places = jnp.round(middles).astype(int) + np.arange(_TAPS)[:, None, None] - _TAPS // 2
    subpixels = ((np.arange(scale) + 0.5) / scale - 0.5).astype(middles.dtype)
    weights = cubic((places - middles)[:, None] - subpixels[:, None, None])
    weights *= ((places >= 0) & (places < size))[:, None]
    return places.clip(0, size - 1), weights / add_up(weights)
