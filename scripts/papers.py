"""Reproduce both papers' experiments.

python scripts/papers.py DATA --out DIR

Huang's run on Yale and Yang et al.'s on FEI. The pictures show those faces: don't publish them.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from data_sets import Protocol, fei, select, yale
from results import fit

import facesr_jax as fs
from facesr_jax.evaluation import figures
from facesr_jax.evaluation.scoring import baselines
from facesr_jax.metrics import quantise, rmse

PHOTOGRAPHS_EACH = (1, 2, 4, 7, 10)


def mean_error(images: np.ndarray, protocol: Protocol) -> float:
    """Return the mean RMS error, in grey levels, of images saved in 8 bits."""
    return round(float(rmse(quantise(images), protocol.test.images).mean()), 2)


def huang(protocol: Protocol, out: Path) -> None:
    """Draw Figures 3, 4a, 4b and 5, for one probe of each person."""
    model, truth = fit("huang", protocol), protocol.test.images
    plain = baselines(protocol.degradation, protocol.low)
    results = {"huang": fs.hallucinate(model, protocol.low), **plain}
    sheet = {name: images[:5] for name, images in {"original": truth, **results}.items()}
    figures.write_figure(out / "huang_3.png", figures.comparison_sheet(sheet))

    lines = {name: (range(1, 16), rmse(quantise(x), truth)) for name, x in results.items()}
    figures.write_figure(out / "huang_4a.png", figures.line_chart(lines, "Person", "RMS error"))
    print("Figure 4a:", {name: mean_error(images, protocol) for name, images in results.items()})

    errors, shot = [], np.arange(150) % 10
    for each in PHOTOGRAPHS_EACH:
        fewer = fit(
            model.stages,
            protocol._replace(train=select(protocol.train, shot < each)._replace(labels=None)),
        )
        errors.append(mean_error(fs.hallucinate(fewer, protocol.low), protocol))
    sizes = [15 * each for each in PHOTOGRAPHS_EACH]
    chart = figures.line_chart({"huang": (sizes, errors)}, "Training images", "RMS error")
    figures.write_figure(out / "huang_4b.png", chart)
    print("Figure 4b:", dict(zip(sizes, errors, strict=True)))

    votes = np.asarray(fs.recognize(model, protocol.low).scores)
    figures.write_figure(
        out / "huang_5.png", figures.vote_charts(votes, model.identities, model.identities)
    )
    own, rival = np.diag(votes), (votes - np.diag(np.diag(votes))).max(axis=1)
    print(
        f"Figure 5: right person {own.mean():.1%}, best rival {rival.mean():.1%}, "
        f"{np.sum(own > rival)} of 15 won"
    )


def yang(protocol: Protocol, out: Path, model: fs.Model) -> None:
    """Draw Figure 2 and the NMF basis."""
    plain, (_, subspace, both) = (
        baselines(protocol.degradation, protocol.low),
        fs.explain(model, protocol.low).images,
    )
    results = {
        "bicubic": plain["bicubic"],
        "backprojection": plain["backprojection"],
        "NMF, bilateral": fs.ops.bilateral(subspace),
        "NMF, sparse": both,
    }
    sheet = {"input": protocol.low, **results, "original": protocol.test.images}
    figures.write_figure(
        out / "yang_2.png", figures.comparison_sheet({n: x[::8] for n, x in sheet.items()})
    )
    print(
        "Figure 2:",
        {name: mean_error(x, protocol) for name, x in (results | {"NMF": subspace}).items()},
    )

    basis = np.asarray(model.arrays[0]["basis"])
    columns = {f"{start + 1} to {start + 5}": basis[start : start + 5] for start in range(0, 40, 5)}
    figures.write_figure(out / "yang_basis.png", figures.comparison_sheet(columns))
    print(
        f"Basis: {len(basis)} faces, {np.mean(basis < 0.1):.0%} of pixels under a tenth of the peak"
    )


def main(
    data: Path,
    out: Annotated[Path, typer.Option()],
    yang_model: Annotated[Path | None, typer.Option(help="`yang`, already fitted on FEI.")] = None,
) -> None:
    """Write the figures, and print their numbers."""
    huang(yale(data)[1], out)
    protocol = fei(data)
    yang(protocol, out, fs.load(yang_model) if yang_model else fit("yang", protocol))


if __name__ == "__main__":
    typer.run(main)
