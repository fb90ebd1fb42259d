"""A learned face prior: a small residual network between two projections onto the input."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.devices import mean_gradient, replicate
from facesr_jax.ops import network
from facesr_jax.ops.augment import augment, augment_together
from facesr_jax.ops.degradation import Degradation
from facesr_jax.ops.resizing import enlarge
from facesr_jax.settings import fixed, pytree, static
from facesr_jax.stages.base import Arrays, Diagnostics, High, Low, Stage, Training

# At effort 1: this many steps for inputs of up to `_CELLS` pixels, fewer for larger ones so that
# the time stays the same, and fewer for small training sets, which would be learned by heart.
_STEPS = 7500
_CELLS = 750
_STEPS_PER_FACE = 40
_WARM_UP = 0.02
_WEIGHT_DECAY = 0.06
# Errors beyond this count linearly, so that a few stray hairs do not steer the training.
_SOFTNESS = 4 / 255


@pytree
class LearnedPrior(Stage):
    """Return P(P x + network(P x)), where P is the projection onto the input.

    As a first stage it trains on freshly degraded, augmented faces. After another stage it trains
    on that stage's held-out estimates, augmented together with their faces.

    Attributes:
        channels: Features at each input pixel.
        blocks: Residual blocks.
        effort: Training time, in units of the default; more gives a better model.
        batch: Faces in each training step. It is split over the devices that divide it.
        learning_rate: The peak rate of Muon, which trains the hidden layers.
        mirror: Whether to average with the result for the flipped input, at twice the cost.
        strength: Weight of the network's detail.
    """

    channels: int = fixed(48, most=512)
    blocks: int = fixed(8, most=64)
    effort: float = fixed(1.0, least=1e-5, most=1000)
    batch: int = fixed(4, most=1024)
    learning_rate: float = fixed(0.025, least=1e-6, most=0.1)
    mirror: bool = static(True)
    strength: float = 1.0

    tuning_pace = 0.03

    def working_floats(self, shape: tuple[int, int], scale: int, faces: int) -> int:
        """Return the size of a training batch's features."""
        return self.batch * self.blocks * self.channels * shape[0] * shape[1] // scale**2

    def fit(self, key: PRNGKeyArray, training: Training) -> Arrays:
        """Return the trained weights."""
        return self.fit_sizes(key, [training])

    def fit_sizes(self, key: PRNGKeyArray, sets: Sequence[Training]) -> Arrays:
        """Return weights trained on sets of several sizes in turn, to serve any size."""
        degradation, progress = sets[0].degradation, sets[0].progress
        cells = sum(each.lows[0].size for each in sets) / len(sets)
        faces = sum(len(each.faces) for each in sets)
        steps = round(self.effort * min(_STEPS * min(_CELLS / cells, 1), _STEPS_PER_FACE * faces))
        steps = max(steps, 2)

        start_key, step_key = jax.random.split(key)
        weights, state = _start(self, start_key, degradation)
        data = replicate([_examples(each) for each in sets])
        for done in range(steps):
            pace = min((done + 1) / (_WARM_UP * steps + 10), 1) * (1 - done / steps)
            weights, state = jax.block_until_ready(
                _step(
                    self, degradation, weights, state, data[done % len(data)], step_key, done, pace
                )
            )
            progress("Training the network", done + 1, steps)
        if not all(jnp.isfinite(array).all() for array in weights.values()):
            raise ValueError("the network's training diverged; lower LearnedPrior.learning_rate")
        return jax.tree.map(jnp.asarray, jax.device_get(weights))

    def apply(
        self, arrays: Arrays, degradation: Degradation, low: Low, estimate: High
    ) -> tuple[High, Diagnostics]:
        """Add the network's detail, and report its own account of the error."""
        image, log_error = self._once(arrays, degradation, low, estimate)
        spread = jnp.exp(log_error)
        if self.mirror:
            # The kernel need not be symmetric, so the flipped input is made anew from the result.
            scale = degradation.scale
            flipped = degradation(image[..., ::-1]) + (low - degradation(image))[..., ::-1]
            start = enlarge(flipped, scale) + (estimate - enlarge(low, scale))[..., ::-1]
            other, log_error = self._once(arrays, degradation, flipped, start)
            image = degradation.project((image + other[..., ::-1]) / 2, low)
            spread = (spread + jnp.exp(log_error)[..., ::-1]) / 2
        return image, {"spread": spread}

    def _once(
        self, weights: Arrays, degradation: Degradation, low: Low, estimate: High
    ) -> tuple[High, High]:
        base = degradation.project(estimate, low)
        detail, log_error = network.predict(weights, base, degradation.scale)
        return degradation.project(base + self.strength * detail, low), log_error.clip(-9, 0)

    def _optimiser(self) -> optax.GradientTransformation:
        axes = optax.contrib.MuonDimensionNumbers(reduction_axis=-2, output_axis=-1)
        matrices = optax.chain(
            optax.contrib.scale_by_muon(
                beta=0.9, weight_dimension_numbers=partial(jax.tree.map, lambda _: axes)
            ),
            optax.add_decayed_weights(_WEIGHT_DECAY),
            optax.scale(-self.learning_rate),
        )
        return optax.partition(
            {True: matrices, False: optax.adam(0.4 * self.learning_rate, b2=0.99)},
            lambda weights: {name: name in network.MATRICES for name in weights},
        )


