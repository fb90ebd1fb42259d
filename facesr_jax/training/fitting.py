"""Fit a model from a config, or from a list of stages."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from facesr_jax.checks import as_labels, check_operator
from facesr_jax.io.configs import Config, load_config
from facesr_jax.io.files import PathLike
from facesr_jax.io.identity import identity_network
from facesr_jax.io.models import builtin_model
from facesr_jax.io.types import STEPS
from facesr_jax.model import Model
from facesr_jax.ops.operators import Degradation, Operator
from facesr_jax.people import calibrate
from facesr_jax.pipeline import check_memory
from facesr_jax.progress import Progress, silent
from facesr_jax.recognition import Embedding, Gallery, Matcher, PatchGallery, check_rate
from facesr_jax.settings import with_settings
from facesr_jax.stages import Arrays, Examples, ExemplarStage, LearnedPrior, Stage, Training
from facesr_jax.stages.held_out import fitted_arrays, held_out_estimates
from facesr_jax.training.sampler_training import fitted_sampler
from facesr_jax.training.stage_training import train_stage
from facesr_jax.training.starts import starting_arrays
from facesr_jax.training.streams import Images, Stream
from facesr_jax.training.supervision import Peers, Recorder
from facesr_jax.training.uncertainty import measured_at_fit

DEFAULT_CONFIG = "best"

_log = logging.getLogger(__name__)


def fit(
    key: PRNGKeyArray,
    stages: Sequence[Stage | Matcher] | Config | PathLike,
    faces: Images,
    *,
    low: Images | None = None,
    start: Model | None = None,
    degradation: Operator | None = None,
    labels: Sequence[Any] | np.ndarray | None = None,
    files: Sequence[str] = (),
    false_accepts: float = 0.05,
    uncertainty: bool = True,
    log: PathLike | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    peers: Peers | None = None,
    progress: Progress = silent,
) -> Model:
    """Fit stages in turn to aligned faces in [0, 1].

    Args:
        key: Seeds everything random.
        stages: A list of stages and matchers, a config, a config's name or a TOML file.
        faces: Grey or RGB, as an array or as any sequence with `len` and indexing. They are cropped
            centrally, with a logged message, if the scale does not divide their size.
        low: Each face's real input, in the same form. By default inputs are simulated.
        start: A model whose networks these stages begin from.
        degradation: How inputs come about. By default the config's; `unknown` at 4x for a list.
        labels: Each face's person. They enable `recognize`, and keep later stages from training
            on estimates made from the same person's other photographs.
        files: Each face's name in messages. A gallery keeps them.
        false_accepts: The share of strangers that `recognize` may name.
        uncertainty: Whether to measure how large the model's errors are, so that `explain`'s map
            has their size. It takes a few seconds, and may fit a stage once more.
        log: A file that gains JSON lines with `step`, `loss` and held-out `psnr`.
        checkpoint: A file that keeps the training's state, as it goes and on SIGTERM.
        resume: Whether to carry on from `checkpoint`, if that exists.
        peers: Other hosts that make the same call, and share each gradient step.
        progress: Told how long work is going.
    """
    config = _checked_config(stages, degradation)
    degradation, rate = config.degradation, check_rate(false_accepts)
    steps = [step for step in config.stages if isinstance(step, Stage)]
    matchers = [_with_network(step) for step in config.stages if isinstance(step, Matcher)]
    starting_arrays(steps, start)  # A wrong one is refused before any face is read.
    learns_colour = any(x.takes_colour and type(x).fit is not Stage.fit for x in steps)
    colour = None if learns_colour else False
    stream = Stream(faces, low, degradation, colour=colour, progress=progress)
    check_memory(config.stages, degradation.scale, stream.shape, len(stream))
    names = as_labels(labels, len(stream))
    if not (is_explained := stream.is_explained()):
        _log.warning("The operator does not explain these pairs, so nothing is projected onto it.")
        made = [
            x.for_unexplained_pairs() if hasattr(x, "for_unexplained_pairs") else x for x in steps
        ]
        steps = [stage for stage in made if stage is not None]
    starts = starting_arrays(steps, start)

    people = np.unique(names if len(set(names)) > 1 else range(len(stream)), return_inverse=True)[1]
    recipe = [config, stream.digest, names, key, start]
    recorder = Recorder(recipe, log, checkpoint, resume=resume, peers=peers)
    input_key, stages_key = jax.random.split(key)
    training = Training(
        stream.read,
        people,
        degradation,
        input_key,
        stream.shape,
        stream.colour,
        is_explained,
        progress=progress,
        trainer=partial(train_stage, recorder),
    )
    keeps_faces = bool(matchers) or any(isinstance(stage, ExemplarStage) for stage in steps)
    kept = stream.luma() if keeps_faces else Examples(jnp.zeros((0, *stream.shape)))
    gallery = Gallery.of(kept.faces, names, files, None if is_explained else kept.lows)
    arrays, sampler = _fit_stages(stages_key, steps, starts, training, start)

    has_learned = any(
        jax.tree.leaves(owned) and not isinstance(stage, ExemplarStage)
        for stage, owned in zip(steps, arrays, strict=True)
    )
    learned_from = (*(start.learned_from if start else ()), *gallery.identities * has_learned)
    model = Model(
        degradation,
        tuple(steps),
        arrays,
        stream.shape,
        stream.colour,
        sampler=sampler,
        recogniser=PatchGallery.of(gallery, matchers, degradation, rate),
        mean_face=stream.mean_face,
        learned_from=tuple(dict.fromkeys(learned_from)),
    )
    sizes = measured_at_fit(stages_key, model, training) if uncertainty else None
    return calibrate(dataclasses.replace(model, uncertainty=sizes))


def _checked_config(stages: Any, degradation: Operator | None) -> Config:
    if isinstance(stages, str | os.PathLike):
        config = load_config(stages)
    elif isinstance(stages, Config):
        config = stages
    elif isinstance(stages, list | tuple) and all(isinstance(stage, STEPS) for stage in stages):
        config = Config(Degradation(kind="unknown"), tuple(stages))
    else:
        raise ValueError("stages must be a config's name or a list such as [PatchMRF()]")
    operator = config.degradation if degradation is None else check_operator(degradation)
    return Config(operator, config.stages).replace()


def _with_network(matcher: Matcher) -> Matcher:
    needs_one = isinstance(matcher, Embedding) and matcher.network is None
    return with_settings(matcher, network=identity_network()) if needs_one else matcher


def _fit_stages(
    key: PRNGKeyArray,
    stages: Sequence[Stage],
    starts: Sequence[Arrays],
    training: Training,
    begun: Model | None,
) -> tuple[tuple[Arrays, ...], Arrays]:
    """Fit each stage on estimates that the earlier ones made without that face's person.

    The sampler, which is returned too, learns the errors of the last network that wants one.
    """
    fitted, train_sampler = [], None
    for index, (stage, start) in enumerate(zip(stages, starts, strict=True)):
        stage_key = jax.random.fold_in(key, index)
        training = dataclasses.replace(training, start=start)
        fitted.append(fitted_arrays(stage_key, stage, training))
        if isinstance(stage, LearnedPrior) and stage.samples:
            first = None if start is None else (begun or builtin_model()).sampler
            train_sampler = partial(fitted_sampler, stage_key, stage, fitted[-1], training, first)
        if any(later.learns_from_estimates for later in stages[index + 1 :]):
            estimates = held_out_estimates(stage_key, stage, fitted[-1], training)
            training = training.with_estimates(estimates)
    return tuple(fitted), train_sampler and train_sampler()
