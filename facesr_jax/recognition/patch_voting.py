"""Recognition by weighted votes of patches of several sizes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facesr_jax.kernels import einsum, map_pieces
from facesr_jax.ops.filters import normalised_band
from facesr_jax.ops.patches import Grid, extract, flat_offsets, tap_sums
from facesr_jax.ops.resizing import resize
from facesr_jax.recognition.matcher import Matcher, Probes
from facesr_jax.settings import fixed, pytree, static, traced
from facesr_jax.stages import Arrays

# A patch with much less power than this for each pixel counts as flat.
_FLAT_POWER = 0.02


@pytree
class PatchVoting(Matcher):
    """Let each patch share one vote among people, in proportion to their mean of d^-sharpness.

    d is the distance to the best-matching nearby patch of one gallery face. A mean over a
    person's faces, unlike a maximum or a sum, does not favour people with more of them. It
    compares the input itself with the gallery, so no stage affects it.

    Lengths are in pixels of a frame `height` rows tall, so settings suit any face size.

    Attributes:
        height: Rows of the frame.
        patch: Side of the smallest patch. Each further size is that much larger.
        sizes: Patch sizes that vote.
        stride: Distance between voting positions.
        radius: How far a patch may move to find its match.
        cutoff: Sigma of the blur that estimates the lighting.
        contrast_floor: The least local contrast that normalisation divides by.
        sharpness: How strongly a vote goes to the closest person.
        abstention: The distance at which a patch withholds half its vote, as over glasses.
        selectivity: How strongly positions that tell people apart are favoured.
    """

    height: int = fixed(56, least=8, most=512)
    patch: int = static(8, least=2, most=128)
    sizes: int = static(2, most=8)
    stride: int = static(6, most=128)
    radius: int = static(5, least=0, most=16)
    cutoff: float = traced(7.0, least=0.1)
    contrast_floor: float = traced(0.4, least=1e-3)
    sharpness: float = traced(5.0, least=0.1, most=12)
    abstention: float = traced(1.0, least=0.05, most=4)
    selectivity: float = traced(0.3, most=8)

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of one position's candidates."""
        return faces * (2 * self.radius + 1) ** 2 * self.patch**2

    def describe(self, faces: Array, previews: Float[Array, "n h w"]) -> Arrays:
        """Return the gallery as inputs would show it, in the voting frame."""
        return {"faces": self._frame(previews)}

    def vote(
        self, description: Arrays, probes: Probes, members: Float[Array, "faces people"]
    ) -> Float[Array, "batch R C people"]:
        """Return each position's votes, weighted by belief and by how telling the position is."""
        inputs, hidden = self._evenly_lit(self._frame(probes.previews)), probes.hidden
        gallery = self._evenly_lit(description["faces"])
        visible = jnp.ones((len(inputs), len(gallery))) if hidden is None else 1.0 - hidden
        counts = jnp.maximum(einsum("bf,fp->bp", visible, members), 1)
        votes, weights = [], []
        for level in range(1, self.sizes + 1):
            side = max(level * self.patch, self.stride)
            spacing = max(side // 7, 2)
            grid = Grid(self.stride, self.stride, (side - self.stride + 1) // 2, spacing)
            distances = map_pieces(
                partial(self._distances, inputs, grid), gallery, 12 * gallery[0].size
            )
            similarity = ((distances + 0.02) / self.abstention) ** -self.sharpness
            similarity = einsum("fbrc,fp->brcp", similarity * visible.T[..., None, None], members)
            similarity /= counts[:, None, None]
            votes.append(similarity / (similarity.sum(axis=-1, keepdims=True) + 1))
            weights.append(self._telling(gallery, members, grid))
        shares = jnp.stack(weights)
        return einsum("sbrcp,src->brcp", jnp.stack(votes), shares / shares.sum())

    def _frame(self, low: Array) -> Array:
        height, width = low.shape[-2:]
        return resize(low, (self.height, max(round(self.height * width / height), 1)))

    def _evenly_lit(self, faces: Array) -> Array:
        # A logarithm makes lighting additive, so that removing the low band removes it.
        logarithm = jnp.log(0.1 + jax.nn.softplus(50 * faces) / 50)
        return normalised_band(logarithm, cutoff=self.cutoff, floor=self.contrast_floor)[0]

    def _distances(self, probes: Array, grid: Grid, gallery: Array) -> Float[Array, "faces b R C"]:
        """Return each patch's least distance to each gallery face, mirrored or not."""
        queries = extract(probes, grid)
        batch, rows, columns = queries.shape[:3]
        queries = _standardised(queries.reshape(batch, rows * columns, -1).transpose(2, 1, 0))
        padded = grid.pad(jnp.concatenate([gallery, gallery[..., ::-1]]), self.radius)
        pixels, line, taps = padded.transpose(1, 2, 0), padded.shape[-1], grid.taps
        # The queries are centred, so a gallery patch needs only its scale, not its own copy.
        sums, squares = (tap_sums(tap_sums(x, taps, 0), taps, 1) for x in (pixels, pixels**2))
        power = squares - sums**2 / len(queries)
        scales = jax.lax.rsqrt(power + _FLAT_POWER * len(queries))
        tables = [x.reshape(-1, len(padded)) for x in (pixels, scales, power * scales**2)]
        steps = np.arange(2 * self.radius + 1)
        moves = flat_offsets(steps, steps, line)
        reads = flat_offsets(taps, taps, line)[:, None] + moves

        @jax.checkpoint
        def at(node: tuple[Array, Array]) -> Array:
            corner, patches = node
            bank, scale, length = (
                jnp.take(table, corner + offsets, axis=0, mode="clip")
                for table, offsets in zip(tables, (reads, moves, moves), strict=True)
            )
            products = einsum("bd,dn->bn", patches.T, bank.reshape(len(bank), -1))
            distance = length.ravel() - 2 * scale.ravel() * products
            least = _least(distance.reshape(batch, -1, len(gallery)))
            return jnp.maximum(least + jnp.sum(patches**2, axis=0)[:, None], 0)

        corners = jnp.asarray(flat_offsets(np.arange(rows), np.arange(columns), line) * grid.stride)
        floats = len(padded) * len(moves) * (batch + len(reads))
        distances = map_pieces(jax.vmap(at), (corners, queries.swapaxes(0, 1)), floats)
        return distances.T.reshape(-1, batch, rows, columns)

    def _telling(self, gallery: Array, members: Array, grid: Grid) -> Float[Array, "R C"]:
        """Return how much each position differs between people, against within one person.

        Mirror images count as further views, so one photograph a person is enough.
        """
        views = extract(jnp.stack([gallery, gallery[..., ::-1]]), grid)
        views = _standardised(jnp.moveaxis(views.reshape(*views.shape[:4], -1), -1, 0))
        shares = members / jnp.maximum(members.sum(axis=0), 1)
        means = einsum("dfrc,fp->dprc", views.mean(axis=1), shares)
        power = einsum("frc,fp->rc", jnp.sum(views**2, axis=0).mean(axis=0), shares) / len(shares.T)
        within = power - jnp.sum(means**2, axis=0).mean(axis=0)
        return ((means.var(axis=1).sum(axis=0) + 0.02) / (within + 0.1)) ** self.selectivity


def _standardised(patches: Float[Array, " d *shape"]) -> Float[Array, " d *shape"]:
    """Centre each patch and scale it to a length of nearly 1, or less if it is nearly flat."""
    centred = patches - patches.mean(axis=0)
    return centred * jax.lax.rsqrt(jnp.sum(centred**2, axis=0) + _FLAT_POWER * len(patches))


@jax.custom_jvp
def _least(distances: Float[Array, "batch moves faces"]) -> Float[Array, "batch faces"]:
    return distances.min(axis=1)


@_least.defjvp
def _least_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # `min` finds its argument by equality, and gives NaN when a fused product rounds differently.
    best = primals[0].argmin(axis=1, keepdims=True)
    least, change = (jnp.take_along_axis(x, best, axis=1)[:, 0] for x in (*primals, *tangents))
    return least, change
