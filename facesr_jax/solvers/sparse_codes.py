"""The Lasso over dictionaries of any size."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from facesr_jax import kernels
from facesr_jax.kernels import compiled, einsum
from facesr_jax.solvers.active_set import exact_codes, padded_count
from facesr_jax.solvers.arguments import as_floats, check_setting
from facesr_jax.solvers.implicit import on_active_set
from facesr_jax.solvers.lasso_problem import Found, Problem
from facesr_jax.solvers.solution import Solution, Solver, Statistics
from facesr_jax.solvers.unbounded import Signal, block_size
from facesr_jax.solvers.working_sets import Schedule, in_working_sets

# With the default tolerance, a violation then counts down to eight roundings of a slope.
_RESOLVED_ROUNDINGS = 8000
_MOST_PLACES = 1024


class SparseCodes(NamedTuple):
    """Each signal's working set and coefficients. Every other atom's coefficient is zero.

    Attributes:
        atoms: Rows of the dictionary.
        values: Their coefficients.
        violation: How far the optimality conditions are from holding, over all atoms, as a share
            of the atom's weight, or of the least weight that floats resolve. It is NaN where there
            is no solution to be near to.
    """

    atoms: Int[Array, "signals k"]
    values: Float[Array, "signals k"]
    violation: Float[Array, " signals"]

    @compiled
    def combine(self, dictionary: Float[Array, "atoms d"]) -> Float[Array, "signals d"]:
        """Return the weighted sums of any dictionary's rows."""
        dictionary, values = as_floats(dictionary, self.values)
        return kernels.materialise(kernels.weighted_rows)(dictionary, self.atoms.T, values.T)

    @compiled
    def dense(self, atoms: int) -> Float[Array, "signals atoms"]:
        """Return one coefficient for every atom."""
        rows = jnp.arange(len(self.values))[:, None]
        return (
            jnp.zeros((len(rows), atoms), self.values.dtype).at[rows, self.atoms].add(self.values)
        )


@Solver
def lasso(
    dictionary: Float[Array, "atoms d"],
    signals: Float[Array, "signals d"],
    sparsity: ArrayLike,
    *,
    ridge: ArrayLike = 0.0,
    weights: Float[Array, "signals d"] | None = None,
    working_set: int | None = None,
    rounds: int | None = None,
    steps: int | None = None,
    tolerance: float = 1e-3,
    parts: int = 1,
) -> Solution[SparseCodes]:
    """Minimise ½ |weights * (a @ dictionary - signal)|² + Σ sparsity |a| + ½ ridge |a|².

    `sparsity` is one number, or one for each atom as [atoms], for each signal as [signals, 1], or
    for both. By default it runs until no violation, which is its error, exceeds `tolerance`, and
    the codes have a place for every atom. Gradients come from the active set, in constant memory.

    `working_set` (32) and `rounds` (8) are a budget: setting either gives compact codes, with at
    most so many atoms, which may fall short. Each round looks through the dictionary for the atoms
    that break the optimality conditions most, and solves with those: exactly on a CPU, and by
    `steps` (40) of FISTA on an accelerator. With `parts`, the dictionary is cut into that many (at
    most `rounds`), and each round looks through the next one only. A CPU needs no rounds for a
    dictionary of a few thousand atoms, unless there are `weights`.
    """
    has_budget = (working_set, rounds) != (None, None)
    usual_size = 64 if kernels.has_scalar_loops() and not has_budget else 32
    size = min(usual_size if working_set is None else working_set, len(dictionary))
    # Whatever the working sets leave unsolved costs a hundred times as much.
    usual_rounds, usual_steps = (8, 40) if has_budget else (40, 120)
    most_rounds = usual_rounds if rounds is None else rounds
    steps = usual_steps if steps is None else steps
    if min(size, parts, steps) < 1:
        raise ValueError("the atoms, working_set, steps and parts must each number at least 1")
    for name, weight in (("sparsity", sparsity), ("ridge", ridge)):
        check_setting(name, weight, "a finite number, 0 or more", _is_weight)
    schedule = Schedule(size, most_rounds, steps, tolerance, min(parts, max(most_rounds, 1)))
    return _solved(dictionary, signals, sparsity, ridge, weights, schedule, has_budget)


@compiled
def _solved(
    dictionary: Array,
    signals: Array,
    sparsity: Any,
    ridge: Any,
    weights: Array | None,
    schedule: Schedule,
    has_budget: bool,
) -> Solution[SparseCodes]:
    whole = _posed(dictionary, signals, sparsity, ridge, weights)
    (count, width), gram = signals.shape, None
    if weights is None and kernels.is_worth_a_gram(len(dictionary), count):
        gram = jax.lax.stop_gradient(whole).whole_gram(padded_count(len(dictionary)))

    def solve(own: dict[str, Any]) -> Found:
        problem = whole._replace(**own)
        found = _on_budget(jax.lax.stop_gradient(problem), gram, schedule)
        if has_budget:
            return _with_gradient(problem, found)
        return _finished(problem, gram, found, schedule)

    *codes, steps = kernels.map_signals(solve, whole.by_signal, schedule.size, width)
    stats = Statistics(steps, jax.lax.stop_gradient(codes[2]))
    return Solution(SparseCodes(*codes), stats.error <= schedule.tolerance, stats)


