"""Motion, and what neighbouring frames add."""

from functools import cache

import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import facesr_jax as fs
from facesr_jax.metrics import psnr
from facesr_jax.ops.flow import optical_flow
from facesr_jax.ops.merging import merged
from facesr_jax.ops.registration import Registration
from facesr_jax.photo import shots
from tests.support import BICUBIC, levels, model, probes

SHAKE = [(0, 0), (2, 1), (5, 3), (3, 6), (1, 4)]


def shot(down, across, photo=None):
    photo = data.astronaut()[::2, ::2] / 255 if photo is None else photo
    return photo[20 + down : 96 + down, 76 + across : 148 + across]


def reduced(sharp, noise=0.0):
    low = sharp.reshape(*sharp.shape[:-3], 19, 4, 18, 4, 3).mean(axis=(-4, -2))
    return np.float32(low + np.random.default_rng(0).normal(0, noise, low.shape))


@cache
def shaken():
    truth = np.array([shot(*move) for move in SHAKE])
    return truth, reduced(truth, 0.04)


def together_and_alone(low):
    builtin = fs.builtin_model()
    return fs.hallucinate_frames(builtin, low), np.array(fs.hallucinate_crops(builtin, list(low)))


def test_flow_finds_a_turn_and_a_shift_in_other_light_on_what_is_no_face():
    scene = ndimage.gaussian_filter(data.coins()[:160:4, :160:4] / 255, 0.8)
    down, across = np.indices(scene.shape)
    flow = np.array([2.3 + 0.02 * (across - 20), -1.6 - 0.02 * (down - 20)])
    reference = ndimage.map_coordinates(scene, [down + flow[0], across + flow[1]], mode="nearest")
    found = jax.jit(optical_flow)(reference, 0.8 * scene)
    assert np.abs(found - flow)[:, 4:-4, 4:-4].mean() < 0.15


def test_merging_is_the_weighted_mean_of_pillows_enlargements(random):
    first, second = random.random((2, 9, 8), np.float32)
    flow = np.broadcast_to(np.array([1.25, -0.5])[:, None, None], (1, 2, 9, 8))
    found = Registration(flow, np.full((1, 9, 8), 0.5), np.full((1, 1), 2.0), np.zeros((9, 8)))
    made = jax.jit(merged, static_argnums=3)(first[..., None], second[None, ..., None], found, 4)
    ours, theirs = (
        np.asarray(Image.fromarray(x).resize((32, 36), Image.BICUBIC)) for x in (first, second)
    )
    expected = (ours + np.roll(theirs, (-5, 2), (0, 1))) / 1.5
    np.testing.assert_allclose(made[:24, 4:, 0], expected[:24, 4:], atol=1e-5)


def test_every_frame_gains_from_its_neighbours():
    truth, low = shaken()
    together, alone = together_and_alone(low)
    assert (psnr(together, truth) > psnr(alone, truth) + 0.3).all()


def test_black_bars_are_not_taken_to_show_that_there_is_no_noise():
    truth, low = (x.copy() for x in shaken())
    truth[:, :36], low[:, :9] = 0, 0
    together, alone = (psnr(x[:, 44:], truth[:, 44:]) for x in together_and_alone(low))
    assert np.mean(together - alone) > 0.3


def test_neither_a_cut_nor_a_passing_hand_leaves_a_ghost():
    truth = np.array([shot(*move) for move in SHAKE])
    truth[4], truth[1, 28:52, 24:48] = shot(0, 0, data.coffee() / 255), (0.3, 0.2, 0.1)
    together, alone = together_and_alone(reduced(truth, 0.01))
    np.testing.assert_allclose(together[4], alone[4], atol=1e-3)
    there = np.s_[:4, 28:52, 24:48]
    assert (psnr(together[there], truth[there]) > psnr(alone[there], truth[there]) - 0.3).all()


def stamped(photo, text, contrast):
    ink = Image.new("L", photo.shape[1::-1])
    ImageDraw.Draw(ink).text((84, 56), text, 255, ImageFont.load_default(36))
    return np.where(
        np.indices(photo.shape)[0] < 56, photo, 0.2 + contrast * np.atleast_3d(ink) / 255
    )


