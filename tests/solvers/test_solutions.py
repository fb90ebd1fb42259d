"""Every solver says in one way whether it converged, and what each type of float becomes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax import ops, solvers
from tests.support import BICUBIC, KEY, Vignette, explained, few, probes


def descend(x):
    return x - 0.1 * (x - 1)


# Each takes an 8x8 array and a number of steps.
SOLVERS = {
    "belief_propagation": lambda x, n: solvers.belief_propagation.solve(
        x[:2, :2, None] * x[2, :2],
        x[:2].reshape(2, 1, 2, 4)[..., :2],
        x[3].reshape(1, 2, 2, 2),
        iterations=n,
    ),
    "fista": lambda x, n: solvers.fista.solve(descend, x, steps=n, tolerance=1e-4),
    "lasso": lambda x, n: solvers.lasso.solve(x, x[::-1] ** 2, 0.01, working_set=min(n, 8)),
    "nmf": lambda x, n: solvers.nmf.solve(KEY, x, rank=2, iterations=n, updates="multiplicative"),
    "nonnegative_quadratic": lambda x, n: solvers.nonnegative_quadratic.solve(
        x @ x.T, x, steps=n, tolerance=1e-4
    ),
    "subspace_map": lambda x, n: ops.subspace_map.solve(
        jnp.stack([x, x.T]), x[:2, :2], BICUBIC, steps=n, tolerance=1e-4
    ),
}
every_solver = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)


def test_the_solvers_here_are_all_that_are_public():
    named = {name: getattr(x, name) for x in (solvers, ops) for name in x.__all__}
    assert SOLVERS.keys() == {name for name, x in named.items() if hasattr(x, "solve")}


@every_solver
def test_it_converges_with_enough_steps_and_not_with_one_or_with_a_nan(solve, random):
    x = random.random((8, 8), np.float32)
    done, cut, spoilt = jax.device_get([solve(x, 999), solve(x, 1), solve(x * np.nan, 999)])
    assert isinstance(done, solvers.Solution)
    assert (done.converged.all(), cut.converged.any(), spoilt.converged.any()) == (1, 0, 0)
    assert done.stats.error.max() <= 1e-3 < cut.stats.error.min()
    assert np.isnan(spoilt.stats.error).all()
    assert done.stats.steps.shape == done.converged.shape
    assert done.stats.steps.min() > 0


def test_a_problem_stops_at_its_tolerance_whatever_the_others_do():
    start = np.ones((8, 8), np.float32) + np.float32([0, 1, 1, 1, 1, 1, 1, np.nan])
    solution = jax.device_get(SOLVERS["fista"](start, 999))
    assert solution.converged.tolist() == [True] * 7 + [False]
    assert solution.stats.steps[0] == 1 < solution.stats.steps[1] < 100
    np.testing.assert_allclose(solution.value[:, :7], 1, atol=2e-3)


@every_solver
@pytest.mark.parametrize(("given", "made"), [(jnp.bfloat16, np.float32), (np.float64, np.float64)])
def test_it_works_in_at_least_single_precision(solve, given, made):
    with jax.enable_x64(made == np.float64):
        value = jax.eval_shape(lambda x: solve(x, 2), jnp.ones((8, 8), given)).value
    floats = {x.dtype for x in jax.tree.leaves(value) if jnp.issubdtype(x.dtype, jnp.floating)}
    assert floats == {np.dtype(made)}


@pytest.mark.parametrize("name", ["backprojection", "mrf", "sparse"])
def test_every_stage_that_iterates_reports_its_verdict(name):
    for notes in explained(name).diagnostics:
        assert notes["converged"].dtype == bool
        assert notes["converged"].shape == notes["steps"].shape == notes["error"].shape
        assert len(notes["converged"]) == len(probes()[1])


def test_a_projection_ends_early_at_a_loose_tolerance():
    truth, operator = probes()[0], Vignette(depth=0.9)
    loose, tight = (
        jax.device_get(operator.projection(0 * truth, operator(truth), tolerance=x))
        for x in (0.1, 1e-4)
    )
    assert (loose.converged.all(), tight.converged.all()) == (True, True)
    assert loose.stats.steps.max() < tight.stats.steps.min()
    exact = operator.project(0 * truth, operator(truth))
    assert np.abs(tight.value - exact).max() < 1e-3 < np.abs(loose.value - exact).max()


def test_the_stage_uses_an_operators_own_project():
    @fs.pytree
    class Halving(fs.Degradation):
        def project(self, estimate, low):
            return estimate / 2

    truth, low, _ = probes()
    np.testing.assert_array_equal(fs.Projection().apply({}, Halving(), low, truth)[0], truth / 2)


def test_a_subspace_with_too_few_steps_says_so():
    fitted = few(fs.NMFSubspace(rank=6))
    verdicts = [
        fs.explain(fitted.replace(steps=n), probes()[1]).diagnostics[0]["converged"].tolist()
        for n in (3, 5000)
    ]
    assert verdicts == [[False] * 6, [True] * 6]
