"""Small faces and small models that many tests share.

A test costs about what it compiles. Use these models on `probes()`, and it compiles nothing.
"""

import os
import pickle
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path

import jax
import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import facesr_jax as fs
from facesr_jax.io.picture import fit_to

KEY = jax.random.key(0)
SHAPE = (32, 28)
BICUBIC = fs.Degradation(scale=4)
ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the data folder ../shared is absent")

_NETWORK = {"channels": 8, "blocks": 1, "coarse_blocks": 0, "effort": 0.25, "samples": False}
# On 12 faces it takes as many steps as `learned` does on 18, so their optimiser is compiled once.
NETWORK_FOR_A_DOZEN = fs.LearnedPrior(channels=8, blocks=1, effort=0.375, samples=False)
_NMF = {"rank": 6, "iterations": 10}
SMALL = {
    "bicubic": {},
    "backprojection": {},
    "huang": {"candidates": 4},
    "yang": {**_NMF, "atoms": 300, "working_set": 8, "rounds": 10, "SparseCoding.steps": 60},
    "mrf": {"candidates": 4, "PatchMRF.radius": 1, "PatchVoting.radius": 1, "sizes": 1},
    "sparse": {**_NMF, "atoms": 48, "samples": 2000, "passes": 2, "working_set": 8},
    "local": {"neighbours": 24, "density": 1},
    "learned": _NETWORK,
    "best": {**_NETWORK, "effort": 1.0, "radius": 1, "sizes": 1},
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


def made_once(make):
    """Keep a function's results for every worker."""

    @cache
    @wraps(make)
    def kept(*arguments):
        path = Path(os.environ["FACESR_TEST_MODELS"], f"{make.__name__}{arguments}")
        with FileLock(f"{path}.lock"):
            if not path.exists():
                path.write_bytes(pickle.dumps(make(*arguments)))
            return pickle.loads(path.read_bytes())

    return kept


@made_once
def model(name):
    """Return a shipped config, made small and fitted."""
    # With a dozen faces, none is held out to measure the uncertainty.
    images, labels = faces(each=2 if name in ("huang", "yang", "sparse", "local") else 3)
    config = fs.load_config(name).replace(**SMALL[name])
    return fs.fit(KEY, config, images, labels=labels, degradation=BICUBIC)


@made_once
def explained(name):
    """Return what a model makes of the probes, as NumPy arrays."""
    return jax.device_get(fs.explain(model(name), probes()[1]))


@cache
def few(*steps, degradation=BICUBIC):
    """Return some steps fitted on four people, who are too few to be calibrated."""
    images, labels = faces(people=4)
    return fs.fit(KEY, steps, images, labels=labels, degradation=degradation)


def psnr(images, truth):
    """Return each image's PSNR, without JAX."""
    errors = (np.asarray(images, float) - np.asarray(truth)).reshape(len(truth), -1)
    return -10 * np.log10(np.mean(errors**2, axis=1) + 1e-20)


@contextmanager
def compilations():
    """Yield a list that gains the name of each program that is traced anew."""
    names = []

    def note(event, _, fun_name=None, **__):
        if event.endswith("jaxpr_trace_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def assert_slopes(both, arguments, random, within=2e-3):
    """Check each leaf's gradient against central differences, in double precision.

    `both` gives `((value, anything), gradient)` for a pytree of arguments.
    """
    leaves, tree = jax.tree.flatten(arguments)
    slopes = jax.tree.leaves(both(arguments)[1])
    for index, (leaf, slope) in enumerate(zip(leaves, slopes, strict=True)):
        direction = random.standard_normal(leaf.shape)
        ahead, behind = (
            float(both(tree.unflatten([*leaves[:index], moved, *leaves[index + 1 :]]))[0][0])
            for moved in (leaf + 1e-7 * direction, leaf - 1e-7 * direction)
        )
        assert np.vdot(slope, direction) == pytest.approx((ahead - behind) / 2e-7, within, 1e-6)
    assert np.abs(np.asarray(slopes[-1])).max() > 0


def doubled(tree):
    return jax.tree.map(lambda x: np.asarray(x, float), tree)


def is_finite(tree):
    return all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(tree))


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


@fs.pytree
class Offset(fs.Stage):
    """A stage from outside the package, which trains."""

    def fit(self, key, training):
        return training.train(key, self, {"offset": np.zeros(28, np.float32)}, steps=40)

    def apply(self, arrays, degradation, low, estimate):
        return estimate + arrays["offset"], {}


def blocks(chips):
    """A stand-in for a network: the brightness of 10x10 blocks, about its mean."""
    means = chips.reshape(len(chips), 10, 15, 10, 15, 3).mean(axis=(2, 4, 5))
    return means - means.mean(axis=(1, 2), keepdims=True)


@fs.pytree
class Blocks(fs.Embedder):
    def __call__(self, chips):
        return blocks(chips)


@fs.pytree
class NearestPixels(fs.Matcher):
    """A matcher from outside the package."""

    def describe(self, faces, previews):
        return {"pixels": previews}

    def vote(self, description, probes, members):
        apart = ((probes.previews[:, None] - description["pixels"]) ** 2).sum(axis=(2, 3))
        return (jax.nn.softmax(-30 * apart) @ members)[:, None, None]


def tinted(grey):
    """Return faces whose colour follows from their brightness, sharply."""
    return np.stack([grey**0.5, grey, 0.5 + 0.4 * np.cos(7 * grey)], axis=-1)
