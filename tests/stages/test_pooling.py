"""The network's wide statistics, and its promise to keep the mean colour."""

import jax
import numpy as np
from scipy.ndimage import convolve1d

from facesr_jax.networks import layers, restorer
from tests.support import KEY


def test_diffusion_is_three_spread_out_boxes_and_stays_within_each_crop(random):
    x, mask = random.random((1, 20, 40, 2), np.float32), np.ones((1, 20, 40, 1), bool)
    expected = x
    for axis in (1, 2):
        for box in ([1, 1, 1], [1, 0, 1, 0, 1], [1, 0, 0, 0, 1, 0, 0, 0, 1]):
            expected = convolve1d(expected, np.divide(box, 3), axis)
    diffused, middle = jax.jit(layers.diffused), np.s_[:, 7:-7, 7:-7]
    np.testing.assert_allclose(diffused(x, mask)[middle], expected[middle], atol=1e-6)
    mask[:, :, 3] = False
    narrow = diffused(x, mask)[:, :, :3]
    np.testing.assert_allclose(narrow, diffused(x[:, :, :3], None), atol=1e-6)
    np.testing.assert_allclose(narrow.sum(axis=(1, 2)), x[:, :, :3].sum(axis=(1, 2)), rtol=1e-5)


def test_whatever_its_weights_a_network_that_keeps_the_mean_moves_no_crops_colour(random):
    shapes = jax.eval_shape(lambda: restorer.initial_weights(KEY, 2, 6, 0, 3, 1, False, 1))
    weights = {name: random.normal(0.1, 0.2, x.shape).astype("f") for name, x in shapes.items()}
    images, inside = random.random((1, 3, 18, 40), np.float32), np.ones((1, 9, 20), bool)
    inside[:, :, 6:8] = False
    predict = jax.jit(restorer.predict, static_argnames=("scale", "keeps_mean"))
    kept, free = (predict(weights, images, 2, inside, keeps_mean=x)[0] for x in (True, False))
    for crop in (np.s_[..., :12], np.s_[..., 16:]):
        assert np.abs(kept[crop].mean(axis=(2, 3))).max() < 1e-5 < np.abs(kept[crop]).mean()
        assert np.abs(free[crop].mean(axis=(2, 3))).max() > 0.01
