import jax
import numpy as np

from facesr_jax.ops.filters import gaussian_blur


def test_the_compiler_does_not_fold_a_constant_blurs_weights():
    blur = jax.jit(lambda image: gaussian_blur(image, 2.0))
    assert "exponential(" in blur.lower(np.zeros((16, 16), np.float32)).compile().as_text()
