"""What every config, and so every stage, must do."""

import dataclasses
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.io.models import fingerprint
from facesr_jax.io.types import SHIPPED, STEPS
from facesr_jax.kernels import targeting
from facesr_jax.settings import setting_kinds
from tests.support import SHAPE, SMALL, faces, model, probes

every_config = pytest.mark.parametrize("name", SMALL)


def test_the_configs_here_cover_every_config_and_stage():
    assert {*SMALL, "scratch"} == set(fs.io.config_names())  # At a small size it is `learned`.
    used = {type(stage) for name in SMALL for stage in fs.load_config(name).stages}
    assert used | {fs.Embedding} == {kind for kind in SHIPPED.values() if issubclass(kind, STEPS)}


@every_config
def test_a_batch_equals_vmap_equals_a_loop_without_retracing(name):
    fitted, low = model(name), probes()[1]
    chex.clear_trace_counter()
    single = jax.jit(chex.assert_max_traces(fs.hallucinate, 1))
    batch = fs.hallucinate(fitted, low)
    assert batch.shape == (len(low), *SHAPE)
    np.testing.assert_allclose([single(fitted, one) for one in low], batch, atol=1e-3)
    np.testing.assert_allclose(jax.vmap(fs.hallucinate, (None, 0))(fitted, low), batch, atol=1e-3)

    changes = {
        f"{index}.{setting}": 0.5
        for index, part in enumerate(fitted.parts)
        for setting, kind in setting_kinds(part).items()
        if kind == "traced"
    }
    changed = single(fitted.replace(**changes), low[0])
    assert name == "bicubic" or np.abs(changed - batch[0]).max() > 1e-5


@every_config
def test_saving_and_loading_is_exact(name, tmp_path):
    fs.save(model(name), tmp_path / "model")
    loaded = fs.load(tmp_path / "model")
    chex.assert_trees_all_equal(loaded, model(name), strict=True)
    assert fingerprint(loaded) == fingerprint(model(name))


def scalar(fitted, low):
    pattern = jnp.cos(jnp.arange(SHAPE[0] * SHAPE[1])).reshape(SHAPE)
    total = jnp.sum(pattern * fs.hallucinate(fitted, low))
    if fitted.recogniser.voters(fitted):
        total += jnp.sum(jnp.arange(6) * fs.recognize(fitted, low).scores)
    return total


@pytest.mark.parametrize("name", [name for name in SMALL if name != "best"])
def test_gradients_match_finite_differences_and_are_finite_on_flat_images(name, random):
    fitted = model(name)
    if name in ("yang", "sparse"):
        # The gradient is that of the exact solution, so the solvers must reach it.
        exact = {"SparseCoding.steps": 300, "rounds": 30, "tolerance": 1e-13, "sparsity": 0.3}
        fitted = fitted.replace(**exact, **{"NMFSubspace.steps": 3000}, working_set=24)
    with jax.enable_x64():
        blurry = dataclasses.replace(fitted, degradation=fs.Degradation(4, "gaussian", 1.7, 1.0))
        leaves, tree = jax.tree.flatten((blurry, probes()[1][0]))
        leaves = [np.asarray(leaf, float) for leaf in leaves]
        both = jax.jit(jax.value_and_grad(lambda leaves: scalar(*tree.unflatten(leaves))))
        gradients = both(leaves)[1]
        for index, leaf in enumerate(leaves):
            direction = random.standard_normal(leaf.shape)
            ahead, behind = (
                both([*leaves[:index], leaf + step * direction, *leaves[index + 1 :]])[0]
                for step in (1e-7, -1e-7)
            )
            expected = float(ahead - behind) / 2e-7
            assert float(np.vdot(gradients[index], direction)) == pytest.approx(
                expected, rel=2e-3, abs=1e-6
            )
        assert np.abs(gradients[-1]).max() > 0

    gradient = jax.jit(jax.grad(scalar, (0, 1)))
    for level in (0.0, 0.4, 1.0):
        chex.assert_tree_all_finite(gradient(model(name), jnp.full((8, 7), level, jnp.float32)))


@every_config
def test_it_lowers_for_accelerators_with_any_batch_size(name):
    exported = fs.export(model(name), platforms=["tpu", "cuda"])
    assert str(exported.out_avals[0].shape) == f"(batch, {SHAPE[0]}, {SHAPE[1]})"
    assert "callback" not in exported.mlir_module()


@pytest.mark.parametrize("name", ["huang", "mrf", "local", "sparse", "yang"])
def test_the_program_for_accelerators_gives_the_same_pictures(name):
    fitted, (truth, low) = model(name), (np.tile(x, (2, 1, 1)) for x in probes()[:2])
    with targeting(["cuda"]):
        made = fs.hallucinate(fitted, low)
    expected = fs.hallucinate(fitted, low)
    # Near ties may go either way in a shortlist.
    assert fs.metrics.psnr(made, expected).min() > 55
    np.testing.assert_allclose(*(fs.metrics.psnr(x, truth) for x in (made, expected)), atol=0.02)


@pytest.mark.parametrize("name", ["huang", "mrf", "local"])
def test_a_prepared_model_gives_the_same_pictures_without_reading_its_bands(name):
    fitted, low = model(name), probes()[1]
    blanked = jax.tree.map_with_path(
        lambda path, x: 0 * x if jax.tree_util.keystr(path).endswith(("'mid']", "'high']")) else x,
        fs.prepare(fitted),
    )
    expected = fs.hallucinate(fitted, low)
    np.testing.assert_allclose(fs.hallucinate(blanked, low), expected, atol=1e-4)
    assert np.abs(fs.hallucinate(blanked.replace(), low) - expected).max() > 0.01


def test_no_change_to_a_prepared_model_leaves_old_exemplars_in_use(tmp_path):
    ready = fs.prepare(model("mrf"))
    fs.save(ready, tmp_path / "model")
    assert fingerprint(fs.load(tmp_path / "model")) == fingerprint(model("mrf"))
    assert ready.prepared is not None
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(ready))
    for changed in (
        ready.replace(candidates=2),
        dataclasses.replace(ready, arrays=ready.arrays),
        fs.remove(ready, ready.identities[0]),
        fs.enroll(ready, *faces(people=1, first=6)),
    ):
        assert changed.prepared is None


def test_an_export_is_tuned_for_its_platforms_and_not_for_this_machine():
    cpu, cuda, both = (
        fs.export(model("sparse"), platforms=x) for x in (["cpu"], ["cuda"], ["cpu", "cuda"])
    )
    # Only a CPU's program keeps arrays apart behind barriers.
    barriers = [x.mlir_module().count("optimization_barrier") for x in (cuda, cpu, both)]
    assert barriers[0] < barriers[1] <= barriers[2]


@pytest.mark.parametrize("name", ["local", "sparse"])
def test_no_batch_of_patches_goes_to_lapack_which_can_hang(name):
    program = jax.jit(jax.grad(scalar, 1)).lower(model(name), probes()[1][0]).as_text()
    assert "stablehlo.while" in program
    assert not re.search("lapack_.(potrf|getrf|trsm)|triangular_solve", program)
