import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facesr_jax.solvers import top_k
from facesr_jax.solvers.selection import group_winners


@given(st.integers(12, 3000), st.integers(1, 12), st.sampled_from([3, 10**6]))
def test_top_k_is_exact_even_with_ties(count, k, distinct):
    scores = np.random.default_rng(count).integers(-distinct, 0, (3, count)).astype(np.float32)
    found = np.asarray(top_k(scores, k))
    np.testing.assert_array_equal(np.take_along_axis(scores, found, 1), -np.sort(-scores)[:, :k])
    assert all(len(set(row)) == k for row in found)


@given(st.integers(8, 5000), st.integers(1, 8), st.sampled_from([jnp.asarray, jnp.abs]))
def test_group_winners_are_each_groups_best(count, groups, key):
    # A spike in each row in turn shows which group that row is in.
    spikes = jnp.eye(count, min(count, 200)) * 2 - 0.5
    best, rows = jax.jit(group_winners, static_argnums=(1, 2))(spikes, groups, key)
    np.testing.assert_array_equal((rows == np.arange(spikes.shape[1])).sum(axis=0), 1)
    assert all(len(set(column)) == groups for column in np.asarray(rows.T))
    assert 0 <= rows.min() <= rows.max() < count
    np.testing.assert_allclose(best, key(np.take_along_axis(spikes, rows, 0)), rtol=2e-3)


@pytest.mark.parametrize("count", [64, 1009, 2048])
def test_the_best_group_winner_is_the_best_score(count, random):
    scores = -(1.02 ** random.permuted(np.indices((count, 5))[0], axis=0)).astype(np.float32) / 1e9
    best, rows = group_winners(scores, 4)
    np.testing.assert_array_equal(rows[best.argmax(axis=0), np.arange(5)], scores.argmax(axis=0))
