from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.linear_model import ElasticNet, Lasso

from facesr_jax.kernels import pieces
from facesr_jax.solvers import lasso, nmf, nonnegative_quadratic
from tests.support import KEY, assert_slopes, doubled, faces

THOROUGH = {"working_set": 16, "rounds": 40, "steps": 100, "tolerance": 1e-4}


@partial(jax.jit, static_argnames=(*THOROUGH, "parts"))
def solved(dictionary, *arguments, **options):
    codes = lasso(dictionary, *arguments, **options)
    return codes.dense(len(dictionary)), codes.violation


def problem(random, atoms, width=12, signals=20):
    rows = (random.standard_normal((n, width), np.float32) for n in (atoms, signals))
    return [x / np.linalg.norm(x, axis=1, keepdims=True) for x in rows]


@pytest.mark.parametrize(
    ("atoms", "weighted", "parts"),
    [(5, False, 1), (200, True, 2), (5003, False, 3)],
)
def test_lasso_meets_its_optimality_conditions(atoms, weighted, parts, random, monkeypatch):
    monkeypatch.setattr(pieces, "CPU_CHUNK_FLOATS", 2**14)  # several tiles
    dictionary, signals = problem(random, atoms)
    weights = np.float32(1.5) * (random.random(signals.shape) > 0.3) if weighted else None
    dense, violation = map(
        np.asarray, solved(dictionary, signals, 0.1, weights=weights, parts=parts, **THOROUGH)
    )
    slope = np.asarray(
        (signals - dense @ dictionary) * (weights**2 if weighted else 1) @ dictionary.T
    )
    assert np.abs(slope).max() < 0.1 + 1e-3
    np.testing.assert_allclose(slope[dense != 0], 0.1 * np.sign(dense[dense != 0]), atol=1e-3)
    assert violation.max() < 1e-2


@pytest.mark.parametrize("shape", [(40,), (20, 1), (20, 40)], ids=["atoms", "signals", "both"])
def test_weights_of_their_own_agree_with_scikit_learn_on_rescaled_atoms(shape, random, platform):
    dictionary, signals = problem(random, 40)
    sparsity = np.float32(random.uniform(0.03, 0.3, shape))
    every = np.broadcast_to(sparsity, (20, 40)).astype(float)
    oracle = Lasso(1 / 12, fit_intercept=False, tol=1e-10, max_iter=10**5)
    expected = [
        oracle.fit(dictionary.T / own, np.asarray(signal, float)).coef_ / own
        for signal, own in zip(signals, every, strict=True)
    ]
    # One program serves all three on an accelerator, where it is slow to compile.
    given = sparsity if platform == "cpu" else np.float32(every)
    np.testing.assert_allclose(
        solved(dictionary, signals, given, **THOROUGH)[0], expected, atol=2e-3
    )


def test_weights_in_the_wrong_shape_are_refused(random):
    with pytest.raises(ValueError, match=r"\[40\] for the atoms, \[20, 1\] for the signals"):
        lasso(*problem(random, 40), np.ones(20))


@pytest.mark.parametrize("count", [0, 1])
def test_a_lone_signal_is_solved_and_so_is_none(count, random):
    dictionary = problem(random, 5)[0]
    made = lasso(dictionary, dictionary[:count], 0.1, working_set=4).dense(5)
    np.testing.assert_allclose(made, 0.9 * np.eye(5)[:count], atol=1e-4)


@pytest.mark.parametrize("weight", [-0.1, np.nan, np.inf])
def test_a_weight_that_leaves_no_solution_is_refused_or_under_jit_is_not_solved(weight, random):
    dictionary, signals = problem(random, 5)
    with pytest.raises(ValueError, match="sparsity must be a finite number, 0 or more"):
        lasso(dictionary, signals, weight)
    with pytest.raises(ValueError, match="ridge must be"):
        lasso(dictionary, signals, 0.1, ridge=weight)
    assert np.isnan(solved(dictionary, signals, weight, weights=None, parts=1, **THOROUGH)[1]).all()


def test_an_unfinished_answer_does_not_depend_on_the_batch(random, monkeypatch):
    monkeypatch.setattr(pieces, "CPU_CHUNK_FLOATS", 2**15)
    dictionary, signals = problem(random, 7001)
    solve = jax.jit(
        lambda x: lasso(dictionary, x, 0.1, working_set=4, rounds=3, steps=9, parts=3).dense(7001)
    )
    np.testing.assert_allclose(solve(signals)[:2], solve(signals[:2]), atol=1e-4)


def test_a_small_budget_sees_every_atom_and_reports_what_it_leaves_unsolved(random):
    dictionary, signals = problem(random, 200, signals=3)
    signals[0], signals[2, 0] = dictionary[-1], np.nan
    options = {"working_set": 2, "rounds": 1, "parts": 4, "steps": 500}
    dense, violation = map(np.asarray, solved(dictionary, signals, 0.01, **options))
    assert dense[0, -1] == pytest.approx(0.99, abs=1e-3)
    assert violation[0] < 0.1 < 1 < violation[1]
    assert np.isnan(violation[2])


