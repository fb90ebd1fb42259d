"""The separable operators, whose projection is exact."""

from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facesr_jax.kernels import einsum
from facesr_jax.ops.linear import separable
from facesr_jax.ops.operators.base import MOST_SCALE, High, Low, Operator, checked_images
from facesr_jax.ops.operators.damage import Damage, RandomDamage
from facesr_jax.ops.resizing import cubic, enlarge, gaussian_matrix, resize_matrix
from facesr_jax.settings import fixed, pytree, traced, unknown_name
from facesr_jax.solvers.solution import Solution, Statistics, relative

Kind = Literal["bicubic", "gaussian", "area", "mean-bicubic", "unknown"]

# Frequencies that M passes with less than this share of their power are not fully inverted.
_WEAKEST_TRUSTED_POWER = 0.01
_USUAL_DAMAGE = RandomDamage()


@pytree
class Degradation(Operator):
    """Blur and reduce, by one matrix for each axis: low = M high + noise.

    Attributes:
        scale: How many times smaller the input is, along each axis.
        kind: The kernel. `unknown` is bicubic as an operator, but `simulate` draws from `damage`,
            and `project` trusts the input much less.
        blur: Standard deviation of the `gaussian` kernel, in high-resolution pixels.
        noise: Standard deviation of the input's noise, on the 0-255 scale.
        damage: What the kind `unknown` draws its inputs from.
    """

    scale: int = fixed(4, least=2, most=MOST_SCALE)
    kind: Kind = fixed("bicubic")
    blur: float = traced(1.6, least=0.1, most=64)
    noise: float = traced(0.0, most=255)
    damage: Damage = _USUAL_DAMAGE

    def check(self) -> None:
        """Refuse damage that would never be drawn."""
        if not isinstance(self.damage, Damage):
            raise ValueError(f"Degradation.damage must be a Damage, not {self.damage!r}")
        is_usual = type(self.damage) is RandomDamage and self.damage == _USUAL_DAMAGE
        if not (is_usual or self._is_blind):
            raise ValueError(f"damage is drawn only for the kind unknown, not for {self.kind}")

    def __call__(self, high: Float[ArrayLike, "*batch H W"]) -> Low:
        """Return M high, with no noise or rounding."""
        self._check_alone()
        high = checked_images(high, self.scale)
        return separable(high, *map(self.matrix, high.shape[-2:]))

    @property
    def noise_level(self) -> Any:
        """The noise, and for the kind `unknown` how far its kernels lie from bicubic."""
        mismatch = self.damage.mismatch if self._is_blind else 0
        return jnp.sqrt(self.noise**2 + jnp.maximum(mismatch**2, 1 / 12))

    @property
    def may_alias(self) -> bool:
        """Whether the damage holds kernels without antialiasing."""
        return self._is_blind and self.damage.aliased_share > 0

    def is_changed_by(self, setting: str) -> bool:
        """Return whether M itself depends on a setting."""
        return self.kind == "gaussian" if setting == "blur" else super().is_changed_by(setting)

    def input_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the height and the width of an input."""
        return shape[0] // self.scale, shape[1] // self.scale

    def back_project(self, residual: Low) -> High:
        """Return the bicubic enlargement of a residual."""
        if not self._is_separable:
            return super().back_project(residual)
        return enlarge(residual, self.scale)

    def adjoint(self, low: Float[Array, "*batch h w"]) -> Float[Array, "*batch H W"]:
        """Return Mᵀ low."""
        if not self._is_separable:
            return super().adjoint(low)
        return separable(low, *(self.matrix(size * self.scale).T for size in low.shape[-2:]))

    def mirror(self, high: Float[Array, "*batch H W"]) -> Float[Array, "*batch H W"]:
        """Flip images left to right in such a way that M of them is the flipped input."""
        flipped = high[..., ::-1]
        if self.kind == "mean-bicubic" and self.scale % 2 == 0:
            # An even mean filter sits half a pixel off centre, and flipping doubles that.
            return jnp.concatenate([flipped[..., :1], flipped[..., :-1]], axis=-1)
        return flipped

    def matrix(self, size: int) -> np.ndarray | Array:
        """Return the factor of M for an axis of `size` high-resolution pixels."""
        self._check_alone()
        reduced = size // self.scale
        if self.kind == "gaussian":
            return gaussian_matrix(size, reduced, self.blur)
        if self.kind == "mean-bicubic":
            return _mean_bicubic_matrix(size, self.scale)
        return resize_matrix(size, reduced, "area" if self.kind == "area" else "bicubic")

    def projection(self, estimate: High, low: Low, *, tolerance: float = 0.0) -> Solution[High]:
        """Return the projection, solved exactly in the eigenvectors of M's two factors."""
        if not self._is_separable:
            return super().projection(estimate, low, tolerance=tolerance)
        residual = low - self(estimate)
        # Scaled so that M Mᵀ passes a constant image unchanged.
        factors = [self.matrix(size) * self.scale**0.5 for size in estimate.shape[-2:]]
        grams, bases, powers = zip(*map(_spectrum, factors), strict=True)
        power = jnp.outer(*powers).astype(residual.dtype)
        ridge = self.noise_to_signal(residual) + jax.nn.relu(_WEAKEST_TRUSTED_POWER - power[0, 0])

        def solve(_: object, right: Array) -> Array:
            spectrum = separable(right, *(basis.T for basis in bases))
            return separable(spectrum / (power + ridge), *bases)

        def product(z: Array) -> Array:
            return separable(z, *grams) + ridge * z

        # Differentiating the equation avoids `eigh`'s gradient, which repeated eigenvalues break.
        weights = jax.lax.custom_linear_solve(product, residual, solve, symmetric=True)
        left, whole = (jnp.sum(x**2, (-2, -1)) for x in (residual - product(weights), residual))
        error = jnp.sqrt(relative(left, whole))
        stats = Statistics(jnp.ones_like(error, jnp.int32), error)
        # Only rounding is left, which no tolerance could lessen.
        return Solution(estimate + self.scale**2 * self.adjoint(weights), ~jnp.isnan(error), stats)

    def simulate(self, key: PRNGKeyArray, high: High) -> Low:
        """Return inputs as a file would hold them: reduced, with noise, clipped, in 8 bits."""
        if not self._is_blind:
            return super().simulate(key, high)
        low = self.simulate_planes(key, high.reshape(-1, 1, *high.shape[-2:]))
        return low.reshape(*high.shape[:-2], *low.shape[-2:])

    def simulate_planes(self, key: PRNGKeyArray, planes: Float[Array, "batch planes H W"]) -> Low:
        """Return `simulate` for pictures whose colour planes all go through one camera."""
        if not self._is_blind:
            return self.simulate(key, planes)
        keys = jax.random.split(jax.random.split(key)[0], len(planes))
        low = jax.vmap(lambda key, one: self.damage(key, one, self.scale))(keys, planes)
        return self._recorded(key, low)

    @property
    def _is_blind(self) -> bool:
        return self.kind == "unknown"

    @property
    def _is_separable(self) -> bool:
        """A subclass with a map of its own is no longer described by `matrix`."""
        return type(self).__call__ is Degradation.__call__

    def _check_alone(self) -> None:
        """Make the checks that `fit` would have made, for a degradation that is used without it."""
        if self.kind not in get_args(Kind):
            raise unknown_name("Degradation.kind", self.kind, get_args(Kind))
        if self.scale not in range(2, MOST_SCALE + 1):
            raise ValueError(
                f"Degradation.scale must be a whole number from 2 to {MOST_SCALE}, not {self.scale}"
            )
        for name in ("blur", "noise"):
            if shape := jnp.shape(jnp.asarray(getattr(self, name))):
                raise ValueError(
                    f"Degradation.{name} must be one number, not an array of {shape}; "
                    "use vmap for one for each image, or Convolution for a kernel of any shape"
                )
        self.check()


def _spectrum(factor: np.ndarray | Array) -> tuple[Array, Array, Array]:
    """Return a factor's Gram matrix, its eigenvectors and its eigenvalues, smallest first."""
    if isinstance(factor, np.ndarray):
        powers, basis = np.linalg.eigh(factor @ factor.T)
        return jnp.asarray(factor @ factor.T), jnp.asarray(basis), jnp.asarray(powers)
    gram = einsum("ik,jk->ij", factor, factor)
    basis = jnp.linalg.eigh(jax.lax.stop_gradient(gram))[1]
    return gram, basis, einsum("ik,ij,jk->k", basis, gram, basis)


def _mean_bicubic_matrix(size: int, scale: int) -> np.ndarray:
    """Return a zero-padded mean filter, then MATLAB's bicubic reduction with clamped edges."""
    lag = np.arange(size) - np.arange(size)[:, None]
    mean = ((lag >= -((scale - 1) // 2)) & (lag <= scale // 2)) / scale
    taps = np.arange(-2 * scale, size + 2 * scale)
    weights = cubic((taps + 0.5) / scale - (np.arange(size // scale)[:, None] + 0.5))
    return weights / weights.sum(axis=1, keepdims=True) @ mean[np.clip(taps, 0, size - 1)]
