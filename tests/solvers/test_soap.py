import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.stats import ortho_group

from facesr_jax.solvers.soap import scale_by_soap


def descended(rule, rate, loss, start, steps=400):
    optimiser = optax.chain(rule, optax.scale_by_schedule(optax.linear_schedule(-rate, 0, steps)))

    def step(state, _):
        changes, moments = optimiser.update(jax.grad(loss)(state[0]), state[1])
        return (optax.apply_updates(state[0], changes), moments), None

    run = jax.jit(lambda x: jax.lax.scan(step, (x, optimiser.init(x)), length=steps)[0][0])
    return jax.device_get(run(start))


def test_it_solves_a_regression_on_correlated_inputs_sooner_than_adam(random):
    mixing = np.geomspace(1, 0.02, 12)[:, None] * ortho_group.rvs(12, random_state=0)
    inputs = random.standard_normal((2, 200, 12)) @ mixing
    targets = inputs @ random.normal(0, 0.3, (2, 12, 5)) + random.normal(0, 1e-3, (2, 200, 5))
    expected = np.linalg.pinv(inputs) @ targets

    def error(rule, rate):
        start = jnp.zeros(expected.shape)
        made = descended(rule, rate, lambda x: jnp.sum((inputs @ x - targets) ** 2), start)
        return np.linalg.norm(made - expected) / np.linalg.norm(expected)

    assert error(scale_by_soap(), 0.5) < 0.04
    assert min(error(optax.scale_by_adam(), rate) for rate in (0.02, 0.1, 0.3)) > 0.07


def test_weights_that_the_loss_does_not_read_stay_where_they_are():
    start = {"read": jnp.ones((6, 3)), "unread": jnp.ones((4, 2))}
    made = descended(scale_by_soap(), 0.3, lambda x: jnp.sum(x["read"][:2] ** 2), start, 100)
    np.testing.assert_array_equal(made["unread"], 1)
    np.testing.assert_allclose(made["read"][2:], 1, atol=1e-3)
    assert np.abs(made["read"][:2]).max() < 0.2
