"""The Lasso solved exactly, an atom at a time: Goldfarb and Idnani's active-set method.

Every atom in use has a slope of exactly its weight. One whose slope is steeper enters, along the
direction that keeps this so, and any whose coefficient reaches zero on the way leaves.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.kernels import scalar_loops as loops
from facesr_jax.kernels.scalar_loops import entry, stretch, total, with_entry
from facesr_jax.solvers.inverse_factor import InverseFactor
from facesr_jax.solvers.lasso_problem import Found

# Between two looks at all atoms, those enter that still have this share of the worst violation.
_WORTH_ENTERING = 0.15
_MOST_REFUSALS = 3
# What an atom adds to those in use is taken to be at least so many roundings of its square.
_LEAST_NOVELTY = 8
_MOST_STEPS_A_PLACE = 16
_MOST_REFINEMENTS = 8
_WORST_SETBACK = 0.01


def padded_count(atoms: int) -> int:
    """Return how many atoms `exact_codes` needs for so many. The rest must be zero."""
    blocks = -(-atoms // loops.BLOCK)
    # Rows that are a large power of two long would all compete for the same lines of the cache.
    return (blocks + (blocks % 8 == 0)) * loops.BLOCK


def exact_codes(
    grams: Float[Array, "*signals atoms atoms"],
    targets: Float[Array, "signals atoms"],
    sparsity: Float[Array, "#signals #atoms"],
    unit: Float[Array, "#signals #atoms"],
    *,
    places: int,
    tolerance: float,
) -> Found:
    """Minimise ½ aᵀ gram a - targetᵀ a + Σ sparsity |a|, with at most `places` atoms in use.

    Violations are measured in `unit`s. There is one Gram matrix, or one for each signal.
    """
    count, width = targets.shape[1], -(-places // loops.BLOCK) * loops.BLOCK

    def solve_all(grams: Array, squares: Array, each: Any, least: Array, found: Any) -> Any:
        def solve(number: Array, state: tuple[InverseFactor, Found]) -> tuple[InverseFactor, Found]:
            own = number * (len(squares) > 1)
            target, weight, per_unit = (entry(x, number) for x in each)
            gram = grams, own * count**2, entry(squares, own)
            signal = _Signal(*gram, target, weight, per_unit, places, least)
            factor, new = signal.solve(state[0])
            return factor.cleared(), jax.tree.map(
                lambda x, y: with_entry(x, number, y), state[1], new
            )

        room = jnp.zeros((width, width), grams.dtype)
        return loops.counted(len(targets), solve, (InverseFactor(room, room, jnp.int32(0)), found))[
            1
        ]

    zeros = jnp.zeros((len(targets), width), targets.dtype)
    atoms, values, *verdict = loops.as_one_kernel(solve_all)(
        grams.ravel(),
        jnp.diagonal(grams, axis1=-2, axis2=-1).reshape(-1, count),
        (targets, sparsity, 1 / unit),
        # Half leaves room for a check that rounds in another way.
        jnp.asarray(tolerance / 2, targets.dtype),
        Found(jnp.int32(zeros), zeros, zeros[:, 0], jnp.int32(zeros[:, 0])),
    )
    return Found(atoms[:, :places], values[:, :places], *verdict)


class _Code(NamedTuple):
    """The atoms in use, at places within the factor's reach. A vacant place has no sign."""

    atoms: Int[Array, " k"]
    signs: Float[Array, " k"]
    values: Float[Array, " k"]
    factor: InverseFactor
    used: Int[Array, ""]
    steps: Int[Array, ""]


class _Search(NamedTuple):
    """A code between rounds, the last sound one, and its objective less that of no atoms."""

    code: _Code
    found: Found
    objective: Array
    refinements: Int[Array, ""]
    goes_on: Array


