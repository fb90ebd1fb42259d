import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from facesr_jax.solvers import nearest, neighbours


def rows(kind, random, count):
    noise = random.standard_normal((count, 40))
    return {
        "narrow": noise[:, :8],
        "noise": noise,
        "smooth": noise.cumsum(axis=1).cumsum(axis=1) / 50,
        "mixed": noise * np.where(np.arange(count)[:, None] % 2, 1, 0.6 ** np.arange(40)),
        "rank three": np.tile(noise[:, :3], 13),
        "repeats": np.tile(noise[:7], (count, 1))[:count],
        "tiny": 1e-6 * noise,
        "zeros": 0 * noise,
    }[kind].astype(np.float32)


@pytest.mark.parametrize(
    "kind", ["narrow", "noise", "smooth", "mixed", "rank three", "repeats", "tiny", "zeros"]
)
def test_nearest_agrees_with_scipy_whether_or_not_sketches_help(kind, random):
    queries, bank = np.split(rows(kind, random, 10_161), [150])
    size = np.mean(bank**2) * bank.shape[1]
    penalty = (size * random.choice([0, 0.01, 1e6], len(bank))).astype(np.float32)
    distances = cdist(queries, bank, "sqeuclidean") + penalty
    found = np.asarray(jax.jit(nearest, static_argnums=2)(queries, bank, 10, penalty=penalty))
    np.testing.assert_allclose(
        np.take_along_axis(distances, found, 1), np.sort(distances)[:, :10], atol=1e-5 * size
    )
    assert all(len(set(row)) == 10 for row in found)


def test_sketches_alone_settle_smooth_rows(random, monkeypatch):
    monkeypatch.setattr(neighbours.Index, "_settle", lambda *arguments: arguments[-1])
    search = jax.jit(lambda queries, bank: nearest(queries, bank, 10))
    doubtful = {k: search(*np.split(rows(k, random, 3000), [50])) for k in ("smooth", "noise")}
    assert not doubtful["smooth"].any()
    assert doubtful["noise"].all()


def test_a_bank_with_just_enough_rows_gives_them_all(random):
    bank = random.random((5, 3), np.float32)
    np.testing.assert_array_equal(nearest(bank, bank, 5), cdist(bank, bank).argsort())
