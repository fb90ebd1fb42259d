"""Stream files through a computation: read ahead, write behind, and carry on past failures."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from facesr_jax.io.files import in_plain_words
from facesr_jax.io.folders import Source

FILE_ERRORS = (ValueError, OSError, MemoryError)
"""What one file may raise without ending a job."""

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

    def batches[T](self, read: Callable[[Source], T | None]) -> Iterator[list[tuple[Source, T]]]:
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

    def padded[T](self, items: Sequence[T]) -> list[T]:
        """Fill a short batch with repeats, so that it runs the code compiled for a full one."""
        return [*items, *[items[-1]] * (self.batch_size - len(items))]

    def write(self, source: Source, action: Callable[[], None]) -> None:
        """Write a source's output in the background."""
        self._finish_writes(2 * self.batch_size)
        self._writes.append((source, self._writers.submit(action)))

    def fail(self, source: Source, error: Exception) -> None:
        """Record and report that a source could not be done."""
        text = in_plain_words(error)
        message = text if str(source.path) in text else f"{source.path}: {text}"
        self.failures.append({"file": str(source.path), "error": message})
        self._on_failure(self.failures[-1])

    def _finish_writes(self, leave: int) -> None:
        while len(self._writes) > leave:
            self._outcome(*self._writes.popleft())

    def _outcome[T](self, source: Source, future: Future[T]) -> T | None:
        try:
            return future.result()
        except FILE_ERRORS as error:
            self.fail(source, error)
            return None
