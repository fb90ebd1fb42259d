"""Rebuild the built-in model from the London set and the embedded faces.

python scripts/train_builtin.py DATA/faces/london
"""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import typer

import facesr_jax as fs
from facesr_jax.cli.console import progress_bars
from facesr_jax.io.models import BUILT_IN
from facesr_jax.io.picture import fit_to, resample
from facesr_jax.io.tables import read_eyes
from facesr_jax.networks import restorer
from facesr_jax.photo.alignment import FRAME_ASPECT, aligned_face, frame_eyes, refine_eyes
from facesr_jax.solvers.descent import Descent, descend
from facesr_jax.stages.examples import Batch, Examples, varied

TEST_PEOPLE = 20
INPUT_WIDTHS = (18, 23, 28, 35, 44, 54)
WIDEST_EMBEDDED = 23
COPIES = 4
STEPS = 3600


def london_faces(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return both photographs of each training person, with their eyes."""
    faces = []
    for name, eyes in sorted(read_eyes(folder / "eyes.csv").items())[:-TEST_PEOPLE]:
        neutral = fs.io.read_picture(folder / name).grey
        smiling = fs.io.read_picture((folder / name).with_name("smiling.jpg")).grey
        # Only neutral photographs have listed eyes, so the other is registered to its twin.
        twin, found = aligned_face(neutral, eyes, (120, 100)), eyes
        for _ in range(3):
            found = refine_eyes(smiling, found, twin)
        faces += [(neutral, eyes), (smiling, found)]
    return faces


def random_crop(
    random: np.random.Generator, grey: np.ndarray, eyes: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the face roughly aligned, as a detector would find it, or now and then cut tight."""
    usual = frame_eyes(shape)
    zoom = np.exp(random.normal(0, 0.06)) * (random.uniform(1, 1.5) if random.random() < 0.2 else 1)
    span, tilt = zoom * (usual[1, 0] - usual[0, 0]), random.normal(0, 0.1)
    middle = usual.mean(axis=0) + random.normal(0, 0.015 * shape[1], 2)
    target = middle + np.outer([-span / 2, span / 2], [np.cos(tilt), np.sin(tilt)])
    # Warping at twice the size keeps the truth as sharp as a photograph that was never turned.
    face = resample(aligned_face(grey, eyes, (2 * shape[0], 2 * shape[1]), 2 * target), shape)
    # The set has one pale background and even light; photographs have neither.
    light = resample(random.normal(0, 0.25, (3, 3)), shape)
    face = face.clip(0, 1) ** np.exp(random.normal(0.1, 0.3)) * np.exp(light - light.max() / 2)
    return face.clip(0, 1)


def main(london: Path, out: Path = BUILT_IN, effort: float = 1.0) -> None:
    """Train one network on faces of many sizes, under the `unknown` degradation."""
    key, random = jax.random.key(0), np.random.default_rng(0)
    faces, embedded = london_faces(london), fs.io.embedded_faces()[0].images
    sets = []
    for width in INPUT_WIDTHS:
        shape = 4 * round(FRAME_ASPECT * width), 4 * width
        crops = [random_crop(random, *face, shape) for face in faces * COPIES]
        if width <= WIDEST_EMBEDDED:
            crops += [fit_to(face, shape) for face in embedded] * 2
        sets.append(np.stack(crops).astype(np.float32))

    steps, model = round(STEPS * effort), fs.fit(key, "bicubic", sets[0])
    (stage,) = fs.Config(model.degradation, (fs.LearnedPrior(),)).replace().stages
    sizes = {"channels": stage.channels, "blocks": stage.blocks}
    weights = restorer.initial_weights(key, scale=4, planes=1, **sizes)
    optimiser = stage.optimiser(steps)

    def loss(weights: Any, _: None, batch: Batch) -> jax.Array:
        truth, low, estimate = varied(key, model.degradation, batch, shift=6, is_explained=True)
        return stage.loss(weights, model.degradation, low, estimate, truth)

    def batch(step: int) -> Batch:
        images = sets[step % len(sets)]
        rows = random.choice(len(images), stage.batch)
        return Batch(Examples(images[rows]), rows, step * stage.batch + np.arange(stage.batch))

    with progress_bars() as report:
        trained = descend(
            loss,
            optimiser,
            Descent(0, weights, optimiser.init(weights)),
            map(batch, range(steps)),
            report=lambda state, _: report("Training", state.step, steps),
        )
    mean_face = np.mean([aligned_face(*face, (120, 100)) for face in faces], axis=0)
    mean_face = jnp.asarray((mean_face + mean_face[:, ::-1]) / 2)
    parts = {"stages": (stage,), "arrays": (trained.parameters,), "mean_face": mean_face}
    fs.save(dataclasses.replace(model, shape=None, **parts), out)


if __name__ == "__main__":
    typer.run(main)
