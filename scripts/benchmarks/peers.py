"""The search, belief propagation and NMF, beside the best peer for each."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.timing import DEGRADATION, KEY, in_turn, jitted, report, timed
from facesr_jax import ops, solvers


def patch_features(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 102,400 unit gradient patches as atoms, and 3,000 from four other faces."""
    slopes = ops.derivatives(ops.enlarge(DEGRADATION(faces), 4))
    patches = np.moveaxis(ops.extract(slopes, ops.Grid(5, 4)), 1, 3).reshape(-1, 100)
    patches = np.array(patches) / (np.linalg.norm(patches, axis=1, keepdims=True) + 1e-9)
    return np.random.default_rng(0).permutation(patches[:-3000])[:102_400], patches[-3000:]


def search(bank: np.ndarray, queries: np.ndarray) -> None:
    """Compare exact ten-nearest search with FAISS."""
    import faiss

    index = faiss.IndexFlatL2(100)
    index.add(bank)
    theirs, *both = in_turn(
        lambda: index.search(queries, 10),
        jitted(partial(solvers.nearest, k=10), queries, bank),
        jitted(partial(solvers.Index.nearest, k=10), solvers.Index.of(bank), queries),
    )
    for work, ours in zip(("Ten nearest", "The same, in a built index"), both, strict=True):
        distances = ((bank[ours.result] - queries[:, None]) ** 2).sum(-1)
        gap = np.abs(distances - theirs.result[0]).max()
        report(work, ours, "FAISS", theirs.seconds, gap < 1e-4, f"distances within {gap:.0e}")


def max_product(faces: np.ndarray, python: Path) -> None:
    """Compare belief propagation with PGMax, on the fields of eight faces."""
    grid, estimates = ops.Grid(8, 4), ops.enlarge(DEGRADATION(faces), 4)
    mid, contrast = ops.normalised_band(estimates, cutoff=3.2, floor=0.06)
    bank = ops.Bank(
        mid[8:], ((faces - estimates) / contrast)[8:], grid, DEGRADATION, radius=0, mirror=False
    )
    found, evidence = bank.search(
        mid[:8], 10, lambda found, offsets, _: (found, -50 * (offsets**2).mean(-1))
    )
    high = np.asarray(bank.details(found))
    across = high[:, :, :-1, :, None, :, 4:] - high[:, :, 1:, None, :, :, :4]
    down = high[:, :-1, :, :, None, 4:] - high[:, 1:, :, None, :, :4]
    across, down = (-5 * (x**2).mean(axis=(-2, -1)) for x in (across, down))
    with tempfile.TemporaryDirectory() as folder:
        problem, answer = Path(folder, "problem.npz"), Path(folder, "answer.npz")
        np.savez(problem, evidence=evidence, across=across, down=down)
        subprocess.run(
            [python, Path(__file__).parents[1] / "pgmax_peer.py", problem, answer], check=True
        )
        with np.load(answer) as file:
            states, seconds = file["states"], float(file["seconds"])

    def solve(*fields: jax.Array) -> jax.Array:
        return solvers.belief_propagation(*fields, iterations=30)[0].argmax(-1)

    ours = timed(jitted(jax.vmap(solve), evidence, across, down))
    same = np.mean(ours.result == states)
    report(
        "Max-product, 8 faces", ours, "PGMax", seconds, same > 0.999, f"{same:.2%} of states equal"
    )


def factorisation(faces: np.ndarray) -> None:
    """Compare the time to reach the loss of 200 multiplicative updates with scikit-learn's."""
    import warnings

    from sklearn.decomposition import non_negative_factorization

    warnings.filterwarnings("ignore", "Maximum number of iterations")
    data = faces.reshape(len(faces), -1)

    def peer(solver: str, start: str, iterations: int) -> Any:
        options = {"solver": solver, "init": start, "max_iter": iterations}
        return non_negative_factorization(data, n_components=64, tol=0, random_state=0, **options)

    def ours(iterations: int) -> Callable[..., Any]:
        return partial(solvers.nmf, KEY, rank=64, iterations=iterations)

    def loss(factors: Any) -> float:
        return float(np.sum((data - factors[0] @ factors[1]) ** 2))

    def fewest(run: Callable[[int], Any]) -> int:
        return next(n for n in (*range(1, 21), *range(22, 200, 4)) if loss(run(n)) <= goal)

    slow = timed(partial(peer, "mu", "random", 200), 0)
    goal, times = loss(slow.result), [slow.seconds]
    for start in ("random", "nndsvda"):
        run = partial(peer, "cd", start)
        times.append(timed(partial(run, fewest(run)), 3).seconds)
    iterations = fewest(lambda n: ours(n)(data))
    timing = timed(jitted(lambda x: ours(iterations)(x), data))
    ratio = loss(timing.result) / goal
    report("NMF", timing, "scikit-learn", min(times), ratio <= 1, f"loss {ratio:.3f} of the goal")
