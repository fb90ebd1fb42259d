"""Train the built-in model on the training parts of FairFace, the portraits and London.

python scripts/train_builtin.py DATA/faces --work FOLDER [--start MODEL --seed 1]

A stopped run carries on from FOLDER. With --start, it continues a model on new draws.
"""

import dataclasses
from pathlib import Path
from typing import Any

import camera_damage
import jax
import jax.numpy as jnp
import numpy as np
import typer
from PIL import Image, ImageFilter

import facesr_jax as fs
from facesr_jax.cli.console import progress_bars
from facesr_jax.io.models import BUILT_IN
from facesr_jax.io.tables import read_eyes
from facesr_jax.networks import restorer
from facesr_jax.ops.resizing import resize_matrix
from facesr_jax.photo.alignment import aligned_face, refine_eyes
from facesr_jax.stages.examples import Batch, Examples
from facesr_jax.stages.trainer import Trainer
from facesr_jax.training.supervision import Recorder
from facesr_jax.training.uncertainty import measured

STAGE = fs.LearnedPrior(
    channels=64,
    blocks=6,
    coarse_blocks=6,
    places=False,
    batch=16,
    learning_rate=0.016,
    mirror=False,
    projects=False,
)
SIDE = 112
LONDON_TEST_PEOPLE = 20
BURST_SHARE = 0.28
# How often each set is drawn from, and how much it is reduced to make a sharp truth.
SETS = {"fairface": (0.66, 0.5, 0.6), "portraits": (0.29, 0.41, 1.0), "london": (0.05, 0.25, 0.9)}
# Draws from here on are of people who are held out.
HELD_OUT_DRAWS = 2**24
BICUBIC = resize_matrix(SIDE // 4, SIDE).astype(np.float32)
SEPIA = np.array([1.07, 0.94, 0.76])


@dataclasses.dataclass(frozen=True)
class Draws:
    """Endless damaged crops, each decided by its number."""

    files: dict[str, list[Path]]
    seed: int

    def __call__(self, rows: np.ndarray) -> Examples:
        """Return the truths, inputs and first estimates of some draws."""
        parts = zip(*map(self._one, rows.tolist()), strict=True)
        return Examples(*(np.stack(part, dtype=np.float32) / 255 for part in parts))

    def _one(self, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        is_held_out = row >= HELD_OUT_DRAWS
        random = np.random.default_rng([0 if is_held_out else self.seed, row])
        name = random.choice(list(SETS), p=[share for share, *_ in SETS.values()])
        files, spared = self.files[name], 2 * (len(self.files[name]) // 100)
        files = files[:spared] if is_held_out else files[spared:]
        photo = Image.open(files[random.integers(len(files))]).convert("RGB")
        truth = _toned(random, _crop(random, photo, *SETS[name][1:]))
        if random.random() < BURST_SHARE:
            # Even a good frame of video is softer than a reduced photograph.
            truth = truth.filter(ImageFilter.GaussianBlur(max(random.uniform(-0.4, 1.2), 0)))
            low, estimate = camera_damage.burst(random, truth)
        else:
            low = camera_damage.still(random, truth)
            estimate = BICUBIC @ np.moveaxis(low, -1, 0).astype(np.float32, order="C") @ BICUBIC.T
        return np.moveaxis(np.asarray(truth), -1, 0), np.moveaxis(low, -1, 0), estimate


def _crop(
    random: np.random.Generator, photo: Image.Image, least: float, most: float
) -> Image.Image:
    zoom = random.choice([least, most, random.uniform(least, most)], p=[0.2, 0.1, 0.7])
    zoom = random.choice([zoom, least if most < 0.7 else most])
    if zoom < 0.65 and random.random() < 0.12:
        # Turning blurs, so it is done only where a reduction follows.
        wide = Image.fromarray(np.pad(photo, ((99, 99), (99, 99), (0, 0)), mode="reflect"))
        turn, middle = np.exp(1j * random.uniform(-0.8, 0.8)), complex(*photo.size) / 2
        corner = 99 + 99j + middle - turn * middle
        mapping = turn.real, -turn.imag, corner.real, turn.imag, turn.real, corner.imag
        photo = wide.transform(
            photo.size, Image.Transform.AFFINE, mapping, Image.Resampling.BICUBIC
        )
    size = round(photo.width * zoom), round(photo.height * zoom)
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))
    # The spare pixels vary where the input's grid falls, even in a picture of just this size.
    spare = [(max(SIDE + 3 - n, 0),) * 2 for n in pixels.shape[:2]]
    pixels = np.pad(pixels, [*spare, (0, 0)], mode="reflect")
    top, left = (round(random.beta(1.6, 1.6) * (n - SIDE)) for n in pixels.shape[:2])
    pixels = pixels[top : top + SIDE, left : left + SIDE][:, :: random.choice([1, -1])]
    return Image.fromarray(np.rot90(pixels, random.choice(4, p=[0.93, 0.03, 0.01, 0.03])))


def _toned(random: np.random.Generator, truth: Image.Image) -> Image.Image:
    levels = np.tile(np.arange(256) / 255, (3, 1))
    if (chance := random.random()) < 0.09:
        truth = truth.convert("L").convert("RGB")
        levels *= SEPIA[:, None] ** random.uniform(0.3, 1.3) if chance < 0.02 else 1
    if random.random() < 0.4:
        levels = np.exp(random.normal(-0.05, 0.1)) * levels ** np.exp(random.normal(0, 0.2))
    return truth.point((255 * levels).round().clip(0, 255).astype(np.uint8).ravel().tolist())


def london_photographs(folder: Path) -> dict[Path, np.ndarray]:
    """Return the neutral photograph of each training person, with their eyes."""
    listed = sorted(read_eyes(folder / "eyes.csv").items())[:-LONDON_TEST_PEOPLE]
    return {folder / name: eyes for name, eyes in listed}


def mean_face(photographs: dict[Path, np.ndarray]) -> jax.Array:
    """Return the template that faces are aligned to."""
    faces = []
    for path, eyes in photographs.items():
        faces.append(twin := aligned_face(fs.io.read_picture(path).grey, eyes, (120, 100)))
        # Only neutral photographs have listed eyes, so the other is registered to its twin.
        smiling = fs.io.read_picture(path.with_name("smiling.jpg")).grey
        for _ in range(3):
            eyes = refine_eyes(smiling, eyes, twin)
        faces.append(aligned_face(smiling, eyes, (120, 100)))
    mean = np.mean(faces, axis=0)
    return jnp.asarray((mean + mean[:, ::-1]) / 2)


def main(
    faces: Path,
    work: Path = Path("builtin-run"),
    out: Path = BUILT_IN,
    steps: int = 5400,
    start: Path | None = None,
    seed: int = 0,
) -> None:
    """Train one blind network, in colour, on stills and on merged frames."""
    key, london = jax.random.key(seed), london_photographs(faces / "london")
    files = {name: sorted((faces / name / "train").glob("*.jpg")) for name in SETS}
    files["london"] = [x for path in london for x in (path, path.with_name("smiling.jpg"))]
    draws, operator = Draws(files, seed), fs.Degradation(kind="unknown")
    fresh = restorer.initial_weights(key, scale=4, planes=3, places=False, **STAGE.sizes)

    def loss(weights: Any, _: None, batch: Batch) -> jax.Array:
        truth, low, estimate = batch.examples
        return STAGE.loss(weights, operator, low, estimate, truth)

    def judge(weights: Any, _: None, batch: Batch) -> tuple[jax.Array, jax.Array]:
        truth, low, estimate = batch.examples
        made = STAGE.apply(weights, operator, low, estimate)[0].clip(0, 1)
        return (jnp.mean((made - truth) ** 2, axis=(1, 2, 3)),) * 2

    work.mkdir(parents=True, exist_ok=True)
    with progress_bars() as report:
        weights = Trainer(loss, judge, None, STAGE.optimiser(steps, is_warm=bool(start))).run(
            key,
            fs.load(start).arrays[0] if start else fresh,
            draws,
            (np.arange(HELD_OUT_DRAWS // 8), HELD_OUT_DRAWS + np.arange(96)),
            steps=steps,
            batch_size=STAGE.batch,
            supervisor=Recorder([seed], work / "log.jsonl", work / "checkpoint.npz", resume=True),
            progress=lambda done, total: report("Training", done, total),
        )
    blank = fs.fit(key, "bicubic", np.zeros((1, SIDE, SIDE)), degradation=operator)
    parts = {"stages": (STAGE,), "arrays": (weights,), "mean_face": mean_face(london)}
    model = dataclasses.replace(blank, shape=None, colour=True, **parts)
    fs.save(measured(key, model, draws(HELD_OUT_DRAWS + np.arange(128)), None), out)


if __name__ == "__main__":
    typer.run(main)
