import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

from facesr_jax.kernels import solve_positive


@given(st.integers(1, 40), st.integers(1, 3))
def test_solutions_agree_with_numpy(size, count):
    random = np.random.default_rng(size)
    factor, rights = (random.standard_normal((n, size), np.float32) for n in (size, count))
    matrix = factor.T @ factor + np.eye(size, dtype=np.float32)
    expected = np.linalg.solve(matrix.astype(float), rights.T).T
    np.testing.assert_allclose(jax.jit(solve_positive)(matrix, rights), expected, atol=1e-4)


def test_gradients_match_finite_differences(random):
    @jax.jit
    def solve(factor, rights):
        return solve_positive(factor.T @ factor + np.eye(4), rights)

    with jax.enable_x64():
        check_grads(solve, (random.random((4, 4)), random.random((2, 4))), order=1)
