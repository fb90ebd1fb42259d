"""The Lasso over dictionaries of any size, by FISTA on a small working set of atoms."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from facesr_jax.chunks import chunk_size, map_chunks
from facesr_jax.solvers.implicit import on_active_set
from facesr_jax.solvers.proximal import fista, soft_threshold
from facesr_jax.solvers.selection import group_winners

_MOST_ATOMS_FOR_GRAM = 2048
_GROUPS = 32


class SparseCodes(NamedTuple):
    """Each signal's working set and coefficients. Every other atom's coefficient is zero.

    Attributes:
        atoms: Rows of the dictionary.
        values: Their coefficients.
        violation: How far the optimality conditions are from holding, over all atoms, as a share
            of the sparsity weight.
    """

    atoms: Int[Array, "signals k"]
    values: Float[Array, "signals k"]
    violation: Float[Array, " signals"]

    def combine(self, dictionary: Float[Array, "atoms d"]) -> Float[Array, "signals d"]:
        """Return the weighted sums of any dictionary's rows."""
        rows = jnp.take(dictionary, self.atoms, axis=0, mode="clip")
        return _total(self.values[:, k, None] * rows[:, k] for k in range(rows.shape[1]))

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
    working_set: int = 32,
    rounds: int = 8,
    steps: int = 40,
    tolerance: float = 1e-2,
) -> SparseCodes:
    """Minimise ½ |weights * (a @ dictionary - signal)|² + sparsity |a|₁ + ½ ridge |a|².

    Each round keeps the atoms in use, fills the working set with those that break the optimality
    conditions most, and runs `steps` of FISTA. It stops after `rounds`, or once no violation
    exceeds `tolerance`. Gradients come from the active set, in constant memory.
    """
    size = min(working_set, len(dictionary))
    sparsity, ridge = jnp.asarray(sparsity, signals.dtype), jnp.asarray(ridge, signals.dtype)
    is_small = weights is None and len(dictionary) <= _MOST_ATOMS_FOR_GRAM
    cached = jnp.matmul(dictionary, dictionary.T, precision="highest") if is_small else None

    def solve(chunk: tuple[Array, Array | None]) -> SparseCodes:
        problem = _Problem(dictionary, cached, *chunk, sparsity, ridge)
        codes = jax.lax.stop_gradient(problem).solve(size, rounds, steps, tolerance)
        gram, target = problem.restrict(codes.atoms)
        pull = target - sparsity * jnp.sign(codes.values)
        return codes._replace(values=on_active_set(codes.values, gram, pull, codes.values != 0))

    return map_chunks(
        solve,
        (signals, weights),
        chunk_size(4 * size**2 + 2 * min(len(dictionary), _MOST_ATOMS_FOR_GRAM), least=128),
    )


class _Round(NamedTuple):
    """The state between rounds: the codes, their negative gradient, and which may move."""

    codes: SparseCodes
    slope: Float[Array, "signals k"]
    free: Bool[Array, "signals k"]


