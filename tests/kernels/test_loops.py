import jax
import jax.numpy as jnp
import numpy as np
import pytest

from facesr_jax.kernels import in_rounds


@pytest.mark.parametrize(("count", "size"), [(1, 4), (23, 1), (23, 5), (20, 5)])
def test_each_item_has_each_of_its_rounds_once_and_in_order(count, size, random):
    needed = jnp.asarray(random.integers(1, 7, count))

    def step(number, rows, digits):
        return 10 * digits + number + 1, number + 1 < needed[rows]

    made = jax.jit(lambda x: in_rounds(step, x, size))(jnp.zeros(count, jnp.int32))
    assert made.tolist() == [int("123456"[:n]) for n in needed]


def test_one_slow_item_does_not_keep_the_others_going():
    pieces = []

    def step(number, rows, state):
        jax.debug.callback(pieces.append, number)
        return state, (rows % 10 == 0) & (number < 5)

    jax.block_until_ready(jax.jit(lambda x: in_rounds(step, x, 10))(jnp.zeros(100)))
    jax.effects_barrier()
    assert np.bincount(np.array(pieces)).tolist() == [10, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_items_that_are_not_chosen_are_left_alone(share, random):
    chosen = random.random(23) < share

    def step(number, rows, state):
        return state + 1, jnp.full(len(rows), number < 2)

    assert (
        jax.jit(lambda x: in_rounds(step, jnp.zeros(23), 4, x))(chosen).tolist()
        == (3 * chosen).tolist()
    )
