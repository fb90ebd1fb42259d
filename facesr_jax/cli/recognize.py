"""The `recognize` command."""

import functools
import json
import operator
import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Context, Option

from facesr_jax import people, photo
from facesr_jax.cli import options as o
from facesr_jax.cli.console import printable, say
from facesr_jax.cli.hosts import on_hosts
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.streaming import Run, default_batch_size, list_inputs, read_input
from facesr_jax.io.folders import Source
from facesr_jax.io.models import fingerprint
from facesr_jax.io.picture import Picture
from facesr_jax.jobs import (
    Hosts,
    Job,
    Journal,
    Resumption,
    check_apart,
    plan_outputs,
    protect,
    sole_writer,
)
from facesr_jax.kernels import across_devices, replicate, shared_out
from facesr_jax.model import Model
from facesr_jax.photo.detection import CONFIDENCE
from facesr_jax.recognition import similarity

Record = dict[str, Any]


@on_hosts
def recognize(
    hosts: Hosts,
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
    align: Annotated[
        bool, Option("--align", help="Find the faces in photographs. A roster always does.")
    ] = False,
    detector: o.Detector = None,
    confidence: o.Confidence = CONFIDENCE,
    plugins: o.Plugins = None,
    force: o.Force = False,
    resume: o.Resume = False,
    files_from: o.FilesFrom = None,
    batch_size: o.BatchSize = None,
    failures: o.Failures = None,
) -> None:
    """Say who is in each photograph or tiny face crop, or that the person is unknown."""
    if resume and out is None:
        raise ValueError("--resume needs the results to be kept; add --out FILE")
    model = load_model(model_file, plugin_types(plugins))
    people.check_can_recognize(model)
    aligns = align or detector or model.is_local  # Such a model has no frame of its own.
    finder = photo.Detector(detector, confidence=confidence) if aligns else None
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
    if note := model.recogniser.why_uncalibrated(model):
        say(note)

    journal = Journal(out, hosts.index) if out else None
    earlier = journal.earlier() if journal and resume else {}
    recipe = f"{fingerprint(model)} {top}" + f" {confidence}" * bool(finder)
    resumption = Resumption(recipe, resume, force)
    earlier = _of_these_inputs(earlier, sources, resumption, out)
    model, done = replicate(model), 0
    kept: dict[str, list[Record]] = {}

    def read(source: Source) -> tuple[Picture, str] | None:
        # A sheet is drawn with its source's line, and so has that line's origin.
        was = earlier.get(str(source.path), [{}])[0].get("origin")
        stamp = resumption.pending(source, dict.fromkeys(sheets.get(source, []), was), was)
        picture = stamp and (source.read(say) if finder else read_input(source, model))
        return (picture, stamp) if stamp and picture else None

    with run.job(1 if finder else batch_size or default_batch_size(model)) as job:
        for batch in job.batches(read):
            pictures = {source: picture for source, (picture, _) in batch}
            if finder:
                found = [_in_photograph(model, finder, *x, top, sheets) for x in pictures.items()]
            else:
                found = _in_crops(model, job, pictures, top, sheets)
            for lines, (source, (_, stamp)) in zip(found, batch, strict=True):
                if journal:
                    kept[str(source.path)] = [line | {"origin": stamp} for line in lines]
                    journal.add(kept[str(source.path)])
                else:
                    print("\n".join(map(json.dumps if as_json else _line, lines)), flush=True)
            done += len(batch)
    if journal:
        results = functools.reduce(operator.or_, hosts.gather(kept), earlier)
        for failure in run.failures:
            results.pop(failure["file"], None)
        if hosts.index == 0:
            place = {str(source.path): number for number, source in enumerate(sources)}
            files = sorted(results, key=place.__getitem__)
            journal.finish([line for file in files for line in results[file]])
            say(f"Recognised {done} into {out}; {len(resumption.done)} were done already.")
    run.finish(done + len(resumption.done))


