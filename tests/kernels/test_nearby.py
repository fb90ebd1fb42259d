import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from facesr_jax.kernels import nearest_rows, pair_distances, with_lengths


@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
def test_the_nearest_of_the_groups_winners_are_found_in_their_order(size, random, platform):
    bank, queries = (size * random.standard_normal((n, 6), np.float32) for n in (930, 200))
    penalty = (1e3 * size**2 * (random.random((200, 10)) < 0.3)).astype(np.float32)
    search = jax.jit(nearest_rows, static_argnums=(2, 3))
    found = np.asarray(search(with_lengths(bank.T), queries, 5, 31, penalty))

    distances = cdist(queries, bank, "sqeuclidean") + np.tile(penalty, 93)
    expected = np.sort(distances.reshape(200, 30, 31).min(axis=1))[:, :5]
    made = np.take_along_axis(distances, found, axis=1)
    np.testing.assert_allclose(made, expected, rtol=2**-7 if platform == "cuda" else 1e-4)
    assert np.diff(made).min() > -1e-4 * size**2


def test_pair_distances_agree_with_scipy(random, platform):
    first, second = (random.random((2, n, 3, 4), np.float32) for n in (5, 6))
    expected = [
        cdist(a.reshape(5, -1), b.reshape(6, -1), "sqeuclidean")
        for a, b in zip(first, second, strict=True)
    ]
    np.testing.assert_allclose(jax.jit(pair_distances)(first, second), expected, atol=1e-5)
