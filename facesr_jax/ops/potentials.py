"""The terms of Huang's Markov random field over patches, and the votes that it casts."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from facesr_jax.kernels import compiled, einsum, map_pieces, pair_distances
from facesr_jax.ops.patches import Grid


@compiled
def log_evidence(
    offsets: Float[Array, "*nodes k d"], grid: Grid, sigma: ArrayLike
) -> Float[Array, "*nodes k"]:
    """Return log φ (Huang, Eq. 1): a Gaussian in the root-mean-square difference over a window.

    `offsets` are each candidate's features less the input's, as `Bank.search` gives them.
    """
    distance = einsum("...d,...d->...", offsets, offsets) / len(grid.taps) ** 2
    return -0.5 * distance / jnp.square(sigma)


@compiled
def log_compatibility(
    patches: Float[Array, "*batch R C k p p"], grid: Grid, sigma: ArrayLike
) -> tuple[Float[Array, "*batch R C-1 k k"], Float[Array, "*batch R-1 C k k"]]:
    """Return log ψ (Huang, Eq. 2) across and down, as `belief_propagation` takes them.

    It is a Gaussian in the root-mean-square difference of two candidates where they overlap.
    """
    overlap = grid.patch - grid.stride
    left, right = patches[..., :-1, :, :, grid.stride :], patches[..., 1:, :, :, :overlap]
    upper, lower = patches[..., :-1, :, :, grid.stride :, :], patches[..., 1:, :, :, :overlap, :]
    weight = -0.5 / max(overlap * grid.patch, 1) / jnp.square(sigma)
    return weight * pair_distances(left, right), weight * pair_distances(upper, lower)


@compiled
def patch_votes(
    sources: Int[Array, "*batch R C k"],
    weights: Float[Array, "*batch R C k"],
    members: Float[Array, "faces people"],
) -> Float[Array, "*batch R C people"]:
    """Return each patch's vote for the people who supplied it (Huang, Section 3).

    Args:
        sources: The training face of each candidate, as `Bank.owners` gives it.
        weights: Each candidate's share of its patch. The votes of one image then sum to 1.
        members: A one-hot row for each training face.
    """
    *nodes, k = sources.shape
    votes = map_pieces(
        lambda some: einsum("nk,nkp->np", some[0], members[some[1]]),
        (weights.reshape(-1, k), sources.reshape(-1, k)),
        k * members.shape[1],
    )
    return votes.reshape(*nodes, members.shape[1]) / (nodes[-2] * nodes[-1])
