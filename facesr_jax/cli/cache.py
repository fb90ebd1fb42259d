"""Keep compiled code between commands, in a folder that stays small and mends itself."""

import glob
import hashlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import platformdirs

from facesr_jax.io.files import whole_file

MOST_BYTES = 2**30
_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


@contextmanager
def compilation_cache() -> Iterator[None]:
    """Turn JAX's cache on for one command."""
    chosen = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    folder = platformdirs.user_cache_dir("facesr") if chosen is None else chosen
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    # JAX only warns of a damaged entry. It compiles again, and keeps that if the entry is gone.
    def mend_or_show(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if not (trouble := re.match(_TROUBLE, str(message))):
            show(message, *arguments, **options)
            return
        with suppress(OSError):
            for entry in Path(folder).glob(f"{glob.escape(trouble[2])}-*-cache"):
                entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = mend_or_show
    try:
        yield
    finally:
        warnings.showwarning = show
        if chosen is None:  # A chosen folder may hold other programs' code.
            with suppress(OSError):
                _trim(Path(folder))


def is_cache_on() -> bool:
    """Return whether the user has left the cache on."""
    has_folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") != ""
    return has_folder and jax.config.jax_enable_compilation_cache


def stored_program(description: str, make: Callable[[], bytes]) -> bytes:
    """Return a traced program from the cache's folder, or make it and leave it there."""
    folder = Path(jax.config.jax_compilation_cache_dir)
    name = hashlib.sha256(f"{_code_digest()} {jax.config.values} {description}".encode())
    path = folder / f"program-{name.hexdigest()}-cache"
    with suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[32:]).digest() == entry[:32]:
            return entry[32:]
    program = make()
    if folder.is_dir():  # JAX's cache may also be in a bucket.
        with suppress(OSError, ValueError), whole_file(path) as file:
            file.write(hashlib.sha256(program).digest() + program)
    return program


@cache
def _code_digest() -> str:
    digest = hashlib.sha256(f"{sys.version} {jax.__version__} {jaxlib.__version__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _trim(folder: Path) -> None:
    # JAX's own limit rereads the whole folder for each new entry, and after one killed write it
    # never stores another.
    entries = {entry: entry.stat() for entry in folder.glob("*-cache")}
    excess = sum(status.st_size for status in entries.values()) - MOST_BYTES
    for entry in sorted(entries, key=lambda entry: entries[entry].st_atime):
        if excess <= 0:
            break
        entry.unlink(missing_ok=True)
        excess -= entries[entry].st_size
