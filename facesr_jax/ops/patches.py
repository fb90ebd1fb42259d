"""Cut images into overlapping square patches, and put patches back together."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import add_up, compiled


class Grid(NamedTuple):
    """Where patches lie. Past the bottom and right edges the image's last pixels repeat.

    Attributes:
        patch: Side of a patch.
        stride: Distance between neighbouring patches; they overlap by `patch - stride`.
        margin: Context that `extract` reads on every side of a patch.
        spacing: Distance between the pixels that `extract` reads; smooth images need few.
    """

    patch: int
    stride: int
    margin: int = 0
    spacing: int = 1

    @staticmethod
    def around(patch: int, stride: int, *, context: float, density: int, scale: int) -> "Grid":
        """Return patches read over `context` input pixels, at up to `density` taps for each."""
        margin = max(round((context * scale - patch) / 2), 0)
        return Grid(patch, stride, margin, -(-scale // density))

    def count(self, size: int) -> int:
        """Return how many patches cover an axis of `size` pixels."""
        return -(-max(size - self.patch, 0) // self.stride) + 1

    def overhang(self, size: int) -> int:
        """Return how far the last patch reaches past the end of the axis."""
        return (self.count(size) - 1) * self.stride + self.patch - size

    @property
    def taps(self) -> np.ndarray:
        """Offsets of the pixels read along one axis, from the start of the margin."""
        last = self.patch + 2 * self.margin - 1
        return np.arange(last % self.spacing // 2, last + 1, self.spacing)

    @property
    def leading_overlap(self) -> np.ndarray:
        """The flat indices of a patch's pixels that earlier patches can cover (Yang et al.'s P)."""
        edge = np.arange(self.patch) < self.patch - self.stride
        return np.flatnonzero(edge[:, None] | edge)

    def check(self) -> None:
        """Refuse a grid with gaps."""
        if self.stride > self.patch:
            raise ValueError(
                f"stride {self.stride} leaves gaps between patches of {self.patch}; "
                "lower stride or raise patch"
            )

    def pad(self, images: Float[Array, "*batch H W"], extra: int = 0) -> Array:
        """Return images with the margin, the overhang and `extra` pixels added all round."""
        side = self.margin + extra
        widths = [(side, side + self.overhang(size)) for size in images.shape[-2:]]
        return jnp.pad(images, [(0, 0)] * (images.ndim - 2) + widths, mode="edge")


@compiled
def extract(images: Float[Array, "*batch H W"], grid: Grid) -> Float[Array, "*batch R C n n"]:
    """Return the patches of `grid`, by row and column."""
    rows, columns = (
        np.arange(grid.count(size))[:, None] * grid.stride + grid.taps for size in images.shape[-2:]
    )
    return grid.pad(images)[..., rows, :][..., columns].swapaxes(-3, -2)


@compiled
def assemble(
    patches: Float[Array, "*batch R C p p"], grid: Grid, shape: tuple[int, ...]
) -> Float[Array, "*batch H W"]:
    """Average overlapping patches into images, trusting each most at its centre."""
    return _weighted(patches, grid, shape, power=1)


def assembled_variance(
    variances: Float[Array, "*batch R C p p"], grid: Grid, shape: tuple[int, ...]
) -> Float[Array, "*batch H W"]:
    """Return the variance of what `assemble` makes of independent patches."""
    return _weighted(variances, grid, shape, power=2)


def _weighted(patches: Array, grid: Grid, shape: tuple[int, ...], power: int) -> Array:
    taper = np.sin(np.pi * (np.arange(grid.patch) + 0.5) / grid.patch)
    window = jnp.asarray(np.outer(taper, taper) ** power, patches.dtype)
    totals = [
        np.convolve(np.kron(np.ones(grid.count(size)), np.eye(grid.stride)[0]), taper)[:size]
        for size in shape
    ]
    summed = _overlap_add(patches * window, grid.stride)[..., : shape[0], : shape[1]]
    return summed / jnp.asarray(np.outer(*totals) ** power, patches.dtype)


def _overlap_add(patches: Float[Array, "*batch R C p p"], stride: int) -> Array:
    """Sum patches in place. Shifted copies of stride-sized tiles need no scatter."""

    def along_last(x: Array) -> Array:
        tiles = -(-x.shape[-1] // stride)
        lead = [(0, 0)] * (x.ndim - 2)
        x = jnp.pad(x, [*lead, (0, 0), (0, tiles * stride - x.shape[-1])])
        parts = [
            jnp.pad(part, [*lead, (index, tiles - 1 - index), (0, 0)])
            for index, part in enumerate(jnp.split(x, tiles, axis=-1))
        ]
        return add_up(parts).reshape(*x.shape[:-2], -1)

    strips = along_last(patches.swapaxes(-3, -2))
    return along_last(jnp.moveaxis(strips, -1, -3)).swapaxes(-2, -1)


def flat_offsets(down: np.ndarray, across: np.ndarray, line: int) -> np.ndarray:
    """Return the flat index of every pair of offsets, in an image `line` pixels wide."""
    return (down[:, None] * line + across).ravel().astype(np.int32)


def tap_sums(x: Array, taps: np.ndarray, axis: int) -> Array:
    """Return, at each place along an axis, the sum over the taps from there on."""
    padded = jnp.pad(x, [(0, taps[-1] * (n == axis)) for n in range(x.ndim)])
    return add_up(jax.lax.slice_in_dim(padded, tap, tap + x.shape[axis], axis=axis) for tap in taps)


def crop_to_multiple[Pixels: (Array, np.ndarray)](images: Pixels, scale: int) -> Pixels:
    """Crop images centrally, so that `scale` divides both sides."""
    height, width = images.shape[-2:]
    top, left = height % scale // 2, width % scale // 2
    return images[..., top : top + height // scale * scale, left : left + width // scale * scale]
