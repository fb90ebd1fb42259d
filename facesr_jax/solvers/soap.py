"""Adam in the eigenbases of each matrix's gradients: SOAP (Vyas et al., 2024).

Neighbouring pixels' features are much alike, which leaves a convolution badly conditioned. Each
side's covariance is measured with the other side whitened, as Lin et al. (2025) advise.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

_MOMENTUM = 0.95
_MEMORY = 0.99
_STEPS_PER_BASIS = 40
# Directions with less than this share of the mean power hold little but rounding errors.
_LEAST_POWER = 1e-8
# Directions with less than this share of all power stay about where they were.
_DAMPING = 1e-4
_TINY = 1e-30


class _Side(NamedTuple):
    """The gradients' covariance along one axis of some matrices, and about its eigenvectors."""

    covariance: Float[Array, "*stack n n"]
    basis: Float[Array, "*stack n n"]

    @staticmethod
    def blank(stack: tuple[int, ...], size: int, dtype: Any) -> "_Side":
        zeros = jnp.zeros((*stack, size, size), dtype)
        return _Side(zeros, zeros + jnp.eye(size, dtype=dtype))

    def seeing(self, columns: Array) -> "_Side":
        return self._replace(covariance=_MEMORY * self.covariance + columns @ columns.mT)

    def renewed(self) -> "_Side":
        """Take one step of the QR iteration.

        Exact eigenvectors of nearly equal eigenvalues are arbitrary, and would magnify rounding
        until two devices trained different models.
        """

        def turned(side: _Side) -> Array:
            shares = side.covariance / (jnp.trace(side.covariance) + _TINY)
            return jnp.linalg.qr(shares @ side.basis + _DAMPING * side.basis)[0]

        # One at a time, since batched LAPACK calls can hang a CPU.
        each = _Side(*(x.reshape(-1, *x.shape[-2:]) for x in self))
        return self._replace(basis=jax.lax.map(turned, each).reshape(self.basis.shape))


class _Moments(NamedTuple):
    """The running mean and power of a gradient, in its two bases."""

    rows: _Side
    columns: _Side
    mean: Float[Array, "*stack m n"]
    power: Float[Array, "*stack m n"]

    @staticmethod
    def blank(matrices: Array) -> "_Moments":
        rows, columns = (
            _Side.blank(matrices.shape[:-2], size, matrices.dtype) for size in matrices.shape[-2:]
        )
        return _Moments(rows, columns, jnp.zeros_like(matrices), jnp.zeros_like(matrices))

    def step(self, gradient: Array, count: Array) -> tuple[Array, "_Moments"]:
        left, right = self.rows.basis, self.columns.basis
        half_turned = left.mT @ gradient
        turned = half_turned @ right
        mean = _MOMENTUM * self.mean + (1 - _MOMENTUM) * turned
        power = _MEMORY * self.power + (1 - _MEMORY) * turned**2
        floored = power + _LEAST_POWER * power.mean(axis=(-2, -1), keepdims=True) + _TINY

        of_columns = (floored / floored.mean(axis=-1, keepdims=True)).mean(axis=-2, keepdims=True)
        of_rows = (floored / of_columns).mean(axis=-1, keepdims=True)
        of_rows = of_rows / of_rows.mean(axis=-2, keepdims=True) + 1e-6
        rows = self.rows.seeing(gradient @ right * jax.lax.rsqrt(of_columns))
        columns = self.columns.seeing((half_turned * jax.lax.rsqrt(of_rows)).mT)

        ahead = (_MOMENTUM * mean + (1 - _MOMENTUM) * turned) / (1 - _MOMENTUM ** (count + 1))
        change = left @ (ahead * jax.lax.rsqrt(floored / (1 - _MEMORY**count))) @ right.mT
        return change / max(gradient.shape[-2:]) ** 0.5, _Moments(rows, columns, mean, power)

    def renewed(self) -> "_Moments":
        rows, columns = self.rows.renewed(), self.columns.renewed()
        left, right = rows.basis.mT @ self.rows.basis, self.columns.basis.mT @ columns.basis
        return _Moments(rows, columns, left @ self.mean @ right, left**2 @ self.power @ right**2)


def scale_by_soap() -> optax.GradientTransformation:
    """Return the transformation, for weights that are matrices in their last two axes.

    A steady gradient in every direction gives a change as large as an orthogonal matrix.
    """

    def start(weights: Any) -> Any:
        return jnp.int32(0), [_Moments.blank(x) for x in jax.tree.leaves(weights)]

    def update(gradients: Any, state: Any, _: Any = None) -> tuple[Any, Any]:
        count, (leaves, structure) = state[0] + 1, jax.tree.flatten(gradients)
        steps = [x.step(gradient, count) for x, gradient in zip(state[1], leaves, strict=True)]
        # The first bases rest on few gradients, so they are renewed after 1, 2, 4, ... steps too.
        is_early = (count < _STEPS_PER_BASIS) & (count & (count - 1) == 0)
        moments = jax.lax.cond(
            is_early | (count % _STEPS_PER_BASIS == 0),
            lambda moments: [x.renewed() for x in moments],
            lambda moments: moments,
            [x for _, x in steps],
        )
        return jax.tree.unflatten(structure, [change for change, _ in steps]), (count, moments)

    return optax.GradientTransformation(start, update)
