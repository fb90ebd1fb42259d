import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from facesr_jax import ops
from facesr_jax.ops import resizing
from facesr_jax.ops.filters import roughness
from facesr_jax.ops.flow import local_mean

IMAGE = np.random.default_rng(0).random((30, 26), np.float32)


def blurred(image, sigma):
    """Return the Gaussian mean of the pixels inside the image."""
    sums, weights = (
        ndimage.gaussian_filter(x, sigma, mode="constant", truncate=8)
        for x in (image, 0 * image + 1)
    )
    return sums / weights


def test_derivatives_agree_with_scipy():
    np.testing.assert_allclose(
        jax.jit(ops.laplacian)(IMAGE), ndimage.laplace(IMAGE, mode="nearest"), atol=1e-5
    )
    kernels = [([-1, 0, 1], 1), ([-1, 0, 1], 0), ([1, 0, -2, 0, 1], 1), ([1, 0, -2, 0, 1], 0)]
    expected = [ndimage.correlate1d(IMAGE, taps, axis, mode="nearest") for taps, axis in kernels]
    np.testing.assert_allclose(jax.jit(ops.derivatives)(IMAGE), expected, atol=1e-5)


@pytest.mark.parametrize("sigma", [0.4, 1.5, 7.0])
def test_a_blur_agrees_with_scipy_up_to_the_edges(sigma):
    for blur in (ops.gaussian_blur, jax.jit(ops.gaussian_blur)):
        np.testing.assert_allclose(blur(IMAGE, sigma), blurred(IMAGE, sigma), atol=1e-5)


@pytest.mark.parametrize("sigma", [0.9, 3.0])
def test_a_local_mean_is_nearly_a_gaussian_one(sigma):
    made = np.asarray(jax.jit(local_mean, static_argnums=1)(IMAGE, sigma))
    np.testing.assert_allclose(made[3:-3, 3:-3], blurred(IMAGE, sigma)[3:-3, 3:-3], atol=0.02)


def test_the_normalised_band_is_the_detail_over_its_local_contrast():
    detail = IMAGE - blurred(IMAGE, 2.0)
    contrast = np.sqrt(blurred(detail**2, 2.0) + 0.1**2)
    made = jax.jit(ops.normalised_band)(IMAGE, cutoff=2.0, floor=0.1)
    np.testing.assert_allclose(made, [detail / contrast, contrast], atol=1e-4)


def test_roughness_is_the_log_share_of_the_laplacians_power():
    share = np.mean(ndimage.laplace(IMAGE, mode="nearest") ** 2) / np.mean(IMAGE**2)
    assert jax.jit(roughness)(IMAGE) == pytest.approx(np.log(share), abs=1e-3)


def test_bilateral_weighs_neighbours_by_distance_and_by_tone():
    nearness = np.exp(-0.5 * ((np.indices((5, 5)) - 2) ** 2).sum(axis=0).ravel())

    def mean(window):
        return np.average(
            window, weights=nearness * np.exp(-0.5 * ((window - window[12]) / 0.2) ** 2)
        )

    made = jax.jit(lambda x: ops.bilateral(x, spatial=1.0, tonal=0.2))(IMAGE)
    np.testing.assert_allclose(
        made, ndimage.generic_filter(IMAGE, mean, 5, mode="nearest"), atol=1e-5
    )


def test_bilateral_smooths_noise_and_keeps_an_edge(random):
    edge = np.repeat([[0.2] * 8 + [0.8] * 8], 16, axis=0).astype(np.float32)
    noisy = edge + 0.02 * random.standard_normal(edge.shape, np.float32)
    assert np.std(jax.jit(ops.bilateral)(noisy) - edge) < 0.008


def test_the_compiler_does_not_fold_a_constant_blurs_weights():
    sigma = jax.numpy.asarray(2.0)
    blur = jax.jit(lambda image: ops.gaussian_blur(image, sigma))
    assert "exponential(" in blur.lower(IMAGE).compile().as_text()


@pytest.mark.parametrize("shape", [(60, 52), (77, 9), (11, 40)])
@pytest.mark.parametrize("box", [None, (1.5, 2.25, 20, 30)])
def test_resampling_in_bands_leaves_no_seam(shape, box, monkeypatch):
    monkeypatch.setattr(resizing, "_BAND_PIXELS", 200)
    made = resizing.resample(IMAGE, shape, box=box and np.reshape(box, (2, 2)))
    whole = Image.fromarray(IMAGE).resize(shape[::-1], Image.Resampling.BICUBIC, box)
    np.testing.assert_allclose(made, whole, atol=1e-5)
