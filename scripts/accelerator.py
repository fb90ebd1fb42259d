"""Check the accelerators' program on a CPU, and estimate its speed on an H100.

JAX_PLATFORMS=cpu python scripts/accelerator.py DATA --models DIR [--only mrf,huang]

It needs DATA/gpu_estimate.py and what that asks for. Models are those of results.py's `fei4`.
"""

import importlib
import math
import sys
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import jax
import numpy as np
import typer
from benchmarks.timing import accelerator_batch
from data_sets import fei
from results import Bench, decibels

import facesr_jax as fs
from facesr_jax.kernels import targeting, working_sets

# How many test faces are run here.
SAMPLES = {"builtin": 40, "mrf": 40, "local": 40, "sparse": 40, "huang": 17, "yang": 8}


def run_as_accelerator(
    model: fs.Model, low: np.ndarray, batch: int
) -> tuple[np.ndarray, list[int]]:
    """Return the results, and the mean trips of each loop whose length depends on the data.

    The Lasso's pieces shrink with the batch, so that a sample takes as many trips as all would.
    """
    loops: list[list[int]] = []
    plain = jax.lax.while_loop

    def counted(goes_on: Any, step: Any, start: Any) -> Any:
        loops.append(trips := [])
        end, count = plain(lambda x: goes_on(x[0]), lambda x: (step(x[0]), x[1] + 1), (start, 0))
        jax.debug.callback(trips.append, count)
        return end

    least = working_sets._LEAST_ACCELERATOR_FLOATS * len(low) // batch
    with (
        targeting(["cuda"]),
        mock.patch.object(working_sets, "_LEAST_ACCELERATOR_FLOATS", least),
        mock.patch("jax.lax.while_loop", counted),
    ):
        made = np.asarray(fs.hallucinate(model, low))
    jax.effects_barrier()
    jax.clear_caches()
    return made, [math.ceil(np.mean(trips)) for trips in loops if trips]


def estimated(estimator: Any, model: fs.Model, low: np.ndarray, trips: list[int]) -> Any:
    """Return the estimate, with each loop of unknown length at its own trips, in running order."""
    remaining = iter(trips)

    class Counted(estimator.Estimate):
        assumed_trips = property(lambda _: next(remaining), lambda *_: None)

    with mock.patch.object(estimator, "Estimate", Counted):
        found = estimator.estimate(fs.hallucinate, model, low)
    if next(remaining, None) is not None:
        raise ValueError("the program for the card has fewer loops than the one that ran")
    return found


def main(
    data: Path, models: Annotated[Path, typer.Option()], only: str = ",".join(SAMPLES)
) -> None:
    """Print each config's change in PSNR and its counts, which are facts, and then the estimate."""
    sys.path.append(str(data))
    estimator, protocol = importlib.import_module("gpu_estimate"), fei(data)
    bench = Bench(data, models, [])
    print("| Config | Batch | dB | Trips | Kernels | Waits | GB | Estimated faces a second |")
    for name in only.split(","):
        model = fs.builtin_model() if name == "builtin" else bench.fitted("fei4", name, protocol)[0]
        batch, sample = accelerator_batch(name), SAMPLES[name]
        low, truth = protocol.low[:sample], protocol.test.images[:sample]
        made, trips = run_as_accelerator(model, low, batch)
        change = decibels(made, truth) - decibels(fs.hallucinate(model, low), truth)
        whole = np.zeros((batch, *low.shape[1:]), np.float32)
        found = estimated(estimator, model, whole, trips)
        print(
            f"| {name} | {batch} | {change:+.4f} | {trips} | {found.kernels} | {found.host_waits} "
            f"| {found.bytes / 1e9:.0f} | {batch / found.seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
