"""Stream files through a computation: read ahead, write behind, and carry on past failures."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from facesr_jax.io.files import hidden_beside, open_private, write_text
from facesr_jax.io.folders import Source

T = TypeVar("T")

_WRITERS = 8  # Each file is synced, and a disk serves syncs that wait together in one go.


class Job:
    """One pass over many files, holding only a few batches in memory. Use it in a `with` block.

    Attributes:
        failures: A `{"file", "error"}` for each file that could not be read or written.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        batch_size: int,
        on_failure: Callable[[dict[str, str]], None],
        advance: Callable[[], None],
    ) -> None:
        self.failures: list[dict[str, str]] = []
        self._sources, self._on_failure, self._advance = sources, on_failure, advance
        # Batches are evened out, since the last one is padded to the size of the others.
        batches = max(-(-len(sources) // batch_size), 1)
        self.batch_size = max(-(-len(sources) // batches), 1)
        self._readers, self._writers = ThreadPoolExecutor(2), ThreadPoolExecutor(_WRITERS)
        self._writes: deque[tuple[Source, Future[None]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._finish_writes(0)
        self._writers.shutdown()

    def batches(self, read: Callable[[Source], T | None]) -> Iterator[list[tuple[Source, T]]]:
        """Yield sources with what `read` makes of them, in order. None passes a source over."""
        waiting = deque(self._sources)
        reading: deque[tuple[Source, Future[T | None]]] = deque()
        batch: list[tuple[Source, T]] = []
        while waiting or reading:
            while waiting and len(reading) < 2 * self.batch_size:
                reading.append((waiting[0], self._readers.submit(read, waiting.popleft())))
            source, future = reading.popleft()
            if (item := self._outcome(source, future)) is not None:
                batch.append((source, item))
            else:
                self._advance()
            if batch and (len(batch) == self.batch_size or not (waiting or reading)):
                yield batch
                for _ in batch:
                    self._advance()
                batch = []

    def padded(self, items: Sequence[T]) -> list[T]:
        """Fill a short batch with repeats, so that it runs the code compiled for a full one."""
        return [*items, *[items[-1]] * (self.batch_size - len(items))]

    def stack(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return images as one full batch."""
        return np.stack(self.padded(images))

    def write(self, source: Source, action: Callable[[], None]) -> None:
        """Write a source's output in the background."""
        self._finish_writes(2 * self.batch_size)
        self._writes.append((source, self._writers.submit(action)))

    def fail(self, source: Source, error: Exception) -> None:
        """Record and report that a source could not be done."""
        message = str(error) if str(source.path) in str(error) else f"{source.path}: {error}"
        self.failures.append({"file": str(source.path), "error": message})
        self._on_failure(self.failures[-1])

    def _finish_writes(self, leave: int) -> None:
        while len(self._writes) > leave:
            self._outcome(*self._writes.popleft())

    def _outcome(self, source: Source, future: Future[T]) -> T | None:
        try:
            return future.result()
        except (ValueError, OSError) as error:
            self.fail(source, error)
            return None


def origin(source: Source, recipe: str) -> str:
    """Return a digest of a file's bytes and of what is done to them, by which work is resumed."""
    with source.path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(recipe.encode())).hexdigest()[:32]


def write_json_lines(path: Path, records: Sequence[dict[str, Any]]) -> None:
    """Write a whole file with one JSON object on each line."""
    write_text(path, "".join(json.dumps(record) + "\n" for record in records))


class Journal:
    """Results that survive a killed job, kept in hidden files until `path` can be written whole."""

    def __init__(self, path: Path, host: int) -> None:
        self._path, self._stem = path, hidden_beside(path, ".journal")
        self._own = Path(f"{self._stem}{host}")

    def earlier(self) -> dict[str, dict[str, Any]]:
        """Return the results of earlier runs, finished or not, by file."""
        records = {}
        for path in [self._path, *self._journals()]:
            for line in path.read_bytes().splitlines() if path.exists() else []:
                try:
                    record = json.loads(line)
                    records[record["file"]] = record | {"origin": record["origin"]}
                except (ValueError, KeyError, TypeError):
                    # A journal's last line is cut short when a job is killed.
                    if path == self._path and line.strip():
                        raise ValueError(
                            f"{path} holds something other than results; write elsewhere"
                        ) from None
        return records

    def add(self, records: Sequence[dict[str, Any]]) -> None:
        """Keep these results."""
        self._own.parent.mkdir(parents=True, exist_ok=True)
        with open(self._own, "a", encoding="ascii", opener=open_private) as file:
            file.write("".join("\n" + json.dumps(record) for record in records))

    def finish(self, records: Sequence[dict[str, Any]]) -> None:
        """Write all results to the real file, and remove every host's journal."""
        write_json_lines(self._path, records)
        for path in self._journals():
            path.unlink()

    def _journals(self) -> list[Path]:
        pattern = re.compile(rf"{re.escape(self._stem.name)}\d+")
        return sorted(p for p in self._stem.parent.glob(".*") if pattern.fullmatch(p.name))
