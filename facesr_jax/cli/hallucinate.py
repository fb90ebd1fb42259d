"""The `hallucinate` command."""

import itertools
import math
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
from facesr_jax.io.sheets import contact_sheet
from facesr_jax.jobs import Hosts, Resumption, plan_outputs, protect
from facesr_jax.jobs.outputs import file_identity
from facesr_jax.kernels import replicate
from facesr_jax.pipeline.crops import Sharpened, run_crops
from facesr_jax.pipeline.sampling import draws_for

# An expected error of 32 grey levels is drawn as white.
_UNCERTAINTY_GAIN = 8
_UNCERTAINTY_ENDING = ".uncertainty.png"
_SHEET_ENDING = ".samples.png"
# They follow the origin of a file that goes with a result, which is itself unmarked.
_MAP_MARK, _DRAW_MARK = " uncertainty", " sample"
_CROPS = 100
_MOST_SAMPLES, _MOST_SAMPLED_PIXELS = 100, 100_000_000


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
    detail: o.Detail = 0.0,
    samples: Annotated[
        int,
        Option(min=0, max=_MOST_SAMPLES, help="Also write so many draws, and a sheet of them."),
    ] = 0,
    seed: o.Seed = 0,
    plugins: o.Plugins = None,
    force: o.Force = False,
    resume: o.Resume = False,
    files_from: o.FilesFrom = None,
    batch_size: o.BatchSize = None,
    failures: o.Failures = None,
) -> None:
    """Turn tiny face crops into sharp ones."""
    model = load_model(model_file, plugin_types(plugins))
    draws, sources = draws_for(model, detail, seed, samples), list_inputs(inputs, files_from, out)
    endings = [".png", *[_UNCERTAINTY_ENDING] * uncertainty, *_draw_endings(samples)]
    targets = plan_outputs(sources, out, endings)
    originals = [source.path for source in sources]
    own = [path for source in hosts.share(sources) for path in targets[source]]
    protect(own, originals, replace=force or resume)
    run = Run("Hallucinating", sources, hosts, failures)
    run.protect_failures_file(model_file, files_from, outputs=targets.values())
    recipe = fingerprint(model) + (f" {detail} {samples} {seed}" if draws else "")
    resumption = Resumption(recipe, resume, force)
    model, skipped, written = replicate(model), resumption.done, 0
    remove_old = _companion_remover(targets) if force or resume else None

    def read(source: Source) -> tuple[Picture, str] | None:
        stamp = resumption.pending(source, {path: _origin(path) for path in targets[source]})
        if not (stamp and (picture := read_input(source, model))):
            return None
        if samples * math.prod(picture.shape) * model.degradation.scale**2 > _MOST_SAMPLED_PIXELS:
            raise ValueError(
                f"{samples} draws for {source.path} are more than "
                f"{_MOST_SAMPLED_PIXELS // 10**6} megapixels; ask for fewer, or crop it"
            )
        return picture, stamp

    def write(paths: list[Path], picture: Picture, stamp: str, made: Sharpened) -> None:
        holding = picture.with_colour if made.image.ndim == 3 else picture.with_luma
        sharp = holding(made.drawn(0, detail) if detail else made.image)
        sharp = sharp.marked_as_invented() if detail else sharp
        if remove_old:
            remove_old(paths[0])
        write_picture(paths[0], sharp, origin=stamp)
        if uncertainty:
            guessed = Picture(_UNCERTAINTY_GAIN * made.uncertainty, dpi=sharp.dpi)
            write_picture(paths[1], guessed, origin=stamp + _MAP_MARK)
        if samples:
            drawn = [holding(made.drawn(n)).marked_as_invented() for n in range(-samples, 0)]
            shown = [x.on_white().pixels for x in (holding(made.image), *drawn)]
            sheet = contact_sheet(shown, math.ceil(len(shown) ** 0.5), like=drawn[0])
            for path, one in zip(paths[1 + uncertainty :], [*drawn, sheet], strict=True):
                write_picture(path, one, origin=stamp + _DRAW_MARK)

    with run.job(batch_size or (_CROPS if model.is_local else default_batch_size(model))) as job:
        for batch in job.batches(read):
            pixels = [x.shown if model.colour else x.grey for _, (x, _) in batch]
            waiting = dict(enumerate(batch))
            try:
                for row, made in run_crops(model, pixels, batch_size=job.batch_size, draws=draws):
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


def _draw_endings(count: int) -> list[str]:
    return [*(f".sample{n + 1}.png" for n in range(count)), *[_SHEET_ENDING] * (count > 0)]


def _origin(path: Path) -> str | None:
    return (stamp := read_origin(path)) and stamp.removesuffix(_MAP_MARK).removesuffix(_DRAW_MARK)


def _companion_remover(targets: dict[Source, list[Path]]) -> Callable[[Path], None]:
    """Return a function that removes the old map and draws of a picture about to be replaced."""
    inputs = {file_identity(source.path) for source in targets if os.path.exists(source.path)}
    outputs = {str(path).casefold() for paths in targets.values() for path in paths}

    def remove(picture: Path) -> None:
        stem = str(picture).removesuffix(".png")
        numbered = (f"{stem}{ending}" for ending in _draw_endings(_MOST_SAMPLES))
        drawn = itertools.takewhile(os.path.exists, numbered)
        for old in map(Path, [stem + _UNCERTAINTY_ENDING, *drawn, stem + _SHEET_ENDING]):
            stamp = read_origin(old)
            is_ours = stamp and (stamp != _origin(old) or stamp == read_origin(picture))
            if is_ours and str(old).casefold() not in outputs and file_identity(old) not in inputs:
                old.unlink()

    return remove
