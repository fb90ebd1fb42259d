import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facesr_jax.kernels import group_winners
from facesr_jax.solvers import top_k


@given(st.integers(12, 3000), st.integers(1, 12), st.sampled_from([3, 10**6]))
def test_top_k_is_exact_even_with_ties(count, k, distinct):
    scores = np.random.default_rng(count).integers(-distinct, 0, (3, count)).astype(np.float32)
    found = np.asarray(jax.jit(top_k, static_argnums=1)(scores, k))
    np.testing.assert_array_equal(np.take_along_axis(scores, found, 1), -np.sort(-scores)[:, :k])
    assert all(len(set(row)) == k for row in found)


@pytest.mark.parametrize(
    ("count", "groups"), [(8, 8), (9, 8), (64, 4), (500, 7), (1009, 3), (2500, 2), (720, 1)]
)
@pytest.mark.parametrize("key", [jnp.asarray, jnp.abs])
def test_group_winners_are_each_groups_best(count, groups, key, random):
    order = random.permuted(np.indices((count, 3))[0], axis=0)
    scores = (1.01 ** (order - count) * (-1) ** order).astype(np.float32)
    best, rows = jax.jit(group_winners, static_argnums=(1, 2))(scores, groups, key)
    keyed = np.asarray(key(scores))
    expected = [group + groups * keyed[group::groups].argmax(axis=0) for group in range(groups)]
    np.testing.assert_array_equal(rows, expected)
    np.testing.assert_allclose(best, np.take_along_axis(keyed, rows, 0), rtol=1e-3)
