"""Several frames of one moving face."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facesr_jax.ops.operators.base import High, Low, Operator, checked_images
from facesr_jax.ops.operators.wrapper import Wrapper
from facesr_jax.ops.resizing import resize
from facesr_jax.ops.warping import move
from facesr_jax.settings import floats, pytree


@pytree
class Frames(Wrapper):
    """Move the face for each frame, then apply another operator, giving [..., frames, h, w].

    Attributes:
        operator: How one frame comes about.
        motion: How far the face moves right and down, in sharp pixels: frame(p) = face(p - motion).
            It is one (x, y) for each frame, or a flow with one for each pixel of each frame.
    """

    operator: Operator
    motion: Float[ArrayLike, "frames 2"] | Float[ArrayLike, "frames H W 2"] = floats()

    def check(self) -> None:
        """Refuse motion of another shape."""
        super().check()
        shape = jnp.asarray(self.motion).shape
        if len(shape) not in (2, 4) or shape[-1] != 2 or 0 in shape:
            raise ValueError(
                f"Frames.motion must have the shape [frames, 2] or [frames, H, W, 2], not {shape}"
            )

    def __call__(self, high: High) -> Low:
        """Return M high, with no noise or rounding."""
        return self.operator(self._moved(high))

    def preview(self, low: Low) -> Float[Array, "*batch h w"]:
        """Return the mean of the frames, each moved back."""
        pictures = self.operator.preview(low)
        motion = jnp.asarray(self.motion, pictures.dtype) / self.scale
        if motion.ndim == 4:
            planes = resize(jnp.moveaxis(motion, -1, 1), (low.shape[-2], low.shape[-1]), "area")
            motion = jnp.moveaxis(planes, 1, -1)
        return jax.vmap(move, (-3, 0))(pictures, -motion).mean(axis=0)

    def simulate(self, key: PRNGKeyArray, high: High) -> Low:
        """Return frames that each have noise, and any random damage, of their own."""
        return self.operator.simulate(key, self._moved(high))

    def simulate_planes(self, key: PRNGKeyArray, planes: Array) -> Low:
        """Return the same for colour planes."""
        frames = self._moved(planes).swapaxes(1, 2)
        low = self.operator.simulate_planes(key, frames.reshape(-1, *frames.shape[2:]))
        return low.reshape(*frames.shape[:2], *low.shape[1:]).swapaxes(1, 2)

    def _moved(self, high: High) -> Float[Array, "*batch frames H W"]:
        self.check()
        high = checked_images(high, self.scale)
        motion = jnp.asarray(self.motion, high.dtype)
        if motion.shape[1:-1] not in ((), high.shape[-2:]):
            raise ValueError(
                f"the flow has the shape {motion.shape}, but a face is "
                f"{high.shape[-2]}x{high.shape[-1]}; give it one entry for each sharp pixel"
            )
        return jax.vmap(move, (None, 0), -3)(high, motion)
