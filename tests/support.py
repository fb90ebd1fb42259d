"""Small faces and small models that many tests share."""

from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import facesr_jax as fs
from facesr_jax.io.picture import fit_to

KEY = jax.random.key(0)
SHAPE = (32, 28)
BICUBIC = fs.Degradation(scale=4)
ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the data folder ../shared is absent")

_NETWORK = {"channels": 8, "blocks": 1, "coarse_blocks": 0, "effort": 0.1}
_NMF = {"rank": 6, "iterations": 10}
SMALL = {
    "bicubic": {},
    "backprojection": {},
    "huang": {"candidates": 4},
    "yang": {**_NMF, "atoms": 300, "working_set": 8},
    "mrf": {"candidates": 4, "PatchMRF.radius": 1, "PatchVoting.radius": 2},
    "sparse": {**_NMF, "atoms": 48, "samples": 2000, "passes": 2, "working_set": 8},
    "local": {"neighbours": 24, "density": 1},
    "learned": _NETWORK,
    "best": {**_NETWORK, "radius": 2},
}


@cache
def faces(shape=SHAPE, people=6, each=3, first=0):
    """Return `each` embedded faces of some people, and their labels."""
    train = fs.io.embedded_faces()[0]
    names = list(dict.fromkeys(train.labels))[first : first + people]
    rows = [train.labels.index(name) + shot for name in names for shot in range(each)]
    return np.stack([fit_to(train.images[r], shape) for r in rows]), [train.labels[r] for r in rows]


@cache
def probes(shape=SHAPE, people=6, first=0):
    """Return another face of each of the same people, its input, and the labels."""
    test = fs.io.embedded_faces()[1]
    truth = np.stack([fit_to(face, shape) for face in test.images[first : first + people]])
    return truth, np.asarray(BICUBIC(truth)), list(test.labels[first : first + people])


@cache
def model(name):
    """Return a shipped config, made small and fitted."""
    images, labels = faces()
    config = fs.load_config(name).replace(**SMALL[name])
    return fs.fit(KEY, config, images, labels=labels, degradation=BICUBIC)


def write_grey(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.round(np.clip(pixels, 0, 1) * 255).astype(np.uint8)).save(path, **options)
    return path


def write_people(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_grey(folder / label / f"{number}.png", image)
    return folder


def levels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int)


@fs.pytree
class Vignette(fs.Operator):
    """An operator from outside the package."""

    scale: int = fs.fixed(4)
    depth: float = 0.5

    def __call__(self, high):
        low = fs.Degradation(self.scale, "area")(high)
        return low * (1 - self.depth * np.linspace(-1, 1, low.shape[-1]) ** 2)


def tinted(grey):
    """Return faces whose colour follows from their brightness, sharply."""
    return np.stack([grey**0.5, grey, 0.5 + 0.4 * np.cos(7 * grey)], axis=-1)
