"""The Lasso solved exactly, an atom at a time: Goldfarb and Idnani's active-set method.

Every atom in use has a slope of exactly its weight. One whose slope is steeper enters, along the
direction that keeps this so, and any whose coefficient reaches zero on the way leaves. The inverse
of their Gram matrix follows by one outer product each time.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from facesr_jax.kernels import scalar_loops as loops
from facesr_jax.kernels.scalar_loops import entry, stretch, total, with_entry
from facesr_jax.solvers.lasso_problem import Found

# Between two looks at all atoms, those enter that still have this share of the worst violation.
_WORTH_ENTERING = 0.25
_MOST_REFUSALS = 3
_MOST_STEPS_A_PLACE = 16
_MOST_REFINEMENTS = 8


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
        def solve(number: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
            inverse, found = state
            target, weight, per_unit = (entry(x, number) for x in each)
            own = number if len(squares) > 1 else 0
            gram = grams, own * count**2, entry(squares, own)
            signal = _Signal(*gram, target, weight, per_unit, places, least)
            code, violation = signal.solve(inverse)
            new = code.atoms, code.values, violation, code.steps
            found = jax.tree.map(lambda x, y: with_entry(x, number, y), found, new)
            return loops.cleared(code.inverse, code.reach), found

        return loops.counted(len(targets), solve, (jnp.zeros((width, width), grams.dtype), found))[
            1
        ]

    zeros = jnp.zeros((len(targets), width), targets.dtype)
    blank = jnp.int32(zeros), zeros, zeros[:, 0], jnp.int32(zeros[:, 0])
    # Half leaves room for a check that rounds in another way.
    least = jnp.asarray(tolerance / 2, targets.dtype)
    squares = jnp.diagonal(grams, axis1=-2, axis2=-1).reshape(-1, count)
    atoms, values, violation, steps = loops.as_one_kernel(solve_all)(
        grams.ravel(), squares, (targets, sparsity, 1 / unit), least, blank
    )
    return Found(atoms[:, :places], values[:, :places], violation, steps)


class _Code(NamedTuple):
    """The atoms in use, at places below `reach`. A vacant place has no sign."""

    atoms: Int[Array, " k"]
    signs: Float[Array, " k"]
    values: Float[Array, " k"]
    inverse: Float[Array, "k k"]
    reach: Int[Array, ""]
    used: Int[Array, ""]
    steps: Int[Array, ""]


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

    def solve(self, inverse: Array) -> tuple[_Code, Array]:
        """Return the solution and its violation. `inverse` is room for one, and all zero."""

        def improve(state: tuple[_Code, Array, Array, Array]) -> tuple[_Code, Array, Array, Array]:
            code, _, refinements, _ = state
            slopes, drift, inside = self._without_used(code, self._slopes(code))
            offers = self._offers(slopes)
            outside = loops.untagged(offers.max(), len(slopes))[0]
            has_drifted = (inside > self.tolerance) & (refinements < _MOST_REFINEMENTS)
            new = loops.if_so(has_drifted, lambda x: _refined(x, drift), code)
            least = jnp.maximum(_WORTH_ENTERING * outside, self.tolerance)
            new = self._with_offers(new, offers, least)
            has_changed = has_drifted | (new.steps > code.steps)
            return new, jnp.maximum(inside, outside), refinements + has_drifted, has_changed

        zeros, none = jnp.zeros(len(inverse), inverse.dtype), jnp.int32(0)
        start = (
            _Code(jnp.int32(zeros), zeros, zeros, inverse, none, none, none),
            zeros[0],
            none,
            True,
        )
        return jax.lax.while_loop(lambda x: x[3], improve, start)[:2]

    def _slopes(self, code: _Code) -> Float[Array, " atoms"]:
        """Return the negative gradient of the smooth terms."""

        def pull(place: Array) -> Array:
            row = stretch(self.grams, self._row(entry(code.atoms, place)), len(self.target))
            return -entry(code.values, place) * row

        return loops.summed(code.reach, pull, self.target)

    def _row(self, atom: Array) -> Array:
        return self.start + len(self.target) * atom

    def _without_used(self, code: _Code, slopes: Array) -> tuple[Array, Array, Array]:
        """Return the other atoms' slopes, how far rounding has moved these ones', and the worst."""

        def measure(place: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            atom, sign = entry(code.atoms, place), entry(code.signs, place)
            drift = sign * (sign * entry(slopes, atom) - _of(self.sparsity, atom) * sign**2)
            worst = jnp.maximum(state[1], jnp.abs(drift) * _of(self.per_unit, atom))
            return with_entry(state[0], place, drift), worst

        zeros = jnp.zeros_like(code.values)
        drift, worst = loops.counted(code.reach, measure, (zeros, zeros[0]))

        def take_out(place: Array, slopes: Array) -> Array:
            # As this waits for `worst`, the slopes are changed in place and not copied.
            atom, is_used = entry(code.atoms, place), entry(code.signs, place) != 0
            return with_entry(slopes, atom, jnp.where(is_used, 0 * worst, entry(slopes, atom)))

        others = loops.counted(code.reach, take_out, slopes)
        return others, drift, worst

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
            code.reach,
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
        width, least = len(code.atoms), jnp.finfo(value.dtype).tiny
        places = jnp.arange(width, dtype=jnp.int32)
        # The atoms in use make up these shares of it, and give way by as much.
        is_used = jnp.abs(code.signs)
        shares = is_used * loops.corner_product(is_used * self.products, code.inverse, code.reach)
        novelty = self.square - total(self.products * shares)
        novelty = jnp.maximum(novelty, jnp.finfo(value.dtype).eps * self.square)
        rates = self.sign * shares * code.signs / (jnp.abs(code.values) + least**0.5)
        first = loops.untagged(loops.greatest(loops.tagged(rates, places, width)), width)[1]
        leaves = entry(rates, first) * excess > novelty
        length = jnp.where(leaves, 1 / entry(rates, first), excess / novelty)
        value += self.sign * length

        def without(_: Any) -> tuple[Array, Array]:
            row = entry(code.inverse, first)
            return -1 / entry(row, first), row

        vacancy = width - loops.greatest(jnp.where(code.signs == 0, width - places, 0))
        place = jnp.where(leaves, first, vacancy)
        here = places == place
        weight, change = loops.if_so(leaves, without, (1 / novelty, jnp.where(here, -1, shares)))
        moved = code.values - self.sign * length * shares
        reach = jnp.maximum(code.reach, place + 1)
        code = _Code(
            jnp.where(here, self.atom, code.atoms),
            jnp.where(here, jnp.where(leaves, 0, self.sign), code.signs),
            jnp.where(here, jnp.where(leaves, 0, value), moved),
            loops.corner_update(code.inverse, weight, change, reach),
            reach,
            code.used + jnp.where(leaves, -1, 1),
            code.steps + 1,
        )
        return code, jnp.where(leaves, jnp.maximum(excess - length * novelty, least), 0), value


def _refined(code: _Code, drift: Array) -> _Code:
    """Take one Newton step against the drift. No coefficient passes through zero."""
    values = code.values + loops.corner_product(drift, code.inverse, code.reach)
    return code._replace(values=code.signs * jnp.maximum(code.signs * values, 0))


def _of(weights: Array, atom: Array) -> Array:
    return entry(weights, atom) if len(weights) > 1 else weights[0]
