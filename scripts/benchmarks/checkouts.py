"""This code beside another checkout of it, each in processes of its own, by turns."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import facesr_jax as fs
from benchmarks.timing import CPU_BATCH, in_turn

# Started as the installed command is.
_COMMAND = """
import pkgutil, tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
pkgutil.resolve_name(project["scripts"]["facesr"])()
"""
_BATCH = """
import sys, time, jax, numpy as np, facesr_jax as fs
from facesr_jax.metrics import psnr, quantise
model, truth = fs.load(sys.argv[1]), np.load(sys.argv[2])
low, run, times = quantise(model.degradation(truth)), jax.jit(fs.hallucinate), []
run.lower(model, low).compile()
while sum(times) < 3:
    start, made = time.perf_counter(), np.asarray(run(model, low))
    times.append(time.perf_counter() - start)
print(np.median(times) / len(low), psnr(quantise(made), truth).mean())
"""


class Checkout(NamedTuple):
    """A tree of source, and the folder where results.py has kept its models."""

    root: Path
    models: Path

    def python(self, code: str, *arguments: Any, cache: Path | None) -> str:
        """Return what some code prints. With no `cache`, it starts with an empty one."""
        with tempfile.TemporaryDirectory() as empty:
            return subprocess.run(
                [sys.executable, "-c", code, *map(str, arguments)],
                cwd=self.root,
                env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or empty)},
                check=True,
                capture_output=True,
                text=True,
            ).stdout


def compare(ours: Checkout, theirs: Checkout, truth: np.ndarray) -> None:
    """Print the times of three configs and two commands, on faces that neither has learned."""
    print("\n| Work | Ours | Theirs | Ratio | PSNR, ours less theirs |")
    with tempfile.TemporaryDirectory() as name:
        folder, both = Path(name), (ours, theirs)
        np.save(faces := folder / "truth.npy", np.resize(truth, (CPU_BATCH, *truth.shape[1:])))
        for config, turns in (("mrf", 2), ("sparse", 3), ("yang", 1)):
            printed = [
                [
                    x.python(_BATCH, x.models / f"fei4-{config}.npz", faces, cache=folder).split()
                    for x in both
                ]
                for _ in range(turns)
            ]
            seconds, scores = np.median(np.array(printed, float), axis=0).T
            _row(f"A face of `{config}`", *seconds, f"{scores[0] - scores[1]:+.4f} dB")

        low = fs.load(ours.models / "fei4-mrf.npz").degradation(truth[0])
        Image.fromarray(np.uint8(255 * low)).save(folder / "low.png")

        def one_face(checkout: Checkout) -> None:
            model = checkout.models / "fei4-mrf.npz"
            options = "--model", model, "--out", folder / "out", "--force"
            checkout.python(_COMMAND, "hallucinate", folder / "low.png", *options, cache=folder)

        times = in_turn(*(partial(one_face, x) for x in both))
        _row("`hallucinate`, one face, cache warm", *(x.seconds for x in times))
        demos = (
            partial(x.python, _COMMAND, "demo", "--out", folder / "demo", cache=None) for x in both
        )
        _row("`demo`, cache empty", *(x.seconds for x in in_turn(*demos, repeats=0)))


def _row(work: str, ours: float, theirs: float, change: str = "") -> None:
    print(
        f"| {work} | {ours:.3g} s | {theirs:.3g} s | {theirs / ours:.2f}x | {change} |", flush=True
    )
