"""What the identity network brings to models: rosters, a matcher's weights, a metric and a loss."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.io.identity import identity_network
from facesr_jax.io.models import builtin_model
from facesr_jax.model import Model
from facesr_jax.people import calibrate
from facesr_jax.recognition import Calibration, Embedding, Gallery, Roster
from facesr_jax.recognition.embedding import chips_at, unit_vectors
from facesr_jax.settings import pytree, with_settings
from facesr_jax.training.tuning import log_squared_error

Image = Float[Array, "H W *channels"]


def empty_roster(
    network: Callable[[Array], Array] | None = None,
    *,
    model: Model | None = None,
    false_accepts: float = 0.05,
) -> Model:
    """Return a model that `enroll` adds people to, and that keeps their vectors but no photograph.

    Args:
        network: As for `Embedding`; by default the identity network.
        model: What hallucinates, at any size; by default the built-in model.
        false_accepts: The share of strangers that may be named.
    """
    model, calibration = model or builtin_model(), Calibration.naming_no_one(false_accepts)
    if not model.is_local:
        raise ValueError("a roster needs a model that takes any size, as the built-in one does")
    matcher = with_settings(Embedding(network or identity_network()))
    recogniser = Roster(Gallery(jnp.zeros((0, 0, 0))), (matcher,), ({},), calibration)
    return calibrate(dataclasses.replace(model, recogniser=recogniser))


@pytree
class IdentityLoss:
    """The default loss of `tune`, and `weight` times the squared `distance`.

    Attributes:
        network: As for `Embedding`.
        weight: Of the identity term.
    """

    network: Any
    weight: float

    def __call__(self, image: Image, truth: Image) -> Array:
        """Return the loss of one result."""
        return log_squared_error(image, truth) + self.weight * self.distance(image, truth) ** 2

    @jax.jit
    def distance(self, image: Image, truth: Image) -> Array:
        """Return how far apart the unit vectors of two images' central squares lie."""
        (height, width), side = image.shape[:2], min(image.shape[:2])
        chips = chips_at(jnp.stack([image, truth]), (height - side) / 2, (width - side) / 2, side)
        first, second = unit_vectors(self.network, chips)
        return jnp.sqrt(jnp.sum((first - second) ** 2) + 1e-12)


def identity_loss(
    weight: float = 1.0, network: Callable[[Array], Array] | None = None
) -> IdentityLoss:
    """Return a loss for `tune`, whose `distance` is a metric for `evaluate`."""
    return with_settings(IdentityLoss(network or identity_network(), weight))