@pytest.mark.parametrize("moves", [[(0, 0)] * 5, SHAKE], ids=["still", "shaken"])
@pytest.mark.parametrize(("contrast", "noise"), [(0.3, 0), (0.7, 0.01)])
def test_every_frame_shows_its_own_digits_as_clearly_as_bicubic(moves, contrast, noise):
    texts, scene = [":35", ":36", ":36", ":38", ":39"], data.astronaut()[::2, ::2] / 255
    scenes = [stamped(scene, text, contrast) for text in texts]
    truths = np.array([[shot(*move, x) for x in scenes] for move in moves])
    low = reduced(truths[range(5), range(5)], noise)
    together = np.asarray(fs.hallucinate_frames(fs.builtin_model(), low))
    for own, other in np.argwhere(np.not_equal.outer(texts, texts)):
        planes = (
            Image.fromarray(x).resize((72, 76), Image.BICUBIC) for x in low[own].transpose(2, 0, 1)
        )
        # How far a picture goes from the other frame's digits towards its own.
        apart = truths[own, own] - truths[own, other]
        ours, bicubic = (
            np.vdot(x - truths[own, other], apart) for x in (together[own], np.dstack(list(planes)))
        )
        assert ours >= bicubic


def test_one_frame_repeated_gives_that_frames_result():
    together, alone = together_and_alone(shaken()[1][[0] * 5])
    np.testing.assert_allclose(together, alone, atol=1e-3)


def test_a_fitted_model_takes_frames_under_vmap_and_grad(random):
    fitted, truth = model("backprojection"), probes()[0][:2, None].repeat(3, axis=1)
    low = np.float32(BICUBIC(truth) + random.normal(0, 0.02, (2, 3, 8, 7)))

    def score(low):
        made = jax.vmap(fs.hallucinate_frames, (None, 0))(fitted, low)
        return psnr(made[:, 1], truth[:, 1]).mean()

    value, slope = jax.jit(jax.value_and_grad(score))(low)
    assert value > psnr(fs.hallucinate(fitted, low[:, 1]), truth[:, 1]).mean()
    assert 0 < np.abs(slope[:, 0]).max() < np.inf
    with pytest.raises(ValueError, match="use vmap"):
        fs.hallucinate_frames(fitted, low)


def test_a_large_burst_is_merged_tile_by_tile_even_if_the_camera_moved_far(monkeypatch, random):
    scene = data.astronaut()[20:240, 60:460] / np.float32(255)
    truths = [scene[x : x + 160, 5 * x : 5 * x + 320] for x in (8, 1, 14, 6, 11)]
    lows = [x.reshape(40, 4, 80, 4, 3).mean(axis=(1, 3)) for x in truths]
    first, *others = (fs.io.Picture(np.float32(x + random.normal(0, 0.04, x.shape))) for x in lows)
    widths, merge = set(), shots.merging.merge
    monkeypatch.setattr(shots, "MERGED_SIDE", 56)
    monkeypatch.setattr(shots.merging, "merge", lambda *x: widths.add(x[1].shape[2]) or merge(*x))
    made = [fs.photo.restore(fs.builtin_model(), first, burst=x).picture for x in ([], others)]
    for half in (np.s_[:, :160], np.s_[:, 160:]):
        alone, together = (psnr(x.pixels[half], truths[0][half]) for x in made)
        assert together > alone + 0.3
    assert widths == {52}


def test_a_burst_keeps_its_first_shots_digits():
    scene = data.astronaut()[::2, ::2] / 255
    truths = np.array([shot(0, 0, stamped(scene, f":3{digit}", 0.3)) for digit in "56666"])
    first, *others = map(fs.io.Picture, reduced(truths))
    alone, together = (fs.photo.restore(fs.builtin_model(), first, burst=x) for x in ([], others))
    apart = truths[0] - truths[1]
    assert np.vdot(together.picture.pixels, apart) >= np.vdot(alone.picture.pixels, apart)


def test_a_burst_beats_its_first_shot_and_a_repeated_shot_equals_it(facesr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, low = shaken()
    for number, frame in enumerate(low):
        fs.io.write_picture(f"{number}.png", fs.io.Picture(frame))
        fs.io.write_picture(f"same/{number}.png", fs.io.Picture(low[0]))
    eyes = ("--eyes", "6.5,7.7,11.9,8")
    facesr("restore", "0.png", "--out", "one.png", *eyes)
    facesr("restore", "--burst", "same", "--out", "same.png", *eyes)
    assert (
        facesr("restore", "--burst", *(f"{n}.png" for n in range(5)), "--out", "o", *eyes)[0] == 0
    )
    assert sorted(path.name for path in tmp_path.glob("o/*")) == ["0.faces.png", "0.png"]
    np.testing.assert_allclose(levels("same.png"), levels("one.png"), atol=1)
    assert psnr(levels("o/0.png") / 255, truth[0]) > psnr(levels("one.png") / 255, truth[0]) + 0.3
