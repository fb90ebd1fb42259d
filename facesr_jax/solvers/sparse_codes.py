"""The Lasso over dictionaries of any size, by FISTA on a small working set of atoms."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from facesr_jax import kernels
from facesr_jax.kernels import compiled, einsum
from facesr_jax.solvers.arguments import check_setting
from facesr_jax.solvers.implicit import on_active_set
from facesr_jax.solvers.proximal import fista, soft_threshold
from facesr_jax.solvers.unbounded import Signal, block_size

_LEAST_NARROWED = 24
_NARROW_ROUNDS = 4


class SparseCodes(NamedTuple):
    """Each signal's working set and coefficients. Every other atom's coefficient is zero.

    Attributes:
        atoms: Rows of the dictionary.
        values: Their coefficients.
        violation: How far the optimality conditions are from holding, over all atoms, as a share
            of the sparsity weight. It is NaN where there is no solution to be near to.
    """

    atoms: Int[Array, "signals k"]
    values: Float[Array, "signals k"]
    violation: Float[Array, " signals"]

    @compiled
    def combine(self, dictionary: Float[Array, "atoms d"]) -> Float[Array, "signals d"]:
        """Return the weighted sums of any dictionary's rows."""
        return kernels.materialise(kernels.weighted_rows)(dictionary, self.atoms.T, self.values.T)

    @compiled
    def dense(self, atoms: int) -> Float[Array, "signals atoms"]:
        """Return one coefficient for every atom."""
        rows = jnp.arange(len(self.values))[:, None]
        return (
            jnp.zeros((len(rows), atoms), self.values.dtype).at[rows, self.atoms].add(self.values)
        )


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
) -> SparseCodes:
    """Minimise ½ |weights * (a @ dictionary - signal)|² + sparsity |a|₁ + ½ ridge |a|².

    By default it runs until no violation exceeds `tolerance`, and the codes have a place for every
    atom. Gradients come from the active set, in constant memory.

    `working_set` (32) and `rounds` (8) are a budget: setting either gives compact codes much
    sooner, which may fall short, as `violation` tells. Each round keeps the atoms in use, fills
    the set with those that break the optimality conditions most, and runs `steps` (40) of FISTA.
    With a small dictionary and a budget of at least 24 and 8, four rounds on a narrower set come
    first. With `parts`, the dictionary is cut into that many (at most `rounds`), and each round
    looks through the next one only. For a large one, the same products then buy more rounds.
    """
    has_budget = (working_set, rounds) != (None, None)
    size = min(32 if working_set is None else working_set, len(dictionary))
    # Whatever the working sets leave unsolved costs a hundred times as much.
    usual_rounds, usual_steps = (8, 40) if has_budget else (40, 120)
    most_rounds = usual_rounds if rounds is None else rounds
    steps = usual_steps if steps is None else steps
    if min(size, parts, steps) < 1:
        raise ValueError("the atoms, working_set, steps and parts must each number at least 1")
    for name, weight in (("sparsity", sparsity), ("ridge", ridge)):
        check_setting(name, weight, "a finite number, 0 or more", _is_weight)
    schedule = _Schedule(size, most_rounds, steps, tolerance, min(parts, max(most_rounds, 1)))
    return _solved(dictionary, signals, sparsity, ridge, weights, schedule, has_budget)


class _Schedule(NamedTuple):
    size: int
    rounds: int
    steps: int
    tolerance: float
    parts: int


@compiled
def _solved(
    dictionary: Array,
    signals: Array,
    sparsity: Any,
    ridge: Any,
    weights: Array | None,
    schedule: _Schedule,
    has_budget: bool,
) -> SparseCodes:
    dtype = jnp.result_type(dictionary, signals, float)
    dictionary, signals, sparsity, ridge = (
        jnp.asarray(x, dtype) for x in (dictionary, signals, sparsity, ridge)
    )
    sparsity = jnp.where(_is_weight(sparsity), sparsity, jnp.nan)
    if weights is not None:
        weights = jnp.broadcast_to(jnp.asarray(weights, dtype), signals.shape)
    whole_gram = kernels.whole_gram(dictionary, ridge) if weights is None else None

    def solve(chunk: tuple[Array, Array | None]) -> SparseCodes:
        problem = _Problem(dictionary, whole_gram, *chunk, sparsity, ridge)
        codes = jax.lax.stop_gradient(problem).solve(*schedule)
        return (
            problem.with_gradient(codes)
            if has_budget
            else problem.finish(codes, schedule.tolerance)
        )

    codes = kernels.map_signals(solve, (signals, weights), schedule.size, signals.shape[1])
    return codes._replace(violation=jnp.where(_is_weight(ridge), codes.violation, jnp.nan))


