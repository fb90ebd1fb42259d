"""Split a grid of patches into tiles, within which neighbours look at the same places."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped


class _Axis(NamedTuple):
    """One axis of a tiling. `slots[node, move]` is an index into `places`."""

    nodes: int
    tiles: int
    side: int
    places: np.ndarray
    slots: np.ndarray

    @staticmethod
    def cut(nodes: int, stride: int, moves: np.ndarray, most: int) -> "_Axis":
        def reached(side: int) -> np.ndarray:
            return np.arange(side)[:, None] * stride + moves

        longest = max(n for n in range(1, nodes + 1) if len(np.unique(reached(n))) <= most)
        tiles = -(-nodes // longest)
        side = -(-nodes // tiles)
        places, slots = np.unique(reached(side), return_inverse=True)
        return _Axis(nodes, tiles, side, places, slots.reshape(side, -1))


class Tiling:
    """Equal tiles of nodes that lie `stride` apart, each of which looks at all pairs of `moves`.

    A tile looks at no more than `most` places along an axis. When the moves are multiples of the
    stride, its nodes share nearly all of them.

    Attributes:
        corners: Where each tile starts, in pixels.
        nodes: Where each node of a tile lies, from the tile's corner.
        tops: The rows that a tile looks at, from its corner.
        lefts: The same for columns.
        slots: Each node's places, as flat indices into `tops` x `lefts`.
    """

    def __init__(self, shape: tuple[int, int], stride: int, moves: np.ndarray, most: int) -> None:
        self._axes = down, across = [_Axis.cut(n, stride, moves, most) for n in shape]
        self.corners = (
            _pairs(down.tiles, across.tiles) * np.array([down.side, across.side]) * stride
        )
        self.nodes = _pairs(down.side, across.side) * stride
        self.tops, self.lefts = down.places, across.places
        slots = down.slots[:, None, :, None] * len(self.lefts) + across.slots[:, None, :]
        self.slots = slots.reshape(len(self.nodes), -1).astype(np.int32)

    def split(self, x: Shaped[Array, "batch R C d"]) -> Shaped[Array, "tiles nodes batch d"]:
        """Return each tile's entries. Where the last tiles overhang, the edge repeats."""
        down, across = self._axes
        spare = [(0, axis.tiles * axis.side - axis.nodes) for axis in self._axes]
        x = jnp.pad(jnp.moveaxis(x, 0, 2), [*spare, (0, 0), (0, 0)], mode="edge")
        x = x.reshape(down.tiles, down.side, across.tiles, across.side, *x.shape[2:])
        return x.swapaxes(1, 2).reshape(len(self.corners), len(self.nodes), *x.shape[4:])

    def join(self, x: Shaped[Array, "tiles nodes batch *rest"]) -> Shaped[Array, "batch R C *rest"]:
        """Undo `split`."""
        down, across = self._axes
        x = x.reshape(down.tiles, across.tiles, down.side, across.side, *x.shape[2:]).swapaxes(1, 2)
        x = x.reshape(down.tiles * down.side, across.tiles * across.side, *x.shape[4:])
        return jnp.moveaxis(x[: down.nodes, : across.nodes], 2, 0)


def _pairs(rows: int, columns: int) -> Int[Array, "pairs 2"]:
    return jnp.asarray(list(np.ndindex(rows, columns)), jnp.int32)
