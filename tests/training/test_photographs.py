"""The camera's damage, and the recipe of the built-in model."""

import os
from functools import partial

import jax
import numpy as np
import optax
import pytest
from PIL import Image
from skimage import data

import facesr_jax as fs
from facesr_jax.io.configs import read_tables
from facesr_jax.kernels import targeting
from facesr_jax.training import camera, feeding, photographs, sampler_training
from facesr_jax.training.draws import restorer_draw
from facesr_jax.training.recipes import Recipe
from facesr_jax.training.textures import textured
from tests.support import KEY, SHARED, needs_shared, psnr

TRUTH = Image.fromarray(data.astronaut()[60:172, 170:282])


@pytest.mark.parametrize("damage", [camera.still, camera.burst])
def test_damage_varies_and_keeps_the_picture_in_its_place(damage):
    draws = [damage(np.random.default_rng(seed), TRUTH) for seed in range(24)]
    lows, estimates = (np.array(x) / 255 for x in zip(*draws, strict=True))
    assert (lows.shape, len(np.unique(lows, axis=0)) > 20) == ((24, 28, 28, 3), True)
    np.testing.assert_array_equal(damage(np.random.default_rng(0), TRUTH)[1], draws[0][1])
    moves = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    moved = [np.roll(estimates.mean(axis=0), move, (0, 1)) for move in moves]
    scores = psnr(moved, [np.asarray(TRUTH) / 255] * 5)
    assert (scores.argmax(), scores[0] > 22) == (0, True)


def test_a_codec_gives_the_same_burst_whatever_it_coded_before():
    seeds = [28, 31, 40, 42, 43, 49]  # These go through H.264.
    first, second = (
        {seed: camera.burst(np.random.default_rng(seed), TRUTH)[1] for seed in order}
        for order in (seeds, seeds[::-1])
    )
    np.testing.assert_equal(first, second)


def test_textures_are_busy_and_varied():
    made = np.array([textured(np.random.default_rng(seed), TRUTH).reduce(4) for seed in range(20)])
    assert np.median(np.abs(np.diff(made.astype(float), axis=1)).mean(axis=(1, 2, 3))) > 8
    assert 3 < np.sum(np.ptp(made, axis=-1).max(axis=(1, 2)) == 0) < 15


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setattr(photographs, "resnet", lambda: None)  # No download.
    (folder := tmp_path / "data/photos").mkdir(parents=True)
    pictures = data.coffee()[:150, :220], data.camera()[:200, 150:300], np.asarray(TRUTH)[:60]
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"{number}.bmp")
    return folder


def test_a_batch_depends_on_its_step_alone_and_mirrors_what_an_earlier_one_drew(photos):
    draw = partial(restorer_draw, [fs.Photographs(sorted(photos.iterdir()))], 5, 0)
    with feeding.host_workers() as workers:
        read, afresh = (feeding.echoing(workers, draw, 4, 2) for _ in range(2))
        early, late = (read(4 * step + np.arange(4)) for step in (1, 65))
        np.testing.assert_equal(*jax.device_get((afresh(260 + np.arange(4)), late)))
        share = afresh(260 + np.arange(1, 4, 2))  # That of the second of two processes.
    for first, second, own, drawn in zip(
        *jax.device_get((early, late, share)), draw(261), strict=True
    ):
        np.testing.assert_array_equal(second[2:], first[:2, ..., ::-1])
        assert not np.array_equal(second[:2], first[:2])
        np.testing.assert_array_equal(own, second[1::2])
        np.testing.assert_allclose(255 * second[1], np.moveaxis(drawn, -1, 0), atol=0.13)


def test_the_processes_that_feed_an_accelerator_draw_what_a_thread_does(photos):
    draw = partial(restorer_draw, [fs.Photographs(sorted(photos.iterdir()))], 5, 0)
    batches = []
    for platform in ("cpu", "cuda"):
        with targeting([platform]), feeding.host_workers() as workers:
            assert (workers.pool.submit(os.getpid).result() == os.getpid()) == (platform == "cpu")
            batches.append(jax.device_get(feeding.echoing(workers, draw, 4, 2)(np.arange(4))))
    np.testing.assert_equal(*batches)


def test_a_clean_texture_is_only_reduced(photos):
    sets = [fs.Photographs(sorted(photos.iterdir()))]
    draws = zip(*(restorer_draw(sets, 5, 1, row) for row in range(12)), strict=True)
    truths, lows, _ = (np.moveaxis(np.array(x), -1, 1) / 255 for x in draws)
    reduced = truths.reshape(12, 3, 28, 4, 28, 4).mean(axis=(3, 5))
    assert np.sum(np.abs(lows - reduced).max(axis=(1, 2, 3)) < 1.5 / 255) >= 2  # by a box
    assert np.median(np.abs(np.diff(lows)).mean(axis=(1, 2, 3))) > 8 / 255


