"""Measure merging on training portraits that are set in motion. Its settings are chosen here.

python scripts/simulated_motion.py DATA
"""

from pathlib import Path

import numpy as np
import typer
from PIL import Image
from scipy import ndimage

import facesr_jax as fs
from facesr_jax.io.tables import read_eyes
from facesr_jax.pipeline.frames import REACH
from facesr_jax.training.camera import through_h264

# Camera shake in sharp pixels, noise on the 0-255 scale, and whether the frames are compressed.
CONDITIONS = {"still": (0, 9, False), "shaken": (5, 2.5, False), "compressed": (5, 6, True)}


def moving(
    random: np.random.Generator, photo: np.ndarray, eyes: np.ndarray, shake: float
) -> np.ndarray:
    """Return sharp frames in which the head sways, the mouth moves, and the eyes blink."""
    down, across = np.indices(photo.shape[:2])
    (x, y), apart = eyes.mean(axis=0), np.linalg.norm(eyes[1] - eyes[0])

    def near(dx: float, dy: float, wide: float, tall: float) -> np.ndarray:
        return np.exp(
            -(
                (
                    ((across - x) / apart - dx) ** 2 / wide**2
                    + ((down - y) / apart - dy) ** 2 / tall**2
                )
                ** 2
            )
        )

    rates, phases = (
        random.uniform([0.1] * 3 + [0.5] + [0.2] * 2, [0.3] * 3 + [1.1] + [0.5] * 2),
        random.uniform(0, 7, 6),
    )
    blink, frames = random.integers(-20, 20), []
    for time in range(-REACH, REACH + 1):
        nod, turn, tilt, talk, *camera = np.sin(rates * time + phases)
        head, is_below = near(0, 0.3, 1.6, 2.2), 1 / (1 + np.exp(y + 1.15 * apart - down))
        rows = down + shake * camera[0] + head * (2 * nod + 0.02 * tilt * (across - x))
        rows -= 2.5 * (talk + 1) * is_below * near(0, 1.5, 0.8, 0.7)
        columns = across + shake * camera[1] + head * (2 * turn - 0.02 * tilt * (down - y))
        lids = (abs(time - blink) < 2) * (near(-0.5, 0, 0.22, 0.1) + near(0.5, 0, 0.22, 0.1))
        changed = photo + lids[..., None] * (np.roll(photo, -12, axis=0) - photo)
        changed *= 1 - 0.35 * (talk + 1) * near(0, 1.15, 0.35, 0.03 + 0.04 * (talk + 1))[..., None]
        frames.append(
            np.dstack(
                [
                    ndimage.map_coordinates(plane, [rows, columns], mode="nearest")
                    for plane in changed.transpose(2, 0, 1)
                ]
            )
        )
    return np.array(frames)[:, 16:224, 24:200]


def recorded(
    random: np.random.Generator, sharp: np.ndarray, noise: float, compress: bool
) -> np.ndarray:
    """Return the frames reduced four times, with noise, and perhaps through H.264."""
    low = sharp.reshape(len(sharp), -1, 4, sharp.shape[2] // 4, 4, 3).mean(axis=(2, 4))
    low = (255 * low + random.normal(0, noise, low.shape)).round().clip(0, 255).astype(np.uint8)
    if compress:
        low = np.array(through_h264([Image.fromarray(frame) for frame in low], 20))
    return low / np.float32(255)


def clips(data: Path, people: int) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
    """Return, for each condition, inputs with the truth of their middle frame."""
    folder, random = data / "faces/portraits", np.random.default_rng(0)
    listed = sorted(x for x in read_eyes(folder / "eyes.csv").items() if x[0].startswith("train"))
    made: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in CONDITIONS}
    for file, eyes in listed[:people]:
        for name, (shake, noise, compress) in CONDITIONS.items():
            # Video is softer than a reduced photograph.
            photo, blur = fs.io.read_picture(folder / file).pixels, random.uniform(0, 1)
            sharp = moving(random, ndimage.gaussian_filter(photo, (blur, blur, 0)), eyes, shake)
            made[name].append((recorded(random, sharp, noise, compress), sharp[REACH]))
    return made


def main(data: Path, people: int = 8) -> None:
    """Print the mean and the least gain over the middle frame alone, in dB."""
    for name, pairs in clips(data, people).items():
        builtin, truths = fs.builtin_model(), np.array([truth for _, truth in pairs])
        single = fs.hallucinate_crops(builtin, [frames[REACH] for frames, _ in pairs])
        merged = [fs.hallucinate_frames(builtin, frames)[REACH] for frames, _ in pairs]
        alone, together = (fs.metrics.psnr(np.array(x), truths) for x in (single, merged))
        print(f"| {name} | {np.mean(together - alone):+.2f} | {np.min(together - alone):+.2f} |")


if __name__ == "__main__":
    typer.run(main)
