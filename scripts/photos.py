"""Measure `restore` on the London set's test people, as docs/photos.md reports it.

python scripts/photos.py DATA
"""

import io
from pathlib import Path

import numpy as np
import typer
from PIL import Image
from train_builtin import TEST_PEOPLE

import facesr_jax as fs
from facesr_jax.io.tables import read_eyes
from facesr_jax.photo.alignment import WIDTH_IN_EYE_DISTANCES, eye_distance


def face_psnr(image: np.ndarray, truth: Image.Image, eyes: np.ndarray, width: int) -> float:
    """Return luma PSNR in a box one face wide, from 0.35 widths above the eyes to 0.75 below."""
    box = tuple(
        np.round(np.tile(eyes.mean(axis=0), 2) + width * np.array([-0.5, -0.35, 0.5, 0.75]))
    )
    saved = Image.fromarray(np.uint8(image.clip(0, 1) * 255 + 0.5))
    made, wanted = (np.asarray(x.crop(box).convert("L"), float) for x in (saved, truth))
    return float(10 * np.log10(255**2 / np.mean((made - wanted) ** 2)))


def main(data: Path, model: Path | None = None, training_people: bool = False) -> None:
    """Print the gain over bicubic for each face width, for clean inputs and for JPEG."""
    london = data / "faces/london"
    people = sorted(read_eyes(london / "eyes.csv").items())
    people = people[:TEST_PEOPLE] if training_people else people[-TEST_PEOPLE:]
    chosen = fs.load(model) if model else fs.builtin_model()
    detector = fs.photo.Detector(data / "models/face_detection_yunet_2023mar.onnx")
    for width in (48, 64, 96, 128):
        scores, found = np.zeros((len(people), 2, 2)), np.zeros(2, int)
        for row, (name, eyes) in enumerate(people):
            with Image.open(london / name) as photo:
                side = 4 * round(
                    photo.width * width / (WIDTH_IN_EYE_DISTANCES * eye_distance(eyes)) / 4
                )
                truth, moved = (
                    photo.resize((side, side), Image.Resampling.BICUBIC),
                    eyes * side / photo.width,
                )
            small = truth.resize((side // 4, side // 4), Image.Resampling.BICUBIC)
            small.save(file := io.BytesIO(), "JPEG", quality=75)
            for column, image in enumerate((small, Image.open(file))):
                picture = fs.io.Picture(np.asarray(image, np.float32) / 255)
                faces = detector(picture)
                found[column] += len(faces)
                results = (
                    picture.resized((side, side)),
                    fs.photo.restore(chosen, picture, faces).picture,
                )
                scores[row, column] = [face_psnr(x.pixels, truth, moved, width) for x in results]
        cells = [
            f"{plain:.2f} | {ours - plain:+.2f} | {n}"
            for (plain, ours), n in zip(scores.mean(axis=0), found, strict=True)
        ]
        print(f"| {width // 4} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
