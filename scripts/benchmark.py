"""Time the solvers beside their peers on the same problems, and the configs end to end.

python scripts/benchmark.py --faces DATA/faces/fei/train --pgmax ENV/bin/python
python scripts/benchmark.py --no-peers    # any device; needs only the embedded faces
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import typer

import facesr_jax as fs
from facesr_jax import ops, solvers
from facesr_jax.io.picture import fit_to
from facesr_jax.metrics import psnr

KEY = jax.random.key(0)
SPARSITY = 0.1
ACCURACY = 1e-3
DEGRADATION = fs.Degradation(4, "mean-bicubic")


class Timing(NamedTuple):
    """A result, the median seconds of a call, and the seconds of compilation."""

    result: Any
    seconds: float
    compiling: float = 0.0


def timed(function: Callable[[], Any], repeats: int = 9) -> Timing:
    """Time a call after one to warm up, or just once if it is too slow to repeat."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return Timing(result, float(np.median(times[1:] or times)))


def timed_jit(function: Callable[..., Any], *arguments: Any, repeats: int = 9) -> Timing:
    """Time a jitted function on inputs that are already on the device."""
    arguments, start = jax.device_put(arguments), time.perf_counter()
    compiled = jax.jit(function).lower(*arguments).compile()
    compiling = time.perf_counter() - start
    return timed(lambda: compiled(*arguments), repeats)._replace(compiling=compiling)


def report(work: str, ours: Timing, peer: str, theirs: float, agrees: bool, detail: str) -> None:
    """Print a row, and stop if the answers differ, since the times would then mean nothing."""
    print(
        f"| {work} | {1e3 * ours.seconds:.1f} ms | {peer} | {1e3 * theirs:.0f} ms | "
        f"{theirs / ours.seconds:.1f}x | {ours.compiling:.1f} s | {detail} |",
        flush=True,
    )
    if not agrees:
        sys.exit("the answers disagree")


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
    theirs = timed(lambda: index.search(queries, 10))
    for work, ours in (
        ("Ten nearest", timed_jit(partial(solvers.nearest, k=10), queries, bank)),
        (
            "The same, in a built index",
            timed_jit(partial(solvers.Index.nearest, k=10), solvers.Index.of(bank), queries),
        ),
    ):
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
            [python, Path(__file__).with_name("pgmax_peer.py"), problem, answer], check=True
        )
        with np.load(answer) as file:
            states, seconds = file["states"], float(file["seconds"])

    def solve(*fields: jax.Array) -> jax.Array:
        return solvers.belief_propagation(*fields, iterations=30)[0].argmax(-1)

    ours = timed_jit(jax.vmap(solve), evidence, across, down)
    same = np.mean(ours.result == states)
    report(
        "Max-product, 8 faces", ours, "PGMax", seconds, same > 0.999, f"{same:.2%} of states equal"
    )


def lasso_rows(
    atoms: np.ndarray, signals: np.ndarray, peer: str, theirs: Timing, **budget: int
) -> None:
    """Compare our Lasso's total objective with a peer's exact one, on a budget and by default."""

    def objective(codes: np.ndarray) -> float:
        residual = (codes @ atoms - signals).astype(float)
        return 0.5 * np.sum(residual**2) + SPARSITY * np.abs(codes).sum(dtype=float)

    def solve(options: dict[str, Any], atoms: jax.Array, signals: jax.Array) -> Any:
        # The peers report no violation, so ours is not asked for.
        return solvers.lasso(atoms, signals, SPARSITY, **options)[:2]

    for name, options, repeats in (("a budget", budget, 9), ("the defaults", {}, 1)):
        ours = timed_jit(partial(solve, options), atoms, signals, repeats=repeats)
        codes = solvers.SparseCodes(*ours.result, jnp.zeros(len(signals))).dense(len(atoms))
        gap = objective(np.asarray(codes)) / objective(theirs.result) - 1
        work = f"Lasso, {len(atoms):,} atoms, {name}"
        report(work, ours, peer, theirs.seconds, abs(gap) < ACCURACY, f"objective {gap:+.1e}")