class _Problem(NamedTuple):
    dictionary: Array
    cached_gram: Array | None
    signals: Array
    weights: Array | None
    sparsity: Array
    ridge: Array

    def solve(self, size: int, rounds: int, steps: int, tolerance: float) -> SparseCodes:
        def improve(state: tuple[Array, _Round]) -> tuple[Array, _Round]:
            done, (codes, slope, free) = state
            # A finished signal stays put, so its answer does not depend on the rest of its chunk.
            free = free.T & (codes.violation > tolerance)
            gram = self._gram(codes.atoms)
            values = _descend(gram, slope.T, free, self.sparsity, codes.values.T, steps)
            return done + 1, self._renew(codes._replace(values=values.T))

        def unfinished(state: tuple[Array, _Round]) -> Array:
            return (state[0] < rounds) & jnp.any(state[1].codes.violation > tolerance)

        zeros = jnp.zeros((len(self.signals), size), self.signals.dtype)
        start = self._renew(SparseCodes(zeros.astype(jnp.int32), zeros, zeros[:, 0]))
        return jax.lax.while_loop(unfinished, improve, (jnp.zeros((), jnp.int32), start))[1].codes

    def restrict(self, atoms: Array) -> tuple[Float[Array, "signals k k"], Array]:
        """Return the Gram matrix and the linear term on each working set."""
        weighted = chosen = jnp.take(self.dictionary, atoms, axis=0, mode="clip")
        if self.weights is not None:
            weighted = chosen * self.weights[:, None] ** 2
        gram = jnp.einsum("sid,sjd->sij", weighted, chosen, precision="highest")
        gram += self.ridge * jnp.eye(atoms.shape[1], dtype=gram.dtype)
        return gram, jnp.sum(weighted * self.signals[:, None], axis=-1)

    def _gram(self, atoms: Array) -> Float[Array, "k k signals"]:
        if self.cached_gram is None:
            return self.restrict(atoms)[0].transpose(1, 2, 0)
        pairs = atoms.T[:, None] * len(self.cached_gram) + atoms.T
        products = jnp.take(self.cached_gram.ravel(), pairs, mode="clip")
        return products + self.ridge * jnp.eye(len(pairs), dtype=products.dtype)[..., None]

    def _renew(self, codes: SparseCodes) -> _Round:
        """Check optimality on every atom, and give unused places to the worst violators."""
        residual = self.signals - codes.combine(self.dictionary)
        if self.weights is not None:
            residual *= self.weights**2
        used = codes.values != 0
        strengths, winners = self._violators(residual, jnp.where(used, codes.atoms, -1))
        strength, entrant = _deal(strengths.T, winners.T, ~used.T)

        atoms = jnp.where(used, codes.atoms, entrant.T)
        chosen = jnp.take(self.dictionary, atoms, axis=0, mode="clip")
        slope = jnp.einsum("skd,sd->sk", chosen, residual, precision="highest")
        slope -= self.ridge * codes.values
        inside = jnp.abs(slope - self.sparsity * jnp.sign(codes.values)) * used
        worst = jnp.maximum(inside.max(axis=1), strengths.max(axis=1) - self.sparsity)
        renewed = SparseCodes(atoms, codes.values, worst / (self.sparsity + 1e-12))
        return _Round(renewed, slope, used | (self.sparsity < strength.T))

    def _violators(self, residual: Array, in_use: Array) -> tuple[Array, Array]:
        """Return the unused atom that correlates most with each residual, in each of some groups.

        Atoms are taken a tile at a time, so that their correlations stay in cache.
        """
        (total, width), rows = self.dictionary.shape, jnp.arange(len(residual))[:, None]
        groups = min(max(in_use.shape[1], _GROUPS), total)
        tile = (
            min(max(chunk_size(2 * len(residual)) // groups, _GROUPS), -(-total // groups)) * groups
        )
        tiles = jnp.pad(self.dictionary, ((0, -total % tile), (0, 0))).reshape(-1, tile, width)

        def search(part: tuple[Array, Array]) -> tuple[Array, Array]:
            start, atoms = part
            pull = jnp.matmul(residual, atoms.T, precision="highest")
            here = jnp.where(in_use >= start, in_use - start, tile)
            strengths, winners = group_winners(
                jnp.abs(pull.at[rows, here].set(0, mode="drop")), groups
            )
            return strengths, jnp.minimum(start + winners, total - 1)

        if len(tiles) == 1:
            return search((jnp.zeros((), jnp.int32), tiles[0]))
        strengths, winners = jax.lax.map(
            search, (tile * jnp.arange(len(tiles), dtype=jnp.int32), tiles)
        )
        best = strengths.max(axis=0)
        return best, jnp.where(strengths == best, winners, 0).max(axis=0)


def _deal(
    strengths: Float[Array, "groups signals"], atoms: Array, vacant: Bool[Array, "k signals"]
) -> tuple[Array, Array]:
    """Return a strength and an atom for each place, the n-th vacancy getting the n-th strongest.

    Ranks come from counting, which vectorises across signals where a sort does not.
    """
    groups, places = (jnp.arange(len(x))[:, None] for x in (strengths, vacant))
    ranks = _total(
        (other > strengths) | ((other == strengths) & (group < groups))
        for group, other in enumerate(strengths)
    )
    turns = _total(is_vacant & (place < places) for place, is_vacant in enumerate(vacant))

    def dealt(values: Array) -> Array:
        return _total(jnp.where(r == turns, v, 0) for r, v in zip(ranks, values, strict=True))

    return dealt(strengths), dealt(atoms)


def _descend(
    gram: Float[Array, "k k signals"],
    slope: Array,
    free: Array,
    sparsity: Array,
    start: Array,
    steps: int,
) -> Array:
    """Run FISTA on the `free` coefficients from `start`, whose negative gradient is `slope`."""

    def multiply(matrix: Array, x: Array) -> Array:
        return _total(matrix[k] * x[k] for k in range(len(x)))

    # Row sums bound the matrix from above, and give each coefficient its own safe step.
    rate = free / (multiply(jnp.abs(gram), free) + 1e-20)
    target = slope + multiply(gram, start)
    return fista(
        lambda x: soft_threshold(x + rate * (target - multiply(gram, x)), rate * sparsity),
        start,
        steps=steps,
        restart=False,
    )


def _total(terms: Iterable[Array]) -> Array:
    """Add up a few arrays. Written out, a short sum fuses into one loop; a reduction does not."""
    return functools.reduce(jnp.add, terms, jnp.zeros((), jnp.int32))
