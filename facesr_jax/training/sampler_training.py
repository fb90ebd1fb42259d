"""Train a sampler on the errors of a network that is trained already."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from facesr_jax.networks import resnet, sampler
from facesr_jax.networks.layers import Weights
from facesr_jax.networks.optimiser import restorer_optimiser
from facesr_jax.ops import grain
from facesr_jax.ops.colour import luma_of_planes
from facesr_jax.settings import pytree
from facesr_jax.stages import LearnedPrior, Training
from facesr_jax.training import realism
from facesr_jax.training.batches import Batch
from facesr_jax.training.stage_training import StageLoss, split
from facesr_jax.training.supervision import Recorder
from facesr_jax.training.trainer import Objective, Trainer, squared_errors

BATCH = 4
_RATE = 0.016
_STEPS, _LEAST_STEPS = 400, 20
_SLIGHT_ERROR = 2 / 255
# The windows of the losses move by up to this, so that the sampler cannot learn where they lie.
_JITTER = 8
# The weights of a tempered draw's error and bands: beside a network's features, and with none.
_WITH_FEATURES, _WITHOUT = (0.015, 0.7), (0.25, 1.6)
# The weights of those features, for a tempered and for a full draw.
_FEATURES = (2.5, 0.8)
# Unless its bands are compared, a full draw hides its spread in a checkerboard.
_FULL_BANDS = 0.8
_ENERGY, _SPREAD, _GRID, _PLAIN = 4.0, 0.8, 10.0, 2.0


@pytree
class SamplerLoss(Objective):
    """How unlike the truth a tempered draw looks, and how badly two full ones foretell it.

    A batch holds examples, and perhaps the pixels where a tempered draw is to add nothing.

    Attributes:
        restorer: Makes the estimates.
        table: The grain.
        uncertainty: As a pipeline's.
        network: Compares textures, if there is one. Otherwise only bands are compared.
    """

    restorer: StageLoss
    table: grain.Table
    uncertainty: Any = (1.0, 0.0)
    network: resnet.ResNet | None = None

    def loss(self, parameters: Weights, batch: Batch) -> Array:
        """Return the mean loss of a batch."""
        truth, estimate, spread, plan = self._planned(parameters, batch)
        error, plain = luma_of_planes(truth - estimate), batch.examples[1]
        plain = jnp.zeros_like(error) if plain is None else plain
        is_plain = sampler.in_cells(plain).mean(axis=-1, keepdims=True)
        of_plan = _PLAIN * optax.sigmoid_binary_cross_entropy(plan.plainness, is_plain).mean()
        # Where to add nothing is learned from that alone.
        plan = plan._replace(plainness=40 * is_plain - 20)
        tempered, first, second = self._draws(parameters, plan, batch.seeds, error.shape[1:])
        size = jnp.sqrt(_mean_square(truth - estimate) + _SLIGHT_ERROR**2)[:, None, None]

        # The energy score suits usual errors, and leaves no room for the few that are large.
        ratio = jnp.sqrt(_mean_square(first - second) / 2 + _SLIGHT_ERROR**2) / size[:, 0, 0]
        of_full = _ENERGY * realism.energy_score(first, second, error, spread)
        of_full += _SPREAD * jnp.mean((ratio - 1) ** 2)

        closeness = (_WITHOUT if self.network is None else _WITH_FEATURES)[0]
        of_tempered = closeness * _mean_square((tempered - (1 - plain) * error) / size).mean()
        wanted = truth + plain[:, None] * (estimate - truth)
        looks = self._unlikeness(estimate, (tempered, (1 - plain) * first), wanted, batch.seeds)
        grid = sum(_grid_power(x / size) for x in (tempered, first))
        return of_plan + of_full + of_tempered + looks + _GRID * grid

    def score(self, parameters: Weights, batch: Batch) -> tuple[Array, Array]:
        """Return the squared error of each tempered draw."""
        truth, estimate, _, plan = self._planned(parameters, batch)
        tempered = self._draws(parameters, plan, batch.seeds, truth.shape[2:])[0]
        return (squared_errors(estimate + tempered[:, None], truth),) * 2

    def _planned(self, weights: Weights, batch: Batch) -> tuple[Array, Array, Array, sampler.Plan]:
        """Return the truths and the estimates as RGB, their spread, and the plan."""
        own = self.restorer
        truth, low, start = own.examples(batch._replace(examples=batch.examples[0]))
        estimate, notes = own.stage.apply(own.arrays, own.degradation, low, start)
        truth, estimate = (x if x.ndim == 4 else jnp.stack([x] * 3, 1) for x in (truth, estimate))
        spread = self.uncertainty[0] * notes["spread"] + self.uncertainty[1]
        return truth, estimate, spread, sampler.planned(weights, luma_of_planes(estimate), spread)

    def _draws(
        self, weights: Weights, plan: sampler.Plan, seeds: Array, shape: tuple[int, ...]
    ) -> list[Array]:
        """Return what a tempered draw adds, and two full ones."""
        offsets = self._random(seeds, 0, (3, 2), grain.SIDE)
        places = jax.vmap(jax.vmap(partial(grain.grain_places, shape)), 1)(offsets)
        return [sampler.invented(weights, plan, self.table, places[n], n > 0) for n in range(3)]

    def _unlikeness(
        self, estimate: Array, details: tuple[Array, Array], truth: Array, seeds: Array
    ) -> Array:
        """Compare the bands, and any network's features, of a tempered and a full draw."""
        jitter = min(_JITTER, min(truth.shape[2:]) // 4)
        shape = [size - jitter for size in truth.shape[2:]]

        @jax.vmap
        def window(planes: Array, corner: Array) -> Array:
            return jax.lax.dynamic_slice(planes, (0 * corner[0], *corner), (len(planes), *shape))

        corners = self._random(seeds, 1, (2,), jitter + 1)
        truth, estimate = window(truth, corners), window(estimate, corners)
        made = [estimate + window(x[:, None], corners) for x in details]
        of_tempered, of_full = (
            realism.band_distortion(luma_of_planes(x), luma_of_planes(truth)) for x in made
        )
        if self.network is None:
            return _WITHOUT[1] * of_tempered + _FULL_BANDS * of_full
        ours = resnet.features(self.network, jnp.concatenate(made))
        theirs = resnet.features(self.network, truth)
        total = _WITH_FEATURES[1] * of_tempered + _FULL_BANDS * of_full
        for number, weight in enumerate(_FEATURES):
            own = [jnp.split(x, 2)[number] for x in ours]
            total += weight * realism.texture_distortion(own, theirs, shape[0])
        return total

    def _random(self, seeds: Array, use: int, shape: tuple[int, ...], end: int) -> Array:
        key = jax.random.split(self.restorer.key)[use]
        return jax.vmap(lambda x: jax.random.randint(jax.random.fold_in(key, x), shape, 0, end))(
            seeds
        )


def sampler_optimiser(steps: int, *, is_warm: bool) -> optax.GradientTransformation:
    """Return the optimiser for a sampler's whole run."""
    return restorer_optimiser(_RATE, steps, is_warm=is_warm)


def fitted_sampler(
    key: PRNGKeyArray,
    stage: LearnedPrior,
    arrays: Weights,
    training: Training,
    start: Weights | None,
) -> Weights:
    """Return a sampler for a stage that `fit` has trained. It is too quick to need a checkpoint."""
    start_key, grain_key, step_key = jax.random.split(key, 3)
    stage = dataclasses.replace(stage, mirror=False)
    restorer = StageLoss(stage, training.degradation, step_key, arrays, training.is_explained)
    loss = SamplerLoss(restorer, grain.grain_table(grain_key))
    steps = max(round(stage.effort * _STEPS), _LEAST_STEPS)
    alone = Recorder((), None, None, resume=False)
    return Trainer(loss, sampler_optimiser(steps, is_warm=start is not None), alone).run(
        step_key,
        start or sampler.initial_weights(start_key, min(stage.channels, sampler.CHANNELS)),
        lambda rows: (training.read(rows), None),
        (split(training.people)[0], np.arange(0)),
        steps=steps,
        batch_size=BATCH,
        progress=partial(training.progress, "Training the sampler"),
    )


def _mean_square(images: Array) -> Array:
    return jnp.mean(images.reshape(len(images), -1) ** 2, axis=1)


def _grid_power(details: Array) -> Array:
    """Return the power of any pattern that repeats with the cells, and of any change in tone."""
    return jnp.mean(sampler.in_cells(details).mean(axis=(1, 2)) ** 2)
