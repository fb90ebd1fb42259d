"""How near different FairFace people come to each other in the embedding.

python scripts/confusions.py DATA limits   # on training people: the identity network's pair limits
python scripts/confusions.py DATA groups   # on test people: each group's share of confused pairs
"""

import csv
from pathlib import Path
from typing import Literal

import numpy as np
import typer

import facesr_jax as fs
from facesr_jax.photo.people import portraits

CHILDREN = ("0-2", "3-9", "10-19")


def pairs(data: Path, rows: list[dict[str, str]]) -> tuple[np.ndarray, list[dict[str, str]]]:
    """Return the squared distances [widths, probes, enrolled], and the rows with a face found."""
    model, found, frames = fs.empty_roster(), [], []
    detector = fs.photo.Detector(data / "models/face_detection_yunet_2023mar.onnx")
    for row in rows:
        picture = fs.io.read_picture(data / "faces/fairface" / row["file"]).resized((128, 128))
        if faces := detector.find(picture):
            largest = max(faces, key=lambda face: face.box[2])
            frames.append(portraits(model, picture.shown, [largest])[0].sharp)
            found.append(row)
    vectors = model.recogniser.profiles_of(model, frames).swapaxes(0, 1)
    templates = (vectors + vectors[0]) / 2
    lengths = np.sum(vectors**2, axis=-1)[..., None] + np.sum(templates**2, axis=-1)[:, None]
    return lengths - 2 * vectors @ templates.swapaxes(1, 2), found


def alike(rows: list[dict[str, str]], *columns: str) -> np.ndarray:
    """Return which pairs of different people have the same labels in some columns."""
    keys = np.array([" ".join(row[column] for column in columns) for row in rows])
    return (keys[:, None] == keys) & ~np.eye(len(rows), dtype=bool)


def main(data: Path, table: Literal["limits", "groups"], people: int = 700) -> None:
    """Print a table. Its columns are faces that are sharp, and 28, 19, 14 and 10 pixels wide."""
    rows = list(
        csv.DictReader((data / "faces/fairface/labels.csv").read_text("utf-8").splitlines())
    )
    part = "train/" if table == "limits" else "test/"
    rows = [row for row in rows if row["file"].startswith(part)]
    if table == "limits":
        rows = [row for row in rows if row["age"] not in CHILDREN]
    distances, rows = pairs(data, np.random.default_rng(0).permutation(rows)[:people].tolist())
    if table == "limits":
        same = distances[:, alike(rows, "race", "gender")]
        print(np.quantile(same, [0.1, 0.001], axis=1).round(3).tolist(), same.shape)
        return
    limits = fs.identity_network().pair_limits(0.05 / 50)
    is_confused, same = distances < limits[:, None, None], alike(rows, "race", "gender")
    is_adult = np.array([row["age"] not in CHILDREN for row in rows])
    races = np.array([row["race"] for row in rows])
    groups = {race: (races == race) & is_adult for race in sorted(set(races))}
    for name, members in (groups | {"All adults": is_adult, "Under 20": ~is_adult}).items():
        chosen = same & members & members[:, None]
        rates = " | ".join(f"{rate:.2%}" for rate in is_confused[:, chosen].mean(axis=1))
        print(f"| {name.replace('_', ' ')} | {chosen.sum()} | {rates} |")


if __name__ == "__main__":
    typer.run(main)