def spams_lasso(atoms: np.ndarray, signals: np.ndarray) -> Timing:
    """Time SPAMS on every core."""
    import spams

    timing = timed(lambda: spams.lasso(signals.T, D=atoms.T, lambda1=SPARSITY, mode=2))
    return timing._replace(result=timing.result.toarray().T)


def lars_lasso(atoms: np.ndarray, signals: np.ndarray) -> Timing:
    """Time scikit-learn's LassoLars, once."""
    from sklearn.linear_model import LassoLars

    peer = LassoLars(SPARSITY / 100, fit_intercept=False, precompute=False, fit_path=False)
    return timed(lambda: peer.fit(atoms.T, signals.T).coef_.astype(np.float32), 0)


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
    timing = timed_jit(lambda x: ours(iterations)(x), data)
    ratio = loss(timing.result) / goal
    report("NMF", timing, "scikit-learn", min(times), ratio <= 1, f"loss {ratio:.3f} of the goal")


def lasso_multiply_adds(model: fs.Model, low: np.ndarray, width: int) -> float:
    """Count the checks and the steps that a patch of `sparse` takes, on average."""
    stage: Any = next(s for s in model.stages if isinstance(s, fs.SparseCoding))
    narrow = 2 * stage.working_set // 3

    def unsolved(rounds: int) -> float:
        notes = fs.explain(model.replace(working_set=narrow, rounds=rounds), low).diagnostics[-2]
        return float(np.mean(notes["violation"] > stage.tolerance))

    # What four narrow rounds leave is counted as one round on the whole set, which is its least.
    shares = {narrow: 1 + sum(map(unsolved, (1, 2, 3))), stage.working_set: unsolved(4)}
    print(f"A patch of sparse takes these rounds, by working set: {shares}")
    return stage.atoms * width + sum(
        rounds * ((stage.atoms + 2 * size) * width + stage.steps * size**2)
        for size, rounds in shares.items()
    )


def multiply_adds(model: fs.Model, low: np.ndarray) -> float:
    """Count one face's arithmetic in a config's main stage, as docs/performance.md explains."""
    stage: Any = next(s for s in model.stages if hasattr(s, "grid"))
    grid = stage.grid(4)
    nodes, width, pixels = grid.count(120) * grid.count(100), len(grid.taps) ** 2, stage.patch**2
    kept = stage.dimensions or width
    if isinstance(stage, fs.SparseCoding):
        lasso = lasso_multiply_adds(model, low, kept)
        return nodes * (4 * width * kept + lasso + stage.working_set * pixels)
    searched = width * kept + 2 * len(model.recogniser.gallery.faces) * (
        2 * stage.radius + 1
    ) ** 2 * (kept + 1)
    if isinstance(stage, fs.PatchMRF):
        k, overlap = stage.candidates, stage.patch * (stage.patch - stage.stride)
        return nodes * (
            searched + k * (kept + pixels) + k**2 * (2 * overlap + 4 * stage.iterations)
        )
    return nodes * (
        searched + stage.group_count(stage.neighbours) * (kept**2 + pixels) + kept**3 / 6
    )


def export_ratios(model: fs.Model, low: np.ndarray) -> str:
    """Return an export's time over that of `jit`, for one face and for 64."""
    program, ratios = fs.export(model), []
    for some in (low[:1], low[:64]):
        repeats = 9 if len(some) == 1 else 2
        exported = timed_jit(program.call, some, repeats=repeats).seconds
        ratios.append(exported / timed_jit(fs.hallucinate, model, some, repeats=repeats).seconds)
    return " | ".join(f"{ratio:.2f}x" for ratio in ratios)


