"""Measure the tables of docs/results.md and docs/recognition.md.

python scripts/results.py DATA --models DIR TABLE...

Fitted models are kept in DIR and reused, so empty it after changing the code.
"""

import io
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer
from data_sets import Protocol, fei, orl, orl_strangers, select, split, yale
from PIL import Image
from scipy.ndimage import shift
from scipy.stats import spearmanr

import facesr_jax as fs
from facesr_jax.cli.console import progress_bars
from facesr_jax.evaluation.scoring import baselines
from facesr_jax.metrics import psnr, quantise, ssim

KEY = jax.random.key(0)
CONFIGS = (
    "bicubic",
    "backprojection",
    "huang",
    "yang",
    "sparse",
    "mrf",
    "local",
    "scratch",
    "best",
)
Rows = Iterator[list[Any]]


class Bench:
    """The data folder, and models that are fitted once."""

    def __init__(self, data: Path, models: Path, configs: list[str]) -> None:
        self.data, self.models, self.configs = data, models, configs

    def kept(self, name: str, make: Callable[[], fs.Model]) -> tuple[fs.Model, float, float]:
        """Return a model, the seconds that it took to make, and its size in MB."""
        path = self.models / f"{name}.npz"
        if not path.exists():
            start = time.perf_counter()
            fs.save(jax.block_until_ready(make()), path)
            path.with_suffix(".json").write_text(json.dumps(time.perf_counter() - start), "utf-8")
        seconds = json.loads(path.with_suffix(".json").read_text("utf-8"))
        return fs.load(path), seconds, path.stat().st_size / 1e6

    def fitted(self, name: str, config: str, protocol: Protocol) -> tuple[fs.Model, float, float]:
        """Return a shipped config, fitted on a protocol's training faces."""
        return self.kept(f"{name}-{config}", lambda: fit(config, protocol))


def fit(config: Any, protocol: Protocol) -> fs.Model:
    """Fit a config or a list of stages for a protocol."""
    faces, degradation = protocol.train, protocol.degradation
    with progress_bars() as report:
        return fs.fit(
            KEY, config, faces.images, labels=faces.labels, degradation=degradation, progress=report
        )


def decibels(images: Any, truth: np.ndarray) -> float:
    """Return the mean PSNR of images saved in 8 bits."""
    return float(psnr(quantise(images), truth).mean())


def score(model: fs.Model, protocol: Protocol) -> str:
    """Return PSNR / SSIM on a protocol's test faces."""
    images, truth = quantise(fs.hallucinate(model, protocol.low)), protocol.test.images
    return f"{decibels(images, truth):.2f} / {ssim(images, truth).mean():.4f}"


def config_rows(bench: Bench, name: str, protocol: Protocol) -> Rows:
    """Yield each config's score, fit time and size."""
    for config in bench.configs:
        model, seconds, size = bench.fitted(name, config, protocol)
        yield [config, score(model, protocol), f"{seconds:.0f} s", f"{size:.1f} MB"]


def yale_rows(bench: Bench) -> Rows:
    """Yield mean PSNR and rank-1 accuracy over the seven probes."""
    protocols = yale(bench.data)
    for method in ("nearest", "bilinear"):
        each = [decibels(baselines(p.degradation, p.low)[method], p.test.images) for p in protocols]
        yield [method, f"{np.mean(each):.2f}"]
    for config in bench.configs:
        each, right = [], []
        for protocol in protocols:
            model = fit(config, protocol)
            each.append(decibels(fs.hallucinate(model, protocol.low), protocol.test.images))
            if model.recogniser.voters(model):
                right += list(
                    fs.recognize(model, protocol.low).scores.argmax(axis=1) == np.arange(15)
                )
        yield [config, f"{np.mean(each):.2f}", f"{np.sum(right)} of {len(right)}" if right else "-"]


