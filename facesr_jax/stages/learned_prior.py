"""A learned face prior: a small residual network between two projections onto the input."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.networks import restorer
from facesr_jax.networks.optimiser import restorer_optimiser
from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.ops.operators import High, Low, Operator
from facesr_jax.settings import fixed, pytree, static
from facesr_jax.stages.arrays import Arrays
from facesr_jax.stages.base import Diagnostics, Stage
from facesr_jax.stages.training import Training

# At effort 1: this many steps for inputs of `_CELLS` pixels, and for other sizes as many as take
# the same time. Small training sets get fewer, since they would be learned by heart.
_STEPS = 3750
_CELLS = 750
_MOST_TIMES_THE_STEPS = 3
_STEPS_PER_FACE = 20
# A network with coarse blocks takes longer for each step.
_COARSE_SHARE = 0.4
_LEAST_STEPS = 20
# A face whose error is much less than this counts no more than one with this error.
_SLIGHT_ERROR = 2.5 / 255


@pytree
class LearnedPrior(Stage):
    """Return P(P x + network(P x)), where P is the projection onto the input.

    As a first stage it trains on freshly degraded, augmented faces. After another stage it trains
    on that stage's held-out estimates, augmented together with their faces. It learns colour from
    colour faces.

    Attributes:
        channels: Features at each input pixel.
        blocks: Residual blocks.
        effort: Training time, in units of the default; more gives a better model.
        batch: Faces in each training step. It is split over the devices that divide it.
        learning_rate: The peak rate of training.
        mirror: Whether to average with the result for the flipped input, at twice the cost.
        projects: Whether P is applied. Real pairs that the operator does not explain turn this
            and `mirror` off.
        strength: Weight of the network's detail.
        coarse_blocks: Further blocks at half the resolution, with half as many features again.
        places: Whether it learns what belongs where in the frame.
        pretrained: Whether `fit` begins from the built-in model's weights, if the sizes are its.
        samples: Whether `fit` goes on to train a sampler, which `sample` and `detail` need.
        keeps_mean: Whether the detail is made to add up to nothing, so that no tone or colour
            drifts. P sees to that too, so this is for networks without it.
        poolings: How often, among the coarse blocks, it gathers statistics from a wide area.
        softness: In training, errors beyond this count linearly, so that a few stray hairs do not
            steer it. Towards 1 the loss is the squared error, whose best estimate is the mean.
    """

    channels: int = fixed(48, most=512)
    blocks: int = fixed(8, most=64)
    effort: float = fixed(1.0, least=1e-5, most=1000)
    batch: int = fixed(8, most=1024)
    learning_rate: float = fixed(0.025, least=1e-6, most=0.1)
    mirror: bool = static(True)
    strength: float = 1.0
    projects: bool = fixed(True)
    coarse_blocks: int = fixed(0, least=0, most=64)
    places: bool = fixed(True)
    pretrained: bool = fixed(False)
    samples: bool = fixed(True)
    keeps_mean: bool = fixed(False)
    poolings: int = fixed(0, least=0, most=64)
    softness: float = fixed(10 / 255, least=1e-3, most=1)

    takes_colour = True
    tuning_rate = 0.03

    def check(self) -> None:
        """Refuse settings that mean nothing."""
        if self.poolings > self.coarse_blocks:
            raise ValueError(
                "poolings must not be above coarse_blocks, since each comes before one"
            )

    @property
    def sizes(self) -> dict[str, Any]:
        """The settings that two networks must share for one to start the other."""
        names = "channels", "blocks", "coarse_blocks", "poolings"
        return {name: getattr(self, name) for name in names}

    @property
    def is_local(self) -> bool:
        """Whether a pixel's result depends on nothing but its surroundings."""
        return not (self.places or self.projects or self.mirror)

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of a training batch's features."""
        return self.batch * self.blocks * self.channels * shape[0] * shape[1] // scale**2

    def for_unexplained_pairs(self) -> Self:
        """Return the network alone: the projections and the flipped input need the right M."""
        return dataclasses.replace(self, projects=False, mirror=False)

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the trained weights."""
        scale, planes = training.degradation.scale, 3 if training.colour else 1
        cells = training.shape[0] * training.shape[1] / scale**2
        usual = _STEPS * min(_CELLS / cells, _MOST_TIMES_THE_STEPS)
        usual = min(usual, _STEPS_PER_FACE * len(training))
        usual *= _COARSE_SHARE if self.coarse_blocks else 1
        steps = max(round(self.effort * usual), _LEAST_STEPS)

        start_key, step_key = jax.random.split(key)
        form: dict[str, Any] = {"scale": scale, "planes": planes, "places": self.places}
        weights = restorer.initial_weights(start_key, **form, **self.sizes)
        if is_warm := training.start is not None:
            start = restorer.adapted(training.start, **form)
            training = dataclasses.replace(training, start=start)
        optimiser = restorer_optimiser(self.learning_rate, steps, is_warm=is_warm)
        return training.train(
            step_key, self, weights, steps=steps, batch_size=self.batch, optimiser=optimiser
        )

    def apply(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High, inside: Any = None
    ) -> tuple[High, Diagnostics]:
        """Add the network's detail, and report its own account of the error."""
        image, log_error = self._one_view(arrays, degradation, low, estimate, inside)
        spread = jnp.exp(log_error)
        if self.mirror:
            # The kernel need not be symmetric, so the flipped input is made anew from the result.
            flipped = degradation(image[..., ::-1]) + degradation.residual(image, low)[..., ::-1]
            start = degradation.enlarge(flipped) + (estimate - degradation.enlarge(low))[..., ::-1]
            other, log_error = self._one_view(arrays, degradation, flipped, start)
            image = self._projected(degradation, (image + other[..., ::-1]) / 2, low)
            spread = (spread + jnp.exp(log_error)[..., ::-1]) / 2
        return image, {"spread": spread}

    def loss(
        self, arrays: Arrays, degradation: Operator, low: Low, estimate: High, truth: High
    ) -> Array:
        """Return the log of Charbonnier's loss, and how surprising the error is to the network."""
        image, log_error = self._one_view(arrays, degradation, low, estimate)
        error = jax.lax.stop_gradient(image - truth)
        error = jnp.abs(luma_of_planes(error) if error.ndim == 4 else error)
        # The likelihood of Laplace noise, which is best where exp(log_error) is its mean.
        surprise = jnp.mean(error * jnp.exp(-log_error) + log_error)
        softness = self.softness
        power = 2 * softness * (jnp.sqrt((image - truth) ** 2 + softness**2) - softness)
        # As in PSNR, the logarithm keeps the worst inputs from outweighing the rest.
        return jnp.log(power.reshape(len(power), -1).mean(1) + _SLIGHT_ERROR**2).mean() + surprise

    def _one_view(
        self, weights: Arrays, degradation: Operator, low: Low, estimate: High, inside: Any = None
    ) -> tuple[High, High]:
        base = self._projected(degradation, estimate, low)
        planes = base if base.ndim == 4 else base[:, None]
        detail, log_error = restorer.predict(
            weights, planes, degradation.scale, inside, keeps_mean=self.keeps_mean
        )
        image = base + self.strength * detail.reshape(base.shape)
        return self._projected(degradation, image, low), log_error.clip(-9, 0)

    def _projected(self, degradation: Operator, image: High, low: Low) -> High:
        return degradation.project(image, low) if self.projects else image
