import io

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import data

import facesr_jax as fs
from facesr_jax.ops import enlarge, jpeg, resize
from tests.support import KEY, SHARED, faces, needs_shared, psnr

KINDS = ["bicubic", "gaussian", "area", "mean-bicubic", "unknown"]

project, simulate = jax.jit(fs.Degradation.project), jax.jit(fs.Degradation.simulate)


def pillow(image, shape, method):
    return np.asarray(Image.fromarray(image).resize(shape[::-1], method))


@pytest.mark.parametrize("scale", [*range(2, 9), 16])
def test_bicubic_and_area_agree_with_pillow(scale, random):
    image = random.random((5 * scale, 7 * scale), np.float32)
    for kind, method in (("bicubic", Image.BICUBIC), ("area", Image.BOX)):
        made = fs.Degradation(scale, kind)(image)
        np.testing.assert_allclose(made, pillow(image, (5, 7), method), atol=2e-6)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("shape", [(36, 48), (3, 4), (13, 7)])
def test_resize_agrees_with_pillow(method, shape, random):
    image = random.random((9, 12), np.float32)
    expected = pillow(image, shape, getattr(Image, method.upper()))
    np.testing.assert_allclose(resize(image, shape, method), expected, atol=2e-6)


def test_gaussian_agrees_with_scipy_inside(random):
    image = random.random((45, 45), np.float32)
    expected = ndimage.gaussian_filter(image, 1.3, truncate=8)[1::3, 1::3]
    made = fs.Degradation(3, "gaussian", blur=1.3)(image)
    np.testing.assert_allclose(made[3:-3, 3:-3], expected[3:-3, 3:-3], atol=1e-5)


@needs_shared
def test_mean_bicubic_makes_the_published_fei_inputs():
    truth, low = (fs.io.load_faces(SHARED / "faces/fei" / n).images for n in ("test", "test_low"))
    assert np.abs(fs.Degradation(4, "mean-bicubic")(truth) - low).max() < 1.01 / 255


@given(st.sampled_from(KINDS), st.integers(2, 8), st.integers(1, 5), st.integers(0, 99))
def test_adjoint_is_the_transpose(kind, scale, rows, seed):
    random, degradation = np.random.default_rng(seed), fs.Degradation(scale, kind)
    high, low = (random.random((rows * n, 3 * n), np.float32) for n in (scale, 1))
    reduced, spread = jax.jit(lambda x, y: (degradation(x), degradation.adjoint(y)))(high, low)
    assert np.vdot(reduced, low) == pytest.approx(np.vdot(high, spread), 1e-4)


@pytest.mark.parametrize("kind", ["bicubic", "area", "mean-bicubic"])
def test_projection_is_the_pseudo_inverse_step(kind, random):
    degradation = fs.Degradation(4, kind)
    estimate, low = random.random((16, 12), np.float32), random.random((4, 3), np.float32)
    matrix = np.kron(degradation.matrix(16), degradation.matrix(12))
    expected = estimate.ravel() + np.linalg.pinv(matrix) @ (low.ravel() - matrix @ estimate.ravel())
    np.testing.assert_allclose(np.ravel(project(degradation, estimate, low)), expected, atol=2e-3)


@pytest.mark.parametrize(("blur", "noise", "declared"), [(6.0, 0, 0), (6.0, 2, 0), (1.6, 15, 15)])
def test_projection_is_stable_under_blur_and_noise(blur, noise, declared):
    truth = faces((64, 56))[0]
    low = simulate(fs.Degradation(4, "gaussian", blur, noise), KEY, truth)
    start = enlarge(low, 4)
    projected = project(fs.Degradation(4, "gaussian", blur, declared), start, low)
    assert psnr(projected, truth).mean() > psnr(start, truth).mean() - 0.05


@pytest.mark.parametrize("kind", ["bicubic", "mean-bicubic"])
@pytest.mark.parametrize("scale", [3, 4])
def test_mirror_flips_the_input(kind, scale, random):
    degradation, image = fs.Degradation(scale, kind), random.random((24, 48), np.float32)
    flipped, plain = (np.asarray(degradation(x)) for x in (degradation.mirror(image), image))
    np.testing.assert_allclose(flipped[:, 3:-3], plain[:, ::-1][:, 3:-3], atol=1e-5)


@pytest.mark.parametrize(
    ("degradation", "message"),
    [
        (fs.Degradation(4, "bilinear"), "choose from"),
        (fs.Degradation(1), "2 to 16"),
        (fs.Degradation(3), "no multiple"),
        (fs.Degradation(4, "gaussian", np.ones(8)), "blur must be one number"),
        (fs.Degradation(damage=fs.RandomDamage(jpeg_share=1.0)), "only for the kind unknown"),
    ],
)
def test_a_wrong_degradation_is_refused_without_a_model(degradation, message):
    with pytest.raises(ValueError, match=message):
        degradation(np.zeros((8, 8)))


def test_simulated_noise_has_the_stated_level():
    low = simulate(fs.Degradation(4, noise=5.0), KEY, np.full((8, 160, 160), 0.5, np.float32))
    assert 255 * np.asarray(low).std() == pytest.approx(5, rel=0.03)


def test_unknown_draws_a_different_degradation_for_each_face():
    copies = np.repeat(faces()[0][:1], 40, axis=0)
    low = jax.jit(fs.Degradation(4, "unknown").simulate)(KEY, copies)
    assert len(np.unique(low, axis=0)) > 15
    assert np.abs(low - fs.Degradation(4)(copies)).mean() < 8 / 255


def test_jpeg_matches_pillow():
    image = np.round(faces()[0][0] * 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=75)
    saved = np.asarray(Image.open(file), float)
    error = np.abs(255 * jax.jit(jpeg.compress)(image / np.float32(255), 75) - saved).mean()
    assert error < 0.25 * np.abs(image - saved).mean()


def test_colour_jpeg_matches_pillow():
    image = data.astronaut()[60:123, 180:251]
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=60)
    saved = np.asarray(Image.open(file), float)
    made = jax.jit(jpeg.compress_planes)(image.transpose(2, 0, 1) / np.float32(255), 60)
    assert np.abs(255 * made.transpose(1, 2, 0) - saved).mean() < 0.3 * np.abs(image - saved).mean()


@fs.pytree
class Darken(fs.Damage):
    def __call__(self, key, planes, scale):
        return 0.5 * planes[:, ::scale, ::scale]


def test_the_unknown_mix_can_be_set_or_replaced():
    flat = np.full((4, 64, 64), 0.4, np.float32)
    noisy = fs.load_config("learned").replace(noisy_share=1.0, jpeg_share=0.0, most_noise=40.0)
    assert np.asarray(simulate(noisy.degradation, KEY, flat)).std(axis=(1, 2)).min() > 1 / 255
    made = simulate(fs.Degradation(kind="unknown", damage=Darken()), KEY, flat)
    np.testing.assert_allclose(made, np.full((4, 16, 16), 0.2), atol=1e-6)
