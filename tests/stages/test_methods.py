"""Each stage against its own definition."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import nnls
from scipy.special import pseudo_huber

import facesr_jax as fs
from facesr_jax import ops
from tests.support import (
    BICUBIC,
    KEY,
    NETWORK_FOR_A_DOZEN,
    explained,
    faces,
    few,
    model,
    probes,
    psnr,
)


@pytest.mark.parametrize("name", ["backprojection", "mrf", "sparse", "local", "best"])
def test_even_small_models_beat_bicubic(name):
    truth, low, _ = probes()
    gain = psnr(explained(name).image, truth) - psnr(ops.enlarge(low, 4), truth)
    assert gain.mean() > 0.4


def test_back_projection_explains_its_input():
    assert np.abs(explained("backprojection").residual).max() < 0.5 / 255


def test_the_mrf_rebuilds_a_training_face_from_its_own_patches():
    truth = faces(each=2)[0][::2]
    made = jax.device_get(fs.explain(model("huang"), fs.metrics.quantise(BICUBIC(truth))))
    np.testing.assert_allclose(made.image, truth, atol=1e-4)
    assert (np.arange(0, 12, 2) == made.diagnostics[0]["sources"][..., 0].T).all()


def test_under_the_default_degradation_the_mrf_softens_aliased_inputs():
    images, truth = faces((112, 92), 6, 2)[0], probes((112, 92), first=8)[0]
    fitted = fs.fit(KEY, [fs.PatchMRF(radius=1, stride=6)], images)
    for low in (BICUBIC(truth), truth[:, 2::4, 2::4], truth[:, ::4, ::4]):
        assert (
            psnr(fs.hallucinate(fitted, low), truth).mean()
            > psnr(ops.enlarge(low, 4), truth).mean()
        )


def test_the_subspace_step_agrees_with_scipy():
    fitted, low = model("yang"), probes()[1][0]
    basis = np.asarray(fitted.arrays[0]["basis"], float)
    rough = np.stack([ndimage.laplace(face, mode="nearest") for face in basis])
    system = np.hstack([BICUBIC(basis).reshape(6, -1), 0.005**0.5 * rough.reshape(6, -1)]).T
    expected = nnls(system, np.pad(low.ravel(), (0, rough[0].size)))[0]
    np.testing.assert_allclose(
        explained("yang").diagnostics[0]["coefficients"][0], expected, atol=2e-3
    )


def test_the_raster_scan_without_agreement_solves_patches_alone():
    fitted, low = model("yang").replace(sparsity=0.6), probes()[1]
    alone = np.asarray(fs.hallucinate(fitted.replace(schedule="independent"), low))
    apart, agreeing = (fs.explain(fitted.replace(agreement=x), low).image for x in (0.0, 1.0))
    np.testing.assert_allclose(apart, alone, atol=5e-3)
    assert np.abs(np.asarray(agreeing) - alone).max() > 0.02


def test_local_weights_solve_the_constrained_regression(random):
    # One patch covers the image, so the result is one regression on all of the faces.
    images, low = random.random((7, 8, 8), np.float32), random.random((2, 2), np.float32)
    options = {"patch": 8, "stride": 8, "context": 0.0, "density": 4, "focus": 0.0, "radius": 0}
    stage = fs.LocalRegression(**options, mirror=False, neighbours=7, locality=0.7)
    fitted = fs.fit(KEY, [stage], images, degradation=BICUBIC)
    estimate = ops.enlarge(low, 4)
    mid, contrast = ops.normalised_band(estimate, cutoff=3.2, floor=0.06)
    offsets = np.reshape(fitted.arrays[0]["mid"] - mid, (7, -1))
    distance = (offsets**2).sum(axis=1)
    system = offsets @ offsets.T + 0.7 * np.diag(distance**2) / distance.mean()
    weights = np.linalg.solve(system, np.ones(7))
    detail = np.tensordot(weights / weights.sum(), fitted.arrays[0]["high"], 1)
    np.testing.assert_allclose(fs.hallucinate(fitted, low), estimate + contrast * detail, atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_the_papers_solver_settings_reach_the_solution(solver, random):
    # Atoms cut from noise are unlike a face's patches, which then need many of them.
    stage = fs.load_config("yang").replace(atoms=18_000, solver=solver).stages[1]
    fitted = fs.fit(KEY, [stage], random.random((12, 48, 40), np.float32), degradation=BICUBIC)
    notes = jax.device_get(fs.explain(fitted, probes((48, 40))[1]).diagnostics[0])
    assert notes["atoms_used"].max() > 24
    assert np.quantile(notes["violation"], 0.99) < 0.05


def test_the_default_solver_settings_reach_the_solution():
    notes = fs.explain(few(fs.SparseCoding(dictionary="raw")), probes()[1][0]).diagnostics[0]
    assert np.quantile(notes["violation"], 0.99) < 1e-3


@pytest.mark.parametrize("softness", [0.01, 1.0])
def test_the_networks_loss_is_the_log_of_each_faces_huber_error(softness, random, monkeypatch):
    estimate, truth = random.random((2, 3, 8, 8), np.float32)
    monkeypatch.setattr("facesr_jax.networks.restorer.predict", lambda *_, **__: (0 * truth,) * 2)
    stage = fs.LearnedPrior(projects=False, softness=softness)
    loss = jax.jit(lambda x: stage.loss({}, BICUBIC, None, x, truth))(estimate)
    powers = 2 * pseudo_huber(softness, estimate - truth).mean(axis=(1, 2))
    surprise = np.abs(estimate - truth).mean()
    assert loss == pytest.approx(np.log(powers + (2.5 / 255) ** 2).mean() + surprise, abs=1e-4)


def test_the_network_can_follow_another_stage():
    truth, low, _ = probes()
    fitted = few(fs.BackProjection(steps=1), NETWORK_FOR_A_DOZEN)
    first, last = fs.explain(fitted, low).images[1:]
    assert psnr(last, truth).mean() > psnr(first, truth).mean() + 0.1


@fs.pytree
class Spy(fs.Stage):
    def fit(self, key, training):
        return {"estimates": training.estimates}

    def apply(self, arrays, degradation, low, estimate):
        return estimate, {}


@pytest.mark.parametrize(
    "first", [fs.LocalRegression(neighbours=2, radius=0), fs.NMFSubspace(rank=12)]
)
def test_later_stages_train_on_estimates_made_without_the_person(first):
    images, labels = faces()
    # With every photograph there twice, hiding only the face itself would not be enough.
    images, labels = np.repeat(images[::3], 2, axis=0), np.repeat(labels[::3], 2)
    fitted = fs.fit(KEY, [first, Spy()], images, labels=labels, degradation=BICUBIC)
    seen = fs.hallucinate(fitted, BICUBIC(images))
    assert psnr(fitted.arrays[1]["estimates"], images).max() < 28 < psnr(seen, images).min()


@pytest.mark.parametrize("name", ["backprojection", "mrf", "local", "best"])
def test_uncertainty_is_larger_where_the_error_is(name):
    made, truth = explained(name), probes()[0]
    if name == "backprojection":
        # Its map is the detail that it added, which is everywhere in a face of 8x7 pixels.
        truth, low, _ = probes((112, 92))
        made = jax.device_get(fs.explain(dataclasses.replace(model(name), shape=None), low))
    error, doubtful = np.abs(made.image - truth), made.uncertainty > np.median(made.uncertainty)
    assert error[doubtful].mean() > 1.2 * error[~doubtful].mean()
