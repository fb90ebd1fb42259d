"""What the commands say. Results go to standard output, and all else to standard error."""

import io
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from facesr_jax.progress import Progress

_FLAGS = "size|labels|scale|detector|model|eyes_file|force|resume|coordinator|processes|process_id"


def with_flags(message: str) -> str:
    """Return one of the library's messages with its arguments named as the command takes them."""
    message = message.replace("in `stages=` or `operators=`", "with --plugin FILE.py")
    return re.sub(f"`({_FLAGS})=`", lambda found: "--" + found[1].replace("_", "-"), message)


def printable(text: str) -> str:
    """Spell out control characters and stray bytes, so a file's name cannot drive the terminal."""

    def is_unsafe(char: str) -> bool:
        return char < " " or "\x7f" <= char <= "\x9f" or "\ud800" <= char <= "\udfff"

    return "".join(ascii(char)[1:-1] if is_unsafe(char) else char for char in text)


def print_any_name() -> None:
    """Make what is sent to a file or a pipe UTF-8. Windows would fail on names outside cp1252."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def say(message: str) -> None:
    """Tell the user something, on one line."""
    sys.stderr.write(printable(message) + "\n")


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def saying_the_librarys_remarks() -> Iterator[None]:
    """Pass on what the library logs."""
    logger, handler = logging.getLogger("facesr_jax"), _Saying(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose cells appear as they are, never as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a callback that keeps a bar, with the time remaining, for each task it hears of."""
    console = Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
    tasks: dict[str, progress.TaskID] = {}
    logged: dict[str, float] = {}

    def report(name: str, done: int, total: int) -> None:
        if name not in tasks:
            tasks[name] = bars.add_task(name, total=total)
        if done < bars.tasks[tasks[name]].completed or bars.tasks[tasks[name]].finished:
            bars.reset(tasks[name])  # The same task has begun again, on the next file.
            logged.pop(name, None)
        bars.update(tasks[name], completed=done, total=total)
        task = bars.tasks[tasks[name]]
        # A log file gets a line now and then in place of a bar.
        elapsed, left = task.elapsed or 0, task.time_remaining
        if bars.disable and left and elapsed > logged.get(name, 0) + 30:
            logged[name] = elapsed
            say(f"{name}: {done} of {total}, about {left // 60:.0f}:{left % 60:02.0f} left")

    with bars:
        yield report
