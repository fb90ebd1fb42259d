"""What every stage must do. The shipped configs, made small, hold them all."""

import dataclasses
import re
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.io.models import fingerprint
from facesr_jax.io.types import SHIPPED
from facesr_jax.kernels import targeting
from facesr_jax.settings import setting_kinds
from tests.support import (
    SHAPE,
    SMALL,
    Vignette,
    assert_slopes,
    doubled,
    explained,
    is_finite,
    model,
    probes,
    psnr,
)

CONFIGS = ["backprojection", "huang", "yang", "mrf", "sparse", "local", "learned"]
every_config = pytest.mark.parametrize("name", CONFIGS)
PATTERN = np.cos(np.arange(SHAPE[0] * SHAPE[1], dtype="f")).reshape(SHAPE)
# The gradient is that of the exact solution, so the solvers must reach it.
EXACT = {"SparseCoding.steps": 300, "rounds": 30, "tolerance": 1e-13, "NMFSubspace.steps": 2000}


def test_the_configs_here_cover_every_stage():
    assert {*SMALL, "scratch"} == set(fs.io.config_names())  # At a small size it is `learned`.
    used = {type(stage) for name in CONFIGS for stage in model(name).stages}
    assert used == {kind for kind in SHIPPED.values() if issubclass(kind, fs.Stage)}


@every_config
def test_its_gradients_are_true_and_a_changed_setting_is_not_traced_again(name, random):
    fitted, low = model(name), probes()[1][:2]
    if name in ("yang", "sparse"):
        fitted = fitted.replace(**EXACT, sparsity=0.6)
    # The projections' gradients are tested with the operators, and would double these programs.
    rows = [n for n, stage in enumerate(fitted.stages) if type(stage) is not fs.Projection]
    stages, arrays = (tuple(x[n] for n in rows) for x in (fitted.stages, fitted.arrays))
    fitted = dataclasses.replace(fitted, stages=stages, arrays=arrays)
    traced = {
        f"{index}.{setting}": 0.5
        for index, part in enumerate([fitted.degradation, *fitted.stages])
        for setting, kind in setting_kinds(part).items()
        if kind == "traced"
    }
    changed = fitted.replace(**traced)

    @jax.jit
    @partial(jax.value_and_grad, has_aux=True)
    @chex.assert_max_traces(n=1)
    def both(arguments):
        images = jax.vmap(fs.hallucinate, (None, 0))(*arguments)
        return jnp.sum(PATTERN * images), images

    def run(model, low=low):
        (_, images), slopes = both(doubled((model.pipeline, low)))
        assert is_finite(slopes)
        assert images.dtype == np.float64
        return np.asarray(images)

    chex.clear_trace_counter()
    with jax.enable_x64():
        np.testing.assert_allclose(run(fitted, low[[1, 1]])[0], run(fitted)[1], atol=1e-6)
        assert np.abs(run(changed) - run(fitted)).max() > 1e-5
        assert_slopes(both, doubled((fitted.pipeline, low)), random)
        for level in (0.0, 0.4, 1.0):
            run(fitted, 0 * low + level)


@every_config
def test_vmap_equals_a_batch_and_single_precision_gradients_are_finite_on_flat_images(name):
    @jax.jit
    @partial(jax.grad, argnums=(0, 1), has_aux=True)
    def gradient(pipeline, low):
        images = jax.vmap(fs.hallucinate, (None, 0))(pipeline, low)
        return jnp.sum(PATTERN * images), images

    pipeline, low = model(name).pipeline, probes()[1]
    (slopes, _), images = gradient(pipeline, low)
    np.testing.assert_allclose(images, explained(name).image, atol=1e-3)
    flat = 0 * low + np.float32([0, 0.4, 1] * 2)[:, None, None]
    assert is_finite(gradient(pipeline, flat))
    for setting in {"mrf": ["evidence_sigma", "overlap_sigma"], "local": ["locality"]}.get(
        name, []
    ):
        assert abs(float(getattr(slopes.stages[1], setting))) > 1e-4


@pytest.mark.parametrize("name", SMALL)
def test_saving_and_loading_is_exact(name, tmp_path):
    fs.save(model(name), tmp_path / "model")
    loaded = fs.load(tmp_path / "model")
    chex.assert_trees_all_equal(*jax.device_get((loaded, model(name))), strict=True)
    assert fingerprint(loaded) == fingerprint(model(name))


@pytest.mark.parametrize("name", ["backprojection", "mrf", "sparse", "local", "learned"])
def test_it_takes_frames_and_colour_from_any_operator(name):
    operator = fs.Masked(fs.Frames(Vignette(), np.eye(2)), np.eye(8, 7))
    low = np.zeros((5, 2, 8, 7, 3), np.float32)
    told = jax.eval_shape(partial(fs.explain, degradation=operator), model(name), low)
    assert (told.image.shape, told.residual.shape) == ((5, *SHAPE, 3), low.shape)


@every_config
def test_it_lowers_for_accelerators_with_any_batch_size(name):
    exported = fs.export(model(name), platforms=["tpu", "cuda"])
    assert str(exported.out_avals[0].shape) == f"(batch, {SHAPE[0]}, {SHAPE[1]})"
    assert "callback" not in exported.mlir_module()


@pytest.mark.parametrize("name", ["mrf", "local", "sparse"])
def test_the_program_for_accelerators_gives_the_same_pictures(name):
    (truth, low), expected = (np.tile(x, (2, 1, 1)) for x in probes()[:2]), explained(name).image
    with targeting(["cuda"]):
        made = np.asarray(fs.hallucinate(model(name), low))[:6]
    # Near ties may go either way in a shortlist.
    assert psnr(made, expected).min() > 55
    np.testing.assert_allclose(psnr(made, truth[:6]), psnr(expected, truth[:6]), atol=0.02)


def test_an_export_is_tuned_for_its_platforms_and_not_for_this_machine():
    platforms = ["cuda"], ["cpu"], ["cpu", "cuda"]
    programs = [fs.export(model("local"), platforms=x).mlir_module() for x in platforms]
    # Only a CPU's program keeps arrays apart behind barriers.
    cuda, cpu, both = (program.count("optimization_barrier") for program in programs)
    assert cuda < cpu <= both


@pytest.mark.parametrize("name", ["local", "sparse"])
def test_no_batch_of_patches_goes_to_lapack_which_can_hang(name):
    fitted = model(name)  # Fitted inside the trace, it would leave tracers in the shared cache.
    gradient = jax.grad(lambda low: fs.hallucinate(fitted, low).sum())
    program = str(jax.make_jaxpr(gradient)(probes()[1][0]))
    assert "custom_linear_solve" in program
    assert not re.search(r"= (cholesky|lu|triangular_solve)\b", program)