def ablations(bench: Bench) -> Rows:
    """Yield `mrf` and `sparse` with parts changed, on FEI and on ORL strangers."""
    protocols = {"fei4": fei(bench.data), "orl4": orl_strangers(bench.data)}
    variants: list[tuple[str, dict[str, Any]]] = [
        ("mrf", {}),
        ("mrf", {"iterations": 0}),
        ("mrf", {"iterations": 0, "evidence_sigma": 1e3}),
        ("mrf", {"rule": "sum-product"}),
        ("mrf", {"readout": "map"}),
        ("mrf", {"readout": "map", "iterations": 0}),
        ("sparse", {}),
        ("sparse", {"schedule": "raster", "agreement": 0.3}),
        ("sparse", {"schedule": "raster", "agreement": 1.0}),
    ]
    for config, changes in variants:
        models = {
            name: bench.fitted(name, config, p)[0].replace(**changes)
            for name, p in protocols.items()
        }
        yield [config, changes, *(score(models[name], p) for name, p in protocols.items())]
    stages = fs.load_config("sparse").stages
    for label, kept in (("without NMF", stages[2:]), ("without the Lasso", stages[:3])):
        yield ["sparse", label, *(score(fit(kept, p), p) for p in protocols.values())]


def tuned(bench: Bench) -> Rows:
    """Yield `sparse` on FEI before and after `tune`."""
    protocol = fei(bench.data)
    model, train = bench.fitted("fei4", "sparse", protocol)[0], protocol.train
    after, seconds, _ = bench.kept(
        "fei4-tuned", lambda: fs.tune(KEY, model, train.images, labels=train.labels)
    )
    yield [score(model, protocol), score(after, protocol), f"{seconds:.0f} s"]


def few_faces(bench: Bench) -> Rows:
    """Yield back-projection and `scratch` fitted on ten faces."""
    for name, protocol in (("fei", fei(bench.data)), ("orl", orl_strangers(bench.data))):
        ten = protocol._replace(train=select(protocol.train, np.arange(10**3) < 10))
        yield [
            name,
            *(
                score(bench.fitted(f"{name}-ten", c, ten)[0], ten)
                for c in ("backprojection", "scratch")
            ),
        ]


def unknown(bench: Bench) -> Rows:
    """Yield bicubic's PSNR and each config's gain, fitted for `unknown`, on six kinds of input."""
    protocol = orl_strangers(bench.data)._replace(degradation=fs.Degradation(4, "unknown"))
    models = [bench.fitted("orl-unknown", config, protocol)[0] for config in bench.configs]
    truth, random = protocol.test.images, np.random.default_rng(0)

    def shrunk(method: Image.Resampling) -> list[Image.Image]:
        return [
            Image.fromarray(np.uint8(face * 255 + 0.5)).resize((23, 28), method) for face in truth
        ]

    def as_jpeg(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=75)
        return Image.open(file)

    inputs: dict[str, Any] = {
        m: shrunk(Image.Resampling[m]) for m in ("BICUBIC", "BOX", "LANCZOS", "NEAREST")
    }
    inputs["every fourth pixel"] = truth[:, ::4, ::4] * 255
    inputs["JPEG 75"] = [as_jpeg(image) for image in inputs["BICUBIC"]]
    inputs["noise 5"] = np.array(inputs["BICUBIC"]) + random.normal(0, 5, protocol.low.shape)
    for name, images in inputs.items():
        low = quantise(np.array(images, np.float32) / 255)
        plain = decibels(fs.ops.enlarge(low, 4), truth)
        yield [
            name,
            f"{plain:.2f}",
            *(f"{decibels(fs.hallucinate(m, low), truth) - plain:+.2f}" for m in models),
        ]


def uncertainty(bench: Bench) -> Rows:
    """Yield the mean rank correlation with the true error, of the map and of bicubic's slope.

    The share of errors within 2.3 times the map comes first.
    """
    protocol = fei(bench.data)
    for config in bench.configs:
        explained = fs.explain(bench.fitted("fei4", config, protocol)[0], protocol.low)
        error = np.abs(explained.image.clip(0, 1) - protocol.test.images).reshape(40, -1)
        slope = np.hypot(*np.gradient(np.asarray(explained.images[0]), axis=(1, 2)))
        maps = (np.reshape(x, (40, -1)) for x in (explained.uncertainty, slope))
        yield [
            config,
            f"{np.mean(error < 2.3 * explained.uncertainty.reshape(40, -1)):.1%}",
            *(
                f"{np.mean([spearmanr(a, b)[0] for a, b in zip(x, error, strict=True)]):.3f}"
                for x in maps
            ),
        ]