def end_to_end(
    faces: np.ndarray, models: Iterable[tuple[str, fs.Model]], spams_seconds: float | None
) -> None:
    """Print each config's speed for a batch and for one face."""
    on_cpu = jax.default_backend() == "cpu"
    square = jnp.ones((2048, 2048))
    print(
        "\n| Config | A face, batched | Faces a second | One face | Not prepared | Compiling "
        "| GFLOP/s | Arithmetic | Against it | Export: 1 | 64 | Against SPAMS |"
    )
    truth = np.resize(faces[::-1, :, ::-1], (86 if on_cpu else 4096, 120, 100))
    low = np.asarray(DEGRADATION(truth))
    for config, model in models:
        ready = fs.prepare(model)
        batch = timed_jit(fs.hallucinate, ready, low, repeats=3)
        one, plain = (timed_jit(fs.hallucinate, x, low[0]) for x in (ready, model))
        # Measured beside each config, since a shared machine's speed drifts.
        rate = 2048**3 / timed_jit(partial(jnp.matmul, precision="highest"), square, square).seconds
        each, needed = batch.seconds / len(low), multiply_adds(model, low[:2]) / rate
        print(
            f"| {config} | {1e3 * each:.2f} ms | {1 / each:.0f} | {1e3 * one.seconds:.1f} ms | "
            f"{1e3 * plain.seconds:.0f} ms | "
            f"{batch.compiling:.1f} s | {2 * rate / 1e9:.0f} | {1e3 * needed:.2f} ms | "
            f"{each / needed:.1f}x | {export_ratios(model, low)} | "
            + (f"{spams_seconds / each:.2f}x |" if spams_seconds else "- |"),
            flush=True,
        )
        if not on_cpu:
            reference = fs.hallucinate(*jax.device_put((model, low[:32]), jax.devices("cpu")[0]))
            scores = [
                psnr(np.asarray(x), truth[:32]).mean() for x in (batch.result[:32], reference)
            ]
            print(f"{config} differs from the CPU by {scores[0] - scores[1]:+.4f} dB")


def main(
    faces: Path | None = None,
    pgmax: Path | None = None,
    models: Path | None = None,
    peers: bool = True,
    only: str = "search,bp,lasso,large-lasso,nmf,mrf,sparse,local",
) -> None:
    """Run the rows named by `only`, on a folder of faces or on the embedded ones.

    `models` is where results.py has kept those of its table `fei4`; otherwise they are fitted.
    """
    images = fs.io.load_faces(faces).images if faces else fs.io.embedded_faces()[0].images
    images, rows = np.stack([fit_to(face, (120, 100)) for face in images]), only.split(",")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {len(images)} faces\n")
    one_face = None
    if peers:
        bank, patches = patch_features(images)
        print("| Work | Ours | Peer | Theirs | Ratio | Compiling | Agreement |")
        if "search" in rows:
            search(bank, patches[:750])
        if "bp" in rows and pgmax:
            max_product(images, pgmax)
        if "lasso" in rows:
            lasso_rows(
                bank[:1024],
                patches,
                "SPAMS",
                spams_lasso(bank[:1024], patches),
                working_set=16,
                rounds=4,
                steps=60,
            )
        if "large-lasso" in rows:
            lasso_rows(
                bank,
                patches[:750],
                "LassoLars",
                lars_lasso(bank, patches[:750]),
                working_set=20,
                rounds=10,
                parts=6,
                steps=180,
            )
        if "nmf" in rows:
            factorisation(images)
        one_face = spams_lasso(bank[:1024], patches[:750]).seconds
        print(f"\nSPAMS takes {1e3 * one_face:.1f} ms for one face's 750 patches.")

    def fitted(config: str) -> fs.Model:
        if models:
            return fs.load(models / f"fei4-{config}.npz")
        return fs.fit(KEY, config, images, degradation=DEGRADATION)

    end_to_end(images, ((x, fitted(x)) for x in rows if x in fs.io.config_names()), one_face)


if __name__ == "__main__":
    typer.run(main)
