"""The faces that a model keeps, and whose they are."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from facesr_jax.kernels import einsum
from facesr_jax.ops.operators import Operator
from facesr_jax.settings import fixed, pytree

# A mean squared difference below this is one photograph saved twice.
_SAME_IMAGE = (1.5 / 255) ** 2


@pytree
class Gallery:
    """Grey faces, in the order of every exemplar stage's rows. Empty if nothing needs them.

    Attributes:
        faces: The faces. Those of a roster have no pixels.
        identities: The people's names.
        people: For each face, its index in `identities`; empty without labels.
        files: For each face, the name of its file or an empty text; empty if none is known.
        lows: Each face's real input, if those are not what the operator makes.
    """

    faces: Float[Array, "faces H W"]
    identities: tuple[str, ...] = fixed(())
    people: tuple[int, ...] = fixed(())
    files: tuple[str, ...] = fixed(())
    lows: Float[Array, "faces *frames h w"] | None = None

    @staticmethod
    def of(
        faces: Array, names: Sequence[str], files: Sequence[str] = (), lows: Array | None = None
    ) -> "Gallery":
        """Return the gallery of faces that each have one of `names`, if there are any."""
        if len(files) not in (0, len(names) or len(files)):
            raise ValueError(f"files must have a name for each of the {len(names)} faces")
        index = {name: number for number, name in enumerate(dict.fromkeys(names))}
        people = tuple(index[name] for name in names) if len(faces) else ()
        return Gallery(
            faces, tuple(index), people, tuple(files) if people and any(files) else (), lows
        )

    def __len__(self) -> int:
        return len(self.faces)

    @property
    def names(self) -> list[str]:
        """Each face's person."""
        return [self.identities[person] for person in self.people]

    @property
    def file_names(self) -> list[str]:
        """Each face's file, or an empty text."""
        return list(self.files) or [""] * len(self)

    @property
    def owners(self) -> np.ndarray:
        """A number for each face's person. Without labels, each face counts as one."""
        return np.array(self.people or range(len(self)), int)

    def take(self, rows: np.ndarray) -> "Gallery":
        """Return the gallery of some faces."""
        names, files = ([texts[row] for row in rows] for texts in (self.names, self.file_names))
        faces, lows = jax.tree.map(lambda x: x[rows], (self.faces, self.lows))
        return Gallery.of(faces, names, files, lows)

    def joined(self, more: "Gallery") -> "Gallery":
        """Return the gallery with another's faces after its own."""
        faces = jnp.concatenate([self.faces, more.faces])
        return Gallery.of(faces, self.names + more.names, self.file_names + more.file_names)

    def unrepeated(self, is_same: Bool[np.ndarray, "last faces"]) -> np.ndarray:
        """Return those of the last faces that repeat no earlier photograph of their own person."""
        owners, first = self.owners, len(self) - len(is_same)
        is_repeat = np.tril(is_same & (owners[first:, None] == owners), first - 1)
        return np.flatnonzero(~is_repeat.any(axis=1))

    def check_labelled(self) -> None:
        """Refuse a gallery that people cannot be added to or taken out of."""
        if not len(self):
            raise ValueError("this model keeps no gallery; fit the config best, mrf or huang")
        if not self.identities:
            raise ValueError("this model has no labels; fit it on a sub-folder for each person")

    def inputs(self, degradation: Operator) -> Array:
        """Return each face as an input shows it."""
        return degradation(self.faces) if self.lows is None else self.lows

    def caption(self, row: int) -> str:
        """Return how a message refers to one face."""
        name, number = self.names[row], self.people[: row + 1].count(self.people[row])
        return f"{self.file_names[row] or f'photograph {number}'} (of {name})"

    def holds(self, images: Float[Array, "images H W"]) -> Bool[Array, "images faces"]:
        """Return, for each image and each face, whether they are one photograph."""
        if not self.faces.size:
            return jnp.zeros((len(images), len(self)), bool)
        return distances(images, self.faces) < _SAME_IMAGE


def distances(images: Array, others: Array) -> Float[Array, "images others"]:
    """Return the mean squared difference between each image and each of some others."""
    first, second = ((x - 0.5).reshape(len(x), -1) for x in (images, others))
    lengths = jnp.mean(first**2, axis=1)[:, None] + jnp.mean(second**2, axis=1)
    return lengths - 2 * einsum("id,gd->ig", first, second) / first.shape[1]
