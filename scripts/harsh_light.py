"""Recognise 8x7 faces under simulated side light and shadow, as docs/recognition.md reports it.

python scripts/harsh_light.py DATA

It stands in for Extended Yale B: 38 people, 64 lights, half of them in the gallery.
"""

import time
from pathlib import Path

import jax
import numpy as np
import typer
from scipy import ndimage

import facesr_jax as fs
from facesr_jax.metrics import quantise
from facesr_jax.ops.resizing import resample

PEOPLE, LIGHTS, SHAPE = 38, 64, (32, 28)
_GRID = 64, 56


def relief(random: np.random.Generator) -> np.ndarray:
    """Return the height of a head with a nose and eye sockets, in pixels."""
    down, across = np.meshgrid(*(np.linspace(-1, 1, size) for size in _GRID), indexing="ij")

    def bump(x: float, y: float, wide: float, tall: float) -> np.ndarray:
        return np.exp(-(((across - x) / wide) ** 2) - ((down - y) / tall) ** 2)

    head, nose, sockets = np.exp(random.normal(0, 0.1, 3))
    eyes = bump(-0.5, -0.45, 0.3, 0.18) + bump(0.5, -0.45, 0.3, 0.18)
    dome = np.sqrt(1 - (across / 1.1) ** 2 - (down / 2.6) ** 2)
    unevenness = ndimage.gaussian_filter(random.normal(0, 6, _GRID), 5)
    return 24 * head * dome + 10 * nose * bump(0, 0.05, 0.2, 0.35) - 4 * sockets * eyes + unevenness


def lit(face: np.ndarray, height: np.ndarray, azimuth: float, elevation: float) -> np.ndarray:
    """Return a matt face under one distant lamp, with the shadows that it casts."""
    lamp = np.array(
        [np.sin(elevation), *np.cos(elevation) * np.array([np.sin(azimuth), np.cos(azimuth)])]
    )
    normals = np.stack([*-np.array(np.gradient(height)), np.ones(_GRID)], axis=-1)
    shade = (normals @ lamp / np.linalg.norm(normals, axis=-1)).clip(0)
    for reach in range(3, 30, 3):
        blocker = ndimage.shift(height, -reach * lamp[:2], order=0, cval=-99)
        shade *= blocker < height + reach * lamp[2] + 1
    return face * (1.3 * shade + 0.02)


def photographs(data: Path, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return lit faces of FEI's training people, each one's person, and which are the gallery."""
    random, studio = np.random.default_rng(first), fs.io.load_faces(data / "faces/fei/train")
    lamps = np.radians(random.triangular([-115, -80], [0, -10], [115, 40], (LIGHTS, 2)))
    made = []
    for person in range(first, first + PEOPLE):
        face, height = resample(studio.images[2 * person][22:106, 14:86], _GRID), relief(random)
        for lamp in lamps:
            moved = ndimage.shift(
                lit(face, height, *lamp), random.normal(0, 0.6, 2), mode="nearest"
            )
            made.append(resample(moved, SHAPE) + random.normal(0, 0.004, SHAPE))
    is_gallery = random.permuted(np.tile(np.arange(LIGHTS) % 2 == 0, (PEOPLE, 1)), axis=1)
    return (
        np.asarray(quantise(np.array(made, "f"))),
        np.arange(PEOPLE).repeat(LIGHTS),
        is_gallery.ravel(),
    )


def main(data: Path, first: int = 100) -> None:
    """Print rank 1 and the time a probe takes, for patch votes and for the matchers of `mrf`."""
    faces, people, is_gallery = photographs(data, first)
    low = quantise(fs.Degradation()(faces[~is_gallery]))
    shipped = [step for step in fs.load_config("mrf").stages if isinstance(step, fs.Matcher)]
    for name, matchers, step in (("mrf", shipped, 1), ("PatchVoting", [fs.PatchVoting()], 8)):
        options = {"labels": people[is_gallery], "degradation": fs.Degradation()}
        model = fs.fit(jax.random.key(0), matchers, faces[is_gallery], **options)
        start = time.perf_counter()
        best = np.asarray(fs.recognize(model, low[::step]).scores.argmax(axis=1))
        each = 1e3 * (time.perf_counter() - start) / len(best)
        right = np.mean(best == people[~is_gallery][::step])
        print(f"| {name} | {right:.1%} of {len(best)} | {each:.0f} ms |", flush=True)


if __name__ == "__main__":
    typer.run(main)
