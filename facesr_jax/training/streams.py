"""Faces and their real inputs, from an array or any sequence, checked and read a few at a time."""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from facesr_jax.checks import check_floats, check_range, face_crop, size_text
from facesr_jax.ops.colour import LUMA_WEIGHTS
from facesr_jax.ops.operators import Operator
from facesr_jax.progress import Progress, silent
from facesr_jax.stages import Examples

Images = Any
"""An array of images, or anything with `len` whose items are images."""

_READ_AT_ONCE = 64
# Files that are grey but saved as RGB differ between their channels by less.
_LEAST_CHROMA = 1.5 / 255
# Real inputs that lie further than this from M of their faces, on the 0-255 scale and beyond the
# stated noise, did not come from M.
_MOST_UNEXPLAINED = 1.0


class Stream:
    """A checked training set. Making it reads everything once, and keeps only a summary.

    Args:
        faces: Grey or RGB images of one size.
        low: Their real inputs, if any.
        degradation: The operator M.
        shape: The size that faces must have once cropped to a multiple of the scale, if any.
        colour: Whether examples are to be in colour. None says: if any face is.
        progress: Told how the first reading goes.

    Attributes:
        shape: Height and width of a face.
        colour: Whether examples have three planes.
        mean_face: The mean of the faces' luma.
        digest: Changes with any pixel.
    """

    def __init__(
        self,
        faces: Images,
        low: Images | None,
        degradation: Operator,
        *,
        shape: tuple[int, int] | None = None,
        colour: bool | None = None,
        progress: Progress = silent,
    ) -> None:
        self._faces = _indexable(faces, "faces")
        self._low = None if low is None else _indexable(low, "low")
        if self._low is not None and len(self._low) != len(self):
            raise ValueError(f"there are {len(self)} faces, but {len(self._low)} inputs")
        first = _item(self._faces, 0, "faces")
        if not (first.shape[2:] == (3,) or (first.ndim == 2 and first.shape[1] not in (3, 4))):
            raise ValueError(
                f"faces must be [height, width] or [height, width, 3] each, not {first.shape}"
            )
        self._given = first.shape[:2]
        self._crop = face_crop(self._given, degradation.scale, shape)
        self.shape: tuple[int, int] = first[self._crop].shape[:2]
        self._input_shape, self._degradation = degradation.input_shape(self.shape), degradation

        self.colour = colour is not False
        total, digest, has_chroma = np.zeros(self.shape), hashlib.sha256(), False
        for rows, examples in self.pieces():
            for images in jax.tree.leaves(examples):
                digest.update(np.ascontiguousarray(images).data)
            has_chroma |= self.colour and bool(np.ptp(examples.faces, axis=1).max() > _LEAST_CHROMA)
            total += examples.as_luma().faces.sum(axis=0, dtype=float)
            progress("Reading faces", rows[-1] + 1, len(self))
        self.colour = has_chroma if colour is None else colour
        self.mean_face, self.digest = jnp.asarray(total / len(self), float), digest.hexdigest()

    def __len__(self) -> int:
        return len(self._faces)

    def read(self, rows: np.ndarray) -> Examples:
        """Return the examples in some rows."""
        faces = check_range(self._gather(self._faces, rows, "faces", self._given), "faces")
        faces = faces[..., self._crop[0], self._crop[1]]
        if self._low is None:
            return Examples(faces)
        lows = self._gather(self._low, rows, "low", self._input_shape)
        if (observed := self._degradation.observed) is not None:
            lows = np.where(observed, lows, 0)
        return Examples(faces, check_range(lows, "low"))

    def pieces(self) -> Iterator[tuple[np.ndarray, Examples]]:
        """Yield all rows with their examples, a few at a time."""
        for start in range(0, len(self), _READ_AT_ONCE):
            rows = np.arange(start, min(start + _READ_AT_ONCE, len(self)))
            yield rows, self.read(rows)

    def luma(self) -> Examples:
        """Return all examples, in grey."""
        pieces = [examples.as_luma() for _, examples in self.pieces()]
        return jax.tree.map(lambda *parts: jnp.asarray(np.concatenate(parts)), *pieces)

    def is_explained(self) -> bool:
        """Return whether the inputs are simulated, or are M of their faces but for stated noise."""
        if self._low is None:
            return True
        faces, lows, _ = self.read(np.unique(np.linspace(0, len(self) - 1, 32).astype(int)))
        power = float(jnp.mean(self._degradation.residual(faces, lows) ** 2)) * 255**2
        noise = getattr(self._degradation, "noise", 0)
        return power**0.5 < 1.2 * float(noise) + _MOST_UNEXPLAINED

    def _gather(
        self, images: Images, rows: np.ndarray, name: str, shape: tuple[int, ...]
    ) -> np.ndarray:
        made = np.empty((len(rows), *(3,) * self.colour, *shape), jnp.result_type(float))
        for place, row in enumerate(rows.tolist()):
            image = _item(images, row, name)
            if image.shape == (*shape, 3):
                image = np.moveaxis(image, -1, 0) if self.colour else image @ LUMA_WEIGHTS
            elif image.shape != shape:
                raise ValueError(
                    f"{name}[{row}] is {size_text(image.shape)}, but should be {size_text(shape)} "
                    "(height x width), grey or with 3 channels last; resize it"
                )
            made[place] = image
        return made


def _indexable(images: Images, name: str) -> Images:
    is_sequence = hasattr(images, "__len__") and hasattr(images, "__getitem__")
    if isinstance(images, str | bytes) or not is_sequence or not len(images):
        raise ValueError(
            f"{name} must be an array, or a sequence of at least one image; "
            "facesr_jax.io.FaceFiles.below makes one of a folder"
        )
    return np.asarray(images) if isinstance(images, jax.Array) else images


def _item(images: Images, row: int, name: str) -> np.ndarray:
    if isinstance(item := images[row], tuple | dict):
        raise ValueError(
            f"{name}[{row}] is a {type(item).__name__}; each item must be the image alone"
        )
    return check_floats(np.asarray(item), name)
