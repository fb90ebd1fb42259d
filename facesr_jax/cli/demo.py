"""The `demo` command."""

from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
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
    key, degradation = jax.random.key(0), fs.Degradation(scale=4)
    truth = jnp.asarray(test.images)
    low = quantise(degradation(truth))
    results = {name: baselines(degradation, low)[name] for name in ("bicubic", "backprojection")}
    options: dict[str, Any] = {"degradation": degradation, "labels": train.labels}
    with progress_bars() as report:
        models = {}
        for done, name in enumerate(("sparse", "mrf")):
            report("Fitting", done, 2)
            models[name] = fs.fit(key, name, train.images, progress=report, **options)
            results[name] = fs.hallucinate(models[name], low)
    results["built-in"] = fs.hallucinate(fs.builtin_model(), low)
    found = fs.recognize(models["mrf"], low)

    rows = [
        [name, f"{psnr(quantise(x), truth).mean():.2f}", f"{ssim(quantise(x), truth).mean():.4f}"]
        for name, x in results.items()
    ]
    print_table(["Method", "PSNR (dB)", "SSIM"], rows)
    first = np.array(found.identities)[found.scores.argmax(axis=1)] == test.labels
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