def holes(bench: Bench) -> Rows:
    """Yield the share of errors within 2.3 times the map, in a mask's holes and outside them."""
    protocol, random = fei(bench.data), np.random.default_rng(0)
    down, across = np.mgrid[0:1:30j, 0:1:25j]
    missing = {
        "A fifth of the pixels": random.random(down.shape) < 0.2,
        "Half of the pixels": random.random(down.shape) < 0.5,
        "The eyes": (abs(down - 0.45) < 0.1) & (abs(across - 0.5) < 0.35),
        "The mouth": (abs(down - 0.76) < 0.11) & (abs(across - 0.5) < 0.25),
        "A corner": (down < 0.3) & (across < 0.3),
    }
    for config in bench.configs:
        model = bench.fitted("fei4", config, protocol)[0]
        for name, hole in missing.items():
            operator = fs.Masked(model.degradation, ~hole)
            explained = fs.explain(model, protocol.low * ~hole, degradation=operator)
            error = np.abs(explained.image.clip(0, 1) - protocol.test.images)
            within, inside = error < 2.3 * explained.uncertainty, hole.repeat(4, 0).repeat(4, 1)
            yield [config, name, *(f"{within[:, x].mean():.0%}" for x in (inside, ~inside))]


def recognition(bench: Bench) -> Rows:
    """Yield rank-1 accuracy beside both baselines, and open-set rates, on ORL."""
    faces, person, shot = orl(bench.data)
    small = fs.io.load_faces(bench.data / "faces/orl", size=(32, 28))
    protocols = {
        "5/5": split(faces, shot <= 5, shot > 5),
        "5/5 at 8x": split(faces, shot <= 5, shot > 5, 8),
        "one photograph": split(faces, shot == 1, shot > 1),
        "ten strangers": split(faces, (shot <= 5) & (person <= 30), (shot > 5) | (person > 30)),
        "5/5 at 32x28": split(small, shot <= 5, shot > 5),
    }

    def row(model: fs.Model, protocol: Protocol) -> list[Any]:
        test = protocol.test
        found = fs.evaluate(model, test.images, labels=test.labels, low=protocol.low).summary()[
            "recognition"
        ]
        others = [rates["rank1"] for rates in found["baselines"].values()]
        rates = [
            found["rank1"],
            *others,
            *(found[n] for n in ("named_correctly", "named_wrongly", "strangers_named")),
        ]
        return ["-" if rate is None else f"{rate:.1%}" for rate in rates]

    for config in bench.configs:
        if config == "best":
            # The votes never see the network, so there is no need to wait for it.
            brief = fs.load_config(config).replace(effort=1e-3)
            yield [config, "5/5", *row(fit(brief, protocols["5/5"]), protocols["5/5"])]
            continue
        for name, protocol in protocols.items():
            yield [config, name, *row(fit(config, protocol), protocol)]
        half, rest = (
            fit(config, split(faces, (shot <= 5) & (person <= 20), shot > 5)),
            select(faces, (shot <= 5) & (person > 20)),
        )
        yield [
            config,
            "5/5, half enrolled",
            *row(fs.enroll(half, rest.images, rest.labels), protocols["5/5"]),
        ]


def other_camera(bench: Bench) -> Rows:
    """Yield what enrolling one FEI person among ORL's does to the other FEI people."""
    faces, person, shot = orl(bench.data)
    studio = fs.io.load_faces(bench.data / "faces/fei/train", size=(112, 92)).images
    low = quantise(fs.Degradation()(studio))
    for people in (5, 40):
        protocol = split(faces, (shot <= 5) & (person <= people), shot > 5)
        model, named, first, own = fit([fs.PatchVoting()], protocol), [], 0, 0
        for row in range(280, 300, 2):
            # Of a person's two photographs, one is enrolled in five framings, and one is a probe.
            moves = ((0, 0), (2, 0), (-2, 0), (0, 2), (0, -2))
            views = np.stack([shift(studio[row], move, mode="nearest") for move in moves]).clip(
                0, 1
            )
            probes = np.concatenate([low[row + 1, None], low[:120:2]])
            found = fs.recognize(fs.enroll(model, views, ["new"] * 5), probes)
            named.append(sum(name is not None for name in found.identity[1:]))
            first, own = (
                first + (found.scores[0].argmax() == people),
                own + (found.identity[0] == "new"),
            )
        yield [people, f"strangers of 60 named: {named}", f"first {first}, named {own} of 10"]


