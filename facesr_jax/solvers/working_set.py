"""The Lasso over dictionaries of any size, by FISTA on a small working set of atoms."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from facesr_jax.chunks import chunk_size, map_chunks
from facesr_jax.numerics import einsum, once, total, weighted_sum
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
        return once(_combine, dictionary, self.atoms.T, self.values.T)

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
    parts: int = 1,
) -> SparseCodes:
    """Minimise ½ |weights * (a @ dictionary - signal)|² + sparsity |a|₁ + ½ ridge |a|².

    Each round keeps the atoms in use, fills the working set with those that break the optimality
    conditions most, and runs `steps` of FISTA. It stops after `rounds`, or once no violation
    exceeds `tolerance`. Gradients come from the active set, in constant memory.

    With `parts`, a large dictionary is cut into that many, and each round looks through the next
    one only. The same number of products then buys more rounds.
    """
    if parts < 1:
        raise ValueError(f"parts must be at least 1, not {parts}")
    size = min(working_set, len(dictionary))
    sparsity, ridge = jnp.asarray(sparsity, signals.dtype), jnp.asarray(ridge, signals.dtype)
    is_small = weights is None and len(dictionary) <= _MOST_ATOMS_FOR_GRAM
    cached = None
    if is_small:
        cached = einsum("id,jd->ij", dictionary, dictionary)
        cached += ridge * jnp.eye(len(cached), dtype=cached.dtype)

    def solve(chunk: tuple[Array, Array | None]) -> SparseCodes:
        problem = _Problem(dictionary, cached, *chunk, sparsity, ridge)
        codes = jax.lax.stop_gradient(problem).solve(size, rounds, steps, tolerance, parts)
        gram, target = problem.restrict(codes.atoms)
        pull = target - sparsity * jnp.sign(codes.values)
        return codes._replace(values=on_active_set(codes.values, gram, pull, codes.values != 0))

    return map_chunks(
        solve,
        (signals, weights),
        chunk_size(max(size**2, size * signals.shape[1] // 4, _GROUPS**2), least=128),
    )


class _State(NamedTuple):
    """The codes between rounds, the rounds done, and how many in a row have changed nothing."""

    atoms: Int[Array, "k signals"]
    values: Float[Array, "k signals"]
    done: Int[Array, ""]
    calm: Int[Array, ""]


class _Round(NamedTuple):
    """A renewed working set, its negative gradient, and which of its coefficients may move."""

    atoms: Int[Array, "k signals"]
    slope: Float[Array, "k signals"]
    free: Bool[Array, "k signals"]
    violation: Float[Array, " signals"]


class _Problem(NamedTuple):
    """One chunk of signals. While it is solved, they lie on the last axis of atoms and values."""

    dictionary: Array
    cached_gram: Array | None
    signals: Array
    weights: Array | None
    sparsity: Array
    ridge: Array

    def solve(
        self, size: int, rounds: int, steps: int, tolerance: float, parts: int
    ) -> SparseCodes:
        def improve(state: _State) -> _State:
            atoms, slope, free, violation = self._renew(state, parts)
            # A finished signal stays put, so its answer does not depend on the rest of its chunk.
            moving = violation > tolerance

            def descend(start: Array) -> Array:
                gram = once(self._gram, atoms)
                return _descend(gram, slope, free & moving, self.sparsity, start, steps)

            values = jax.lax.cond(moving.any(), descend, lambda x: x, state.values)
            return _State(atoms, values, state.done + 1, jnp.where(moving.any(), 0, state.calm + 1))

        zeros, none = jnp.zeros((size, len(self.signals)), self.signals.dtype), jnp.int32(0)
        start = _State(zeros.astype(jnp.int32), zeros, none, none)
        end = jax.lax.while_loop(lambda x: (x.done < rounds) & (x.calm < parts), improve, start)
        # Outside the loop, the last check is compiled only for callers who read it.
        return SparseCodes(end.atoms.T, end.values.T, self._renew(end, 1).violation)

    def restrict(self, atoms: Int[Array, "signals k"]) -> tuple[Float[Array, "signals k k"], Array]:
        """Return the Gram matrix and the linear term on each working set."""
        weighted = chosen = _rows(self.dictionary, atoms)
        if self.weights is not None:
            weighted = chosen * self.weights[:, None] ** 2
        gram = einsum("sid,sjd->sij", weighted, chosen)
        gram += self.ridge * jnp.eye(atoms.shape[1], dtype=gram.dtype)
        return gram, einsum("skd,sd->sk", weighted, self.signals)

    def _gram(self, atoms: Array) -> Float[Array, "k k signals"]:
        if self.cached_gram is None:
            return self.restrict(atoms.T)[0].transpose(1, 2, 0)
        # Scattered reads are slow, so only one triangle is read, and then mirrored.
        first, second = np.triu_indices(len(atoms))
        places = np.zeros((len(atoms), len(atoms)), np.int32)
        places[first, second] = places[second, first] = np.arange(len(first))
        pairs = atoms[first] * len(self.cached_gram) + atoms[second]
        return _rows(once(_rows, self.cached_gram.ravel(), pairs), places)

    def _renew(self, state: _State, parts: int) -> _Round:
        """Check optimality on one part's atoms, and give unused places to the worst violators."""
        atoms, values = state.atoms, state.values
        residual = self.signals - _combine(self.dictionary, atoms, values)
        if self.weights is not None:
            residual *= self.weights**2
        used = values != 0
        in_use = jnp.where(used, atoms, -1)
        strengths, winners = _violators(
            self.dictionary, residual, in_use, state.done % parts, parts
        )
        strength, entrant = once(_deal, strengths, winners, ~used)

        atoms = jnp.where(used, atoms, entrant)
        slope = einsum("skd,sd->sk", _rows(self.dictionary, atoms.T), residual).T
        slope -= self.ridge * values
        inside = jnp.abs(slope - self.sparsity * jnp.sign(values)) * used
        worst = jnp.maximum(inside.max(axis=0), strengths.max(axis=0) - self.sparsity)
        free = used | (self.sparsity < strength)
        return _Round(atoms, slope, free, worst / (self.sparsity + 1e-12))