def _examples(training: Training) -> tuple[High, High | None, Low | None]:
    """Return the faces, with their estimates and the inputs' noise unless this is a first stage."""
    bicubic = enlarge(training.lows, training.degradation.scale)
    if jnp.allclose(training.estimates, bicubic, atol=1e-5):
        return training.faces, None, None
    return training.faces, training.estimates, training.lows - training.degradation(training.faces)


@jax.jit
def _start(stage: LearnedPrior, key: PRNGKeyArray, degradation: Degradation) -> tuple[Arrays, Any]:
    weights = network.initial_weights(
        key, scale=degradation.scale, channels=stage.channels, blocks=stage.blocks
    )
    return weights, stage._optimiser().init(weights)


def _loss(
    weights: Arrays, shared: tuple[LearnedPrior, Degradation], batch: tuple[High, Low, High]
) -> Array:
    (stage, degradation), (truth, low, estimate) = shared, batch
    image, log_error = stage._once(weights, degradation, low, estimate)
    error = jax.lax.stop_gradient(jnp.abs(image - truth))
    # The second term is the likelihood of Laplace noise, least where exp(log_error) is its mean.
    surprise = jnp.mean(error * jnp.exp(-log_error) + log_error)
    return 100 * jnp.sqrt((image - truth) ** 2 + _SOFTNESS**2).mean() + surprise


@jax.jit
def _step(
    stage: LearnedPrior,
    degradation: Degradation,
    weights: Arrays,
    state: Any,
    examples: tuple[High, High | None, Low | None],
    key: PRNGKeyArray,
    number: int,
    pace: float,
) -> tuple[Any, Any]:
    row_key, change_key, low_key = jax.random.split(jax.random.fold_in(key, number), 3)
    rows = jax.random.randint(row_key, (stage.batch,), 0, len(examples[0]))
    truth, estimate, noise = jax.tree.map(lambda x: x[rows], examples)
    keys, scale = jax.random.split(change_key, stage.batch), degradation.scale
    if estimate is None:
        truth = jax.vmap(partial(augment, shift=max(scale, 6)))(keys, truth)
        low = degradation.simulate(low_key, truth)
        estimate = enlarge(low, scale)
    else:
        # Fresh noise would be a second look at the face, which the estimate never gets in use.
        pair = jnp.stack([truth, estimate], axis=1)
        pair, noise = jax.vmap(augment_together, (0, None, 0, 0))(keys, degradation, pair, noise)
        truth, estimate = jnp.unstack(pair, axis=1)
        low = degradation(truth) + noise
    gradient = mean_gradient(_loss, weights, (stage, degradation), (truth, low, estimate))
    updates, state = stage._optimiser().update(gradient, state, weights)
    return jax.tree.map(lambda weight, update: weight + pace * update, weights, updates), state
