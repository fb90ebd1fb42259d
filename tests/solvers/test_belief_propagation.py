import itertools
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from facesr_jax import solvers

belief_propagation = jax.jit(solvers.belief_propagation, static_argnames=("iterations", "rule"))


def enumerated(evidence, across, down, reduce):
    rows, columns, states = evidence.shape
    scores = np.zeros((states,) * (rows * columns))
    for choice in itertools.product(range(states), repeat=rows * columns):
        x = np.reshape(choice, (rows, columns))
        scores[choice] = (
            sum(evidence[i, j, x[i, j]] for i, j in np.ndindex(rows, columns))
            + sum(across[i, j, x[i, j], x[i, j + 1]] for i, j in np.ndindex(rows, columns - 1))
            + sum(down[i, j, x[i, j], x[i + 1, j]] for i, j in np.ndindex(rows - 1, columns))
        )
    marginals = [
        reduce(np.moveaxis(scores, n, 0).reshape(states, -1), axis=1) for n in range(scores.ndim)
    ]
    return log_softmax(marginals, axis=1).reshape(evidence.shape)


@pytest.mark.parametrize("shape", [(1, 5), (5, 1), (2, 3), (1, 1)])
@pytest.mark.parametrize(("rule", "reduce"), [("max-product", np.max), ("sum-product", logsumexp)])
def test_beliefs_are_exact_without_loops(shape, rule, reduce, random):
    rows, columns = shape
    evidence = random.standard_normal((rows, columns, 3), np.float32)
    across = random.standard_normal((rows, columns - 1, 3, 3), np.float32)
    down = random.standard_normal((rows - 1, columns, 3, 3), np.float32)
    across[1:] = 0  # leaves a comb, which is a tree
    beliefs, changes = belief_propagation(evidence, across, down, iterations=60, rule=rule)
    np.testing.assert_allclose(beliefs, enumerated(evidence, across, down, reduce), atol=1e-4)
    assert changes[-1] < 1e-5


@partial(jax.jit, static_argnums=4)
@partial(jax.grad, has_aux=True)
def slope_and_beliefs(evidence, across, down, damping, rule):
    made = belief_propagation(evidence, across, down, iterations=60, rule=rule, damping=damping)
    return made[0][1, 0, 2], made


@pytest.mark.parametrize("damping", [0.0, 0.5])
@pytest.mark.parametrize(("rule", "reduce"), [("max-product", np.max), ("sum-product", logsumexp)])
def test_zero_potentials_rule_states_out_and_leave_the_rest_exact(rule, reduce, damping, random):
    evidence = random.standard_normal((2, 3, 3), np.float32)
    evidence[0, 1, 0] = evidence[1, 2, 1] = -np.inf
    across = np.zeros((2, 2, 3, 3), np.float32)
    across[0] = np.where(np.eye(3), 0, -np.inf)
    down = random.standard_normal((1, 3, 3, 3), np.float32)
    down[0, 0, 2] = -np.inf, -np.inf, 0

    slope, (made, changes) = slope_and_beliefs(evidence, across, down, damping, rule)
    np.testing.assert_allclose(made, enumerated(evidence, across, down, reduce), atol=1e-4)
    assert changes[-1] < 1e-5
    assert np.isfinite(slope).all()


@pytest.mark.parametrize("rule", ["max-product", "sum-product"])
def test_a_clamped_node_decides_a_grid_of_equal_neighbours(rule):
    evidence, equal = np.zeros((6, 6, 2)), np.where(np.eye(2), 0, -np.inf)
    evidence[2, 3, 0] = -np.inf
    edges = np.broadcast_to(equal, (6, 5, 2, 2)), np.broadcast_to(equal, (5, 6, 2, 2))
    beliefs = belief_propagation(evidence, *edges, iterations=200, rule=rule)[0]
    np.testing.assert_array_equal(np.exp(beliefs), np.broadcast_to([0, 1], (6, 6, 2)))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("which", range(3), ids=["evidence", "across", "down"])
@pytest.mark.parametrize("rule", ["max-product", "sum-product"])
def test_a_field_with_no_distribution_is_never_reported_as_settled(rule, which, bad):
    field = [np.zeros(x, np.float32) for x in ((2, 3, 3), (2, 2, 3, 3), (1, 3, 3, 3))]
    field[which].flat[4] = bad
    beliefs, changes = belief_propagation(*field, iterations=60, rule=rule)
    assert np.isnan(changes).all()
    assert np.isnan(beliefs).all()


def test_damping_that_lets_no_message_change_is_no_convergence():
    field = [np.zeros(x, np.float32) for x in ((2, 3, 3), (2, 2, 3, 3), (1, 3, 3, 3))]
    with pytest.raises(ValueError, match="damping must be from 0 to below 1"):
        solvers.belief_propagation(*field, iterations=60, damping=1.0)
    assert np.isnan(slope_and_beliefs(*field, 1.0, "max-product")[1][1]).all()
