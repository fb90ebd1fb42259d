"""The Lasso with no limit on the atoms in use: block coordinate descent on whole codes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.kernels import einsum, top_k
from facesr_jax.solvers.implicit import on_active_columns
from facesr_jax.solvers.proximal import fista, soft_threshold

_LEAST_BLOCK = 128
_STEPS = 200
# Only a problem that floats cannot resolve gets this far, and its violation then says so.
_MOST_ROUNDS = 2000


class Signal(NamedTuple):
    """One signal's problem: ½ |weights * (a @ dictionary - signal)|² + the penalties."""

    dictionary: Float[Array, "atoms d"]
    signal: Float[Array, " d"]
    weights: Float[Array, " d"]
    sparsity: Float[Array, " #atoms"]
    unit: Float[Array, " #atoms"]
    ridge: Array

    def with_gradient(self, code: Float[Array, " atoms"]) -> Array:
        """Return the minimiser as it is given, with its gradient."""
        pull = self._slope(code) - self.sparsity * jnp.sign(code)
        return on_active_columns(code, pull, self.dictionary, self.weights, self.ridge)

    def _slope(self, code: Array) -> Float[Array, " atoms"]:
        """Return the negative gradient of the smooth terms."""
        residual = self.signal - einsum("n,nd->d", code, self.dictionary)
        return einsum("nd,d->n", self.dictionary, self.weights**2 * residual) - self.ridge * code

    def _violations(self, code: Array, slope: Array) -> Float[Array, " atoms"]:
        inside = jnp.abs(slope - self.sparsity * jnp.sign(code))
        return jnp.where(code != 0, inside, jnp.abs(slope) - self.sparsity) / self.unit

    def solve(self, start: Float[Array, " atoms"], tolerance: float) -> tuple[Array, Array, Array]:
        """Return the minimiser, its violation and the steps taken."""
        steepest = jnp.abs(self._slope(0 * start)).max()
        lengths = jnp.sqrt(einsum("nd,d->n", self.dictionary**2, self.weights**2))

        def unfinished(state: tuple[Array, Array, Array]) -> Array:
            code, slope, rounds = state
            # Large coefficients that cancel leave more rounding in a slope than the signal does.
            terms = jnp.maximum(steepest, jnp.linalg.norm(code * lengths) * lengths.max() / 2)
            rounding = 4 * jnp.finfo(start.dtype).eps * terms
            allowed = jnp.maximum(tolerance, rounding / self.unit)
            return (self._violations(code, slope) > allowed).any() & (rounds < _MOST_ROUNDS)

        def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            code, slope, rounds = state
            block = self._block(code, slope)
            code = code.at[block].set(self._solve_block(block, code[block], slope[block]))
            return code, self._slope(code), rounds + 1

        state = (start, self._slope(start), jnp.int32(0))
        code, slope, rounds = jax.lax.while_loop(unfinished, improve, state)
        return code, self._violations(code, slope).max().clip(0), rounds * _STEPS

    def _block(self, code: Array, slope: Array) -> Array:
        """Return the worst violators, then as many of the atoms in use as there is room for."""
        size = block_size(self.dictionary)
        violations = self._violations(code, slope)
        priority = violations / (4 * jnp.abs(violations).max()) + (code != 0)
        return top_k(priority.at[top_k(violations, -(-size // 4))].set(2), size)

    def _solve_block(self, block: Array, start: Array, slope: Array) -> Array:
        """Run FISTA on the change of some coefficients, which floats resolve more finely."""
        atoms = self.dictionary[block] * self.weights
        gram = einsum("id,jd->ij", atoms, atoms)
        gram += self.ridge * jnp.eye(len(atoms), dtype=start.dtype)
        rate = _safe_steps(gram)
        threshold = rate * jnp.take(self.sparsity, block, mode="clip")

        def descend(change: Array) -> Array:
            change += rate * (slope - einsum("ij,j->i", gram, change))
            is_zero = soft_threshold(start + change, threshold) == 0
            return jnp.where(is_zero, -start, change - threshold * jnp.sign(start + change))

        return start + fista(descend, jnp.zeros_like(start), steps=_STEPS)


def block_size(dictionary: Float[Array, "atoms d"]) -> int:
    """Return how many atoms move together: all that a Lasso without a ridge needs, and more."""
    return min(max(2 * dictionary.shape[1], _LEAST_BLOCK), len(dictionary))


def _safe_steps(gram: Float[Array, "k k"]) -> Float[Array, " k"]:
    """Return a step for each coordinate, from a bound on the equilibrated matrix's norm."""
    diagonal = jnp.diagonal(gram)
    scale = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 0)
    unit = gram * scale[:, None] * scale
    # The eighth root of the eighth powers' sum is at least the largest eigenvalue, and near it.
    length = jnp.sqrt(jnp.sum(unit**2)) + 1e-20
    squared = einsum("ij,jk->ik", unit / length, unit / length)
    norm = length * jnp.sum(einsum("ij,jk->ik", squared, squared) ** 2) ** (1 / 8)
    return scale**2 / (norm + 1e-20)
