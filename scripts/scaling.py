"""Measure how time and peak memory grow with the training set, the face size and the job.

python scripts/scaling.py DATA/faces/fei/train
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

import facesr_jax as fs
from facesr_jax.io import Picture, write_picture
from facesr_jax.io.picture import fit_to

INPUTS = 40
SIZES = {"small": (360, (120, 100)), "many": (3600, (120, 100)), "large": (360, (256, 256))}
# These set how often the same work repeats, so a little of it shows how it grows.
SHORTER = {
    "best": ["effort=0.01", "samples=false"],
    "scratch": ["effort=0.01", "samples=false"],
    "learned": ["effort=0.01", "samples=false"],
    "yang": ["iterations=4", "NMFSubspace.steps=50"],
}
# A child's peak memory starts at its parent's, so a small process stands between.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def facesr(*arguments: object, cache: Path | None = None) -> str:
    """Run the command, by default with an empty compilation cache; return its time and memory."""
    command = [sys.executable, "-m", "facesr_jax", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        kibibytes = subprocess.check_output(
            [sys.executable, "-c", PEAK_MEMORY, *command],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or empty)},
        )
    return f"{time.perf_counter() - start:.0f} s, {int(kibibytes) * 1024 / 1e9:.2f} GB"


def write_faces(folder: Path, faces: np.ndarray, count: int) -> Path:
    """Write `count` faces, two a person, repeating the given ones with a shift each time."""
    for number in range(count):
        face = np.roll(faces[number % len(faces)], number // len(faces) % 10, axis=0)
        write_picture(folder / str(number // 2) / f"{number}.png", Picture(face))
    return folder


def fit(faces: Path, config: str, settings: list[str], model: Path) -> str:
    """Fit a config with some settings changed."""
    changes = [word for setting in settings for word in ("--set", setting)]
    return facesr("fit", faces, "--out", model, "--config", config, "--force", *changes)


def hallucinate(inputs: Path, model: Path, cache: Path | None = None) -> str:
    """Enlarge a folder, and drop the pictures."""
    with tempfile.TemporaryDirectory() as out:
        return facesr("hallucinate", inputs, "--model", model, "--out", out, cache=cache)


def config_rows(root: Path, faces: np.ndarray, count: int, configs: list[str]) -> None:
    """Print each config's cost on `count` training faces."""
    train, model = write_faces(root / "train", faces, count), root / "model"
    # Mirrored, so that no input is in the training set.
    low = write_faces(root / "low", np.asarray(fs.Degradation()(faces[:, :, ::-1])), INPUTS)
    for config in configs:
        costs = fit(train, config, SHORTER.get(config, []), model), hallucinate(low, model)
        size = "x".join(map(str, faces.shape[1:]))
        print(f"| {config} | {count} of {size} | {' | '.join(costs)} |", flush=True)


def job_rows(root: Path, faces: np.ndarray) -> None:
    """Print the cost of a small `mrf` on long jobs, and on one file with and without a cache."""
    lows, model = np.asarray(fs.Degradation()(faces)), root / "model"
    settings = ["PatchMRF.stride=10", "PatchMRF.radius=0"]
    fit(write_faces(root / "train", faces, 20), "mrf", settings, model)
    for count in (1000, 10_000):
        cost = hallucinate(write_faces(root / str(count), lows, count), model)
        print(f"| {count} files | {cost} |", flush=True)
    one = write_faces(root / "one", lows, 1)
    for run in ("first", "second"):
        print(f"| One file, {run} run | {hallucinate(one, model, root / 'cache')} |", flush=True)


def main(faces: Path, configs: str = "", only: str = "small,many,large,jobs") -> None:
    """Print the rows named by `only`, for some configs or for all."""
    given = fs.io.load_faces(faces).images
    for name in only.split(","):
        count, shape = SIZES["small" if name == "jobs" else name]
        images = np.stack([fit_to(face, shape) for face in given])
        with tempfile.TemporaryDirectory() as root:
            if name == "jobs":
                job_rows(Path(root), images)
            else:
                chosen = configs.split(",") if configs else fs.io.config_names()
                config_rows(Path(root), images, count, list(chosen))


if __name__ == "__main__":
    typer.run(main)
