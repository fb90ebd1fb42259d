"""Draw the README's picture: `restore` on NASA's public-domain portrait of Eileen Collins.

python scripts/readme_picture.py --detector YUNET.onnx
"""

from pathlib import Path

import jax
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
    model, faces = fs.builtin_model(), fs.photo.Detector(detector)(small)
    estimate, restored = (fs.photo.restore(model, small, faces, x).picture.pixels for x in (0, 1))
    first, second = np.asarray(fs.sample(jax.random.key(0), model, small.pixels, 2))
    columns = {
        "input": small.pixels.repeat(4, axis=0).repeat(4, axis=1),
        "estimate": estimate,
        "facesr restore": restored,
        "a full draw": first,
        "another": second,
        "original": original.pixels,
    }
    sheet = figures.comparison_sheet({name: [x[HEAD]] for name, x in columns.items()}, inches=2.1)
    figures.write_figure(out, sheet)


if __name__ == "__main__":
    typer.run(main)
