"""The protocols' training and test faces, read from a data folder. See docs/results.md."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import facesr_jax as fs
from facesr_jax.io import Faces, load_faces
from facesr_jax.metrics import quantise
from facesr_jax.ops.resizing import resample

YALE_PROBES = (1, 3, 4, 7, 9, 10, 11)
"""The photographs that have no twin among the other ten."""


class Protocol(NamedTuple):
    """Faces to fit on, faces to test on, their inputs, and how those came about."""

    train: Faces
    test: Faces
    low: np.ndarray
    degradation: fs.Degradation


def select(faces: Faces, keep: np.ndarray) -> Faces:
    """Return the faces that a mask marks."""
    rows = np.flatnonzero(keep)
    labels = faces.labels and tuple(faces.labels[row] for row in rows)
    return Faces(faces.images[rows], labels, ())


def split(faces: Faces, train: np.ndarray, test: np.ndarray, scale: int = 4) -> Protocol:
    """Return a protocol whose inputs are Pillow's bicubic reductions, in 8 bits."""
    faces = faces._replace(images=fs.ops.crop_to_multiple(faces.images, scale))
    held = select(faces, test)
    shape = held.images.shape[1] // scale, held.images.shape[2] // scale
    low = quantise(np.stack([resample(face, shape) for face in held.images]))
    return Protocol(select(faces, train), held, np.asarray(low), fs.Degradation(scale))


def fei(data: Path, scale: int = 4, noise: float = 0.0) -> Protocol:
    """Return the published FEI split. At another scale, the inputs are made the same way."""
    train, test, low = (load_faces(data / "faces/fei" / n) for n in ("train", "test", "test_low"))
    train, test = (
        f._replace(images=fs.ops.crop_to_multiple(f.images, scale)) for f in (train, test)
    )
    degradation = fs.Degradation(scale, "mean-bicubic", noise=noise)
    inputs = low.images if scale == 4 else degradation(test.images)
    inputs = inputs + np.random.default_rng(0).normal(0, noise / 255, inputs.shape)
    return Protocol(train, test, np.asarray(quantise(inputs)), degradation)


def orl(data: Path) -> tuple[Faces, np.ndarray, np.ndarray]:
    """Return ORL's faces, with each one's person (1 to 40) and photograph (1 to 10)."""
    return load_faces(data / "faces/orl"), np.arange(400) // 10 + 1, np.arange(400) % 10 + 1


def orl_strangers(data: Path, scale: int = 4) -> Protocol:
    """Return people 1-30 for training and 31-40 for testing."""
    faces, person, _ = orl(data)
    return split(faces, person <= 30, person > 30, scale)


def yale(data: Path) -> list[Protocol]:
    """Return a protocol for each probe, trained on everyone's other ten photographs."""
    faces, shot = load_faces(data / "faces/yale_aligned"), np.arange(165) % 11 + 1
    return [split(faces, shot != probe, shot == probe) for probe in YALE_PROBES]
