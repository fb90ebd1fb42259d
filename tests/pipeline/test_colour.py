import json

import numpy as np
import pytest
from PIL import Image
from skimage import color
from skimage import metrics as oracle

import facesr_jax as fs
from facesr_jax.metrics import quantise
from tests.support import (
    BICUBIC,
    KEY,
    NearestPixels,
    faces,
    levels,
    made_once,
    model,
    probes,
    psnr,
    tinted,
    write_people,
)

STAGES = [fs.LearnedPrior(channels=16, blocks=1, effort=0.7, mirror=False, samples=False)]
TRUTH = np.asarray(quantise(tinted(probes(first=14)[0])))


def shrunk(rgb):
    return np.asarray(quantise(BICUBIC(np.moveaxis(rgb, -1, 0)))).transpose(1, 2, 3, 0)


@made_once
def coloured():
    return fs.fit(KEY, STAGES, tinted(faces(people=12, each=1)[0]), degradation=BICUBIC)


def test_the_network_learns_colour_and_still_takes_grey():
    low = shrunk(TRUTH)
    made = fs.hallucinate_colour(coloured(), low)
    plain = np.moveaxis(np.asarray(fs.ops.enlarge(np.moveaxis(low, -1, 0), 4)), 0, -1)
    interpolated = plain + fs.ops.luma(np.asarray(made) - plain)[..., None]
    assert psnr(made, TRUTH).mean() > psnr(interpolated, TRUTH).mean() + 0.1
    np.testing.assert_allclose(fs.explain(coloured(), low).image, made, atol=1e-5)
    truth, grey, _ = probes(first=14)
    plain = psnr(fs.ops.enlarge(grey, 4), truth).mean()
    assert psnr(fs.hallucinate(coloured(), grey), truth).mean() > plain + 0.3


def test_patch_stages_and_matchers_work_on_luma():
    (images, labels), low = faces(people=4), shrunk(TRUTH)
    config = fs.Config(BICUBIC, (fs.LocalRegression(radius=0), NearestPixels()))
    fitted = fs.fit(KEY, config, tinted(images), labels=labels)
    assert not fitted.colour
    np.testing.assert_allclose(
        fitted.recogniser.gallery.faces, fs.ops.luma(tinted(images)), atol=1e-6
    )
    scores = (fs.vote_map(fitted, x) for x in (low, fs.ops.luma(low)))
    np.testing.assert_allclose(*scores, atol=1e-6)


def test_grey_faces_saved_as_rgb_make_a_grey_model():
    images, labels = faces()
    config = fs.Config(BICUBIC, model("learned").stages)
    assert not fs.fit(KEY, config, np.stack([images] * 3, -1), labels=labels).colour


@pytest.mark.parametrize("channels", ["rgb", "y"])
def test_colour_is_scored_as_the_papers_do(channels):
    low, metrics = shrunk(TRUTH), {"worst": lambda a, b: np.abs(a - b).max()}
    scored = fs.evaluate(coloured(), TRUTH, low=low, channels=channels, border=3, metrics=metrics)
    made, truth = (
        np.asarray(x if channels == "rgb" else color.rgb2ycbcr(x)[..., 0] / 255)[:, 3:-3, 3:-3]
        for x in (np.asarray(quantise(fs.hallucinate_colour(coloured(), low))), TRUTH)
    )
    each = [
        oracle.peak_signal_noise_ratio(a, b, data_range=1) for a, b in zip(truth, made, strict=True)
    ]
    assert scored.psnr == pytest.approx(np.mean(each), abs=2e-3)
    worst = np.abs(made - truth).reshape(6, -1).max(axis=1).mean()
    assert scored.summary()["worst"] == pytest.approx(worst, abs=1e-3)
    assert scored.summary()["baselines"]["nearest"]["worst"] > worst


def test_the_commands_keep_colour_and_score_it(facesr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    low = shrunk(TRUTH)
    write_people(tmp_path / "test", TRUTH, "aaaaaa")
    write_people(tmp_path / "low", low, "aaaaaa")
    Image.new("L", (7, 8), 90).save("grey.png")
    fs.save(coloured(), "m")
    assert facesr("hallucinate", "low", "grey.png", "--model", "m", "--out", "big")[0] == 0
    expected = np.asarray(fs.hallucinate_colour(coloured(), low)).clip(0, 1)
    assert np.abs(levels("big/a/0.png") - 255 * expected[0]).max() < 0.51
    assert levels("big/grey.png").shape == (32, 28)
    run = ("evaluate", "test", "--model", "m", "--low", "low", "--json")
    ways = [], ["--channels", "y"], ["--channels", "luma"]
    rgb, y, luma = (json.loads(facesr(*run, *x)[1])["psnr"] for x in ways)
    assert rgb == pytest.approx(float(psnr(quantise(expected), TRUTH).mean()), abs=2e-3)
    assert y - luma == pytest.approx(1.32, abs=0.005)
    in_grey = (fs.ops.luma(np.asarray(x)) for x in (quantise(expected), TRUTH))
    assert luma == pytest.approx(psnr(*in_grey).mean(), abs=2e-3)


def test_grey_faces_held_as_rgb_score_as_grey_ones():
    noisy, truth = model("bicubic").replace(noise=25.0), probes()[0]
    grey, rgb = (
        fs.evaluate(noisy, x, channels="y").psnr for x in (truth, np.stack([truth] * 3, -1))
    )
    assert rgb == pytest.approx(grey, abs=1e-3)
