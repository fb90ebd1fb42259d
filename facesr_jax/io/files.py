"""Write files whole or not at all."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from facesr_jax.io.names import shortened

PathLike = str | os.PathLike[str]

_ADVICE = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "make room there, or write elsewhere"),
    **dict.fromkeys((errno.EACCES, errno.EPERM), "check its permissions"),
    **dict.fromkeys((errno.EROFS, errno.EFBIG), "write to another disk"),
    errno.EIO: "check the disk or the connection to it",
}
# A command checks its outputs long before it writes them, and another may get there in between.
_must_be_new: set[Path] = set()


@contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """Open a private, hidden file, which takes the place of `path` if the block succeeds.

    Symbolic links are followed, and a file that is replaced hands on its owner and permissions.
    """
    target = real_path(path)
    check_replaceable(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_beside(target)
    try:
        with open(partial, "x+b", opener=open_private) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # FAT and some network file systems have no permissions to set.
            _give_permissions(partial, target)
        if target in _must_be_new:
            _add(partial, target)
        else:
            partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial), partial):
            error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        _must_be_new.discard(target)
        partial.unlink(missing_ok=True)
    _sync_folder(target.parent)


def in_plain_words(error: Exception) -> str:
    """Return an error's message. The system's gains its file's name and what to do."""
    if isinstance(error, MemoryError):
        return "there is not enough memory; close other programs, or use a smaller input"
    if not (isinstance(error, OSError) and error.errno):
        return str(error)
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{os.strerror(error.errno)}; {_ADVICE.get(error.errno, 'check the path')}"


def write_text(path: PathLike, text: str) -> None:
    """Write a whole UTF-8 file. File names that are not valid text keep their bytes."""
    with whole_file(path) as file:
        file.write(text.encode(errors="surrogateescape"))


def allow_replacing(targets: Iterable[Path], allowed: bool) -> None:
    """Say whether the next `whole_file` at each of these real paths may replace what it finds."""
    if allowed:
        _must_be_new.difference_update(targets)
    else:
        _must_be_new.update(targets)


def check_replaceable(path: PathLike) -> None:
    """Refuse a folder, a device, a read-only file, a loop of links or an overlong name."""
    try:
        mode = os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "a device or pipe"
        raise ValueError(f"{path} is {kind}, where a file is to go; write elsewhere")
    # A rename would get past the file's own permissions.
    if not os.access(path, os.W_OK):
        raise ValueError(f"{path} is read-only; make it writable, or write elsewhere")


def real_path(path: PathLike) -> Path:
    """Return where a path leads. Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def hidden_beside(path: PathLike, ending: str) -> Path:
    """Return the name of a file's hidden companion, the same through every link to the file."""
    target = real_path(path)
    return target.with_name(f".{shortened(target.name, spare=len(ending) + 8)}{ending}")


def open_private(path: PathLike, flags: int) -> int:
    """An opener for `open` that creates files which only their owner can read."""
    return os.open(path, flags, 0o600)


def _partial_beside(target: Path) -> Path:
    return target.with_name(f".{secrets.token_hex(8)}.partial")


def _give_permissions(partial: Path, target: Path) -> None:
    if not target.exists():
        # An empty file shows what new ones get here. Threads cannot read the umask safely.
        sample = _partial_beside(target)
        sample.touch(exist_ok=False)
        mode = sample.stat().st_mode
        sample.unlink()
        partial.chmod(stat.S_IMODE(mode))
        return
    old, new = target.stat(), partial.stat()
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        with suppress(OSError):  # Members can hand on the group, and only root the owner.
            os.chown(partial, -1, old.st_gid)
            os.chown(partial, old.st_uid, -1)
    if partial.stat().st_gid == old.st_gid:
        shutil.copystat(target, partial)  # The mode alone would lose an access control list.
        os.utime(partial)
    else:
        others = old.st_mode & stat.S_IRWXO  # The new group gets no more than it had as strangers.
        partial.chmod(old.st_mode & stat.S_IRWXU | others << 3 | others)


def _add(partial: Path, target: Path) -> None:
    try:
        os.link(partial, target)  # Unlike a rename, this never replaces.
    except OSError:
        if target.exists():
            raise FileExistsError(
                f"{target} was written by another command meanwhile; pass `force=` to replace it"
            ) from None
        partial.replace(target)  # FAT has no hard links.


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # Windows cannot open a folder.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Network shares may not sync one.
            raise
    finally:
        os.close(descriptor)
