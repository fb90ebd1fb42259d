"""The compilation cache stays small, and mends itself."""

import os
import warnings

import jax
import numpy as np
import platformdirs
import pytest
from jax.experimental.compilation_cache import compilation_cache

import facesr_jax as fs
from facesr_jax import cli
from facesr_jax.cli.cache import stored_program
from facesr_jax.cli.plugins import plugin_types
from facesr_jax.kernels import keeping_programs, kept
from tests.support import model, probes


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


def test_a_stored_program_is_traced_once_or_again_if_it_is_damaged(folder):
    jax.config.update("jax_compilation_cache_dir", str(folder))
    traces = []

    @kept
    def doubled(x):
        traces.append(x)
        return (2 * x,)

    with keeping_programs(stored_program):
        assert [float(doubled(np.float32(x))[0]) for x in (1, 2)] == [2, 4]
        assert len(traces) == 1
        (entry,) = folder.glob("program-*")
        entry.write_bytes(entry.read_bytes()[:-9])
        assert [float(doubled(np.float32(x))[0]) for x in (3, 4)] == [6, 8]
        assert len(traces) == 2


def test_a_stored_program_serves_no_other_settings(folder):
    jax.config.update("jax_compilation_cache_dir", str(folder))
    models, low = [model("backprojection").replace(steps=n) for n in (1, 2)], probes()[1]
    with keeping_programs(stored_program):
        made = np.array([fs.hallucinate_crops(x, list(low)) for x in models])
    assert len(list(folder.glob("program-*"))) == 2
    assert np.abs(made[0] - made[1]).max() > 1e-3
    np.testing.assert_allclose(made[1], fs.hallucinate(models[1], low), atol=1e-5)


def test_no_program_is_stored_once_a_plugin_is_loaded(folder, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(folder))
    (plugin := tmp_path / "own.py").write_text(
        "import facesr_jax as fs\n@fs.pytree\nclass Own(fs.Stage): pass", encoding="utf-8"
    )
    with keeping_programs(stored_program):
        plugin_types([str(plugin)])
        assert kept(lambda x: (3 * x,))(np.float32(2)) == (6,)
    assert not list(folder.glob("program-*"))
