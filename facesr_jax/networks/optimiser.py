"""How the restorer's and the sampler's weights move in training."""

from functools import lru_cache

import jax.numpy as jnp
import optax
from jaxtyping import Array

from facesr_jax.solvers.soap import scale_by_soap

WARM_RATE = 0.4
"""The share of the usual rate for weights that are trained already. All of it would undo them."""

_WARM_UP = 0.02
# SOAP's rate in units of the learning rate, and the weight decay.
_RULES = {"hidden": (5.0, 0.06), "last": (1.6, 0.0)}


def restorer_optimiser(rate: float, steps: int, *, is_warm: bool) -> optax.GradientTransformation:
    """Return the optimiser for a whole run, whose rate falls to 0."""
    peak, warm_up = (WARM_RATE, _WARM_UP * steps + 200) if is_warm else (1, _WARM_UP * steps + 10)
    return ramped_optimiser(rate, (peak, 0), steps, warm_up)


@lru_cache(8)  # The same object lets the trainer reuse its compiled step.
def ramped_optimiser(
    rate: float, shares: tuple[float, float], steps: int, warm_up: float
) -> optax.GradientTransformation:
    """Return SOAP for the matrices and Adam for the rest, from one share of `rate` to another."""

    def schedule(step: Array) -> Array:
        share = shares[1] + (shares[0] - shares[1]) * (1 - step / steps)
        return jnp.minimum((step + 1) / warm_up, 1) * share

    rules = {"other": optax.adam(0.4 * rate, b2=0.99)}
    for role, (gain, decay) in _RULES.items():
        scaled = scale_by_soap(), optax.scale(gain), optax.add_decayed_weights(decay)
        rules[role] = optax.chain(*scaled, optax.scale(-rate))
    both = optax.partition(rules, lambda weights: {name: _role(name) for name in weights})
    return optax.chain(both, optax.scale_by_schedule(schedule))


def _role(name: str) -> str:
    if name == "places" or name.endswith("bias"):
        return "other"
    return "last" if name == "error" or name.endswith("exit") else "hidden"
