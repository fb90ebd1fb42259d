"""Whole configs, beside their arithmetic and their exports."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

import facesr_jax as fs
from benchmarks.timing import CPU_BATCH, DEGRADATION, in_turn, jitted, timed


def multiply_adds(model: fs.Model, low: np.ndarray) -> float:
    """Count one face's arithmetic in a config's main stage, as docs/performance.md explains."""
    place = next(n for n, stage in enumerate(model.stages) if hasattr(stage, "grid"))
    stage: Any = model.stages[place]
    grid = stage.grid(4)
    nodes, width, pixels = grid.count(120) * grid.count(100), len(grid.taps) ** 2, stage.patch**2
    kept = stage.dimensions or width
    if isinstance(stage, fs.SparseCoding):
        notes = fs.explain(model, low).diagnostics[place]
        used, steps = (float(np.mean(notes[name])) for name in ("atoms_used", "steps"))
        print(f"A patch uses {used:.1f} atoms, after {steps:.1f} steps.")
        lasso = stage.atoms * (kept + used) + 3 * steps * used**2
        return nodes * (4 * width * kept + lasso + used * pixels)
    searched = width * kept + 2 * len(model.recogniser.gallery.faces) * (
        2 * stage.radius + 1
    ) ** 2 * (kept + 1)
    if isinstance(stage, fs.PatchMRF):
        k, overlap = stage.candidates, stage.patch * (stage.patch - stage.stride)
        return nodes * (
            searched + k * (kept + pixels) + k**2 * (2 * overlap + 4 * stage.iterations)
        )
    return nodes * (
        searched + stage.group_count(stage.neighbours) * (kept**2 + pixels) + kept**3 / 6
    )


def export_ratios(model: fs.Model, low: np.ndarray) -> str:
    """Return an export's time over that of `jit`, for one face and for 64."""
    program, ratios = fs.export(model), []
    for some in (low[:1], low[:64]):
        repeats = 9 if len(some) == 1 else 2
        calls = jitted(program.call, some), jitted(fs.hallucinate, model, some)
        exported, plain = in_turn(*calls, repeats=repeats)
        ratios.append(exported.seconds / plain.seconds)
    return " | ".join(f"{ratio:.2f}x" for ratio in ratios)


def end_to_end(
    faces: np.ndarray, models: Iterable[tuple[str, fs.Model]], peer: Callable[[], Any] | None
) -> None:
    """Print each config's speed. `peer` solves the Lasso of one face's patches."""
    square = jnp.ones((2048, 2048))
    print(
        "\n| Config | A face, batched | Faces a second | One face | Not prepared | Compiling "
        "| GFLOP/s | Arithmetic | Against it | Export: 1 | 64 | As loaded, over SPAMS |"
    )
    truth = np.resize(faces[::-1, :, ::-1], (CPU_BATCH, 120, 100))
    low = np.asarray(DEGRADATION(truth))
    for config, model in models:
        ready = fs.prepare(model)
        calls = [jitted(fs.hallucinate, x, low) for x in (ready, model)]
        batch, loaded, *theirs = in_turn(*calls, *filter(None, [peer]), repeats=5)
        one, plain = (timed(jitted(fs.hallucinate, x, low[0])) for x in (ready, model))
        # Measured beside each config, since a shared machine's speed drifts.
        rate = (
            2048**3
            / timed(jitted(partial(jnp.matmul, precision="highest"), square, square)).seconds
        )
        each, needed = batch.seconds / len(low), multiply_adds(model, low[:2]) / rate
        print(
            f"| {config} | {1e3 * each:.2f} ms | {1 / each:.0f} | {1e3 * one.seconds:.1f} ms | "
            f"{1e3 * plain.seconds:.0f} ms | "
            f"{batch.compiling:.1f} s | {2 * rate / 1e9:.0f} | {1e3 * needed:.2f} ms | "
            f"{each / needed:.1f}x | {export_ratios(model, low)} | "
            + (f"{theirs[0].seconds * len(low) / loaded.seconds:.2f}x |" if peer else "- |"),
            flush=True,
        )