def _posed(
    dictionary: Array, signals: Array, sparsity: Any, ridge: Any, weights: Array | None
) -> Problem:
    """Return the problem in one type of float. A signal with no solution gets NaN as resolution."""
    dictionary, signals = as_floats(dictionary, signals)
    if dictionary.ndim != 2 or signals.shape[1:] != dictionary.shape[1:]:
        raise ValueError(
            "the dictionary and the signals must be rows of one length, "
            f"not {dictionary.shape} and {signals.shape}"
        )
    sparsity, ridge = (jnp.asarray(x, signals.dtype) for x in (sparsity, ridge))
    given, wanted = sparsity.shape, (signals.shape[0], len(dictionary))
    sparsity = jnp.atleast_2d(sparsity)
    if len(given) > 2 or any(n not in (1, m) for n, m in zip(sparsity.shape, wanted, strict=True)):
        raise ValueError(
            f"sparsity has the shape {given}; give one number, or [{wanted[1]}] for the atoms, "
            f"[{wanted[0]}, 1] for the signals, or {list(wanted)}"
        )
    scaled = signals
    if weights is not None:
        weights = jnp.broadcast_to(jnp.asarray(weights, signals.dtype), signals.shape)
        scaled = signals * weights**2
    longest = einsum("nd,nd->n", dictionary, dictionary)
    slope = jnp.sqrt(einsum("sd,sd->s", scaled, scaled) * (longest.max() + 0 * longest.sum()))
    floats = jnp.finfo(signals.dtype)
    resolution = _RESOLVED_ROUNDINGS * floats.eps * slope + floats.tiny**0.5
    is_sound = _is_weight(sparsity).all(axis=1) & _is_weight(ridge) & _is_weight(resolution)
    resolution = jax.lax.stop_gradient(jnp.where(is_sound, resolution, jnp.nan))
    return Problem(dictionary, signals, weights, sparsity, ridge, resolution)


def _is_weight(weight: Any) -> Any:
    return (weight >= 0) & (weight < jnp.inf)


def _on_budget(problem: Problem, gram: Array | None, schedule: Schedule) -> Found:
    if gram is None or not kernels.has_scalar_loops():
        found = in_working_sets(problem, gram, schedule)
    else:
        atoms = jnp.arange(len(gram))
        padded = problem.rows(atoms)

        def solve(rows: Array) -> Found:
            some = problem.some(rows)
            targets = einsum("sd,nd->sn", some.signals, padded)
            weights = some.weight_of(atoms[None])
            return exact_codes(
                gram, targets, *weights, places=schedule.size, tolerance=schedule.tolerance
            )

        found = kernels.map_pieces(solve, jnp.arange(len(problem.signals)), 4 * len(gram), least=32)
    unsound = 0 * problem.resolution
    atoms = found.atoms.clip(max=len(problem.dictionary) - 1)
    return Found(atoms, found.values + unsound[:, None], found.violation + unsound, found.steps)


def _with_gradient(problem: Problem, found: Found) -> Found:
    """Return the same codes, with the gradient of the solution on their atoms."""

    def some(rows: Array, atoms: Array, values: Array) -> Array:
        own = problem.some(rows)
        gram, target = own.restricted(atoms)
        pull = target - own.weight_of(atoms)[0] * jnp.sign(values)
        return on_active_set(values, gram, pull, values != 0)

    (count, size), width = found.atoms.shape, problem.signals.shape[1]
    each, floats = (jnp.arange(count), found.atoms, found.values), size * max(size, width // 4)
    return found._replace(values=kernels.map_pieces(lambda x: some(*x), each, floats))


def _finished(problem: Problem, gram: Array | None, found: Found, schedule: Schedule) -> Found:
    """Carry on with the signals that are not solved, until they are. Give every atom a place."""
    (count, width), fixed = problem.dictionary.shape, jax.lax.stop_gradient(problem)
    rows, tolerance = jnp.arange(len(problem.signals)), schedule.tolerance

    def dense(found: Found) -> tuple[Array, Array, Array]:
        return SparseCodes(*found[:3]).dense(count), found.violation, found.steps

    def alone(problem: Problem, row: Array) -> Signal:
        own = problem.some(row[None])
        weights = jnp.ones(width, own.ridge.dtype) if own.weights is None else own.weights[0]
        sparsity, unit = (x[0] for x in own.weight_of(jnp.arange(count)[None]))
        return Signal(own.dictionary, own.signals[0], weights, sparsity, unit, own.ridge)

    def unbounded(row: Array) -> tuple[Array, Array, Array]:
        code, violation, steps = alone(fixed, row).solve(codes[0][row], tolerance)
        return code, violation, codes[2][row] + steps

    codes = dense(found)
    # Without a ridge, no solution needs more atoms than a signal has entries.
    roomy = schedule._replace(size=min(padded_count(width + 1), count, _MOST_PLACES))
    if gram is not None and kernels.has_scalar_loops() and roomy.size > schedule.size:
        codes = kernels.map_some(
            lambda rows: dense(_on_budget(fixed.some(rows), gram, roomy)),
            rows,
            codes[1] > tolerance,
            codes,
            8 * roomy.size**2,
        )
    floats = 4 * block_size(problem.dictionary) ** 2
    values, *verdict = kernels.map_some(
        jax.vmap(unbounded), rows, codes[1] > tolerance, codes, floats
    )
    values = jax.vmap(lambda row, code: alone(problem, row).with_gradient(code))(rows, values)
    return Found(
        jnp.broadcast_to(jnp.arange(count, dtype=jnp.int32), values.shape), values, *verdict
    )
