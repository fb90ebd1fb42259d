"""The `evaluate` command."""

import itertools
import json
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from typer import Option

from facesr_jax import evaluation
from facesr_jax.checks import size_text
from facesr_jax.cli import options as o
from facesr_jax.cli.console import print_table, say
from facesr_jax.cli.hosts import on_hosts
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.streaming import Run, default_batch_size, list_inputs, read_input
from facesr_jax.evaluation import Evaluation
from facesr_jax.evaluation.reports import REPORT_FILES, write_report
from facesr_jax.evaluation.scoring import check_scoring, simulate_each
from facesr_jax.io.faces import check_size
from facesr_jax.io.folders import InputFolder, Source, label_sources, only_images
from facesr_jax.io.picture import Picture, fit_to
from facesr_jax.jobs import Hosts, protect
from facesr_jax.kernels import replicate
from facesr_jax.ops.colour import as_rgb
from facesr_jax.ops.patches import crop_to_multiple
from facesr_jax.training import identity_loss

_SHEET_ROWS = 6
_COLUMNS = (
    ("psnr", "PSNR (dB)", 2),
    ("ssim", "SSIM", 4),
    ("rmse", "RMSE", 2),
    ("identity", "Identity distance", 3),
)


@on_hosts
def evaluate(
    hosts: Hosts,
    faces: o.FacesFolder,
    model_file: o.OptionalModel = None,
    as_json: o.Json = False,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Write a sheet, per-image scores and the protocol.")
    ] = None,
    low: o.LowFolder = None,
    channels: Annotated[
        str | None,
        Option(
            help="rgb, y (BT.601 studio range) or luma. [default: rgb if the model is in colour, "
            "else luma]"
        ),
    ] = None,
    border: Annotated[int, Option(min=0, help="Pixels left out on every side.")] = 0,
    identity: Annotated[
        bool, Option("--identity", help="Also score the distance to the truth's identity vector.")
    ] = False,
    labels: o.Labels = "auto",
    size: o.Size = None,
    seed: o.Seed = 0,
    plugins: o.Plugins = None,
    force: o.Force = False,
    batch_size: o.BatchSize = None,
    failures: o.Failures = None,
) -> None:
    """Score a model on sharp faces, beside the baselines."""
    model, shape = load_model(model_file, plugin_types(plugins)), check_size(o.parse_size(size))
    scoring = check_scoring(channels or ("rgb" if model.colour else "luma"), border, model.shape)
    colour = model.colour or scoring.channels != "luma"
    sources = only_images(list_inputs([faces], None, report), say)
    recognises = not model.recogniser.why_unable(model)
    people = label_sources(sources, labels, known=model.identities) if recognises else None
    person = dict(zip(sources, people or [""] * len(sources), strict=True))
    inputs = InputFolder(low, outside=report) if low else None
    outputs = [report / name for name in REPORT_FILES] if report else []
    originals = [source.path for source in sources + (inputs.sources if inputs else [])]
    protect(outputs, [*originals, *filter(None, [model_file])], replace=force)
    run = Run("Evaluating", sources, hosts, failures, as_json)
    run.protect_failures_file(model_file, outputs=[outputs])
    crops: set[str] = set()
    options: dict[str, Any] = scoring._asdict()
    options["metrics"] = {"identity": identity_loss().distance} if identity else None

    def pixels(picture: Picture) -> np.ndarray:
        return as_rgb(picture.shown) if colour else picture.grey

    def read(source: Source) -> tuple[np.ndarray, np.ndarray | None] | None:
        if (picture := source.read(say)) is None:
            return None
        whole = fit_to(pixels(picture), shape) if shape else pixels(picture)
        truth = crop_to_multiple(whole.T, model.degradation.scale).T
        given, kept = whole.shape[:2], (truth.shape[0], truth.shape[1])
        if model.shape not in (None, kept) or not truth.size:
            raise ValueError(
                f"{source.path} is {size_text(given)}, but the model makes "
                f"{size_text(model.shape or ()) or 'larger faces'} (height x width); pass --size"
            )
        check_scoring(scoring.channels, border, kept)
        if kept != given:
            crops.add(f"Cropped {size_text(given)} to {size_text(kept)}.")
        small = inputs and read_input(inputs.pair(source), model)
        if small and small.shape != (wanted := model.degradation.input_shape(kept)):
            raise ValueError(f"its input is {size_text(small.shape)}, not {size_text(wanted)}")
        return truth, pixels(small) if small else None

    key = jax.random.key(seed)
    order = {source: number for number, source in enumerate(sources)}
    model, rows, shown = replicate(model), list[tuple[int, dict[str, Any]]](), None
    with run.job((not model.is_local and batch_size) or default_batch_size(model)) as job:
        for batch in job.batches(read):
            members, pairs = zip(*job.padded(batch), strict=True)
            truth, given = map(np.array, zip(*pairs, strict=True))
            if low is None:
                seeds = np.array([source.number for source in members])
                given = np.asarray(simulate_each(model.degradation, key, truth, seeds))
            names = [person[source] for source in members] if people else None
            scored = evaluation.evaluate(model, truth, labels=names, low=given, **options)
            for row, (source, _) in enumerate(batch):
                rows.append((order[source], {n: x[row].item() for n, x in scored.columns.items()}))
            shown = shown or (truth[: len(batch)][:_SHEET_ROWS], given[: len(batch)][:_SHEET_ROWS])
    done = dict(sorted(itertools.chain(*hosts.gather(rows))))
    if (scores := list(done.values())) and hosts.index == 0:
        result = Evaluation({name: np.array([row[name] for row in scores]) for name in scores[0]})
        summary = result.summary()
        for message in sorted(crops):
            say(message)
        if repeats := summary["in_gallery"]:
            say(f"Warning: {repeats} test images are also in the model's gallery; scores run high.")
        if as_json:
            print(json.dumps(summary))
        else:
            _print_summary(summary)
        if report:
            files = [(sources[n].relative.as_posix(), person[sources[n]]) for n in done]
            origin = {"faces": str(faces), "inputs": str(low or "simulated")}
            protocol = origin | {"size": size, "seed": seed} | scoring._asdict()
            write_report(report, model, result, files, protocol, shown)
    run.finish(len(rows))


def _print_summary(summary: dict[str, Any]) -> None:
    """Print the model beside the baselines, for pictures and then for recognition."""
    shown = [column for column in _COLUMNS if column[0] in summary]
    rows = [
        [method, *(f"{means[name]:.{digits}f}" for name, _, digits in shown)]
        for method, means in (summary["baselines"] | {"model": summary}).items()
    ]

    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    print_table([f"Method ({summary['images']} images)", *(title for _, title, _ in shown)], rows)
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