def _is_weight(weight: Any) -> Any:
    return (weight >= 0) & (weight < jnp.inf)


class _State(NamedTuple):
    """Renewed working sets, their negative gradient, and which of their coefficients may move."""

    atoms: Int[Array, "k signals"]
    values: Float[Array, "k signals"]
    slope: Float[Array, "k signals"]
    free: Bool[Array, "k signals"]


class _Problem(NamedTuple):
    """Some signals. While they are solved, they lie on the last axis of atoms and values."""

    dictionary: Array
    whole_gram: Array | None
    signals: Array
    weights: Array | None
    sparsity: Array
    ridge: Array

    def solve(
        self, size: int, rounds: int, steps: int, tolerance: float, parts: int
    ) -> SparseCodes:
        count, width = self.signals.shape
        at_once = partial(kernels.signals_at_once, count, width=width, atoms=len(self.dictionary))
        run = partial(self._improved, steps=steps, tolerance=tolerance, parts=parts)
        zeros = jnp.zeros((count, size), self.signals.dtype)
        atoms, values, is_due = zeros.astype(jnp.int32), zeros, None
        # A round on few atoms costs mostly the square of the set, and most signals need less.
        if self.whole_gram is not None and size >= _LEAST_NARROWED and rounds >= 2 * _NARROW_ROUNDS:
            narrow = 2 * size // 3
            start = atoms[:, :narrow], values[:, :narrow], None
            *codes, is_due = run(*start, _NARROW_ROUNDS, at_once(narrow))
            atoms, values = (jnp.pad(x, ((0, 0), (0, size - narrow))) for x in codes)
        piece = at_once(size) if is_due is None else -(-at_once(size) // 3)
        atoms, values, _ = run(atoms, values, is_due, rounds, piece)

        def violation(rows: Array) -> Array:
            return self._some(rows)._renew(atoms[rows].T, values[rows].T, 0, 1)[1]

        # Outside the loop, the last check is compiled only for callers who read it.
        worst = kernels.map_chunks(violation, jnp.arange(count), at_once(size))
        return SparseCodes(atoms, values, worst)

    def _improved(
        self,
        atoms: Int[Array, "signals k"],
        values: Float[Array, "signals k"],
        is_due: Bool[Array, " signals"] | None,
        rounds: int,
        at_once: int,
        *,
        steps: int,
        tolerance: float,
        parts: int,
    ) -> tuple[Array, Array, Array]:
        """Return the atoms and values after some rounds, and which are not known to be solved."""

        def improve(number: Array, rows: Array, kept: tuple[_State, Array]) -> tuple[Any, Array]:
            some, state, passed = self._some(rows), _turned(kept[0]), kept[1]

            def descended(state: _State) -> _State:
                return state._replace(values=some._descend(state, steps))

            def checked(state: _State) -> tuple[_State, Array]:
                state, violation = some._renew(state.atoms, state.values, number % parts, parts)
                moving = violation > tolerance
                return state._replace(free=state.free & moving), jnp.where(moving, 0, passed + 1)

            state = jax.lax.cond(state.free.any(), descended, lambda x: x, state)
            state, passed = jax.lax.cond(number < rounds, checked, lambda x: (x, passed), state)
            return (_turned(state), passed), (passed < parts) & (number < rounds)

        start = _State(atoms, values, jnp.zeros_like(values), jnp.zeros_like(values, bool))
        passed = jnp.zeros(len(atoms), jnp.int32)
        end, passed = kernels.in_rounds(improve, (start, passed), at_once, is_due)
        return end.atoms, end.values, passed < parts

    def with_gradient(self, codes: SparseCodes) -> SparseCodes:
        """Return the same codes, with the gradient of the solution on their atoms."""

        def some(rows: Array, atoms: Array, values: Array) -> Array:
            gram, target = self._some(rows).restrict(atoms)
            pull = target - self.sparsity * jnp.sign(values)
            return on_active_set(values, gram, pull, values != 0)

        (count, size), width = codes.atoms.shape, self.signals.shape[1]
        each = jnp.arange(count), codes.atoms, codes.values
        return codes._replace(
            values=kernels.map_pieces(lambda x: some(*x), each, size * max(size, width // 4))
        )

    def finish(self, codes: SparseCodes, tolerance: float) -> SparseCodes:
        """Carry on with the signals that are not solved, until they are."""

        def alone(problem: _Problem, row: Array) -> Signal:
            signal = problem.signals[row]
            weights = jnp.ones_like(signal) if problem.weights is None else problem.weights[row]
            return Signal(problem.dictionary, signal, weights, problem.sparsity, problem.ridge)

        count, rows = len(self.dictionary), jnp.arange(len(self.signals))
        fixed, start = jax.lax.stop_gradient((self, codes.dense(count)))
        values, violation = kernels.map_some(
            jax.vmap(lambda row: alone(fixed, row).solve(start[row], tolerance)),
            rows,
            codes.violation > tolerance,
            (start, codes.violation.clip(0)),
            floats_each=4 * block_size(self.dictionary) ** 2,
        )
        values = jax.vmap(lambda row, code: alone(self, row).with_gradient(code))(rows, values)
        atoms = jnp.broadcast_to(jnp.arange(count, dtype=jnp.int32), values.shape)
        return SparseCodes(atoms, values, violation)

    def restrict(self, atoms: Int[Array, "signals k"]) -> tuple[Float[Array, "signals k k"], Array]:
        """Return the Gram matrix and the linear term on each working set."""
        weighted = chosen = _rows(self.dictionary, atoms)
        if self.weights is not None:
            weighted = chosen * self.weights[:, None] ** 2
        gram = einsum("sid,sjd->sij", weighted, chosen)
        gram += self.ridge * jnp.eye(atoms.shape[1], dtype=gram.dtype)
        return gram, einsum("skd,sd->sk", weighted, self.signals)

    def _descend(self, state: _State, steps: int) -> Array:
        """Run FISTA on the free coefficients."""
        multiply, (atoms, start, slope, free) = kernels.small_products, state
        gram = self._gram(atoms)
        # Row sums bound the matrix from above, and give each coefficient its own safe step.
        rate = free / (multiply(gram, free, key=jnp.abs) + 1e-20)
        scaled = kernels.materialise(lambda: jnp.where(free[:, None], gram * rate, 0))()
        # The slope is exact, so the next round mends what a compact matrix gets wrong. A large
        # dictionary has atoms too much alike for one to tell them apart.
        scaled = scaled if self.whole_gram is None else kernels.compact(scaled)
        target, amount = rate * slope + multiply(scaled, start), rate * self.sparsity
        return fista(
            lambda x: soft_threshold(x + target - multiply(scaled, x), amount),
            start,
            steps=steps,
            restart=False,
        )

    def _gram(self, atoms: Array) -> Float[Array, "k k signals"]:
        if self.whole_gram is not None:
            return kernels.gram_blocks(self.whole_gram, atoms)
        return kernels.materialise(lambda: self.restrict(atoms.T)[0].transpose(1, 2, 0))()

    def _some(self, rows: Array) -> "_Problem":
        weights = None if self.weights is None else self.weights[rows]
        return self._replace(signals=self.signals[rows], weights=weights)

    def _renew(self, atoms: Array, values: Array, part: Any, parts: int) -> tuple[_State, Array]:
        """Give unused places to one part's worst violators. Return the violation too."""
        residual = self.signals - kernels.weighted_rows(self.dictionary, atoms, values)
        if self.weights is not None:
            residual *= self.weights**2
        used = values != 0
        in_use = jnp.where(used, atoms, -1)
        strengths, winners = kernels.violating_atoms(self.dictionary, residual, in_use, part, parts)
        strength, violating = kernels.interleave(strengths, winners, ~used)

        atoms = jnp.where(used, atoms, violating)
        slope = einsum("skd,sd->sk", _rows(self.dictionary, atoms.T), residual).T
        slope -= self.ridge * values
        inside = jnp.abs(slope - self.sparsity * jnp.sign(values)) * used
        worst = jnp.maximum(inside.max(axis=0), strengths.max(axis=0) - self.sparsity)
        worst += 0 * residual.sum(axis=1)  # The comparisons above drop a NaN.
        free = used | (self.sparsity < strength)
        return _State(atoms, values, slope, free), worst / (self.sparsity + 1e-12)


def _rows(table: Array, indices: ArrayLike) -> Array:
    return jnp.take(table, indices, axis=0, mode="clip")


def _turned(state: _State) -> _State:
    return _State(*(x.T for x in state))
