"""The patches that coupled dictionaries are made of and compared by (Yang et al., Section 3)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facesr_jax.kernels import compiled, einsum, map_pieces
from facesr_jax.ops.filters import derivatives
from facesr_jax.ops.patches import Grid, extract


@compiled
def gradient_features(
    images: Float[Array, "*batch H W"], grid: Grid
) -> Float[Array, "*batch R C d"]:
    """Return F y: the four `derivatives` over each patch's window, as one vector."""
    slopes = jnp.moveaxis(extract(derivatives(images), grid), -5, -3)
    return slopes.reshape(*slopes.shape[:-3], 4 * len(grid.taps) ** 2)


@compiled
def unit_features(
    features: Float[Array, "*batch d"], floor: ArrayLike, axes: Float[Array, "d e"] | None = None
) -> tuple[Float[Array, "*batch e"], Float[Array, "*batch 1"]]:
    """Return features, on `axes` if there are any, over their length, and that length.

    `floor` is the least root mean square, which keeps flat patches from turning into noise.
    """
    least = features.shape[-1] * jnp.square(floor)
    if axes is not None:
        features = einsum("...i,ij->...j", features, axes)
    length = jnp.sqrt(jnp.sum(features**2, axis=-1, keepdims=True) + least)
    return features / length, length


@compiled
def sample_patches(
    key: PRNGKeyArray,
    estimates: Float[Array, "faces H W"],
    faces: Float[Array, "faces H W"],
    grid: Grid,
    count: int,
) -> tuple[Float[Array, "count d"], Float[Array, "count pixels"], Float[Array, "count pixels"]]:
    """Return random patches: their estimate's `gradient_features`, its pixels and the true ones.

    Each face gives equally many, one from each stretch of positions, so that none is there twice.
    """
    each = -(-count // len(faces))
    order_key, face_key = jax.random.split(key)
    face_keys = jax.random.split(face_key, len(faces))
    grid, square = grid._replace(stride=1), jnp.arange(grid.patch)

    def from_face(face: tuple[Array, Array, Array]) -> tuple[Array, ...]:
        face_key, estimate, truth = face
        ends = [grid.count(size) for size in truth.shape]
        stretch = ends[0] * ends[1] / each
        starts = (np.arange(each) * stretch).astype(np.int32)
        places = starts + jax.random.randint(face_key, (each,), 0, int(stretch))
        top, left = jnp.divmod(places[:, None, None], ends[1])
        slopes = jnp.moveaxis(grid.pad(derivatives(estimate)), 0, -1)
        features = jnp.moveaxis(slopes[top + grid.taps[:, None], left + grid.taps], -1, 1)
        pair = Grid(grid.patch, 1).pad(jnp.stack([estimate, truth]))
        pixels = pair[:, top + square[:, None], left + square].reshape(2, each, -1)
        return features.reshape(each, -1), *pixels

    found = map_pieces(jax.vmap(from_face), (face_keys, estimates, faces), 5 * faces[0].size)
    order = jax.random.permutation(order_key, each * len(faces))[:count]
    return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[order], found)
