"""An evaluation as a folder of files."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from facesr_jax.evaluation.results import Evaluation
from facesr_jax.evaluation.scoring import baselines
from facesr_jax.io.configs import Config
from facesr_jax.io.files import write_text
from facesr_jax.io.models import fingerprint
from facesr_jax.io.tables import write_csv
from facesr_jax.model import Model
from facesr_jax.pipeline import hallucinate, hallucinate_colour

REPORT_FILES = ("comparison.png", "scores.csv", "protocol.json", "matches.png")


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
        **Config(model.degradation, model.parts[1:]).as_table(),
        "scoring": "Means over 8-bit images; SSIM with an 11x11 Gaussian, sigma 1.5.",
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
    from facesr_jax.evaluation import figures  # Matplotlib takes a second to import.

    if shown:
        truth, low = shown
        plain = baselines(model.degradation, low, colour=truth.ndim == 4)
        columns = {
            "input": low if low.ndim == truth.ndim else plain["nearest"],
            "bicubic": plain["bicubic"],
            "backprojection": plain["backprojection"],
            "model": (hallucinate_colour if truth.ndim == 4 else hallucinate)(model, low),
            "truth": truth,
        }
        figures.write_figure(report / "comparison.png", figures.comparison_sheet(columns))
    else:
        (report / "comparison.png").unlink(missing_ok=True)
    if (found := summary.get("recognition")) and found["known_probes"]:
        ranks = np.arange(1, len(model.identities) + 1)
        lines = {}
        for name, rates in ({"model": found} | found["baselines"]).items():
            lines[name.replace("_", " ")] = ranks, np.take(rates["cmc"], ranks - 1, mode="clip")
        chart = figures.line_chart(lines, "Rank", "Share matched")
        figures.write_figure(report / "matches.png", chart)
    else:
        (report / "matches.png").unlink(missing_ok=True)  # It shows an earlier run.
