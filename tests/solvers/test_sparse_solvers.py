import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.linear_model import ElasticNet

from facesr_jax import chunks
from facesr_jax.solvers import lasso, nmf, nonnegative_quadratic
from tests.support import KEY, faces

THOROUGH = {"working_set": 16, "rounds": 40, "steps": 100, "tolerance": 1e-4}


def problem(random, atoms, width=12, signals=20):
    rows = (random.standard_normal((n, width), np.float32) for n in (atoms, signals))
    return [jnp.asarray(x / np.linalg.norm(x, axis=1, keepdims=True)) for x in rows]


@pytest.mark.parametrize(
    ("atoms", "weighted", "parts"),
    [
        (5, False, 1),
        (200, False, 2),
        (200, True, 1),
        (5003, False, 1),
        (5003, False, 3),
        (2100, False, 4),
    ],
)
def test_lasso_meets_its_optimality_conditions(atoms, weighted, parts, random, monkeypatch):
    monkeypatch.setattr(chunks, "_CPU_CHUNK_FLOATS", 2**14)  # several tiles
    dictionary, signals = problem(random, atoms)
    weights = (
        jnp.asarray(random.random(signals.shape) > 0.3, jnp.float32) * 1.5 if weighted else None
    )
    codes = lasso(dictionary, signals, 0.1, weights=weights, parts=parts, **THOROUGH)
    dense = np.asarray(codes.dense(atoms))
    slope = np.asarray(
        (signals - dense @ dictionary) * (weights**2 if weighted else 1) @ dictionary.T
    )
    assert np.abs(slope).max() < 0.1 + 1e-3
    np.testing.assert_allclose(slope[dense != 0], 0.1 * np.sign(dense[dense != 0]), atol=1e-3)
    assert codes.violation.max() < 1e-2


@pytest.mark.parametrize("parts", [1, 3])
def test_an_unfinished_answer_does_not_depend_on_the_batch(parts, random, monkeypatch):
    monkeypatch.setattr(chunks, "_CPU_CHUNK_FLOATS", 2**15)
    dictionary, signals = problem(random, 7001)
    solve = jax.jit(lambda x: lasso(dictionary, x, 0.1, rounds=2, steps=9, parts=parts).dense(7001))
    np.testing.assert_allclose(solve(signals)[:2], solve(signals[:2]), atol=1e-4)


def test_every_atom_is_seen_even_with_fewer_rounds_than_parts(random):
    dictionary = problem(random, 200)[0]
    codes = lasso(dictionary, dictionary[-1:], 0.1, rounds=1, parts=4, steps=500)
    assert codes.dense(200)[0, -1] == pytest.approx(0.9, abs=1e-3)


def test_elastic_net_agrees_with_scikit_learn(random):
    dictionary, signals = problem(random, 60)
    oracle = ElasticNet(
        0.25 / 12, l1_ratio=0.15 / 0.25, fit_intercept=False, tol=1e-9, max_iter=10**5
    )
    expected = oracle.fit(np.asarray(dictionary.T, float), np.asarray(signals.T, float)).coef_
    made = lasso(dictionary, signals, 0.15, ridge=0.1, **THOROUGH).dense(60)
    np.testing.assert_allclose(made, expected, atol=1e-3)


def test_a_working_set_that_is_too_small_is_reported(random):
    assert lasso(*problem(random, 60), 0.01, working_set=2).violation.min() > 1


def test_near_duplicate_atoms_leave_the_gradient_small(random):
    dictionary, signals = problem(random, 20)
    twins = jnp.vstack(
        [dictionary, dictionary, dictionary + 1e-6 * random.standard_normal((20, 12))]
    )
    details = random.standard_normal((60, 3))

    def loss(dictionary, signals):
        return jnp.sum(lasso(dictionary, signals, 0.1).combine(dictionary @ details[:12]) ** 2)

    gradient = jax.jit(jax.grad(loss, (0, 1)))
    for doubled, plain in zip(gradient(twins, signals), gradient(dictionary, signals), strict=True):
        assert jnp.linalg.norm(doubled) < 3 * jnp.linalg.norm(plain)


def test_gradient_memory_does_not_grow_with_the_iterations(random):
    dictionary, signals = problem(random, 40)

    def memory(steps):
        def loss(signals):
            codes = lasso(dictionary, signals, 0.1, working_set=4, steps=steps, rounds=steps).values
            return codes.sum() + nonnegative_quadratic(jnp.eye(12), signals, steps=steps).sum()

        return jax.jit(jax.grad(loss)).lower(signals).compile().memory_analysis().temp_size_in_bytes

    assert memory(5000) == memory(10)


def test_nonnegative_quadratic_agrees_with_scipy(random):
    matrix, targets = random.random((30, 8)), random.random((5, 30))
    made = nonnegative_quadratic(
        jnp.asarray(matrix.T @ matrix), jnp.asarray(targets @ matrix), steps=500
    )
    np.testing.assert_allclose(made, [nnls(matrix, target)[0] for target in targets], atol=1e-4)


def test_multiplicative_updates_descend_and_accelerated_ones_descend_faster():
    data = faces()[0].reshape(18, -1)

    def loss(iterations, updates):
        codes, basis = nmf(KEY, data, rank=5, iterations=iterations, updates=updates)
        assert min(codes.min(), basis.min()) >= 0
        return np.sum((data - codes @ basis) ** 2)

    best_possible = np.sum(np.linalg.svd(data, compute_uv=False)[5:] ** 2)
    assert loss(10, "multiplicative") > loss(100, "multiplicative") > loss(20, "accelerated")
    assert best_possible <= loss(20, "accelerated") < 1.1 * best_possible
