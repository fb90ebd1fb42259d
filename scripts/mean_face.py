"""Give a model the template that photographs are aligned to: London's mean training face.

python scripts/mean_face.py DATA/faces/london MODEL

A model from a recipe keeps the built-in model's template, which this made.
"""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import typer

import facesr_jax as fs
from facesr_jax.io.tables import read_eyes
from facesr_jax.photo.alignment import aligned_face, refine_eyes

LONDON_TEST_PEOPLE = 20


def london_photographs(folder: Path) -> dict[Path, np.ndarray]:
    """Return the neutral photograph of each training person, with their eyes."""
    listed = sorted(read_eyes(folder / "eyes.csv").items())[:-LONDON_TEST_PEOPLE]
    return {folder / name: eyes for name, eyes in listed}


def mean_face(photographs: dict[Path, np.ndarray]) -> jax.Array:
    """Return the template that faces are aligned to."""
    faces = []
    for path, eyes in photographs.items():
        faces.append(twin := aligned_face(fs.io.read_picture(path).grey, eyes, (120, 100)))
        # Only neutral photographs have listed eyes, so the other is registered to its twin.
        smiling = fs.io.read_picture(path.with_name("smiling.jpg")).grey
        for _ in range(3):
            eyes = refine_eyes(smiling, eyes, twin)
        faces.append(aligned_face(smiling, eyes, (120, 100)))
    mean = np.mean(faces, axis=0)
    return jnp.asarray((mean + mean[:, ::-1]) / 2)


def main(london: Path, model: Path) -> None:
    """Replace a model's mean face."""
    template = mean_face(london_photographs(london))
    fs.save(dataclasses.replace(fs.load(model), mean_face=template), model)


if __name__ == "__main__":
    typer.run(main)
