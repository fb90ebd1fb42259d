"""Draws: `sample`, and what they must have in common with the truth."""

import dataclasses

import jax
import numpy as np
import pytest
from PIL import Image
from skimage import data

import facesr_jax as fs
from facesr_jax.ops import grain
from facesr_jax.ops.patches import assembled_variance
from facesr_jax.pipeline import tiles
from tests.support import BICUBIC, KEY, faces, model, probes, psnr

HEAD = Image.fromarray(data.astronaut()[30:222, 130:322]).resize((96, 96), Image.LANCZOS)
TRUTH, LOW = (np.asarray(x) / np.float32(255) for x in (HEAD, HEAD.resize((24, 24), Image.BICUBIC)))


def spread_over_error(draws, truth):
    draws = np.asarray(draws)
    return np.sqrt(draws.var(axis=0, ddof=1).mean() / np.mean((draws.mean(axis=0) - truth) ** 2))


def test_the_built_in_models_draws_spread_as_the_truth_does_about_its_estimate():
    draws = np.asarray(fs.sample(KEY, fs.builtin_model(), LOW, 16))
    (estimate,) = fs.hallucinate_crops(fs.builtin_model(), [LOW])
    assert draws.shape == (16, 96, 96, 3)
    assert 0.7 < spread_over_error(draws, TRUTH) < 1.3
    assert psnr([draws.mean(axis=0)], [TRUTH]) > psnr([estimate], [TRUTH]) - 0.5


def test_detail_is_the_first_tempered_draw_wherever_a_crop_lies_in_a_batch():
    builtin, others = fs.builtin_model(), [LOW[:7, :9, 0], LOW[::-1]]
    (drawn,) = fs.sample(jax.random.key(5), builtin, LOW, 1, tempered=True)
    (plain,), (alone,) = (fs.hallucinate_crops(builtin, [LOW], detail=x, seed=5) for x in (0, 1))
    half = fs.hallucinate_crops(builtin, [*others, LOW[:22]], detail=0.5, seed=5)[-1]
    np.testing.assert_allclose(alone, drawn, atol=1e-3)
    short = [fs.hallucinate_crops(builtin, [LOW[:22]], detail=x, seed=5)[0] for x in (0, 1)]
    np.testing.assert_allclose(half, np.mean(short, axis=0), atol=1e-3)
    (other,) = fs.hallucinate_crops(builtin, [LOW], detail=1, seed=6)
    assert np.std(alone - plain) > np.std(alone - other) / 2 > 0.25 / 255


def test_tiles_leave_no_mark_on_a_draw(monkeypatch):
    builtin, wide = fs.builtin_model(), np.hstack([LOW[:12], LOW[12:]] * 2)[:, :79]
    (whole,) = fs.hallucinate_crops(builtin, [wide], detail=1)
    monkeypatch.setattr(tiles, "TILE_SIDE", 48)
    monkeypatch.setattr("facesr_jax.pipeline.crops._SIDES", (24, 48))
    (on_host,) = fs.hallucinate_crops(builtin, [wide], detail=1)
    (traced,) = fs.sample(KEY, builtin, wide, 1, tempered=True)
    assert max(np.abs(x - whole).mean() for x in (on_host, traced)) < 0.1 / 255


def test_an_mrfs_draws_reduce_to_the_input_and_spread_as_its_errors_do():
    truth, low, _ = probes()
    draws = fs.sample(KEY, model("mrf"), low, 16)
    assert np.abs(BICUBIC(draws) - low).max() < 1 / 255
    assert 0.7 < spread_over_error(draws, truth) < 1.3
    estimate = fs.hallucinate(model("mrf"), low)
    assert psnr(draws.mean(axis=0), truth).mean() > psnr(estimate, truth).mean() - 0.5


def test_a_fitted_network_samples_under_jit_vmap_and_grad_and_after_saving(tmp_path):
    stage = fs.LearnedPrior(channels=8, blocks=1, effort=0.25, mirror=False)
    fs.save(fs.fit(KEY, [stage], faces()[0], degradation=BICUBIC), tmp_path / "m")
    fitted, (truth, low, _) = fs.load(tmp_path / "m"), probes()

    def total(low, key, fitted):
        draws = fs.sample(key, fitted, low, 8)
        return BICUBIC(draws).mean(axis=0).sum(), draws

    each = jax.jit(jax.vmap(jax.grad(total, has_aux=True), (0, 0, None)))
    slopes, draws = jax.device_get(each(low, jax.random.split(KEY, len(low)), fitted))
    assert np.abs(BICUBIC(draws) - low[:, None]).max() < 1 / 255
    assert np.median(slopes) == pytest.approx(1, abs=0.05)  # Each draw reduces to its input.
    assert 0.6 < spread_over_error(draws.swapaxes(0, 1), truth) < 1.4


def test_holes_are_filled_with_variety_and_what_was_seen_is_kept():
    seen = np.pad(np.zeros((3, 3), bool), ((2, 3), (2, 2)), constant_values=True)
    low = np.where(seen, probes()[1], np.nan)
    draws = fs.sample(KEY, model("mrf"), low, 8, fs.Masked(BICUBIC, seen))
    reduced = np.asarray(BICUBIC(draws))
    assert np.abs(reduced - low)[..., seen].max() < 2 / 255
    assert reduced.std(axis=0)[:, ~seen].mean() > 8 / 255


@pytest.mark.parametrize("name", ["backprojection", "learned"])
def test_a_model_that_cannot_sample_says_so(name):
    with pytest.raises(ValueError, match="cannot sample"):
        fs.sample(KEY, model(name), probes()[1])
    with pytest.raises(ValueError, match="cannot sample"):
        fs.hallucinate_crops(model(name), list(probes()[1]), detail=0.1)


@pytest.mark.parametrize("count", [0, -1, 2.5])
def test_a_senseless_count_is_refused(count):
    with pytest.raises(ValueError, match="count must be"):
        fs.sample(KEY, fs.builtin_model(), LOW, count)


def test_draws_are_not_projected_onto_an_operator_that_did_not_make_the_inputs():
    fitted = model("mrf")
    gallery = dataclasses.replace(fitted.recogniser.gallery, lows=np.zeros((18, 8, 7)))
    paired = dataclasses.replace(fitted.recogniser, gallery=gallery)
    models = fitted, dataclasses.replace(fitted, recogniser=paired), fs.builtin_model()
    assert [fs.pipeline.Draws.of(KEY, x, full=1).projects for x in models] == [True, False, False]


def test_the_variance_of_assembled_patches_is_that_of_many_trials(random):
    grid, sizes = fs.ops.Grid(6, 2), random.uniform(0.5, 2, (3, 4, 6, 6)).astype(np.float32)
    trials = fs.ops.assemble(sizes * random.standard_normal((4000, 3, 4, 6, 6)), grid, (10, 12))
    np.testing.assert_allclose(assembled_variance(sizes**2, grid, (10, 12)), np.var(trials, 0), 0.1)


def test_each_band_of_grain_has_its_own_frequency_and_direction():
    bands = np.asarray(grain.grain_table(KEY))[grain.grain_places((256, 256))].T.swapaxes(1, 2)
    np.testing.assert_allclose([bands.mean(axis=(1, 2)) + 1, bands.std(axis=(1, 2))], 1, 1e-3)
    down, across = (np.mean(np.diff(bands, axis=axis) ** 2, axis=(1, 2)) for axis in (1, 2))
    assert (across[[0, 6]] > 5 * down[[0, 6]]).all()
    assert (down[[3, 9]] > 5 * across[[3, 9]]).all()
    assert (np.diff(down[12:]) < 0).all()
