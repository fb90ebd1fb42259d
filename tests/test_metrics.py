import numpy as np
import pytest
from skimage import metrics as oracle

from facesr_jax import metrics
from tests.support import faces


def test_metrics_agree_with_scikit_image(random):
    truth = faces()[0][:3]
    images = np.clip(truth + 0.03 * random.standard_normal(truth.shape, np.float32), 0, 1)
    for number, (a, b) in enumerate(zip(images.astype(float), truth.astype(float), strict=True)):
        ssim = oracle.structural_similarity(
            a, b, data_range=1, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
        )
        assert metrics.ssim(images, truth)[number] == pytest.approx(ssim, abs=1e-5)
        psnr = oracle.peak_signal_noise_ratio(b, a, data_range=1)
        assert metrics.psnr(images, truth)[number] == pytest.approx(psnr, abs=1e-3)
        rmse = 255 * oracle.mean_squared_error(a, b) ** 0.5
        assert metrics.rmse(images, truth)[number] == pytest.approx(rmse, rel=1e-4)


def test_equal_images_get_finite_scores():
    image = faces()[0][0, :8, :7]
    assert metrics.psnr(image, image) == pytest.approx(200)
    assert metrics.ssim(image, image) == pytest.approx(1)


def test_a_colour_image_gets_one_score_over_its_channels(random):
    truth = random.random((2, 20, 16, 3))
    images = truth + [0.01, 0.1, 0.03] * random.standard_normal(truth.shape)
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    ssim = oracle.structural_similarity(
        images[1], truth[1], data_range=1, channel_axis=2, **options
    )
    psnr = oracle.peak_signal_noise_ratio(truth[1], images[1], data_range=1)
    assert metrics.ssim(images, truth)[1] == pytest.approx(ssim, abs=1e-5)
    assert metrics.psnr(images[1], truth[1]) == pytest.approx(psnr, abs=1e-3)


def test_bytes_are_refused_rather_than_wrapped_round():
    with pytest.raises(ValueError, match="divide by 255"):
        metrics.psnr(np.zeros((8, 8), np.uint8), np.ones((8, 8), np.uint8))
