import jax
import numpy as np
import pytest
from scipy.signal import correlate

from facesr_jax.kernels import convolution


@pytest.mark.parametrize("shape", [(1, 1), (4, 8), (7, 10)])
@pytest.mark.parametrize("method", [convolution.winograd, convolution.direct])
def test_each_way_to_convolve_agrees_with_scipy(method, shape, random):
    images, taps = random.normal(size=(2, *shape, 3)), random.normal(size=(3, 3, 3, 5))
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    expected = np.concatenate(
        [correlate(padded, taps[None, ..., n], "valid") for n in range(5)], -1
    )
    np.testing.assert_allclose(jax.jit(method)(images, taps.reshape(27, 5)), expected, atol=1e-4)
