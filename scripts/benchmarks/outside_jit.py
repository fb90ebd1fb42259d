"""What each solver loses when it is called outside `jit`."""

from functools import partial

import jax
import numpy as np

from benchmarks.timing import DEGRADATION, KEY, in_turn, jitted
from facesr_jax import ops, solvers


def _halve(x: jax.Array) -> jax.Array:
    return solvers.soft_threshold(x / 2 + 0.1, 0.01)


def shares(faces: np.ndarray, bank: np.ndarray, patches: np.ndarray) -> None:
    """Print the speed of each solver's repeated plain call, as a share of its jitted speed."""
    random, flat = np.random.default_rng(0), faces.reshape(len(faces), -1)
    sizes = (29, 24, 10), (29, 23, 10, 10), (28, 24, 10, 10)
    field = [random.random(size, np.float32) for size in sizes]
    calls = {
        "lasso": (partial(solvers.lasso, sparsity=0.1), bank[:1024], patches[:750]),
        "nearest": (partial(solvers.nearest, k=10), patches[:750], bank[:20_000]),
        "belief_propagation": (partial(solvers.belief_propagation, iterations=30), *field),
        "nmf": (partial(solvers.nmf, rank=16, iterations=5), KEY, flat),
        "nonnegative_quadratic": (
            partial(solvers.nonnegative_quadratic, steps=200),
            flat[:64] @ flat[:64].T,
            flat @ flat[:64].T,
        ),
        "fista": (partial(solvers.fista, _halve, steps=200), patches.T),
        "subspace_map": (ops.subspace_map, faces[:64], DEGRADATION(faces[-8:]), DEGRADATION),
    }
    print("\n| Solver | Jitted | Plain | Share |")
    for name, (solver, *given) in calls.items():
        arguments = jax.device_put(given)
        inside, plain = in_turn(jitted(solver, *arguments), partial(solver, *arguments))
        times = f"{1e3 * inside.seconds:.1f} ms | {1e3 * plain.seconds:.1f} ms"
        print(f"| {name} | {times} | {inside.seconds / plain.seconds:.2f} |", flush=True)
