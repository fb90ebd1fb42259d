"""The `recognize` command."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Context, Option

from facesr_jax import recognition
from facesr_jax.cli import options as o
from facesr_jax.cli.console import printable, say
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.streaming import Run, default_batch_size, join_hosts, list_inputs, read_input
from facesr_jax.io.folders import Source
from facesr_jax.io.models import fingerprint
from facesr_jax.jobs.outputs import check_apart, plan_outputs, protect, sole_writer
from facesr_jax.jobs.resume import Journal, Resumption
from facesr_jax.kernels import across_devices, replicate
from facesr_jax.model import Model
from facesr_jax.recognition.calibration import why_uncalibrated
from facesr_jax.recognition.likeness import resemblances
from facesr_jax.recognition.naming import check_can_recognize


def recognize(
    context: Context,
    model_file: o.ModelFile,
    inputs: o.Inputs = None,
    as_json: o.Json = False,
    top: Annotated[int, Option(min=1, help="How many candidates to list.")] = 5,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write JSON lines here instead of printing.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the evidence for each input here.")
    ] = None,
    plugins: o.Plugins = None,
    force: o.Force = False,
    resume: o.Resume = False,
    files_from: o.FilesFrom = None,
    batch_size: o.BatchSize = None,
    failures: o.Failures = None,
    distributed: o.Distributed = False,
    coordinator: o.Coordinator = None,
    processes: o.Processes = None,
    process_id: o.ProcessId = None,
) -> None:
    """Say who is in each tiny face crop, or that the person is unknown."""
    if resume and out is None:
        raise ValueError("--resume needs the results to be kept; add --out FILE")
    hosts = join_hosts(distributed, coordinator, processes, process_id)
    model = load_model(model_file, plugin_types(plugins))
    check_can_recognize(model)
    sources = list_inputs(inputs, files_from, report)
    sheets = plan_outputs(sources, report) if report else {}
    own = [path for source in hosts.share(sources) for path in sheets.get(source, [])]
    originals = [*(source.path for source in sources), model_file, files_from or model_file]
    results_file = [out] if out else []
    run = Run("Recognising", sources, hosts, failures, as_json)
    check_apart([*results_file, *(paths[0] for paths in sheets.values())])
    run.protect_failures_file(model_file, files_from, outputs=[results_file, *sheets.values()])
    if out and hosts.index == 0:
        context.with_resource(sole_writer(out, say))
    protect(own + results_file, originals, replace=force or resume)
    if note := why_uncalibrated(model):
        say(note)

    journal = Journal(out, hosts.index) if out else None
    earlier = journal.earlier() if journal and resume else {}
    resumption = Resumption(f"{fingerprint(model)} {top}", resume, force)
    model, done = replicate(model), 0
    kept: list[dict[str, Any]] = []

    def read(source: Source) -> tuple[np.ndarray, str] | None:
        # A sheet is drawn with its source's line, and so has that line's origin.
        was = earlier.get(str(source.path), {}).get("origin")
        stamp = resumption.pending(source, dict.fromkeys(sheets.get(source, []), was), was)
        if stamp is None:
            return None
        picture = read_input(source, model)
        return None if picture is None else (picture.grey, stamp)

    with run.job(batch_size or default_batch_size(model)) as job:
        for batch in job.batches(read):
            low = job.stack([grey for _, (grey, _) in batch])
            found = across_devices(recognition.recognize, model, low)
            records = [
                _record(source, identity, scores, model, top)
                for (source, _), identity, scores in zip(
                    batch, found.identity, found.scores, strict=False
                )
            ]
            if journal:
                records = [
                    r | {"origin": item[1]} for r, (_, item) in zip(records, batch, strict=True)
                ]
                journal.add(records)
                kept += records
            else:
                print("\n".join(map(json.dumps if as_json else _line, records)), flush=True)
            if report:
                _draw(model, low, records, [sheets[source][0] for source, _ in batch])
            done += len(batch)
    if journal:
        # Results for files that this run was not asked about are kept too.
        results = earlier | {r["file"]: r for part in hosts.gather("results", kept) for r in part}
        for failure in run.failures:
            results.pop(failure["file"], None)
        if hosts.index == 0:
            place = {str(source.path): number for number, source in enumerate(sources)}
            journal.finish(sorted(results.values(), key=lambda r: place.get(r["file"], -1)))
            say(f"Recognised {done} into {out}; {len(resumption.done)} were done already.")
    run.finish(done + len(resumption.done))


def _record(
    source: Source, identity: str | None, scores: np.ndarray, model: Model, top: int
) -> dict[str, Any]:
    best = np.argsort(-scores, kind="stable")[:top]
    candidates = [{"identity": model.identities[i], "score": float(scores[i])} for i in best]
    return {"file": str(source.path), "identity": identity, "candidates": candidates}


def _line(record: dict[str, Any]) -> str:
    ranked = ", ".join(f"{c['identity']} {c['score']:.3f}" for c in record["candidates"])
    return "\t".join(map(printable, (record["file"], record["identity"] or "(unknown)", ranked)))


def _evidence(model: Model, low: Any) -> tuple[Any, Any]:
    preview, gallery = model.degradation.preview, model.recogniser.gallery.inputs(model.degradation)
    return recognition.vote_map(model, low), resemblances(preview(low), preview(gallery))


def _draw(model: Model, low: np.ndarray, records: list[dict[str, Any]], paths: list[Path]) -> None:
    from facesr_jax.evaluation import figures  # Matplotlib takes a second to import.

    regions, alike = across_devices(_evidence, model, low)
    people, gallery = model.recogniser.gallery.owners, np.asarray(model.recogniser.gallery.faces)
    for row, (record, path) in enumerate(zip(records, paths, strict=True)):
        order = np.argsort(-regions[row].sum(axis=(0, 1)), kind="stable")
        closest = np.where(order[:5, None] == people, alike[row], -2).argmax(axis=1)
        title = f"{Path(record['file']).name}: {record['identity'] or 'unknown'}"
        names = [model.identities[person] for person in order]
        sheet = figures.evidence_sheet(
            title, low[row], regions[row][..., order], names, gallery[closest]
        )
        figures.write_figure(path, sheet)
