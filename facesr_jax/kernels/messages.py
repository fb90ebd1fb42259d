"""The inner loop of belief propagation, written out over the states so that it fuses."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.kernels.fusion import add_up, largest


def reduce_states(
    table: Float[Array, "R k k C"],
    axis: int,
    sent: Float[Array, "R k C"],
    *,
    soft: bool,
    least: float,
) -> Float[Array, "R k C"]:
    """Return the maximum of `table + sent` over the states on `axis`, or if `soft` the log-sum-exp.

    The largest of `sent` is taken off, which keeps messages small, and none falls below `least`.
    """
    states = [sent[:, n, None] for n in range(sent.shape[1])]
    terms = [jax.lax.index_in_dim(table, n, axis, False) + x for n, x in enumerate(states)]
    peak = largest(terms)
    if soft:
        peak = jax.lax.stop_gradient(peak)
        peak += jnp.log(add_up(jnp.exp(term - peak) for term in terms))
    return largest([peak - jax.lax.stop_gradient(largest(states)), jnp.full_like(peak, least)])
