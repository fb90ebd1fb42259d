"""Check a command's outputs before it starts, and keep other commands off them while it runs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from facesr_jax.io.files import allow_replacing, check_replaceable, hidden_beside, real_path
from facesr_jax.io.folders import IMAGE_SUFFIXES, Source, output_names
from facesr_jax.io.names import folded
from facesr_jax.progress import Notify


def plan_outputs(
    sources: Sequence[Source], out: Path, endings: Sequence[str] = (".png",)
) -> dict[Source, list[Path]]:
    """Return the files that each source is written to."""
    names = output_names(sources, endings)
    return {
        source: [out / f"{name}{ending}" for ending in endings]
        for source, name in zip(sources, names, strict=True)
    }


def protect(outputs: Sequence[Path], inputs: Sequence[Path], *, replace: bool) -> None:
    """Refuse to write over any input or another output, or without `replace` over anything.

    An output whose name cannot be looked up is left to fail alone, when it is written.
    """
    existing = list(filter(os.path.exists, outputs))
    originals = set(map(file_identity, filter(os.path.exists, inputs))) if existing else set()
    for path in existing:
        if file_identity(path) in originals:
            raise ValueError(f"{path} is an input, and inputs are never replaced; write elsewhere")
        check_replaceable(path)
    if existing and not replace:
        raise ValueError(f"{existing[0]} exists already; pass `force=` to replace it")
    check_apart(outputs)
    targets = list(map(real_path, outputs))
    for folder in {target.parent for target in targets}:
        _check_writable(folder)
    allow_replacing(targets, replace)


def file_identity(path: Path) -> tuple[int, int]:
    """Return what is equal for all names of one file."""
    status = os.stat(path)
    return status.st_dev, status.st_ino


def is_among(path: Path, others: Iterable[Path]) -> bool:
    """Return whether an existing file is one of some others, under any name."""
    return file_identity(path) in map(file_identity, filter(os.path.exists, others))


def check_apart(outputs: Sequence[Path]) -> None:
    """Refuse two outputs that are one file, or a file where another output needs a folder."""
    files: dict[str, Path] = {}
    folders: dict[Path, Path] = {}
    for path in outputs:
        target = real_path(path)
        if (name := folded(target)) in files:
            raise ValueError(
                f"two outputs, {files[name]} and {path}, would be one file; give each its own name"
            )
        files[name], folders[target.parent] = path, path
    for folder, path in folders.items():
        for name in files.keys() & map(folded, (folder, *folder.parents)):
            raise ValueError(
                f"{files[name]} would be both a file and a folder that holds {path}; "
                "give each output its own name"
            )


def check_output_folder(folder: Path) -> None:
    """Refuse a folder for outputs that cannot be made, or that was meant as a picture's name."""
    with suppress(FileNotFoundError, NotADirectoryError):
        folder.stat()  # Raises for a loop of links, or an overlong name.
    if folder.suffix.lower() in IMAGE_SUFFIXES and not folder.is_dir():
        raise ValueError(
            f"{folder} is a picture's name, but outputs go into a folder; "
            f"name one, such as {folder.with_suffix('')}"
        )
    if not folder.is_dir():
        _check_writable(real_path(folder))


@contextmanager
def sole_writer(path: Path, notify: Notify) -> Iterator[None]:
    """Wait until no other command is making this file, and keep others waiting in turn."""
    check_replaceable(path)
    _check_writable(real_path(path).parent)
    # The lock is empty, and whoever else may write the file has to open it too.
    lock = FileLock(hidden_beside(path, ".lock"), mode=0o666)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        notify(f"Waiting for another command to finish with {path}.")
        held = lock.acquire()
    with held:
        yield


def _check_writable(folder: Path) -> None:
    nearest = next(filter(os.path.lexists, (folder, *folder.parents)))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ValueError(f"{nearest} is not a folder that can be written to; write elsewhere")