def _of_these_inputs(
    earlier: dict[str, list[Record]], sources: list[Source], run: Resumption, out: Path | None
) -> dict[str, list[Record]]:
    """Return the earlier results for this run's files. Others that still hold are not lost."""
    named = {str(source.path) for source in sources}
    others = [file for file in earlier if file not in named]
    for file in () if run.force else filter(os.path.isfile, others):
        if run.origin(Path(file)) == earlier[file][0]["origin"]:
            raise ValueError(
                f"{out} holds results for {file}, which is no input of this run; name that too, "
                "write elsewhere, or add --force to drop such results"
            )
    if others:
        say(f"Dropping the earlier results for {len(others)} files that are no inputs of this run.")
    return {file: lines for file, lines in earlier.items() if file in named}


def _in_crops(
    model: Model, job: Job, crops: dict[Source, Picture], top: int, sheets: dict[Source, list[Path]]
) -> list[list[Record]]:
    low = np.stack(job.padded([picture.grey for picture in crops.values()]))
    found = shared_out(people.recognize, model, low)
    verdicts = zip(crops, found.identity, found.scores, strict=False)
    records = [_record(*verdict, model, top) for verdict in verdicts]
    if sheets:
        _draw(model, low, records, [sheets[source][0] for source in crops])
    return [[record] for record in records]


def _in_photograph(
    model: Model,
    detector: photo.Detector,
    source: Source,
    picture: Picture,
    top: int,
    sheets: dict[Source, list[Path]],
) -> list[Record]:
    seen = photo.recognize(model, picture, detector)
    records: list[Record] = [
        _record(source, identity, scores, model, top)
        | {"box": face.box.round(1).tolist(), "face": number, "faces": len(seen)}
        for number, (face, identity, scores) in enumerate(seen)
    ]
    if sheets:
        from facesr_jax.evaluation import figures

        boxes, names = ([record[key] for record in records] for key in ("box", "identity"))
        sheet = figures.named_photograph(picture.shown, boxes, names)
        figures.write_figure(sheets[source][0], sheet)
    nobody = {"box": None, "face": None, "faces": 0, "note": "no face found"}
    return records or [_record(source, None, np.zeros(0), model, top) | nobody]


def _record(
    source: Source, identity: str | None, scores: np.ndarray, model: Model, top: int
) -> dict[str, Any]:
    best = np.argsort(-scores, kind="stable")[:top]
    candidates = [{"identity": model.identities[i], "score": float(scores[i])} for i in best]
    return {"file": str(source.path), "identity": identity, "candidates": candidates}


def _line(record: dict[str, Any]) -> str:
    ranked = ", ".join(f"{c['identity']} {c['score']:.3f}" for c in record["candidates"])
    verdict = record["identity"] or f"({record.get('note', 'unknown')})"
    place = [",".join(f"{x:.0f}" for x in record["box"])] if record.get("box") else []
    return "\t".join(map(printable, (record["file"], verdict, ranked, *place)))


def _evidence(model: Model, low: Any) -> tuple[Any, Any]:
    preview, gallery = model.degradation.preview, model.recogniser.gallery.inputs(model.degradation)
    return people.vote_map(model, low), similarity.of_faces(preview(low), preview(gallery))


def _draw(model: Model, low: np.ndarray, records: list[dict[str, Any]], paths: list[Path]) -> None:
    from facesr_jax.evaluation import figures  # Matplotlib takes a second to import.

    regions, alike = across_devices(_evidence, model, low)
    owners, gallery = model.recogniser.gallery.owners, np.asarray(model.recogniser.gallery.faces)
    for row, (record, path) in enumerate(zip(records, paths, strict=True)):
        order = np.argsort(-regions[row].sum(axis=(0, 1)), kind="stable")
        closest = np.where(order[:5, None] == owners, alike[row], -2).argmax(axis=1)
        title = f"{Path(record['file']).name}: {record['identity'] or 'unknown'}"
        names = [model.identities[person] for person in order]
        sheet = figures.evidence_sheet(
            title, low[row], regions[row][..., order], names, gallery[closest]
        )
        figures.write_figure(path, sheet)
