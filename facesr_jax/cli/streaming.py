"""What the commands that stream many files have in common."""

import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import jax

from facesr_jax.cli.console import progress_bars, say, with_flags
from facesr_jax.io.files import check_replaceable
from facesr_jax.io.folders import Source, find_sources, no_images, read_path_list
from facesr_jax.io.logs import write_json_lines
from facesr_jax.io.picture import Picture
from facesr_jax.jobs import Hosts, Job
from facesr_jax.jobs.outputs import check_apart, check_output_folder, protect
from facesr_jax.kernels import faces_at_once
from facesr_jax.model import Model
from facesr_jax.progress import Progress, silent


def list_inputs(
    inputs: list[Path] | None, files_from: Path | None, out: Path | None
) -> list[Source]:
    """Return the sources that the command line and `--files-from` name, outside folder `out`."""
    if out is not None:
        check_output_folder(out)
    paths = [*(inputs or []), *(read_path_list(files_from) if files_from else [])]
    if not paths:
        raise ValueError("there are no inputs; name files or folders, or pass --files-from")
    return find_sources(paths, outside=out)


def default_batch_size(model: Model) -> int:
    """Return how many faces fill every local device. Inputs of any size go one at a time."""
    return min(faces_at_once(model.shape), 512) * jax.local_device_count() if model.shape else 1


def read_input(source: Source, model: Model) -> Picture | None:
    """Return a source's picture, if it is an image, refusing one of the wrong size."""
    if picture := source.read(say):
        model.check_picture(picture.shape, source.path)
    return picture


@dataclass
class Run:
    """A command's pass over its sources, and how its failures are reported."""

    task: str
    sources: Sequence[Source]
    hosts: Hosts = field(default_factory=Hosts)
    failures_file: Path | None = None
    as_json: bool = False
    failures: Sequence[dict[str, str]] = ()
    report: Progress = silent

    def protect_failures_file(
        self, *inputs: Path | None, outputs: Iterable[Sequence[Path]] = ()
    ) -> None:
        """Refuse a `--failures` file that holds anything but an earlier list of failures.

        It must also keep clear of `outputs`: the groups of files that all hosts will write.
        """
        if (path := self.failures_file) is not None:
            check_apart([*itertools.chain.from_iterable(outputs), path])
            check_replaceable(path)
            originals = [source.path for source in self.sources] + [p for p in inputs if p]
            protect([path], originals, replace=True)
            lines = path.read_bytes().splitlines() if path.exists() else []
            if not all(re.fullmatch(rb'\{"file": ".*", "error": ".*"\}', line) for line in lines):
                raise ValueError(f"{path} exists and is no list of failures; write elsewhere")

    @contextmanager
    def job(self, batch_size: int) -> Iterator[Job]:
        """Yield this host's job under a progress bar, then collect all hosts' failures."""
        own, done = self.hosts.share(self.sources), itertools.count(1)
        with (
            progress_bars() as report,
            Job(
                own, batch_size, self._tell, lambda: report(self.task, next(done), len(own))
            ) as job,
        ):
            self.report = report
            yield job
        self.failures = [_with_flags(x) for some in self.hosts.gather(job.failures) for x in some]
        if self.failures_file and self.hosts.index == 0:
            write_json_lines(self.failures_file, self.failures)

    def finish(self, done: int) -> None:
        """Exit with an error if any file failed, or if none of them was an image."""
        everywhere = sum(self.hosts.gather(done))
        if self.failures:
            if len(self.sources) > 1:
                say(f"{len(self.failures)} of {len(self.sources)} files failed.")
            sys.exit(1)
        if not everywhere:
            raise no_images(self.sources[0].path.parent)

    def _tell(self, failure: dict[str, str]) -> None:
        failure = _with_flags(failure)
        if self.as_json:
            sys.stderr.write(json.dumps(failure) + "\n")
        else:
            say(f"Error: {failure['error']}")


def _with_flags(failure: dict[str, str]) -> dict[str, str]:
    return failure | {"error": with_flags(failure["error"])}
