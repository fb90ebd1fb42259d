"""The `hallucinate` command."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from facesr_jax.cli import options as o
from facesr_jax.cli.console import say
from facesr_jax.cli.hosts import on_hosts
from facesr_jax.cli.plugins import load_model, plugin_types
from facesr_jax.cli.streaming import Run, default_batch_size, list_inputs, read_input
from facesr_jax.io.folders import Source
from facesr_jax.io.images import read_origin, write_picture
from facesr_jax.io.models import fingerprint
from facesr_jax.io.picture import Picture
from facesr_jax.jobs import Hosts, Resumption, plan_outputs, protect
from facesr_jax.jobs.outputs import file_identity
from facesr_jax.kernels import replicate
from facesr_jax.pipeline.crops import Sharpened, run_crops

# An expected error of 32 grey levels is drawn as white.
_UNCERTAINTY_GAIN = 8
_UNCERTAINTY_ENDING = ".uncertainty.png"
_MAP_MARK = " uncertainty"
_CROPS = 100


@on_hosts
def hallucinate(
    hosts: Hosts,
    out: o.OutFolder,
    inputs: o.Inputs = None,
    model_file: o.OptionalModel = None,
    uncertainty: Annotated[
        bool,
        Option("--uncertainty", help="Also write NAME.uncertainty.png: brighter is more guessed."),
    ] = False,
    plugins: o.Plugins = None,
    force: o.Force = False,
    resume: o.Resume = False,
    files_from: o.FilesFrom = None,
    batch_size: o.BatchSize = None,
    failures: o.Failures = None,
) -> None:
    """Turn tiny face crops into sharp ones."""
    model = load_model(model_file, plugin_types(plugins))
    sources = list_inputs(inputs, files_from, out)
    targets = plan_outputs(sources, out, (".png", _UNCERTAINTY_ENDING)[: 1 + uncertainty])
    originals = [source.path for source in sources]
    own = [path for source in hosts.share(sources) for path in targets[source]]
    protect(own, originals, replace=force or resume)
    run = Run("Hallucinating", sources, hosts, failures)
    run.protect_failures_file(model_file, files_from, outputs=targets.values())
    resumption = Resumption(fingerprint(model), resume, force)
    model, skipped, written = replicate(model), resumption.done, 0
    remove_old_map = _map_remover(targets) if (force or resume) and not uncertainty else None

    def read(source: Source) -> tuple[Picture, str] | None:
        stamp = resumption.pending(source, {path: _origin(path) for path in targets[source]})
        return (picture, stamp) if stamp and (picture := read_input(source, model)) else None

    def write(paths: list[Path], picture: Picture, stamp: str, made: Sharpened) -> None:
        is_colour = made.image.ndim == 3
        sharp = (picture.with_colour if is_colour else picture.with_luma)(made.image)
        if remove_old_map:
            remove_old_map(paths[0])
        write_picture(paths[0], sharp, origin=stamp)
        if uncertainty:
            guessed = Picture(_UNCERTAINTY_GAIN * made.uncertainty, dpi=sharp.dpi)
            write_picture(paths[1], guessed, origin=stamp + _MAP_MARK)

    with run.job(batch_size or (_CROPS if model.is_local else default_batch_size(model))) as job:
        for batch in job.batches(read):
            pixels = [x.shown if model.colour else x.grey for _, (x, _) in batch]
            waiting = dict(enumerate(batch))
            try:
                for row, made in run_crops(model, pixels, batch_size=job.batch_size):
                    source, item = waiting.pop(row)
                    job.write(source, partial(write, targets[source], *item, made))
            except ValueError as error:
                for source, _ in waiting.values():
                    job.fail(source, error)
            written += len(batch) - len(waiting)
    if not run.failures and (written or skipped):
        earlier = f" {len(skipped)} were done already." if resume else ""
        say(f"Wrote {written} to {out}.{earlier}")
    run.finish(written + len(skipped))


def _origin(path: Path) -> str | None:
    return (stamp := read_origin(path)) and stamp.removesuffix(_MAP_MARK)


def _map_remover(targets: dict[Source, list[Path]]) -> Callable[[Path], None]:
    """Return a function that removes the uncertainty map of a picture about to be replaced."""
    inputs = {file_identity(source.path) for source in targets if os.path.exists(source.path)}
    outputs = {str(paths[0]).casefold() for paths in targets.values()}

    def remove(picture: Path) -> None:
        old = picture.with_name(picture.name.removesuffix(".png") + _UNCERTAINTY_ENDING)
        stamp = read_origin(old)
        is_ours = stamp and (stamp.endswith(_MAP_MARK) or stamp == read_origin(picture))
        if is_ours and str(old).casefold() not in outputs and file_identity(old) not in inputs:
            old.unlink()

    return remove
