"""Draw the README's picture: `restore` on NASA's public-domain portrait of Eileen Collins.

python scripts/readme_picture.py --detector YUNET.onnx
"""

from pathlib import Path

import numpy as np
import typer
from skimage import data

import facesr_jax as fs
from facesr_jax.evaluation import figures
from facesr_jax.metrics import quantise

HEAD = np.s_[16:240, 116:340]


def main(detector: Path | None = None, out: Path = Path("docs/restore.png")) -> None:
    """Shrink the photograph four times, restore it, and show the head."""
    original = fs.io.Picture(data.astronaut() / np.float32(255))
    small = fs.io.Picture(np.asarray(quantise(original.resized((128, 128)).pixels)))
    restored = fs.photo.restore(fs.builtin_model(), small, fs.photo.Detector(detector)(small))
    columns = {
        "input": small.pixels.repeat(4, axis=0).repeat(4, axis=1),
        "bicubic": small.resized(original.shape).pixels,
        "facesr restore": restored.picture.pixels,
        "original": original.pixels,
    }
    sheet = figures.comparison_sheet({name: [x[HEAD]] for name, x in columns.items()}, inches=2.1)
    figures.write_figure(out, sheet)


if __name__ == "__main__":
    typer.run(main)
