"""The `evaluate` command."""

import json
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
from typer import Option

from facesr_jax import evaluation
from facesr_jax.checks import size_text
from facesr_jax.cli import options as o
from facesr_jax.cli.console import say
from facesr_jax.cli.reports import REPORT_FILES, print_summary, write_report
from facesr_jax.cli.streaming import Run, default_batch_size, join_hosts, list_inputs, read_input
from facesr_jax.devices import replicate
from facesr_jax.evaluation import Evaluation
from facesr_jax.io.folders import Source, check_size, find_sources, is_image, label_sources
from facesr_jax.io.hosts import Hosts
from facesr_jax.io.images import fit_to
from facesr_jax.io.models import load
from facesr_jax.io.outputs import protect
from facesr_jax.ops.patches import crop_to_multiple

_SHEET_ROWS = 6


def evaluate(
    faces: o.FacesFolder,
    model_file: o.ModelFile,
    as_json: o.Json = False,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Write a sheet, per-image scores and the protocol.")
    ] = None,
    low: Annotated[
        Path | None, Option(metavar="DIR", help="Existing inputs, named like the faces.")
    ] = None,
    labels: o.Labels = "auto",
    size: o.Size = None,
    seed: o.Seed = 0,
    force: o.Force = False,
    batch_size: o.BatchSize = None,
    failures: o.Failures = None,
    distributed: o.Distributed = False,
    coordinator: o.Coordinator = None,
    processes: o.Processes = None,
    process_id: o.ProcessId = None,
) -> None:
    """Score a model on sharp faces, beside the baselines."""
    hosts = join_hosts(distributed, coordinator, processes, process_id)
    model, shape = load(model_file), check_size(o.parse_size(size))
    sources = [source for source in list_inputs([faces], None, report) if is_image(source, say)]
    if not sources:
        raise ValueError(f"{faces} holds no images; name a folder that does")
    recognises = model.voter is not None and bool(model.identities)
    people = label_sources(sources, labels, known=model.identities) if recognises else None
    person = dict(zip(sources, people or [""] * len(sources), strict=True))
    inputs: dict[str, list[Source]] = {}
    for source in find_sources([low], outside=report) if low else []:
        inputs.setdefault(source.key, []).append(source)
    outputs = [report / name for name in REPORT_FILES] if report else []
    originals = [s.path for group in (sources, *inputs.values()) for s in group]
    protect(outputs, [*originals, model_file], replace=force)
    run = Run("Evaluating", sources, hosts, failures, as_json)
    run.protect_failures_file(model_file, outputs=[outputs])
    crops: set[str] = set()

    def read(source: Source) -> tuple[np.ndarray, np.ndarray | None] | None:
        if (picture := source.read(say)) is None:
            return None
        whole = fit_to(picture.grey, shape) if shape else picture.grey
        truth = crop_to_multiple(whole, model.degradation.scale)
        if model.shape not in (None, truth.shape):
            raise ValueError(
                f"{source.path} is {size_text(whole.shape)}, but the model makes "
                f"{size_text(model.shape or ())} (height x width); pass --size"
            )
        if truth.shape != whole.shape:
            crops.add(f"Cropped {size_text(whole.shape)} to {size_text(truth.shape)}.")
        if low is None:
            return truth, None
        if len(pairs := inputs.get(source.key, [])) != 1:
            raise ValueError(f"{low} has {len(pairs)} inputs named {source.stem}; it needs one")
        small = read_input(pairs[0]._replace(required=True), model)
        return truth, None if small is None else small.grey

    order = {source: number for number, source in enumerate(sources)}
    model, parts, numbers, shown = replicate(model), [], [], None
    with run.job(batch_size if batch_size and model.shape else default_batch_size(model)) as job:
        for batch in job.batches(read):
            members, pairs = zip(*job.padded(batch), strict=True)
            truth, given = map(np.array, zip(*pairs, strict=True))
            if low is None:
                seeds = np.array([source.number for source in members])
                given = np.asarray(
                    evaluation.simulate_each(model.degradation, jax.random.key(seed), truth, seeds)
                )
            names = [person[source] for source in members] if people else None
            scored = evaluation.evaluate(model, truth, labels=names, low=given)
            parts.append(Evaluation({n: x[: len(batch)] for n, x in scored.columns.items()}))
            numbers += [order[source] for source, _ in batch]
            shown = shown or (truth[: len(batch)][:_SHEET_ROWS], given[: len(batch)][:_SHEET_ROWS])
    result, done = _combined(hosts, parts, numbers)
    if result and hosts.index == 0:
        summary = result.summary()
        for message in sorted(crops):
            say(message)
        if repeats := summary["in_gallery"]:
            say(f"Warning: {repeats} test images are also in the model's gallery; scores run high.")
        if as_json:
            print(json.dumps(summary))
        else:
            print_summary(summary)
        if report:
            files = [(sources[n].relative.as_posix(), person[sources[n]]) for n in done]
            origin = {"faces": str(faces), "inputs": str(low or "simulated")}
            write_report(report, model, result, files, origin | {"size": size, "seed": seed}, shown)
    run.finish(len(numbers))


def _combined(
    hosts: Hosts, parts: list[Evaluation], numbers: list[int]
) -> tuple[Evaluation | None, list[int]]:
    """Return every host's scores in the files' order, with the files' numbers."""
    own = Evaluation.join(parts).columns if parts else {}
    gathered = hosts.gather("scores", [numbers, {name: x.tolist() for name, x in own.items()}])
    done = [number for theirs, _ in gathered for number in theirs]
    if not done:
        return None, []
    parts = [Evaluation({n: np.array(x) for n, x in part.items()}) for _, part in gathered if part]
    columns = Evaluation.join(parts).columns
    return Evaluation({name: x[np.argsort(done)] for name, x in columns.items()}), sorted(done)
