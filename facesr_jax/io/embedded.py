"""The faces that come with the package.

They are from the ORL Database of Faces: credit to Olivetti Research Laboratory / AT&T
Laboratories Cambridge.
"""

from pathlib import Path

import numpy as np

from facesr_jax.io.faces import Faces

PATH = Path(__file__).parents[1] / "data" / "faces.npz"


def embedded_faces() -> tuple[Faces, Faces]:
    """Return 178 faces of 22 people to train on, and one more of each person to test on."""
    with np.load(PATH, allow_pickle=False) as file:
        images, labels = file["faces"] / np.float32(255), file["labels"]
    is_last = np.append(labels[1:] != labels[:-1], True)
    train, test = (
        Faces(images[rows], tuple(labels[rows].tolist()), ()) for rows in (~is_last, is_last)
    )
    return train, test
