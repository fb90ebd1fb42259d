import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from facesr_jax.solvers import nearest, top_k
from facesr_jax.solvers.selection import group_winners


@given(st.integers(12, 3000), st.integers(1, 12), st.sampled_from([3, 10**6]))
def test_top_k_is_exact_even_with_ties(count, k, distinct):
    scores = np.random.default_rng(count).integers(-distinct, 0, (3, count)).astype(np.float32)
    found = np.asarray(top_k(scores, k))
    np.testing.assert_array_equal(np.take_along_axis(scores, found, 1), -np.sort(-scores)[:, :k])
    assert all(len(set(row)) == k for row in found)


@given(st.integers(8, 500), st.integers(1, 8))
def test_group_winners_are_each_groups_best(count, groups):
    scores = np.random.default_rng(count).permutation(count).astype(np.float32) - count / 2 + 0.25
    expected = [group + groups * scores[group::groups].argmax() for group in range(groups)]
    np.testing.assert_array_equal(group_winners(scores, groups)[1], expected)


def test_nearest_agrees_with_scipy_over_several_chunks(random):
    queries, bank = random.random((150, 8), np.float32), random.random((30_011, 8), np.float32)
    distances = cdist(queries, bank)
    found = np.take_along_axis(distances, np.asarray(nearest(queries, bank, 10)), 1)
    np.testing.assert_allclose(found, np.sort(distances)[:, :10], atol=1e-5)
