"""The Lasso in rounds: look through the dictionary for a small working set, and solve on that.

A CPU solves each signal's set exactly. An accelerator runs FISTA on all of them at once.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from facesr_jax import kernels
from facesr_jax.kernels import einsum
from facesr_jax.solvers.active_set import exact_codes, padded_count
from facesr_jax.solvers.lasso_problem import Found, Problem
from facesr_jax.solvers.proximal import short_fista, soft_threshold

_LEAST_NARROWED = 24
_NARROW_ROUNDS = 4
_LEAST_CANDIDATES = 32
_LEAST_GLANCED_AT = 32_768


class Schedule(NamedTuple):
    """`lasso`'s settings. `size` is the most atoms in use."""

    size: int
    rounds: int
    steps: int
    tolerance: float
    parts: int


def in_working_sets(problem: Problem, gram: Array | None, schedule: Schedule) -> Found:
    """Return the codes. `gram` is the whole dictionary's, if it is small enough to keep."""
    (count, width), size = problem.signals.shape, schedule.size
    at_once = partial(kernels.signals_at_once, count, width=width, atoms=len(problem.dictionary))
    zeros = jnp.zeros((count, size), problem.signals.dtype)
    atoms, values, steps = jnp.int32(zeros), zeros, jnp.int32(zeros[:, 0])
    is_due, piece = problem.signals.any(axis=1), at_once(size)
    # A round on few atoms costs mostly the square of the set, and most signals need less.
    if gram is not None and size >= _LEAST_NARROWED and schedule.rounds >= 2 * _NARROW_ROUNDS:
        narrow = 2 * size // 3
        first = _Rounds(problem, gram, schedule._replace(size=narrow, rounds=_NARROW_ROUNDS))
        start = atoms[:, :narrow], values[:, :narrow], steps, is_due
        *codes, steps, is_due = first.run(*start, at_once(narrow))
        atoms, values = (jnp.pad(x, ((0, 0), (0, size - narrow))) for x in codes)
        piece = -(-piece // 3)
    rounds = _Rounds(problem, gram, schedule)
    atoms, values, steps, _ = rounds.run(atoms, values, steps, is_due, piece)

    def violation(rows: Array) -> Array:
        return rounds.of(rows).renewed(atoms[rows].T, values[rows].T, (0, 1))[1]

    # Outside the loop, the last check is compiled only for callers who read it.
    worst = kernels.map_chunks(violation, jnp.arange(count), at_once(size))
    return Found(atoms, values, worst, steps)


class _Set(NamedTuple):
    """Renewed working sets, and which of their coefficients may move.

    The first `k` places have coefficients and a negative gradient. The rest are candidates.
    """

    atoms: Int[Array, "pool signals"]
    free: Bool[Array, "pool signals"]
    values: Float[Array, "k signals"]
    slope: Float[Array, "k signals"]


class _Rounds(NamedTuple):
    """While signals are solved, they lie on the last axis of atoms and values."""

    problem: Problem
    gram: Array | None
    schedule: Schedule

    @property
    def pool(self) -> int:
        size = self.schedule.size
        return padded_count(size + _LEAST_CANDIDATES) if kernels.has_scalar_loops() else size

    def of(self, rows: Array) -> "_Rounds":
        return self._replace(problem=self.problem.some(rows))

    def run(
        self, atoms: Array, values: Array, steps: Array, is_due: Array, at_once: int
    ) -> tuple[Array, Array, Array, Array]:
        """Return the atoms, values and steps after the rounds, and which may be unsolved."""
        size, rounds, _, tolerance, parts = self.schedule
        # A sixteenth and then a quarter of a large dictionary bring most of the way for little,
        # but an accelerator would wait for its host after each tile.
        is_large = len(self.problem.dictionary) >= _LEAST_GLANCED_AT * parts
        glances = 2 if is_large and rounds >= 8 * parts and kernels.has_scalar_loops() else 0

        def improve(number: Array, rows: Array, kept: tuple[_Set, Array, Array]) -> Any:
            some, state, (_, steps, passed) = self.of(rows), _turned(kept[0]), kept
            descend = some._solved if kernels.has_scalar_loops() else some._descended

            def checked(state: _Set) -> tuple[_Set, Array]:
                is_glance = number < glances
                share = number % parts, parts
                if glances:
                    early = 0, 4 ** jnp.maximum(glances - number, 0)
                    share = jax.tree.map(partial(jnp.where, is_glance), early, share)
                state, violation = some.renewed(state.atoms[:size], state.values, share)
                moving = violation > tolerance
                # A full set that is solved exactly can do no better.
                if kernels.has_scalar_loops():
                    moving &= ~state.values.all(axis=0)
                streak = jnp.where(moving | is_glance, 0, passed + 1)
                return state._replace(free=state.free & moving), streak

            state, taken = jax.lax.cond(state.free.any(), descend, lambda x: (x, 0 * steps), state)
            state, passed = jax.lax.cond(number < rounds, checked, lambda x: (x, passed), state)
            return (_turned(state), steps + taken, passed), (passed < parts) & (number < rounds)

        atoms = jnp.pad(atoms, ((0, 0), (0, self.pool - size)))
        start = _Set(atoms, jnp.zeros_like(atoms, bool), values, jnp.zeros_like(values))
        end, steps, passed = kernels.in_rounds(improve, (start, steps, 0 * steps), at_once, is_due)
        return end.atoms[:, :size], end.values, steps, is_due & (passed < parts)

    def renewed(self, atoms: Array, values: Array, share: tuple[Any, Any]) -> tuple[_Set, Array]:
        """Give unused places to one part's worst violators. Return the violation too."""
        problem, size = self.problem, len(values)
        residual = problem.signals - kernels.weighted_rows(problem.dictionary, atoms, values)
        if problem.weights is not None:
            residual *= problem.weights**2

        def strength(pulls: Array, atoms: Array) -> Array:
            """Return 1 more than a violation, so that an atom with no pull has at least 0."""
            weight, unit = (x.T for x in problem.weight_of(atoms.T))
            return (jnp.abs(pulls) + (unit - weight)) / unit

        atoms, used = (jnp.pad(x, ((0, self.pool - size), (0, 0))) for x in (atoms, values != 0))
        in_use, is_shared = jnp.where(used, atoms, -1)[:size], problem.sparsity.shape[1] == 1
        strengths, winners = kernels.violating_atoms(
            problem.dictionary,
            residual,
            in_use,
            self.pool,
            share,
            None if is_shared else strength,
        )
        if is_shared:
            strengths = jnp.where(strengths > 0, strength(strengths, winners), 0)
        offered, violating = kernels.interleave(strengths, winners, ~used)

        atoms = jnp.where(used, atoms, violating)
        slope = einsum("skd,sd->sk", problem.rows(atoms[:size].T), residual).T
        slope -= problem.ridge * values
        weight, unit = (x.T for x in problem.weight_of(atoms[:size].T))
        inside = jnp.abs(slope - weight * jnp.sign(values)) / unit * used[:size]
        worst = jnp.maximum(inside.max(axis=0), strengths.max(axis=0) - 1)
        # An exact solver has a use for atoms that do not violate yet.
        free = used | (offered > (0 if kernels.has_scalar_loops() else 1))
        return _Set(atoms, free, values, slope), worst

    def _solved(self, state: _Set) -> tuple[_Set, Array]:
        """Solve exactly on the free atoms, and move those in use to the first places."""
        size, nobody = len(state.values), len(self.problem.dictionary)
        atoms = jnp.where(state.free, state.atoms, nobody).T
        found = exact_codes(
            *self.problem.restricted(atoms),
            *self.problem.weight_of(atoms),
            places=size,
            tolerance=self.schedule.tolerance,
        )
        chosen = jnp.take_along_axis(atoms, found.atoms, axis=1).T.clip(max=nobody - 1)
        has_moved = state.free.any(axis=0)
        atoms = jnp.where(has_moved, state.atoms.at[:size].set(chosen), state.atoms)
        values = jnp.where(has_moved, found.values.T, state.values)
        return state._replace(atoms=atoms, values=values), found.steps

    def _descended(self, state: _Set) -> tuple[_Set, Array]:
        """Run FISTA on the free coefficients."""
        multiply, (atoms, free, start, slope) = kernels.small_products, state
        if self.gram is None:
            gram = self.problem.restricted(atoms.T)[0].transpose(1, 2, 0)
        else:
            gram = kernels.gram_blocks(self.gram, atoms)
        # Row sums bound the matrix from above, and give each coefficient its own safe step.
        rate = free / (multiply(jnp.abs(gram), free) + 1e-20)
        scaled = kernels.materialise(lambda: jnp.where(free[:, None], gram * rate, 0))()
        # The slope is exact, so the next round mends what a compact matrix gets wrong. A large
        # dictionary has atoms too much alike for one to tell them apart.
        scaled = scaled if self.gram is None else kernels.compact(scaled)
        target = rate * slope + multiply(scaled, start)
        amount, steps = rate * self.problem.weight_of(atoms.T)[0].T, self.schedule.steps
        values = short_fista(
            lambda x: soft_threshold(x + target - multiply(scaled, x), amount), start, steps
        )
        return state._replace(values=values), jnp.int32(steps * free.any(axis=0))


def _turned(state: _Set) -> _Set:
    return _Set(*(x.T for x in state))
