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
from facesr_jax.io.images import fit_to

INPUTS = 40


def facesr(*arguments: object) -> str:
    """Run the command with an empty compilation cache, and return its time and peak memory."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "facesr_jax", *map(str, arguments)],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"facesr {arguments[0]} failed")
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def write_faces(folder: Path, faces: np.ndarray, count: int) -> Path:
    """Write `count` faces, two a person, repeating the given ones with a shift each time."""
    for number in range(count):
        face = np.roll(faces[number % len(faces)], number // len(faces) % 10, axis=0)
        write_picture(folder / str(number // 2) / f"{number}.png", Picture(face))
    return folder


def main(faces: Path, configs: str = "mrf,sparse,local,best", files: bool = True) -> None:
    """Print a row for each config and size, then one for each job length."""
    given = fs.io.load_faces(faces).images
    for count, shape in ((360, (120, 100)), (3600, (120, 100)), (360, (256, 256))):
        images = np.stack([fit_to(face, shape) for face in given])
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            train, lows = (
                write_faces(root / "train", images, count),
                np.asarray(fs.Degradation()(images)),
            )
            low = write_faces(root / "low", lows, INPUTS)
            for config in configs.split(","):
                # Training time is set by `effort`, not by the data, so a little of it shows enough.
                short = ["--set", "effort=0.01"] * (config in ("best", "learned"))
                fit = facesr("fit", train, "--out", root / config, "--config", config, *short)
                use = facesr(
                    "hallucinate", low, "--model", root / config, "--out", root / f"{config}.out"
                )
                print(
                    f"| {config} | {count} of {shape[0]}x{shape[1]} | {fit} | {use} |", flush=True
                )
            if files and count == 360 and shape == (120, 100):
                facesr(
                    "fit",
                    write_faces(root / "few", images, 20),
                    "--out",
                    root / "job",
                    "--config",
                    "mrf",
                    "--set",
                    "PatchMRF.stride=10",
                    "--set",
                    "PatchMRF.radius=0",
                )
                for length in (1000, 10_000):
                    job = write_faces(root / str(length), lows, length)
                    use = facesr(
                        "hallucinate", job, "--model", root / "job", "--out", root / f"{length}.out"
                    )
                    print(f"| {length} files | {use} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
