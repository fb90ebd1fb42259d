"""Measure `restore` on portraits, as docs/photos.md reports it.

python scripts/photos.py DATA damage large [--part train]
python scripts/photos.py DATA identity --work FOLDER    # truth/, low/ and out/ of the wild protocol
python scripts/photos.py DATA speed
"""

import io
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import typer
from PIL import Image, ImageFilter
from scipy import ndimage

import facesr_jax as fs
from facesr_jax.io.tables import read_eyes
from facesr_jax.metrics import quantise
from facesr_jax.photo.alignment import face_width
from facesr_jax.recognition.embedding import chips_at, unit_vectors

Damage = Callable[[Image.Image], Image.Image]
Kernel = Image.Resampling


def reduced(image: Image.Image, kernel: Kernel = Kernel.BICUBIC, by: float = 4) -> Image.Image:
    """Return an image at a fraction of its size."""
    return image.resize((round(image.width / by), round(image.height / by)), kernel)


def saved(image: Image.Image, kind: str, quality: int) -> Image.Image:
    """Return an image as it comes back from a file."""
    image.save(file := io.BytesIO(), kind, quality=quality)
    return Image.open(file)


def streaked(image: Image.Image) -> Image.Image:
    """Return an image smeared over nine pixels along a diagonal."""
    return Image.fromarray(ndimage.convolve(image, np.eye(9)[..., None] / 9))


DAMAGE: dict[str, Damage] = {
    "WebP at quality 60": lambda x: saved(reduced(x), "WEBP", 60),
    "Nearest-neighbour reduction": lambda x: reduced(x, Kernel.NEAREST),
    "A diagonal streak of 9 pixels": lambda x: reduced(streaked(x)),
    "JPEG at 80, then at 65": lambda x: saved(saved(reduced(x), "JPEG", 80), "JPEG", 65),
    "Grey": reduced,
}
LARGE: dict[str, Damage] = {
    "Blurred, sigma 2": lambda x: x.filter(ImageFilter.GaussianBlur(2)),
    "Blurred, sigma 4, then JPEG at 85": lambda x: saved(
        x.filter(ImageFilter.GaussianBlur(4)), "JPEG", 85
    ),
    "Reduced 5 times and enlarged again": lambda x: reduced(x, by=5).resize(x.size, Kernel.BICUBIC),
    "Pixelated, blocks of 6.5": lambda x: reduced(x, Kernel.BOX, 6.5).resize(
        x.size, Kernel.NEAREST
    ),
}


def gains(data: Path, part: str, count: int, kinds: dict[str, Damage]) -> None:
    """Print the mean and the least gain over bicubic, in a box one face wide."""
    folder = data / "faces/portraits"
    listed = sorted(x for x in read_eyes(folder / "eyes.csv").items() if x[0].startswith(part))
    detector = fs.photo.Detector(data / "models/face_detection_yunet_2023mar.onnx")
    for name, damage in kinds.items():
        each = []
        for file, eyes in listed[:count]:
            truth = Image.open(folder / file).convert("L" if name == "Grey" else "RGB")
            low = fs.io.Picture(np.asarray(damage(truth)) / np.float32(255))
            scale, width = truth.width // low.shape[1], face_width(eyes)
            made = fs.photo.restore(fs.builtin_model(), low, detector(low), 0, scale=scale).picture
            corners = eyes.mean(axis=0) + width * np.array([[-0.5, -0.35], [0.5, 0.75]])
            box = tuple(slice(*ends) for ends in corners.round().clip(0).astype(int).T[::-1])
            before, after = (
                np.mean((np.asarray(quantise(x.pixels)) - np.asarray(truth) / 255)[box] ** 2)
                for x in (low.resized(made.shape), made)
            )
            each.append(10 * np.log10(before / after))
        print(f"| {name} | {np.mean(each):+.2f} | {np.min(each):+.2f} |", flush=True)


def identity(work: Path) -> None:
    """Print, for each condition, the mean distance to the truth's vector: bicubic's, and ours."""
    network, embed = (
        fs.identity_network(),
        jax.jit(lambda f, x: unit_vectors(f, chips_at(x, 0, 0, x.shape[1]))),
    )
    names = [path.name for path in sorted((work / "truth").iterdir())][::7]
    size = Image.open(work / "truth" / names[0]).size

    def vectors(folder: Path) -> np.ndarray:
        images = np.stack([Image.open(folder / x).resize(size, Kernel.BICUBIC) for x in names])
        return np.vstack([embed(network, x / np.float32(255)) for x in np.array_split(images, 10)])

    truth = vectors(work / "truth")
    for condition in sorted(path.name for path in (work / "low").iterdir()):
        apart = (
            np.linalg.norm(vectors(work / x / condition) - truth, axis=1) for x in ("low", "out")
        )
        print(condition, *(f"{x.mean():.3f}" for x in apart))


def speed() -> None:
    """Print the network's time on one tile, over that of its arithmetic in one large product."""

    def seconds(work: Callable[[], object]) -> float:
        times = []
        for _ in range(4):
            start = time.perf_counter()
            jax.block_until_ready(work())
            times.append(time.perf_counter() - start)
        return float(np.median(times[1:]))

    model, matrix = fs.builtin_model(), jax.numpy.ones((2048, 2048))
    tile = np.random.default_rng(0).random((256, 256, 3), np.float32)
    rate = 2 * len(matrix) ** 3 / seconds(lambda: matrix @ matrix)
    each = seconds(lambda: fs.hallucinate_crops(model, [tile])) / 256**2
    # Each weight is a product and a sum for each pixel. Coarse blocks see a quarter of them.
    coarse = [x for name, x in model.arrays[0].items() if name.startswith(("coarse", "down", "up"))]
    weights = sum(x.size for x in model.arrays[0].values()) - 0.75 * sum(x.size for x in coarse)
    ratio = each * rate / (2 * weights)
    print(
        f"{1e6 * each:.1f} µs a pixel; {ratio:.2f} times its arithmetic at {rate / 1e9:.0f} GFLOP/s"
    )


def main(
    data: Path, tables: list[str], part: str = "test", count: int = 100, work: Path = Path()
) -> None:
    """Print some of the tables damage, large, identity and speed."""
    known: dict[str, Callable[[], None]] = {
        "damage": lambda: gains(data, part, count, DAMAGE),
        "large": lambda: gains(data, part, min(count, 5), LARGE),
        "identity": lambda: identity(work),
        "speed": speed,
    }
    for table in tables:
        known[table]()


if __name__ == "__main__":
    typer.run(main)
