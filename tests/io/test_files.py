"""What replacing a file keeps, and who can read it meanwhile."""

import os
import stat
import struct

import pytest

from facesr_jax.io.files import whole_file, write_text
from facesr_jax.jobs.outputs import protect
from facesr_jax.jobs.resume import Journal

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root gives files away")


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_text("old")
    return tmp_path / "old"


@pytest.fixture(autouse=True)
def umask():
    before = os.umask(0o027)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("kept", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_gets_a_new_time(kept, old):
    old.chmod(kept)
    os.utime(old, (1, 1))
    write_text(old, "new")
    assert (old.read_text(), mode(old)) == ("new", kept)
    assert old.stat().st_mtime > 1


def test_a_new_file_is_private_until_it_is_whole(tmp_path):
    with whole_file(tmp_path / "new"):
        assert list(map(mode, tmp_path.iterdir())) == [0o600]
    assert list(map(mode, tmp_path.iterdir())) == [0o640]


def test_a_journal_is_private(tmp_path):
    Journal(tmp_path / "who", 0).add([{"file": "a.png"}])
    assert list(map(mode, tmp_path.iterdir())) == [0o600]


@needs_root
def test_a_replaced_file_keeps_its_owner(old):
    os.chown(old, 1234, 5678)
    write_text(old, "new")
    assert (old.stat().st_uid, old.stat().st_gid) == (1234, 5678)


@needs_root
def test_another_group_does_not_gain_the_old_groups_rights(old, monkeypatch):
    def refuse(*_):
        raise PermissionError

    os.chown(old, 0, 5678)
    monkeypatch.setattr(os, "chown", refuse)
    write_text(old, "new")
    assert mode(old) == 0o600


def test_a_replaced_file_keeps_its_access_control_list(old):
    # The owner and user 1234 may read and write; the group and others may do nothing.
    entries = [(1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    rights = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(old, "system.posix_acl_access", rights)
    except (AttributeError, OSError):
        pytest.skip("this file system has no access control lists")
    write_text(old, "new")
    assert os.getxattr(old, "system.posix_acl_access") == rights


@pytest.mark.parametrize("name", ["old", "later/new"])
def test_writing_goes_through_a_symbolic_link(name, old, tmp_path):
    (tmp_path / "link").symlink_to(name)
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / name).read_text() == "new"


def test_a_read_only_file_stays(old, monkeypatch):
    old.chmod(0o444)
    monkeypatch.setattr(os, "access", lambda path, _: mode(path) & 0o200)  # Root may write to any.
    with pytest.raises(ValueError, match="old is read-only"):
        write_text(old, "new")
    assert old.read_text() == "old"


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="device or pipe"):
        write_text(tmp_path / "pipe", "new")
    assert (tmp_path / "pipe").is_fifo()


def test_the_bytes_are_synced_before_the_rename_and_the_folder_after(old, monkeypatch):
    synced = []

    def record(descriptor):
        status = os.fstat(descriptor)
        synced.append(
            ("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, old.read_text())
        )

    monkeypatch.setattr(os, "fsync", record)
    write_text(old, "newer")
    assert synced == [(5, "old"), ("folder", "newer")]


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_after_the_check_stays(has_links, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    protect([tmp_path / "a", tmp_path / "b"], [], replace=False)
    (tmp_path / "a").write_text("theirs")
    with pytest.raises(FileExistsError, match="another command"):
        write_text(tmp_path / "a", "ours")
    write_text(tmp_path / "b", "ours")
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["theirs", "ours"]
