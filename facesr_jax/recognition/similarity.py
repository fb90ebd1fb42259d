"""How alike two tiny faces are, and how alike they must be for a name.

Votes only say who is nearest, so even a blank image has a winner, and the one person from some
camera wins every stranger from that camera.
"""

from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import einsum, map_pieces
from facesr_jax.ops.filters import normalised_band
from facesr_jax.ops.operators import Operator
from facesr_jax.ops.patches import Grid, extract
from facesr_jax.ops.resizing import resize
from facesr_jax.recognition.gallery import Gallery

Previews = Float[Array, "batch h w"]

# Lengths are in a frame of this many rows, whatever the input's size.
_ROWS = 42
_WINDOWS = Grid(patch=1, stride=3, margin=8, spacing=2)
_RADIUS = 4
# The standard deviation of `of_patches` between strangers.
_SPREAD = 0.15
# Among people from one camera, a mean similarity lies this far below the median at most, and the
# right person gets about this many times the votes of the next.
_USUAL_ISOLATION, _USUAL_LEAD = 0.06, 6
_MOST_RIVALS = 200


def of_faces(probes: Previews, gallery: Previews) -> Float[Array, "batch faces"]:
    """Return each whole probe's correlation with each gallery face, whatever the lighting."""
    height, width = probes.shape[-2:]

    def pattern(images: Array) -> Array:
        band = normalised_band(jnp.log(0.1 + images.clip(0)), cutoff=height / 10, floor=0.1)[0]
        return band * jax.lax.rsqrt(jnp.mean(band**2, axis=(-2, -1), keepdims=True) + 0.01)

    padded = jnp.pad(pattern(probes), ((0, 0), (1, 1), (1, 1)))
    moved = jnp.stack([padded[:, i : i + height, j : j + width] for i, j in np.ndindex(3, 3)])
    views = jnp.concatenate([moved, moved[..., ::-1]])
    return einsum("sbhw,fhw->sbf", views, pattern(gallery)).max(axis=0) / (height * width)


def of_patches(probes: Previews, others: Previews) -> Float[Array, " batch"]:
    """Return how well each probe's patches match nearby ones of another face, mirrored or not.

    It is the mean of -log d over the probe's patches, where d is the least squared distance.
    """
    shape = _ROWS, max(round(_ROWS * probes.shape[2] / probes.shape[1]), 1)
    moves = np.arange(-_RADIUS, _RADIUS + 1)
    rows, columns = (
        (_WINDOWS.stride * np.arange(_WINDOWS.count(size))[:, None] + moves).clip(0, size - 1)
        for size in shape
    )

    def windows(images: Array, grid: Grid) -> Array:
        logarithm = jnp.log(0.1 + resize(images, shape).clip(0))
        pixels = extract(normalised_band(logarithm, cutoff=_ROWS / 8, floor=0.4)[0], grid)
        pixels = pixels.reshape(*pixels.shape[:-2], -1)
        pixels -= pixels.mean(axis=-1, keepdims=True)
        return pixels * jax.lax.rsqrt(jnp.sum(pixels**2 + 0.1, axis=-1, keepdims=True))

    def compare(probe: Array, other: Array) -> Array:
        ours = windows(probe, _WINDOWS)
        theirs = windows(jnp.stack([other, other[:, ::-1]]), _WINDOWS._replace(stride=1))[:, rows]
        products = einsum("vrijd,rcd->vrijc", theirs, ours)
        distances = jnp.sum(theirs**2, axis=-1)[..., None] - 2 * products
        nearby = distances.min(axis=(0, 2))[:, columns, np.arange(len(columns))[:, None]]
        return -jnp.log(nearby.min(axis=-1) + jnp.sum(ours**2, axis=-1) + 0.05).mean()

    floats = 2 * rows.size * shape[1] * len(_WINDOWS.taps) ** 2
    return map_pieces(lambda pair: jax.vmap(compare)(*pair), (probes, others), floats)


def least_of_patches(rows: int, false_accepts: float) -> float:
    """Return the `of_patches` that a name needs, which few strangers from one studio reach.

    It was set on aligned faces of 8 to 56 rows. The fewer rows, the more alike all faces are.
    """
    normal = NormalDist()
    return 0.9 + 8 / rows + _SPREAD * (normal.inv_cdf(0.05) - normal.inv_cdf(false_accepts))


@jax.jit
def isolation(faces: Gallery, operator: Operator) -> Float[Array, " people"]:
    """Return how much less similar each person is to the others than the median person is."""
    gallery, owners = operator.preview(faces.inputs(operator)), faces.owners
    step = -(-len(gallery) // _MOST_RIVALS)
    is_rival = owners[:, None] != owners[::step]
    alike = map_pieces(lambda x: of_faces(x, gallery[::step]), gallery, 18 * gallery[0].size)
    each = jnp.sum(alike * is_rival, axis=1) / jnp.maximum(is_rival.sum(axis=1), 1)
    means = jax.ops.segment_sum(each, owners, len(faces.identities)) / np.bincount(owners)
    return jnp.median(means) - means


def extra_of_patches(
    scores: Float[Array, "*batch people"], isolated: Float[Array, " people"]
) -> Array:
    """Return what the best person needs beyond `least_of_patches`, for want of a telling vote.

    An isolated person was photographed elsewhere, and has no rival for the votes of strangers
    there. A large lead over the next person makes up for that, and a small one adds to it.
    """
    best, people = jax.lax.top_k(scores, 2)
    lead = jnp.log((best[..., 0] + 1e-9) / (best[..., 1] + 1e-9) / _USUAL_LEAD)
    return jnp.clip(3 * (isolated[people[..., 0]] - _USUAL_ISOLATION) - 0.3 * lead, 0, 3 * _SPREAD)