def test_each_leg_trains_with_its_own_softness_or_else_the_networks(photos, monkeypatch):
    seen = []

    def run(trainer, key, weights, *_, **__):
        seen.append(trainer.objective.stage.softness)
        return weights

    monkeypatch.setattr(photographs.Trainer, "run", run)
    monkeypatch.setattr(photographs, "measured", lambda *_: None)
    monkeypatch.setattr(photographs.restorer, "initial_weights", lambda *_, **__: {})
    sets, legs = [fs.Photographs(sorted(photos.iterdir()))], [fs.Leg(softness=0.5), fs.Leg()]
    made = fs.fit_restorer(KEY, sets, steps=legs, sampler_steps=0, softness=0.1)
    assert (seen, made.stages[0].softness) == ([0.5, 0.1], 0.1)


RECIPE = """
network = { channels = 8, blocks = 1, batch = 8, learning_rate = 0.016, keeps_mean = true }
photographs = [{ folder = "photos", left_out = 1 }]
legs = [{ steps = 40 }]
sampler.steps = 2
"""


def test_a_recipe_trains_a_restorer_on_photographs_of_any_size(
    photos, tmp_path, facesr, monkeypatch
):
    # The sampler's own optimiser takes long to compile, and test_sampling.py trains with it.
    monkeypatch.setattr(sampler_training, "restorer_optimiser", lambda *_, **__: optax.sgd(1e-4))
    (photos / "for tests.png").write_text("It is left out, so it is never read.", encoding="utf-8")
    (recipe := tmp_path / "recipe.toml").write_text(RECIPE, encoding="utf-8")
    command = "fit", photos.parent, "--config", recipe, "--out", tmp_path / "m.npz"
    assert facesr(*command)[0] == 0
    truth, low = (np.asarray(x) / np.float32(255) for x in (TRUTH, TRUTH.reduce(4)))
    (made,) = fs.hallucinate_crops(fs.load(tmp_path / "m.npz"), [low])
    plain = fs.io.Picture(low).resized((112, 112)).pixels
    assert psnr([made], [truth]) > psnr([plain], [truth]) + 0.1
    (drawn,) = fs.hallucinate_crops(fs.load(tmp_path / "m.npz"), [low], detail=1)
    assert 0 < np.abs(drawn - made).mean() < np.abs(truth - made).mean()
    assert "finished already" in facesr(*command, "--resume")[2]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (("left_out = 1", "left_out = 0"), (), "for tests.png"),
        (("left_out = 1", "left_out = 3"), (), "at least two photographs"),
        (('"photos"', '"fotos"'), (), "fotos is no folder"),
        (('"photos"', "7"), (), "folder must be a path"),
        (("left_out = 1", "most_zoom = 0.1"), (), "least_zoom of photos"),
        (("[{ steps = 40 }]", "40"), (), "write legs as [[legs]]"),
        (("legs", "leg"), (), "unknown key 'leg'"),
        (("", ""), ("--set", "mirror=true"), "mirror stay false"),
        (("", ""), ("--set", "Leg.steps=0"), "Leg.steps must be"),
        (("", ""), ("--set", "poolings=7"), "poolings must not be above coarse_blocks"),
        (("", ""), ("--set", "LearnedPrior.softness=1e-9"), "softness must be"),
        (("", ""), ("--set", "Leg.softness=1e-9"), "softness must be"),
        (("", ""), ("--scale", "2"), "leave out --scale"),
        (("", ""), ("--degradation", "area"), "leave out --degradation"),
    ],
)
def test_a_bad_recipe_is_refused_before_training(change, options, message, photos, facesr):
    (photos / "for tests.png").write_text("This is no picture.", encoding="utf-8")
    (recipe := photos / "recipe.toml").write_text(RECIPE.replace(*change), encoding="utf-8")
    out = photos.parents[1] / "m.npz"
    status, _, said = facesr("fit", photos.parent, "--config", recipe, "--out", out, *options)
    assert (status, message in " ".join(said.split()), out.exists()) == (1, True, False), said


def test_an_empty_batch_for_the_sampler_is_refused_before_the_network_trains(photos):
    with pytest.raises(ValueError, match="sampler_batch must be at least 1"):
        fs.fit_restorer(KEY, [fs.Photographs(sorted(photos.iterdir()))], sampler_batch=0)


@needs_shared
def test_the_built_in_recipe_reads_no_test_person():
    sets = Recipe.of(read_tables("builtin"), {}).arguments(SHARED / "faces")["sets"]
    people = sorted(x.name for x in (SHARED / "faces/london").iterdir() if x.is_dir())
    assert [len(x.files) for x in sets] == [9800, 779, 164]
    assert {y.parent.name for x in sets for y in x.files} == {"train", *people[:-20]}