def _violators(
    dictionary: Array, residual: Array, in_use: Int[Array, "k signals"], part: Array, parts: int
) -> tuple[Float[Array, "groups signals"], Int[Array, "groups signals"]]:
    """Return the unused atom that correlates most with each residual, in each of some groups.

    Atoms are taken a tile at a time, so that their correlations stay in cache. An atom's group
    and part do not depend on the tiles, or answers would depend on the size of the batch.
    """
    count, columns, signals = len(dictionary), residual.T, jnp.arange(len(residual))
    groups = min(max(len(in_use), _GROUPS), count)
    span, unit = -(-count // (parts * groups)) * groups, groups * _GROUPS
    tiles = -(-span // (max(chunk_size(len(residual)) // unit, 1) * unit))
    tile = span if span < unit else -(-span // (tiles * unit)) * unit

    def with_tile(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        start = part * span + number * tile
        rows = start + jnp.arange(tile, dtype=jnp.int32)
        rows = jnp.where(rows < (part + 1) * span, rows, count)
        pull = einsum("nd,ds->ns", jnp.take(dictionary, rows, axis=0, fill_value=0), columns)
        pull = pull.at[jnp.where(in_use >= start, in_use - start, tile), signals].set(
            0, mode="drop"
        )
        strengths, winners = group_winners(pull, groups, key=jnp.abs)
        found = strengths, jnp.minimum(start + winners, count - 1)
        return jax.tree.map(partial(jnp.where, strengths > best[0]), found, best)

    zeros = jnp.zeros((groups, len(residual)), residual.dtype)
    return jax.lax.fori_loop(jnp.int32(0), tiles, with_tile, (zeros, zeros.astype(jnp.int32)))


def _rows(table: Array, indices: ArrayLike) -> Array:
    return jnp.take(table, indices, axis=0, mode="clip")


def _combine(dictionary: Array, atoms: Array, values: Float[Array, "k signals"]) -> Array:
    return weighted_sum(lambda x: _rows(dictionary, x), values, atoms)


def _deal(
    strengths: Float[Array, "groups signals"], atoms: Array, vacant: Bool[Array, "k signals"]
) -> tuple[Array, Array]:
    """Return a strength and an atom for each place, the n-th vacancy getting the n-th strongest.

    Ranks come from counting, which vectorises across signals where a sort does not.
    """
    groups, places = (jnp.arange(len(x))[:, None] for x in (strengths, vacant))

    def counts() -> tuple[Array, Array]:
        ahead = (
            jnp.where(n < groups, x >= strengths, x > strengths) for n, x in enumerate(strengths)
        )
        earlier = (is_vacant & (n < places) for n, is_vacant in enumerate(vacant))
        return total(x.astype(jnp.int32) for x in ahead), total(
            x.astype(jnp.int32) for x in earlier
        )

    ranks, turns = once(counts)

    def dealt(values: Array) -> Array:
        return total(jnp.where(r == turns, v, 0) for r, v in zip(ranks, values, strict=True))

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
        return total(matrix[k] * x[k] for k in range(len(x)))

    # Row sums bound the matrix from above, and give each coefficient its own safe step.
    rate = free / (multiply(jnp.abs(gram), free) + 1e-20)
    target = slope + multiply(gram, start)
    return fista(
        lambda x: soft_threshold(x + rate * (target - multiply(gram, x)), rate * sparsity),
        start,
        steps=steps,
        restart=False,
    )
