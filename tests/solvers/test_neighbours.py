import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from facesr_jax import solvers

nearest = jax.jit(solvers.nearest, static_argnums=2)


def rows(kind, random, count):
    noise = random.standard_normal((count, 40))
    return {
        "narrow": noise[:, :8],
        "noise": noise,
        "smooth": noise.cumsum(axis=1).cumsum(axis=1) / 50,
        "mixed": noise * np.where(np.arange(count)[:, None] % 2, 1, 0.6 ** np.arange(40)),
        "rank three": np.tile(noise[:, :3], 14)[:, :40],
        "repeats": np.tile(noise[:7], (count, 1))[:count],
        "tiny": 1e-6 * noise,
        "zeros": 0 * noise,
    }[kind].astype(np.float32)


@pytest.mark.parametrize(
    "kind", ["narrow", "noise", "smooth", "mixed", "rank three", "repeats", "tiny", "zeros"]
)
def test_nearest_agrees_with_scipy_whether_or_not_sketches_help(kind, random, platform):
    queries, bank = np.split(rows(kind, random, 10_161), [150])
    size = np.mean(bank**2) * bank.shape[1]
    penalty = (size * random.choice([0, 0.01, 1e6], len(bank))).astype(np.float32)
    distances = cdist(queries, bank, "sqeuclidean") + penalty
    found = np.asarray(nearest(queries, bank, 10, penalty=penalty))
    np.testing.assert_allclose(
        np.take_along_axis(distances, found, 1), np.sort(distances)[:, :10], atol=1e-5 * size
    )
    assert all(len(set(row)) == 10 for row in found)


@pytest.mark.parametrize(
    ("width", "clusters"), [(8, [300]), (8, [-300, 300]), (40, [0, 300, 9000])]
)
def test_rows_far_from_the_origin_are_told_apart(width, clusters, random, platform):
    points = random.choice(clusters, (10_161, 1)) + 0.05 * random.standard_normal((10_161, width))
    queries, bank = np.split(points.astype(np.float32), [150])
    found = np.asarray(nearest(queries, bank, 10, penalty=np.zeros(len(bank), np.float32)))
    distances = cdist(queries, bank)
    np.testing.assert_allclose(
        np.take_along_axis(distances, found, 1), np.sort(distances)[:, :10], rtol=1e-5
    )


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e30])
@pytest.mark.parametrize("kind", ["noise", "smooth"])
def test_a_row_that_is_not_finite_spoils_no_other_answer(kind, bad, random, platform):
    queries, bank = np.split(rows(kind, random, 10_161), [150])
    distances, penalty = cdist(queries, bank), np.zeros(len(bank), np.float32)
    bank[0], bank[777, 3], queries[0, 1], penalty[5], penalty[6] = bad, bad, bad, np.nan, -np.inf
    distances[:, [0, 777, 5]], distances[:, 6] = np.inf, -1
    found = np.asarray(nearest(queries, bank, 10, penalty=penalty))
    np.testing.assert_allclose(
        np.take_along_axis(distances, found, 1)[1:], np.sort(distances)[1:, :10], rtol=1e-5
    )
    assert set(found[0]) <= set(range(len(bank)))


def test_bytes_are_rows_too_and_an_infinite_penalty_comes_last(random):
    bank = random.integers(0, 256, (2000, 5), np.uint8)
    penalty = np.where(np.arange(2000) < 1998, np.inf, 0)
    found = np.asarray(nearest(bank[-2:], bank, 4, penalty=penalty))
    assert found[:, :2].tolist() == [[1998, 1999], [1999, 1998]]
    assert found.max() < 2000
    assert all(len(set(row)) == 4 for row in found)


def test_more_neighbours_than_rows_are_refused():
    with pytest.raises(ValueError, match="5 rows, not 6"):
        nearest(np.ones((2, 3)), np.ones((5, 3)), 6)


def test_a_bank_with_just_enough_rows_gives_them_all(random):
    bank = random.random((5, 3), np.float32)
    np.testing.assert_array_equal(nearest(bank, bank, 5), cdist(bank, bank).argsort())
