"""Measure the line-up of docs/recognition.md: tiny news photographs against 50 enrolled people.

python scripts/line_up.py DATA
"""

from pathlib import Path

import numpy as np
import typer
from PIL import Image

import facesr_jax as fs


def central(model: fs.Model, detector: fs.photo.Detector, path: Path, side: int) -> tuple[str, str]:
    """Return the best candidate for the face nearest the centre, and its name; empty for none."""
    small = Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
    seen = fs.photo.recognize(model, fs.io.Picture(np.asarray(small) / np.float32(255)), detector)
    if not seen:
        return "", ""
    best = min(seen, key=lambda x: np.hypot(*x.face.box[:2] + x.face.box[2:] / 2 - side / 2))
    return model.identities[best.scores.argmax()], best.identity or ""


def main(data: Path) -> None:
    """Print, for each size, the shares ranked first, named and named wrongly, and of strangers."""
    lfw = data / "faces/lfw"
    detector = fs.photo.Detector(data / "models/face_detection_yunet_2023mar.onnx")
    model = fs.photo.enroll(fs.empty_roster(), lfw / "gallery", detector=detector, notify=print)
    probes, strangers = (sorted((lfw / name).rglob("*.jpg")) for name in ("probes", "strangers"))
    truth = np.array([path.parent.name for path in probes])
    for side in (64, 40, 32):
        first, named = np.array([central(model, detector, path, side) for path in probes]).T
        others = [bool(central(model, detector, path, side)[1]) for path in strangers]
        shares = (
            first == truth,
            named == truth,
            (named != truth) & (named != ""),
            others,
            first == "",
        )
        print(f"| {side} | {' | '.join(f'{np.mean(x):.1%}' for x in shares)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
