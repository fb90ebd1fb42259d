import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.optimize import nnls
from sklearn.linear_model import ElasticNet

from facesr_jax.kernels import pieces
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
    monkeypatch.setattr(pieces, "CPU_CHUNK_FLOATS", 2**14)  # several tiles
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
    monkeypatch.setattr(pieces, "CPU_CHUNK_FLOATS", 2**15)
    dictionary, signals = problem(random, 7001)
    solve = jax.jit(lambda x: lasso(dictionary, x, 0.1, rounds=2, steps=9, parts=parts).dense(7001))
    np.testing.assert_allclose(solve(signals)[:2], solve(signals[:2]), atol=1e-4)


def test_every_atom_is_seen_even_with_fewer_rounds_than_parts(random):
    dictionary = problem(random, 200)[0]
    codes = lasso(dictionary, dictionary[-1:], 0.1, rounds=1, parts=4, steps=500)
    assert codes.dense(200)[0, -1] == pytest.approx(0.9, abs=1e-3)


def test_elastic_net_agrees_with_scikit_learn(random, platform):
    dictionary, signals = problem(random, 60, signals=300)
    oracle = ElasticNet(
        0.25 / 12, l1_ratio=0.15 / 0.25, fit_intercept=False, tol=1e-9, max_iter=10**5
    )
    expected = oracle.fit(np.asarray(dictionary.T, float), np.asarray(signals.T, float)).coef_
    made = lasso(dictionary, signals, 0.15, ridge=0.1, **THOROUGH).dense(60)
    np.testing.assert_allclose(made, expected, atol=1e-3)


@pytest.mark.parametrize("unit", [1, 1000])
def test_signals_that_outgrow_the_narrow_set_are_solved_too(unit, random, platform):
    dictionary, signals = problem(random, 90, width=30, signals=60)
    signals *= jnp.linspace(0.3, 1.1, 60)[:, None]
    oracle = ElasticNet(0.2 / 30, l1_ratio=0.75, fit_intercept=False, tol=1e-9, max_iter=10**5)
    expected = oracle.fit(np.asarray(dictionary.T, float), np.asarray(signals.T, float)).coef_
    used = (expected != 0).sum(axis=1)
    assert used.min() < 10 < 17 < used.max() < 24
    options = {"ridge": 0.05 * unit**2, "working_set": 24, "rounds": 10, "tolerance": 1e-4}
    made = lasso(unit * dictionary, signals, 0.15 * unit, **options).dense(90)
    np.testing.assert_allclose(unit * made, expected, atol=1e-4)


def test_a_working_set_that_is_too_small_is_reported(random):
    assert lasso(*problem(random, 60), 0.01, working_set=2).violation.min() > 1


def test_a_signal_with_a_nan_is_not_said_to_be_solved(random):
    dictionary, signals = problem(random, 20, signals=3)
    violation = jax.jit(lasso)(dictionary, signals.at[1, 0].set(np.nan), 0.1).violation
    assert np.isnan(violation).tolist() == [False, True, False]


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


def test_nonnegative_quadratic_agrees_with_scipy(random, platform):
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


@pytest.mark.parametrize(
    ("kind", "ridge"), [("plain", 0), ("plain", 20.0), ("repeats", 0), ("uneven", 0), ("alike", 0)]
)
def test_by_default_the_lasso_returns_the_solution(kind, ridge, random):
    atoms, signals = np.asarray(problem(random, 400, 120)[0]), random.standard_normal((6, 120))
    atoms = {
        "plain": atoms,
        "repeats": np.tile(atoms[:100], (4, 1)),
        "uneven": atoms * np.geomspace(0.01, 30, 400)[:, None] * (np.arange(400)[:, None] > 0),
        "alike": atoms + 3 * atoms[0],
    }[kind]
    codes = jax.jit(lasso)(atoms, signals, 0.3, ridge=ridge)
    dense = np.asarray(codes.dense(400), float)
    slope = (signals - dense @ atoms) @ atoms.T - ridge * dense
    assert np.count_nonzero(dense, axis=1).min() > 32
    assert np.abs(slope).max() < 0.301
    np.testing.assert_allclose(slope[dense != 0], 0.3 * np.sign(dense[dense != 0]), atol=1e-3)
    np.testing.assert_allclose(codes.combine(atoms), dense @ atoms, atol=1e-4)


def test_the_default_lassos_gradient_matches_finite_differences(random):
    inputs = (random.standard_normal((90, 60)), random.standard_normal((2, 60)), 0.5, 0.1)

    @jax.jit
    def solve(atoms, signals, sparsity, ridge, weights):
        return lasso(atoms, signals, sparsity, ridge=ridge, weights=weights, tolerance=1e-12).values

    with jax.enable_x64():
        check_grads(solve, (*inputs, 1 + random.random((2, 60))), 1, ["rev"], eps=1e-7, rtol=1e-4)


@pytest.mark.parametrize("updates", ["multiplicative", "accelerated"])
@pytest.mark.parametrize("unit", [1.0, 1e-9])
def test_nmf_fits_what_it_can_of_negative_data(updates, unit, random):
    data = np.outer(random.random(12), random.random(9))
    data[:, :4] *= -9
    codes, basis = nmf(KEY, unit * data, rank=1, iterations=50, updates=updates)
    np.testing.assert_allclose(codes @ basis / unit, data.clip(0), atol=1e-3)
