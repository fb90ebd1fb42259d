"""The losses and the data that train a sampler."""

import jax
import numpy as np
import pytest
from PIL import Image
from skimage import data

from facesr_jax.networks import resnet
from facesr_jax.training import realism
from facesr_jax.training.lettering import lettered


def test_the_energy_score_is_least_at_the_truths_own_spread(random):
    first, second, truth = random.standard_normal((3, 4, 64, 64), np.float32)
    score = jax.jit(lambda x: realism.energy_score(x * first, x * second, truth, 0 * truth + 0.8))
    assert np.argmin([score(x) for x in (0.5, 0.8, 1.0, 1.25, 2.0)]) == 2


@pytest.mark.parametrize(
    "distortion",
    [
        realism.band_distortion,
        lambda a, b: realism.texture_distortion([a.T[None]], [b.T[None]], 64),
    ],
)
def test_another_piece_of_a_texture_is_nearer_than_its_mean(distortion, random):
    truth, other = random.normal(0.5, 0.1, (2, 8, 64, 64)).astype(np.float32)
    of_truth, of_other, of_mean = (
        jax.jit(distortion)(x, truth) for x in (truth, other, 0 * truth + 0.5)
    )
    assert of_truth < of_other < of_mean / 4


@pytest.mark.parametrize("size", [3, 7])
def test_halving_is_a_convolution_of_stride_two(size, random):
    x, taps = random.standard_normal((1, 8, 6, 2)), random.standard_normal((size, size, 2, 3))
    wide = np.pad(x[0], [(size // 2,) * 2] * 2 + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(wide, (size, size), (0, 1))[::2, ::2]
    expected = np.einsum("hwirc,rcio->hwo", windows, taps)
    np.testing.assert_allclose(jax.jit(resnet.halving)(x, taps)[0], expected, atol=1e-4)


def test_a_photograph_is_changed_by_lettering_only_where_it_is_marked_or_has_a_bar():
    photo, exact = Image.fromarray(data.coffee()[:112, :112]), []
    for seed in range(30):
        made, plain = lettered(np.random.default_rng(seed), photo)
        changed = np.any(np.asarray(made) != np.asarray(photo), axis=-1)
        exact.append(changed.any() and plain[changed].mean() > 0.99)
    assert np.mean(exact) > 0.8
