"""The camera's damage, and the recipe of the built-in model."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

import facesr_jax as fs
from facesr_jax.training import camera
from tests.support import KEY, psnr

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


@pytest.mark.oldest
def test_a_restorer_learns_from_photographs_of_any_size(tmp_path):
    photographs = data.coffee()[:150, :220], data.camera()[:200, 150:300], np.asarray(TRUTH)[:60]
    for number, pixels in enumerate(photographs):
        Image.fromarray(pixels).save(tmp_path / f"{number}.bmp")
    sets = [fs.Photographs(sorted(tmp_path.iterdir()))]
    sizes = {"channels": 8, "blocks": 1, "coarse_blocks": 0, "batch": 2}
    fs.save(fs.fit_restorer(KEY, sets, steps=60, sampler_steps=0, **sizes), tmp_path / "m")
    truth, low = (np.asarray(x) / np.float32(255) for x in (TRUTH, TRUTH.reduce(4)))
    (made,) = fs.hallucinate_crops(fs.load(tmp_path / "m"), [low])
    plain = fs.io.Picture(low).resized((112, 112)).pixels
    assert psnr([made], [truth]) > psnr([plain], [truth]) + 0.1
    with pytest.raises(ValueError, match="at least two photographs"):
        fs.fit_restorer(KEY, [fs.Photographs([tmp_path / "0.bmp"])])
