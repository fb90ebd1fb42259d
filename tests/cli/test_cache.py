"""The compilation cache stays small, and mends itself."""

import os
import warnings

import jax
import numpy as np
import platformdirs
import pytest
from jax.experimental.compilation_cache import compilation_cache

from facesr_jax import cli


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setattr(platformdirs, "user_cache_dir", lambda _: str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    before = jax.config.jax_compilation_cache_dir
    compilation_cache.reset_cache()
    yield tmp_path / "cache"
    jax.config.update("jax_compilation_cache_dir", before)
    compilation_cache.reset_cache()


def test_a_truncated_entry_is_replaced_silently(folder, monkeypatch):
    def command(*_, **__):
        assert jax.jit(lambda x: x + 1)(np.float32(1)) == 2

    monkeypatch.setattr(cli, "app", command)
    cli.main([])
    (entry,) = folder.glob("jit__lambda-*")
    entry.write_bytes(entry.read_bytes()[:100])
    with warnings.catch_warnings(record=True) as shown:
        cli.main([])
    assert not shown
    assert entry.stat().st_size > 100


def test_the_entries_used_longest_ago_go_past_a_gibibyte(folder, facesr):
    for name, used in (("a", 30), ("b", 10), ("c", 20)):
        with (folder / f"{name}-cache").open("wb") as sparse:
            sparse.truncate(400 * 2**20)
        os.utime(folder / f"{name}-cache", (used, 1))
    facesr("--help")
    assert sorted(path.name for path in folder.iterdir()) == ["a-cache", "c-cache"]
