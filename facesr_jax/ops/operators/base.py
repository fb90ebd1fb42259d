"""What every operator can do, derived from its linear map alone."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from facesr_jax.ops.resizing import enlarge
from facesr_jax.solvers.linear import conjugate_gradients
from facesr_jax.solvers.solution import Solution

MOST_SCALE = 16

High = Float[Array, "*batch H W"]
Low = Float[Array, "*batch_and_frames h w"]

ROUNDING_NOISE = 12**-0.5
"""The standard deviation, on the 0-255 scale, that rounding to 8 bits adds."""

# As a share of the largest power that M passes: nothing is amplified more than 16 times.
_LEAST_RIDGE = 1e-3
_PROJECTION_STEPS = 50
_POWER_ITERATIONS = 4


class Operator:
    """low = M high + noise. Subclass it under `@pytree`, with `scale` and a linear `__call__`.

    M maps [..., H, W] to [..., H / scale, W / scale]. It may add axes of its own, such as frames,
    before the last two. A setting named `noise` is a standard deviation on the 0-255 scale.
    """

    scale: int

    def __call__(self, high: Any) -> Low:
        """Return M high, with no noise or rounding."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise ValueError if the settings do not go together."""
        if not isinstance(self.scale, int):
            name = type(self).__name__
            raise ValueError(
                f"{name}.scale must not be traced; declare it as `scale: int = fs.fixed(4)`"
            )

    @property
    def noise_level(self) -> Any:
        """How far, as a standard deviation on the 0-255 scale, an input may lie from M high."""
        return jnp.hypot(getattr(self, "noise", 0.0), ROUNDING_NOISE)

    @property
    def may_alias(self) -> bool:
        """Whether some inputs are sampled more sharply than M says."""
        return False

    @property
    def observed(self) -> Bool[Array, "*frames h w"] | None:
        """Which of an input's pixels were seen, or None if all were."""
        return None

    def is_changed_by(self, setting: str) -> bool:
        """Return whether M itself depends on one of this operator's settings."""
        return setting != "noise"

    def input_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the input that one sharp image of `shape` gives."""
        made = jax.eval_shape(lambda x: self(x), jax.ShapeDtypeStruct(shape, jnp.float32)).shape
        if tuple(size * self.scale for size in made[-2:]) != tuple(shape):
            raise ValueError(
                f"{type(self).__name__} turns {shape} into {made}, but its scale is {self.scale}; "
                "make the two agree"
            )
        return made

    def own_axes(self, low: Low) -> tuple[int, ...]:
        """Return the last axes of `low`, which make up one input."""
        return tuple(range(-len(self.input_shape(self._sharp_shape(low))), 0))

    def adjoint(self, low: Low) -> High:
        """Return Mᵀ low."""
        low = jnp.asarray(low)
        shape = *low.shape[: self.own_axes(low)[0]], *self._sharp_shape(low)
        like = jax.ShapeDtypeStruct(shape, low.dtype)
        return jax.linear_transpose(lambda x: self(x).astype(low.dtype), like)(low)[0]

    def preview(self, low: Low) -> Float[Array, "*batch h w"]:
        """Return one plain picture of each input, on its own grid."""
        return jnp.mean(low, axis=self.own_axes(low)[:-2])

    def enlarge(self, low: Low) -> High:
        """Return the first estimate, which every model starts from: the bicubic preview."""
        return enlarge(self.preview(low), self.scale)

    def back_project(self, residual: Low) -> High:
        """Return a step towards explaining a residual, which can be repeated without diverging."""
        return self.adjoint(residual) / self._largest_power(residual)

    def mirror(self, high: High) -> High:
        """Flip images left to right, such that M of them is as near as can be the flipped input."""
        return high[..., ::-1]

    def project(self, estimate: High, low: Low) -> High:
        """Return x + Mᵀ(M Mᵀ + ridge)⁻¹(low - M x): the nearest image that explains `low`.

        The ridge is `noise_to_signal`, so a residual that noise accounts for is mostly left alone,
        and at least so large that nothing is amplified much.
        """
        return self.projection(estimate, low).value

    def projection(self, estimate: High, low: Low, *, tolerance: float = 0.0) -> Solution[High]:
        """Return the usual `project` as a `Solution`, with its system's relative residual."""
        residual = self.residual(estimate, low)
        ridge = self.noise_to_signal(residual) + _LEAST_RIDGE
        ridge *= self._largest_power(residual)

        solution = conjugate_gradients(
            lambda z: self(self.adjoint(z)).astype(z.dtype) + ridge * z,
            residual,
            self.own_axes(residual),
            steps=_PROJECTION_STEPS,
            tolerance=tolerance,
        )
        return solution.holding(estimate + self.adjoint(solution.value))

    def residual(self, estimate: High, low: Low) -> Low:
        """Return low - M estimate."""
        return (low - self(estimate)).astype(estimate.dtype)

    def noise_to_signal(self, residual: Low) -> Array:
        """Return the power of each input's noise over that of the real error in `residual`."""
        noise_power = (self.noise_level / 255) ** 2
        observed = jnp.mean(residual**2, axis=self.own_axes(residual), keepdims=True)
        # The floor keeps the ratio and its gradient finite when the residual vanishes.
        ratio = jnp.asarray(noise_power / (observed + 1e-3 * noise_power), residual.dtype)
        return ratio * (1 + ratio)

    def simulate(self, key: PRNGKeyArray, high: High) -> Low:
        """Return inputs as a file would hold them: reduced, with noise, clipped, in 8 bits."""
        return self._recorded(key, self(high))

    def simulate_planes(self, key: PRNGKeyArray, planes: Float[Array, "batch planes H W"]) -> Low:
        """Return `simulate` for pictures whose colour planes all go through one camera."""
        return self.simulate(key, planes)

    def _recorded(self, key: PRNGKeyArray, low: Low) -> Low:
        noise = jax.random.normal(jax.random.split(key)[1], low.shape, low.dtype)
        return jnp.round(jnp.clip(low + getattr(self, "noise", 0) / 255 * noise, 0, 1) * 255) / 255

    def _sharp_shape(self, low: Low) -> tuple[int, int]:
        return low.shape[-2] * self.scale, low.shape[-1] * self.scale

    def _largest_power(self, like: Low) -> Array:
        """Return about the largest eigenvalue of M Mᵀ."""
        shape = self._sharp_shape(like)
        # Most operators pass a constant best, and the ripple finds those that do not.
        image = 1 + 0.1 * jnp.cos(jnp.arange(shape[0] * shape[1], dtype=like.dtype) ** 2)

        def step(image: Array, _: None) -> tuple[Array, Array]:
            image = self.adjoint(self(image).astype(like.dtype))
            length = jnp.sqrt(jnp.sum(image**2) + 1e-30)
            return image / length, length

        return jax.lax.scan(step, image.reshape(shape), length=_POWER_ITERATIONS)[1][-1]


def checked_images(high: ArrayLike, scale: int) -> High:
    """Return sharp images as an array, refusing what an operator of this scale cannot take."""
    images = jnp.asarray(high)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(f"pixels must be floats in [0, 1], not {images.dtype}; divide by 255")
    for size in images.shape[-2:]:
        if size % scale:
            raise ValueError(
                f"a side of {size} pixels is no multiple of the scale {scale}; "
                "crop with facesr_jax.ops.crop_to_multiple"
            )
    return images
