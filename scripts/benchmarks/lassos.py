"""The Lasso with its defaults, called as users first call it, beside SPAMS and scikit-learn."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import Timing, in_turn, report, timed
from facesr_jax import ops, solvers

ACCURACY = 1e-5


class Problem(NamedTuple):
    """Atoms and signals as rows."""

    name: str
    atoms: np.ndarray
    signals: np.ndarray
    sparsity: float = 0.1

    def ours(self) -> solvers.SparseCodes:
        """Solve it outside `jit`, from NumPy arrays."""
        return solvers.lasso(self.atoms, self.signals, self.sparsity)

    def spams(self) -> Any:
        """Solve it with SPAMS, on every core."""
        import spams

        return spams.lasso(self.signals.T, D=self.atoms.T, lambda1=self.sparsity, mode=2)

    def objective(self, codes: np.ndarray) -> float:
        """Return the total over all signals."""
        residual = (codes @ self.atoms - self.signals).astype(float)
        return 0.5 * np.sum(residual**2) + self.sparsity * np.abs(codes).sum(dtype=float)

    def report(self, ours: Timing, peer: str, seconds: float, codes: np.ndarray) -> None:
        """Print its row."""
        gap = self.objective(np.asarray(ours.result.values)) / self.objective(codes) - 1
        work = f"Lasso, {self.name}: {len(self.signals):,} signals, atoms {self.atoms.shape}"
        report(work, ours, peer, seconds, gap < ACCURACY, f"objective {gap:+.1e}")


def unit_rows(rows: Any) -> np.ndarray:
    """Return rows of length 1."""
    return np.array(
        rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9), np.float32, order="C"
    )


def other_problems(faces: np.ndarray) -> Iterator[Problem]:
    """Yield problems that are unlike the papers'."""
    from sklearn.datasets import load_digits, load_sample_image

    random = np.random.default_rng(0)

    def patches(images: np.ndarray) -> np.ndarray:
        rows = np.reshape(ops.extract(images, ops.Grid(8, 5)), (-1, 64))
        return unit_rows(random.permutation(rows - rows.mean(axis=1, keepdims=True)))

    yield Problem("faces' pixels", patches(faces[8:28])[:2048], patches(faces[:8])[:3000], 0.15)
    cosines = np.cos(np.pi * np.outer(np.arange(16), np.arange(8) + 0.5) / 16)
    temple = load_sample_image("china.jpg").mean(axis=2) / 255
    yield Problem("a landscape", unit_rows(np.kron(cosines, cosines)), patches(temple)[:5000])
    digits = unit_rows(load_digits().data)
    yield Problem("digits", digits[:800], digits[800:], 0.02)
    atoms = unit_rows(random.standard_normal((512, 128)))
    codes = random.standard_normal((3000, 512)) * (random.random((3000, 512)) < 0.02)
    noisy = codes @ atoms + 0.03 * random.standard_normal((3000, 128))
    yield Problem("Gaussian atoms", atoms, np.float32(noisy))


def beside_spams(problem: Problem) -> None:
    """Compare our total objective and time with SPAMS's."""
    ours, theirs = in_turn(problem.ours, problem.spams)
    problem.report(ours, "SPAMS", theirs.seconds, theirs.result.toarray().T)


def beside_lars(problem: Problem) -> None:
    """Compare with scikit-learn's LassoLars, for a dictionary too large for SPAMS's Gram matrix."""
    from sklearn.linear_model import LassoLars

    weight = problem.sparsity / problem.atoms.shape[1]
    peer = LassoLars(weight, fit_intercept=False, precompute=False, fit_path=False)
    theirs = timed(lambda: np.float32(peer.fit(problem.atoms.T, problem.signals.T).coef_), 0)
    problem.report(timed(problem.ours, 3), "LassoLars", theirs.seconds, theirs.result)