class _Signal(NamedTuple):
    """One signal's problem. Its Gram matrix lies flat in `grams`, from `start` on."""

    grams: Array
    start: Array
    squares: Float[Array, " atoms"]
    target: Float[Array, " atoms"]
    sparsity: Float[Array, " #atoms"]
    per_unit: Float[Array, " #atoms"]
    places: int
    tolerance: Array

    def solve(self, factor: InverseFactor) -> tuple[InverseFactor, Found]:
        """Return the factor, which is given empty, as it is left, and the solution.

        If atoms are so alike that rounding ruins a round, the round before gives the answer.
        """

        def improve(search: _Search) -> _Search:
            code = search.code
            slopes, drift, inside, objective = self._without_used(code, self._slopes(code))
            offers = self._offers(slopes)
            outside = loops.untagged(offers.max(), len(slopes))[0]
            is_sound = objective <= search.objective * (1 - _WORST_SETBACK)
            now = Found(code.atoms, code.values, jnp.maximum(inside, outside), code.steps)
            found = jax.tree.map(partial(jnp.where, is_sound), now, search.found)

            has_drifted = (inside > self.tolerance) & (search.refinements < _MOST_REFINEMENTS)
            new = loops.if_so(has_drifted, lambda x: _refined(x, drift), code)
            least = jnp.maximum(_WORTH_ENTERING * outside, self.tolerance)
            new = self._with_offers(new, offers, least)
            goes_on = is_sound & (has_drifted | (new.steps > code.steps))
            best = jnp.minimum(objective, search.objective)
            return _Search(new, found, best, search.refinements + has_drifted, goes_on)

        zeros, none = jnp.zeros(len(factor.rows), self.target.dtype), jnp.int32(0)
        code = _Code(jnp.int32(zeros), zeros, zeros, factor, none, none)
        start = _Search(
            code, Found(code.atoms, zeros, zeros[0], none), zeros[0], none, jnp.array(True)
        )
        end = jax.lax.while_loop(lambda search: search.goes_on, improve, start)
        return end.code.factor, end.found

    def _slopes(self, code: _Code) -> Float[Array, " atoms"]:
        """Return the negative gradient of the smooth terms."""

        def pull(place: Array) -> Array:
            row = stretch(self.grams, self._row(entry(code.atoms, place)), len(self.target))
            return -entry(code.values, place) * row

        return loops.summed(code.factor.reach, pull, self.target)

    def _row(self, atom: Array) -> Array:
        return self.start + len(self.target) * atom

    def _without_used(self, code: _Code, slopes: Array) -> tuple[Array, Array, Array, Array]:
        """Return the other atoms' slopes, these ones' drift, the worst of it and the objective."""

        def measure(place: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            atom, sign, value = (entry(x, place) for x in (code.atoms, code.signs, code.values))
            slope, weight = entry(slopes, atom), _of(self.sparsity, atom)
            drift = jnp.abs(sign) * slope - sign * weight
            worst = jnp.maximum(state[1], jnp.abs(drift) * _of(self.per_unit, atom))
            cost = weight * jnp.abs(value) - value * (entry(self.target, atom) + slope) / 2
            return with_entry(state[0], place, drift), worst, state[2] + cost

        zeros = jnp.zeros_like(code.values)
        drift, worst, objective = loops.counted(
            code.factor.reach, measure, (zeros, zeros[0], zeros[0])
        )

        def take_out(place: Array, slopes: Array) -> Array:
            # As this waits for `worst`, the slopes are changed in place and not copied.
            atom, is_used = entry(code.atoms, place), entry(code.signs, place) != 0
            return with_entry(slopes, atom, jnp.where(is_used, 0 * worst, entry(slopes, atom)))

        return loops.counted(code.factor.reach, take_out, slopes), drift, worst, objective

    def _offers(self, slopes: Array) -> Array:
        """Return the worst violator in each of a few groups of atoms."""

        def violations(first: Array) -> Array:
            weight, per_unit = (
                stretch(x, first) if len(x) > 1 else x for x in (self.sparsity, self.per_unit)
            )
            return (jnp.abs(stretch(slopes, first)) - weight) * per_unit

        return loops.shortlist(violations, len(slopes), slopes.dtype)

    def _with_offers(self, code: _Code, offers: Array, least: Array) -> _Code:
        """Let atoms enter, worst first, until a few in a row turn out to be needed no longer."""
        count = len(self.target)

        def offer(state: tuple[_Code, Array, Array, Array]) -> tuple[_Code, Array, Array, Array]:
            code, offers, best, refusals = state
            new = self._entered(code, loops.untagged(best, count)[1], least)
            offers = jnp.where(offers == best, 0, offers)
            return new, offers, offers.max(), jnp.where(new.steps > code.steps, 0, refusals + 1)

        def goes_on(state: tuple[_Code, Array, Array, Array]) -> Array:
            code, _, best, refusals = state
            has_room = (code.used < self.places) & (code.steps < _MOST_STEPS_A_PLACE * self.places)
            return has_room & (loops.untagged(best, count)[0] > least) & (refusals < _MOST_REFUSALS)

        return jax.lax.while_loop(goes_on, offer, (code, offers, offers.max(), jnp.int32(0)))[0]

    def _entered(self, code: _Code, atom: Array, least: Array) -> _Code:
        """Return the code with an atom brought in, if its violation is still above `least`."""

        def product(other: Array) -> Array:
            return entry(self.grams, self._row(other) + atom)

        products = loops.counted(
            code.factor.reach,
            lambda n, x: with_entry(x, n, product(entry(code.atoms, n))),
            jnp.zeros_like(code.values),
        )
        slope = entry(self.target, atom) - total(products * code.values)
        excess = jnp.abs(slope) - _of(self.sparsity, atom)
        newcomer = _Newcomer(atom, jnp.sign(slope), products, entry(self.squares, atom))
        start = code, jnp.where(excess * _of(self.per_unit, atom) > least, excess, 0), 0 * excess
        return jax.lax.while_loop(lambda x: x[1] > 0, lambda x: newcomer.pivot(*x), start)[0]


class _Newcomer(NamedTuple):
    """An atom on its way in, and its products with those in use and with itself."""

    atom: Array
    sign: Array
    products: Float[Array, " k"]
    square: Array

    def pivot(self, code: _Code, excess: Array, value: Array) -> tuple[_Code, Array, Array]:
        """Raise its coefficient until no excess of slope is left, or else until an atom leaves."""
        width, floats = len(code.atoms), jnp.finfo(value.dtype)
        places = jnp.arange(width, dtype=jnp.int32)
        # The atoms in use make up these shares of it, and give way by as much.
        is_used = jnp.abs(code.signs)
        shares, explained = code.factor.solve(is_used * self.products)
        shares *= is_used
        novelty = jnp.maximum(self.square - explained, _LEAST_NOVELTY * floats.eps * self.square)
        rates = self.sign * shares * code.signs / (jnp.abs(code.values) + floats.tiny**0.5)
        first = loops.untagged(loops.greatest(loops.tagged(rates, places, width)), width)[1]
        leaves = entry(rates, first) * excess > novelty
        length = jnp.where(leaves, 1 / entry(rates, first), excess / novelty)
        value += self.sign * length

        vacancy = width - loops.greatest(jnp.where(code.signs == 0, width - places, 0))
        place = jnp.where(leaves, first, vacancy)
        here = places == place
        factor = loops.if_so(leaves, lambda x: x.gathered_in(first), code.factor)
        row = jnp.where(here, 1, -shares) * jnp.where(leaves, 0, jax.lax.rsqrt(novelty))
        moved = code.values - self.sign * length * shares
        code = _Code(
            jnp.where(here, self.atom, code.atoms),
            jnp.where(here, jnp.where(leaves, 0, self.sign), code.signs),
            jnp.where(here, jnp.where(leaves, 0, value), moved),
            factor.with_row(place, row),
            code.used + jnp.where(leaves, -1, 1),
            code.steps + 1,
        )
        return (
            code,
            jnp.where(leaves, jnp.maximum(excess - length * novelty, floats.tiny), 0),
            value,
        )


def _refined(code: _Code, drift: Array) -> _Code:
    """Take one Newton step against the drift. No coefficient passes through zero."""
    values = code.values + code.factor.solve(drift)[0]
    return code._replace(values=code.signs * jnp.maximum(code.signs * values, 0))


def _of(weights: Array, atom: Array) -> Array:
    return entry(weights, atom) if len(weights) > 1 else weights[0]