def operators(bench: Bench) -> Rows:
    """Yield models fitted for `area` on ORL strangers, on inputs from other operators."""
    area = fs.Degradation(4, "area")
    protocol = orl_strangers(bench.data)._replace(degradation=area)
    mrf, projection = fit("mrf", protocol), fit([fs.Projection()], protocol)
    truth = protocol.test.images

    def score(model: fs.Model, operator: fs.Operator, *, told: bool = True) -> float:
        low = quantise(operator(truth))
        return decibels(fs.hallucinate(model, low, degradation=operator if told else None), truth)

    streak = fs.Convolution(np.eye(9) / 9)
    holes = fs.Masked(area, np.random.default_rng(0).random((28, 23)) >= 0.2)
    frames = fs.Frames(area, np.array([[0, 0], [2, 0], [0, 2], [2, 2]]))
    for name, before, after in (
        ("streak: not told, told", score(mrf, streak, told=False), score(mrf, streak)),
        ("mrf: whole, a fifth missing", score(mrf, area), score(mrf, holes)),
        ("Projection: one frame, four", score(projection, area), score(projection, frames)),
    ):
        yield [name, f"{before:.2f}", f"{after:.2f}", f"{after - before:+.2f}"]


def celeba(bench: Bench, effort: float) -> Rows:
    """Yield `learned`'s gain over bicubic at 8x, on BT.601 Y, for CelebA and for Helen."""
    folder, config = bench.data / "faces/celeba", fs.load_config("learned").replace(effort=effort)
    files, options = fs.io.FaceFiles.below(folder / "train"), {"degradation": fs.Degradation(8)}
    model, seconds, _ = bench.kept(
        f"celeba-{effort}", lambda: fs.fit(KEY, config, files, **options)
    )
    for name in ("test", "helen"):
        truth = fs.io.load_faces(folder / name, colour=True).images
        scored = fs.evaluate(model, truth, channels="y")
        plain = scored.means("bicubic")["psnr"]
        yield [name, f"{plain:.2f}", f"{scored.psnr - plain:+.2f}", f"{seconds:.0f} s"]


def fusion(bench: Bench) -> Rows:
    """Yield rank 1 from one ORL photograph a person, by patches, by vectors and by both."""
    faces, _, shot = orl(bench.data)
    protocol, vectors = split(faces, shot == 1, shot > 1), fs.Embedding(eye_distance=0.38)
    votes = []
    for matcher in (fs.PatchVoting(), vectors):
        model = fit([fs.Projection(), matcher], protocol)
        votes.append(fs.recognize(model, protocol.low).scores)
    people = np.arange(360) // 9
    yield [f"{np.mean(x.argmax(axis=1) == people):.1%}" for x in (*votes, sum(votes))]


TABLES: dict[str, Callable[[Bench], Rows]] = {
    "fei4": lambda bench: config_rows(bench, "fei4", fei(bench.data)),
    "fei8": lambda bench: config_rows(bench, "fei8", fei(bench.data, 8)),
    "noise": lambda bench: config_rows(bench, "fei-noise", fei(bench.data, noise=5.0)),
    "orl": lambda bench: config_rows(bench, "orl4", orl_strangers(bench.data)),
    "yale": yale_rows,
    "ablations": ablations,
    "tuned": tuned,
    "few": few_faces,
    "unknown": unknown,
    "uncertainty": uncertainty,
    "holes": holes,
    "recognition": recognition,
    "camera": other_camera,
    "operators": operators,
    "fusion": fusion,
    "celeba": lambda bench: celeba(bench, 1.0),
    "celeba-long": lambda bench: celeba(bench, 2.0),
}


def main(
    data: Path,
    tables: Annotated[list[str], typer.Argument(help=", ".join(TABLES))],
    models: Annotated[Path, typer.Option()],
    configs: str = ",".join(CONFIGS),
) -> None:
    """Print the rows of each table."""
    bench = Bench(data, models, configs.split(","))
    for table in tables:
        print(f"\n{table}")
        for row in TABLES[table](bench):
            print("| " + " | ".join(map(str, row)) + " |", flush=True)


if __name__ == "__main__":
    typer.run(main)
