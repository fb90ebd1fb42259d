"""How an evaluation is shown: as tables, and as a folder of files."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from facesr_jax import evaluation
from facesr_jax.cli.console import print_table
from facesr_jax.devices import across_devices
from facesr_jax.evaluation import Evaluation
from facesr_jax.io.configs import Config
from facesr_jax.io.files import write_text
from facesr_jax.io.models import fingerprint
from facesr_jax.io.tables import write_csv
from facesr_jax.model import Model
from facesr_jax.pipeline import hallucinate

REPORT_FILES = ("comparison.png", "scores.csv", "protocol.json", "matches.png")


def print_summary(summary: dict[str, Any]) -> None:
    """Print the model beside the baselines, for pictures and then for recognition."""
    rows = [
        [method, f"{means['psnr']:.2f}", f"{means['ssim']:.4f}", f"{means['rmse']:.2f}"]
        for method, means in (summary["baselines"] | {"model": summary}).items()
    ]

    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    print_table([f"Method ({summary['images']} images)", "PSNR (dB)", "SSIM", "RMSE"], rows)
    if found := summary.get("recognition"):
        print()
        print_table(
            [f"Matcher ({found['known_probes']} known probes)", "Rank 1", "Rank 5"],
            [
                [name.replace("_", " "), percent(rates["rank1"]), percent(rates["rank5"])]
                for name, rates in (found["baselines"] | {"model": found}).items()
            ],
        )
        print(
            f"\nAt the model's threshold, {percent(found['named_correctly'])} of known probes are "
            f"named correctly and {percent(found['named_wrongly'])} wrongly."
        )
        if found["strangers"]:
            print(
                f"Of {found['strangers']} strangers' probes, "
                f"{percent(found['strangers_named'])} are named."
            )


def write_report(
    folder: Path,
    model: Model,
    result: Evaluation,
    files: list[tuple[str, str]],
    inputs: dict[str, Any],
    shown: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Write the protocol, each (file, label)'s scores, and pictures of the (truth, low) shown."""
    summary = result.summary()
    protocol = inputs | {
        "model": fingerprint(model),
        **Config(model.degradation, model.stages).as_table(),
        "scoring": "Means over whole 8-bit grey images; SSIM with an 11x11 Gaussian, sigma 1.5.",
        "results": summary,
    }
    write_text(folder / "protocol.json", json.dumps(protocol, indent=2) + "\n")
    texts = dict(zip(("file", "label"), zip(*files, strict=True), strict=True))
    scores = {name.removeprefix("model_"): x.tolist() for name, x in result.columns.items()}
    write_csv(folder / "scores.csv", texts | scores)
    _draw(folder, model, shown, summary)


def _draw(
    report: Path, model: Model, shown: tuple[np.ndarray, np.ndarray] | None, summary: dict[str, Any]
) -> None:
    from facesr_jax.io import figures  # Matplotlib takes a second to import.

    if shown:
        truth, low = shown
        plain = evaluation.baselines(model.degradation, low)
        columns = {
            "input": low,
            "bicubic": plain["bicubic"],
            "backprojection": plain["backprojection"],
        }
        columns |= {"model": across_devices(hallucinate, model, low), "truth": truth}
        figures.write_figure(report / "comparison.png", figures.comparison_sheet(columns))
    if (found := summary.get("recognition")) and found["known_probes"]:
        ranks = np.arange(1, len(model.identities) + 1)
        lines = {
            name.replace("_", " "): (
                ranks,
                np.pad(rates["cmc"], (0, len(ranks) - len(rates["cmc"])), "edge"),
            )
            for name, rates in ({"model": found} | found["baselines"]).items()
        }
        figures.write_figure(
            report / "matches.png", figures.line_chart(lines, "Rank", "Share matched")
        )
