"""Whole configs on a GPU or a TPU, and how far their pictures are from the CPU's."""

from collections.abc import Iterable

import jax
import numpy as np

import facesr_jax as fs
from benchmarks.timing import DEGRADATION, accelerator_batch, jitted, timed
from facesr_jax.metrics import psnr

_COMPARED = 8


def throughput(faces: np.ndarray, models: Iterable[tuple[str, fs.Model]]) -> None:
    """Print each config's speed, on the training faces in a mirror."""
    print("\n| Config | Batch | Faces a second | One face | Compiling | PSNR against the CPU's |")
    for config, model in models:
        truth = np.resize(faces[:, :, ::-1], (accelerator_batch(config), 120, 100))
        low, ready = np.asarray(DEGRADATION(truth)), fs.prepare(model)
        batch, one = (timed(jitted(fs.hallucinate, ready, x), repeats=3) for x in (low, low[0]))
        on_cpu = fs.hallucinate(*jax.device_put((model, low[:_COMPARED]), jax.devices("cpu")[0]))
        ours, theirs = (
            psnr(np.asarray(x)[:_COMPARED], truth[:_COMPARED]).mean()
            for x in (batch.result, on_cpu)
        )
        print(
            f"| {config} | {len(low)} | {len(low) / batch.seconds:.0f} | "
            f"{1e3 * one.seconds:.1f} ms | {batch.compiling:.0f} s | {ours - theirs:+.4f} dB |",
            flush=True,
        )
