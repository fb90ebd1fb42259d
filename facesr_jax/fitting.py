"""Fit a model from a config, or from a list of stages."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from facesr_jax.checks import as_faces, as_labels
from facesr_jax.io.configs import Config, load_config
from facesr_jax.io.files import PathLike
from facesr_jax.model import Model, check_memory
from facesr_jax.ops.degradation import Degradation
from facesr_jax.recognition import calibrate, check_rate
from facesr_jax.stages.base import ExemplarStage, Progress, Stage, no_progress
from facesr_jax.training import fit_stages, prepare

DEFAULT_CONFIG = "best"


def fit(
    key: PRNGKeyArray,
    stages: Sequence[Stage] | Config | PathLike,
    faces: Float[ArrayLike, "faces H W"],
    *,
    degradation: Degradation | None = None,
    labels: Sequence[Any] | np.ndarray | None = None,
    false_accepts: float = 0.05,
    progress: Progress = no_progress,
) -> Model:
    """Fit stages in turn to aligned grey faces in [0, 1].

    Args:
        key: Seeds everything random.
        stages: A list of stages, a config, a config's name or a TOML file.
        faces: Cropped centrally, with a logged message, if the scale does not divide their size.
        degradation: How inputs come about. By default the config's; `unknown` at 4x for a list.
        labels: Each face's person. They enable `recognize`, and keep later stages from training
            on estimates made from the same person's other photographs.
        false_accepts: The share of strangers that `recognize` may name.
        progress: Told how long work is going.
    """
    if isinstance(stages, str | os.PathLike):
        config = load_config(stages)
    elif isinstance(stages, Config):
        config = stages
    elif isinstance(stages, list | tuple) and all(isinstance(stage, Stage) for stage in stages):
        config = Config(Degradation(kind="unknown"), tuple(stages))
    else:
        raise ValueError("stages must be a config's name or a list such as [PatchMRF()]")
    config = Config(degradation or config.degradation, config.stages).replace()
    rate = check_rate(false_accepts)

    images = as_faces(faces, config.degradation.scale)
    shape = images.shape[1], images.shape[2]
    check_memory(*config, shape, len(images))
    names = as_labels(labels, len(images))
    identities = tuple(dict.fromkeys(names))
    people = tuple(map(identities.index, names))

    input_key, stages_key = jax.random.split(key)
    groups = np.array(people) if people else np.arange(len(images))
    training = prepare(input_key, images, groups, config.degradation, progress)
    arrays = tuple(fit_stages(stages_key, config.stages, training))

    holds_faces = [isinstance(stage, ExemplarStage) for stage in config.stages]
    learned = any(owned and not holds for owned, holds in zip(arrays, holds_faces, strict=True))
    model = Model(
        *config,
        arrays,
        gallery=images if any(holds_faces) else images[:0],
        mean_face=images.mean(axis=0),
        thresholds=jnp.full(2, jnp.inf, images.dtype),
        shape=shape,
        identities=identities,
        people=people if any(holds_faces) else (),
        learned_from=identities if learned else (),
        false_accepts=rate,
    )
    return calibrate(model)
