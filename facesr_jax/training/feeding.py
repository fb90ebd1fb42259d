"""Keep a device fed with examples that the host draws far more slowly than it could learn."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from facesr_jax.kernels.platforms import is_for_cpu

Levels = tuple[np.ndarray, ...]
"""The pictures of one example, or of a stack of them, with planes last and on the 0-255 scale."""

FIRST_HELD_OUT = 2**30
"""Rows from this one on are for checks, and are not echoed."""

_STEPS_BETWEEN_ECHOES = 64


class Workers(NamedTuple):
    """Where the host's work is done, and how many tasks keep that busy."""

    pool: Executor
    tasks: int


@contextmanager
def host_workers() -> Iterator[Workers]:
    """Yield a thread beside a CPU that trains, and a process for each spare core otherwise."""
    if is_for_cpu():
        workers = Workers(ThreadPoolExecutor(1), 1)
    else:
        # Unlike Python's own pool, this does not run the caller's script again in each process.
        import loky

        count = max(loky.cpu_count() - 1, 1)
        workers = Workers(
            loky.ProcessPoolExecutor(count, env={"OPENBLAS_NUM_THREADS": "1"}), 2 * count
        )
    with workers.pool:
        yield workers


def echoing(
    workers: Workers, draw: Callable[[int], Levels], batch: int, echoes: int
) -> Callable[[np.ndarray], tuple[Array, ...]]:
    """Return a reader of a step's rows, as floats with planes first. It expects steps in order.

    Only one part in `echoes` of a batch is new. The rest repeats what was new at earlier steps,
    every other time in a mirror: data echoing (Choi et al., 2019). A batch depends on nothing but
    its step, so a run can carry on from any.
    """
    kept = echoes * (_STEPS_BETWEEN_ECHOES + workers.tasks)

    @lru_cache(kept)
    def ordered(step: int, places: tuple[int, ...]) -> Future[Levels]:
        return workers.pool.submit(_stack, draw, [step * batch + place for place in places])

    @lru_cache(kept)
    def on_device(step: int, places: tuple[int, ...]) -> tuple[Array, ...]:
        return jax.device_put(ordered(step, places).result())

    @cache
    def for_checks(*rows: int) -> tuple[Array, ...]:
        return held_out(draw, rows)

    def sources(step: int) -> list[int]:
        return [(step - n * _STEPS_BETWEEN_ECHOES) % (step + 1) for n in range(echoes)]

    def read(rows: np.ndarray) -> tuple[Array, ...]:
        if rows[0] >= FIRST_HELD_OUT:
            return for_checks(*rows.tolist())
        step, new = int(rows[0]) // batch, rows[: -(-len(rows) // echoes)]
        places = tuple((new % batch).tolist())
        for later in range(step, step + workers.tasks):
            for source in sources(later):
                ordered(source, places)
        return _joined([on_device(source, places) for source in sources(step)], len(rows))

    return read


def held_out(draw: Callable[[int], Levels], rows: Collection[int]) -> tuple[Array, ...]:
    """Return some rows as `echoing` does, but each drawn anew."""
    return _joined([_stack(draw, rows)], len(rows))


def _stack(draw: Callable[[int], Levels], rows: Iterable[int]) -> Levels:
    """Floats are halved, which still resolves an eighth of a level."""
    parts = map(np.stack, zip(*map(draw, rows), strict=True))
    return tuple(x if x.dtype == np.uint8 else x.astype(np.float16) for x in parts)


@partial(jax.jit, static_argnums=1)
def _joined(stacks: list[Levels], count: int) -> tuple[Array, ...]:
    def joined(*parts: Array) -> Array:
        levels = jnp.concatenate([x[:, :, ::-1] if n % 2 else x for n, x in enumerate(parts)])
        return jnp.moveaxis(levels[:count], -1, 1).astype(jnp.float32) / 255

    return jax.tree.map(joined, *stacks)
