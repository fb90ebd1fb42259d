"""The `demo` command."""

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from typer import Option

import facesr_jax as fs
from facesr_jax.cli.console import print_table, progress_bars, say
from facesr_jax.evaluation.scoring import baselines
from facesr_jax.jobs.outputs import check_output_folder, protect
from facesr_jax.metrics import psnr, quantise, ssim

_SHOWN = 6


def demo(
    out: Annotated[Path, Option(help="The folder for the two pictures.")] = Path("facesr-demo"),
) -> None:
    """Fit both papers' methods to the embedded faces, and try them on held-out ones."""
    from facesr_jax.evaluation import figures  # Matplotlib takes a second to import.

    sheet_file, chart_file = out / "comparison.png", out / "votes.png"
    check_output_folder(out)
    protect([sheet_file, chart_file], [], replace=True)
    train, test = fs.io.embedded_faces()
    assert test.labels is not None
    say("Faces: Olivetti Research Laboratory / AT&T Laboratories Cambridge.")
    say(f"Fitting on {len(train.images)} of them, then testing on {len(test.images)} others.")
    degradation = fs.Degradation(scale=4)
    low = np.asarray(quantise(degradation(test.images)))
    results, found = _results(train, degradation, low)

    scores = {name: _scores(images, test.images) for name, images in results.items()}
    rows = [[name, f"{x:.2f}", f"{y:.4f}"] for name, (x, y) in scores.items()]
    print_table(["Method", "PSNR (dB)", "SSIM"], rows)
    first = np.array(found.identities)[np.argmax(found.scores, axis=1)] == test.labels
    named = np.array(found.identity) == test.labels
    print(
        f"\nOf {len(first)} inputs, mrf ranks the right person first in {first.sum()} "
        f"and names them in {named.sum()}."
    )

    shown = np.linspace(0, len(low) - 1, _SHOWN).astype(int)
    columns: dict[str, Any] = {"input": low, **results, "truth": test.images}
    sheet = figures.comparison_sheet({name: images[shown] for name, images in columns.items()})
    chart = figures.vote_charts(
        np.asarray(found.scores)[shown], found.identities, [test.labels[i] for i in shown]
    )
    figures.write_figure(sheet_file, sheet)
    figures.write_figure(chart_file, chart)
    say(f"Wrote {sheet_file} and {chart_file}.")


def _results(
    train: fs.io.Faces, degradation: fs.Operator, low: np.ndarray
) -> tuple[dict[str, np.ndarray], fs.Recognition]:
    """Return each method's faces, and whom `mrf` recognises."""
    has_ended = threading.Event()

    def fitted(config: str) -> fs.Model:
        def progress(task: str, done: int, total: int) -> None:
            if has_ended.is_set():
                raise CancelledError
            report(task, done, total)

        options: dict[str, Any] = {"degradation": degradation, "labels": train.labels}
        key = jax.random.key(0)
        return fs.fit(key, config, train.images, uncertainty=False, progress=progress, **options)

    # Most of the time goes to compiling, which leaves cores idle, so the two fits run side by side.
    with progress_bars() as report, ThreadPoolExecutor(1) as pool:
        try:
            sparse = pool.submit(lambda: fs.hallucinate(fitted("sparse"), low))
            mrf = fitted("mrf")
            made, found = fs.hallucinate(mrf, low), fs.recognize(mrf, low)
            plain, built_in = baselines(degradation, low), fs.hallucinate(fs.builtin_model(), low)
            results = {name: plain[name] for name in ("bicubic", "backprojection")}
            results |= {"sparse": sparse.result(), "mrf": made, "built-in": built_in}
        finally:
            has_ended.set()
    return {name: np.asarray(x) for name, x in results.items()}, jax.device_get(found)


@jax.jit
def _scores(images: jax.Array, truth: jax.Array) -> tuple[jax.Array, jax.Array]:
    return psnr(quantise(images), truth).mean(), ssim(quantise(images), truth).mean()