@pytest.mark.parametrize("unit", [1, 1000])
def test_the_elastic_net_agrees_with_scikit_learn_within_and_beyond_the_narrow_set(
    unit, random, platform
):
    dictionary, signals = problem(random, 90, width=30, signals=60)
    signals *= np.linspace(0.3, 1.1, 60)[:, None]
    oracle = ElasticNet(0.2 / 30, l1_ratio=0.75, fit_intercept=False, tol=1e-9, max_iter=10**5)
    expected = oracle.fit(np.asarray(dictionary.T, float), np.asarray(signals.T, float)).coef_
    used = (expected != 0).sum(axis=1)
    assert used.min() < 10 < 17 < used.max() < 24
    options = {"ridge": 0.05 * unit**2, "working_set": 24, "rounds": 10, "tolerance": 1e-4}
    made = solved(unit * dictionary, signals, 0.15 * unit, **options)[0]
    np.testing.assert_allclose(unit * made, expected, atol=1e-4)


def test_near_duplicate_atoms_and_a_blank_signal_leave_the_gradient_small(random):
    (dictionary, signals), details = problem(random, 20), random.standard_normal((12, 3))
    twins = np.vstack([dictionary, dictionary, dictionary + 1e-6 * random.random((20, 12), "f")])
    alone, signals[0] = np.pad(dictionary, ((0, 40), (0, 0))), 0

    def loss(dictionary, signals):
        codes = lasso(dictionary, signals, 0.1, working_set=16)
        return jnp.sum(codes.combine(dictionary @ details) ** 2)

    gradient = jax.jit(jax.grad(loss, (0, 1)))
    for repeated, plain in zip(gradient(twins, signals), gradient(alone, signals), strict=True):
        assert np.linalg.norm(repeated) < 3 * np.linalg.norm(plain)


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
    made = jax.jit(partial(nonnegative_quadratic, steps=500))(matrix.T @ matrix, targets @ matrix)
    np.testing.assert_allclose(made, [nnls(matrix, target)[0] for target in targets], atol=1e-4)


def test_multiplicative_updates_descend_and_accelerated_ones_descend_faster():
    data = faces()[0].reshape(18, -1)

    def loss(iterations, updates):
        codes, basis = map(
            np.asarray, nmf(KEY, data, rank=5, iterations=iterations, updates=updates)
        )
        assert min(codes.min(), basis.min()) >= 0
        return np.sum((data - codes @ basis) ** 2)

    best_possible = np.sum(np.linalg.svd(data, compute_uv=False)[5:] ** 2)
    assert loss(10, "multiplicative") > loss(100, "multiplicative") > loss(20, "accelerated")
    assert best_possible <= loss(20, "accelerated") < 1.1 * best_possible


@pytest.mark.parametrize(
    ("kind", "ridge"),
    [("plain", 0.0), ("plain", 20.0), ("repeats", 0.0), ("uneven", 0.0), ("alike", 0.0)],
)
def test_by_default_the_lasso_returns_the_solution(kind, ridge, random):
    atoms, signals = problem(random, 200, 60)[0], 1.5 * random.standard_normal((2, 60))
    atoms = {
        "plain": atoms,
        "repeats": np.tile(atoms[:50], (4, 1)),
        "uneven": atoms * np.geomspace(0.01, 30, 200)[:, None] * (np.arange(200)[:, None] > 0),
        "alike": atoms + 3 * atoms[0],
    }[kind]
    codes = jax.jit(lasso)(atoms, signals, 0.3, ridge=ridge)
    dense = np.asarray(codes.dense(200), float)
    slope = (signals - dense @ atoms) @ atoms.T - ridge * dense
    assert np.count_nonzero(dense, axis=1).min() > 32
    assert np.abs(slope).max() < 0.301
    np.testing.assert_allclose(slope[dense != 0], 0.3 * np.sign(dense[dense != 0]), atol=1e-3)
    np.testing.assert_allclose(codes.combine(atoms), dense @ atoms, atol=1e-4)


def test_atoms_that_floats_hardly_tell_apart_leave_the_objective_at_its_least(random):
    places = np.linspace(0, 1, 60)
    atoms = np.exp(-(((places - np.linspace(0, 1, 200)[:, None]) / 0.1) ** 2))
    signals = random.standard_normal((2, 200)) @ atoms / 4
    codes = jax.jit(lasso)(atoms, signals, 0.3, ridge=0.0)
    for code, signal in zip(np.asarray(codes.values, float), signals, strict=True):
        # Any feasible point of the dual bounds the least objective from below.
        residual = signal - code @ atoms
        dual = residual * min(1, 0.3 / np.abs(atoms @ residual).max())
        objective = residual @ residual / 2 + 0.3 * np.abs(code).sum()
        assert objective - (dual @ signal - dual @ dual / 2) < 2e-3 * objective


def test_the_default_lassos_gradient_matches_finite_differences(random):
    inputs = (random.standard_normal((18, 12)), random.standard_normal((2, 12)), 0.5, 0.1)

    def total(arguments):
        *problem, ridge, weights = arguments
        codes = lasso(*problem, ridge=ridge, weights=weights, tolerance=1e-12)
        return jnp.sum(np.cos(np.arange(18)) * codes.values), None

    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(total, has_aux=True))
        assert_slopes(both, doubled((*inputs, 1 + random.random((2, 12)))), random, within=1e-4)


@pytest.mark.parametrize("updates", ["multiplicative", "accelerated"])
@pytest.mark.parametrize("unit", [1.0, 1e-9])
def test_nmf_fits_what_it_can_of_negative_data(updates, unit, random):
    data = np.outer(random.random(12), random.random(9))
    data[:, :4] *= -9
    codes, basis = nmf(KEY, unit * data, rank=1, iterations=50, updates=updates)
    np.testing.assert_allclose(codes @ basis / unit, data.clip(0), atol=1e-3)
