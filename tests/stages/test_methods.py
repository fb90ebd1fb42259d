"""Each stage against its own definition."""

import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import nnls

import facesr_jax as fs
from facesr_jax import ops
from facesr_jax.metrics import psnr
from tests.support import BICUBIC, KEY, faces, model, probes


@pytest.mark.parametrize("name", ["backprojection", "mrf", "sparse", "local", "best"])
def test_even_small_models_beat_bicubic(name):
    truth, low, _ = probes()
    gain = psnr(fs.hallucinate(model(name), low), truth) - psnr(ops.enlarge(low, 4), truth)
    assert gain.mean() > 0.4


def test_back_projection_explains_its_input():
    low = probes()[1]
    assert np.abs(fs.explain(model("backprojection"), low).residual).max() < 0.5 / 255


def test_the_mrf_rebuilds_a_training_face_from_its_own_patches():
    truth = faces()[0][4]
    explained = fs.explain(model("huang"), fs.metrics.quantise(BICUBIC(truth)))
    np.testing.assert_allclose(explained.image, truth, atol=1e-4)
    assert (explained.diagnostics[0]["sources"][..., 0] == 4).all()


def test_the_soft_readout_has_gradients_in_both_sigmas():
    truth, low, _ = probes()
    gradient = jax.grad(lambda m: psnr(fs.hallucinate(m, low), truth).mean())(model("mrf")).stages[
        1
    ]
    assert min(abs(gradient.evidence_sigma), abs(gradient.overlap_sigma)) > 1e-4


def test_under_the_default_degradation_the_mrf_softens_aliased_inputs():
    images, truth = faces((112, 92), 8)[0], probes((112, 92), first=8)[0]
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
        fs.explain(fitted, low).diagnostics[0]["coefficients"], expected, atol=2e-3
    )


def test_the_raster_scan_without_agreement_solves_patches_alone():
    fitted, low = model("yang").replace(working_set=16, rounds=20, tolerance=1e-3), probes()[1][:1]
    alone = fs.hallucinate(fitted.replace(schedule="independent"), low)
    np.testing.assert_allclose(fs.hallucinate(fitted.replace(agreement=0.0), low), alone, atol=5e-3)
    assert np.abs(fs.hallucinate(fitted, low) - alone).max() > 0.02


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


@pytest.mark.parametrize("search", ["window", "all"])
def test_groups_offer_only_their_nearest_patch(search):
    fitted, low = model("huang").replace(search=search, radius=0), probes()[1][0]
    exact, grouped = (fs.explain(fitted.replace(groups=n, iterations=0), low) for n in (0, 4))
    np.testing.assert_allclose(grouped.image, exact.image, atol=1e-5)
    sources = (np.sort(x.diagnostics[0]["sources"]) for x in (exact, grouped))
    assert not np.array_equal(*sources)


def test_the_shipped_solvers_reach_the_solution():
    images, low = faces((64, 56), 12, 4)[0], probes((64, 56))[1][:1]
    yang = fs.load_config("yang").replace(atoms=6000, rank=20, iterations=10)
    fitted = fs.fit(KEY, [yang.stages[1]], images, degradation=BICUBIC)
    notes = fs.explain(fitted, low).diagnostics[0]
    assert notes["atoms_used"].max() > 24
    assert np.quantile(notes["violation"], 0.99) < 0.05
    fitted = fs.fit(KEY, [fs.SparseCoding(samples=8000, passes=2)], images, degradation=BICUBIC)
    assert np.quantile(fs.explain(fitted, low).diagnostics[0]["violation"], 0.99) < 1e-3


def test_the_network_can_follow_another_stage():
    (images, labels), (truth, low, _) = faces(), probes()
    stages = [fs.BackProjection(steps=1), fs.LearnedPrior(channels=8, blocks=1, effort=0.2)]
    fitted = fs.fit(KEY, stages, images, labels=labels, degradation=BICUBIC)
    first, last = fs.explain(fitted, low).images[1:]
    assert psnr(last, truth).mean() > psnr(first, truth).mean() + 0.1


@fs.pytree
class Spy(fs.Stage):
    def fit(self, key, training):
        return {"estimates": training.estimates}

    def apply(self, arrays, degradation, low, estimate):
        return estimate, {}


@pytest.mark.parametrize(
    "first", [fs.PatchMRF(readout="map", candidates=2), fs.NMFSubspace(rank=12)]
)
def test_later_stages_train_on_estimates_made_without_the_person(first):
    images, labels = faces()
    # With every photograph there twice, hiding only the face itself would not be enough.
    images, labels = np.repeat(images[::3], 2, axis=0), np.repeat(labels[::3], 2)
    fitted = fs.fit(KEY, [first, Spy()], images, labels=labels, degradation=BICUBIC)
    bicubic = ops.enlarge(BICUBIC(images), 4)
    seen = fitted.stages[0].apply(fitted.arrays[0], BICUBIC, BICUBIC(images), bicubic)[0]
    assert psnr(fitted.arrays[1]["estimates"], images).max() < 28 < psnr(seen, images).min()


@pytest.mark.parametrize("name", ["backprojection", "mrf", "local", "best"])
def test_uncertainty_is_larger_where_the_error_is(name):
    truth, low, _ = probes()
    explained = fs.explain(model(name), low)
    error, doubtful = (
        np.abs(explained.image - truth),
        explained.uncertainty > np.median(explained.uncertainty),
    )
    assert error[doubtful].mean() > 1.1 * error[~doubtful].mean()
