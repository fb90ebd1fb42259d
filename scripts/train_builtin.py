"""Train the built-in model on the training parts of FairFace, the portraits and London.

python scripts/train_builtin.py DATA/faces --work FOLDER [--start MODEL --seed 1]

A stopped run carries on from FOLDER. With --start, it continues a model on new draws, and with
--steps 0 it trains only the sampler.
"""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import typer

import facesr_jax as fs
from facesr_jax.cli.console import progress_bars
from facesr_jax.io.models import BUILT_IN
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


def main(
    faces: Path,
    work: Path = Path("builtin-run"),
    out: Path = BUILT_IN,
    steps: int = 5400,
    sampler_steps: int = 12_000,
    start: Path | None = None,
    seed: int = 0,
) -> None:
    """Train one blind network, in colour, on stills and on merged frames."""
    london = london_photographs(faces / "london")
    studio = [x for path in london for x in (path, path.with_name("smiling.jpg"))]
    sets = [
        fs.Photographs(sorted(faces.glob("fairface/train/*.jpg")), 0.66, (0.5, 0.6)),
        fs.Photographs(sorted(faces.glob("portraits/train/*.jpg")), 0.29, (0.41, 1.0)),
        fs.Photographs(studio, 0.05, (0.25, 0.9)),
    ]
    with progress_bars() as report:
        model = fs.fit_restorer(
            jax.random.key(seed),
            sets,
            steps=steps,
            sampler_steps=sampler_steps,
            start=start and fs.load(start),
            log=work / "log.jsonl",
            checkpoint=work / "checkpoint.npz",
            resume=True,
            progress=report,
        )
    fs.save(dataclasses.replace(model, mean_face=mean_face(london)), out)


if __name__ == "__main__":
    typer.run(main)
