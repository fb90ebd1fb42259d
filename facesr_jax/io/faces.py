"""Read a folder of faces: all at once, or each when it is asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from facesr_jax.checks import size_text
from facesr_jax.io.files import PathLike
from facesr_jax.io.folders import Source, find_sources, label_sources, only_images
from facesr_jax.io.images import read_picture
from facesr_jax.io.picture import fit_to
from facesr_jax.ops.colour import as_rgb
from facesr_jax.progress import Notify, silent

_MOST_SIDE = 1024


class Faces(NamedTuple):
    """Faces of one size, with each one's file and, if there are labels, its person."""

    images: Float[np.ndarray, "faces H W"] | Float[np.ndarray, "faces H W 3"]
    labels: tuple[str, ...] | None
    sources: tuple[Source, ...]

    @property
    def files(self) -> list[str]:
        """Each face's path below its folder."""
        return [source.relative.as_posix() for source in self.sources]


class FaceFiles:
    """A sequence of faces that holds none in memory, for `fit` and `tune`.

    Args:
        sources: The files.
        size: Height and width to crop and resize to. Without it the faces must be of one size.
        colour: Whether a file in colour gives RGB, or else its luma.
        notify: Told, once, of each file with several frames.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        *,
        size: tuple[int, int] | None = None,
        colour: bool = True,
        notify: Notify = silent,
    ) -> None:
        self.sources, self._size, self._colour = tuple(sources), check_size(size), colour
        self._notify, self._told = notify, set[int]()
        self.shape = size or read_picture(self.sources[0].path).shape

    @staticmethod
    def below(
        folder: PathLike,
        *,
        size: tuple[int, int] | None = None,
        colour: bool = True,
        notify: Notify = silent,
    ) -> "FaceFiles":
        """Return every image below a folder. `notify` is told of each file that is passed over."""
        check_size(size)
        sources = only_images(find_sources([folder]), notify)
        return FaceFiles(sources, size=size, colour=colour, notify=notify)

    def labels(self, rule: str = "auto") -> tuple[str, ...] | None:
        """Return each face's person by a `LabelRule`, or None if that finds no grouping."""
        return label_sources(self.sources, rule)

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> np.ndarray:
        source = self.sources[index]
        # A file with no image suffix was read, and remarked on, when it was listed.
        is_new = source.required and index not in self._told
        picture = source._replace(required=True).read(self._notify if is_new else silent)
        assert picture is not None
        if picture.frames > 1:
            self._told.add(index)
        pixels = picture.shown if self._colour else picture.grey
        if self._size is None and picture.shape != self.shape:
            raise ValueError(
                f"{source.path} is {size_text(picture.shape)}, but {self.sources[0].path} is "
                f"{size_text(self.shape)} (height x width); pass `size=` to give all one size"
            )
        return pixels if self._size is None else fit_to(pixels, self._size)


def check_size(size: tuple[int, int] | None) -> tuple[int, int] | None:
    """Return a size to bring faces to, refusing an absurd one."""
    if size is not None and not 0 < min(size) <= max(size) <= _MOST_SIDE:
        raise ValueError(
            f"size {size_text(size)} is out of range; sides run from 1 to {_MOST_SIDE}"
        )
    return size


def load_faces(
    folder: PathLike,
    *,
    labels: str = "auto",
    size: tuple[int, int] | None = None,
    colour: bool = False,
    notify: Notify = silent,
) -> Faces:
    """Read every image below a folder as a face.

    Args:
        folder: Where the faces are.
        labels: How files are grouped into people: a `LabelRule`.
        size: Height and width to crop and resize to. Without it the faces must be of one size.
        colour: Whether to return RGB, or else luma.
        notify: Told of each file that is passed over.
    """
    files = FaceFiles.below(folder, size=size, colour=colour, notify=notify)
    images = [as_rgb(files[row]) if colour else files[row] for row in range(len(files))]
    return Faces(np.stack(images), files.labels(labels), files.sources)
