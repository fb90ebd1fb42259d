"""Train any named part of a model end to end."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from facesr_jax.checks import as_labels
from facesr_jax.io.files import PathLike
from facesr_jax.kernels import faces_at_once, map_chunks
from facesr_jax.model import Model
from facesr_jax.people import calibrate
from facesr_jax.progress import Progress, silent
from facesr_jax.recognition import Gallery
from facesr_jax.settings import fixed, is_part, pytree
from facesr_jax.stages import Examples, in_precision
from facesr_jax.training.batches import Batch, varied
from facesr_jax.training.parameters import Parameter, choose_parameters, moved
from facesr_jax.training.starts import started, starting_arrays
from facesr_jax.training.streams import Images, Stream
from facesr_jax.training.supervision import Recorder
from facesr_jax.training.trainer import Objective, Trainer, squared_errors
from facesr_jax.training.uncertainty import MOST_FACES, measured

Loss = Callable[[Float[Array, "H W"], Float[Array, "H W"]], Array]

DEFAULT_STEPS = 400

_MOST_VALIDATION_FACES = 64

_log = logging.getLogger(__name__)


def log_squared_error(image: Float[Array, "H W"], truth: Float[Array, "H W"]) -> Array:
    """Return the loss whose mean over faces is, up to sign and scale, their mean PSNR."""
    return jnp.log(jnp.mean((image - truth) ** 2) + 1e-8)


def tune(
    key: PRNGKeyArray,
    model: Model,
    faces: Images,
    *,
    labels: Sequence[Any] | np.ndarray | None = None,
    low: Images | None = None,
    start: Model | None = None,
    train: Sequence[str] | None = None,
    steps: int = DEFAULT_STEPS,
    batch_size: int = 8,
    validation: float = 0.1,
    loss: Loss = log_squared_error,
    optimiser: optax.GradientTransformation | None = None,
    log: PathLike | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Progress = silent,
) -> Model:
    """Return the model that did best on held-out people, which may be the one given.

    Args:
        key: Seeds the split, the batches and the simulated inputs.
        model: Where training starts.
        faces: The truth, as for `fit`. One in the gallery has its person's exemplars hidden.
        labels: Each face's person, so that validation holds out whole people.
        low: Real inputs for the faces. By default faces are augmented and inputs simulated.
        start: A model whose networks take the place of this one's first.
        train: Names of traced settings and arrays, qualified as for `Model.replace`. By default
            every stage's traced settings and all arrays but exemplars.
        steps: Gradient steps.
        batch_size: Faces in each.
        validation: The share of people held out, from those not in `model.learned_from` if any.
        loss: Maps one result and its truth to a number. Both are RGB for a colour model.
        optimiser: By default Adam with a falling rate. It moves the logarithm of a setting, and
            an array in units of its root mean square, so one rate suits them all.
        log: As for `fit`.
        checkpoint: As for `fit`.
        resume: As for `fit`.
        progress: Told of each step.
    """
    if steps < 1 or batch_size < 1 or not 0 < validation < 1:
        raise ValueError("steps and batch size must be at least 1, and validation between 0 and 1")
    model.recogniser.check_stages_may_change()
    model = dataclasses.replace(model) if start is None else _with_networks_of(start, model)
    parameters, gallery = choose_parameters(model, train), model.recogniser.gallery
    stream = Stream(
        faces, low, model.degradation, shape=model.shape, colour=model.colour, progress=progress
    )
    owners = np.concatenate([_owners(gallery, x.as_luma().faces) for _, x in stream.pieces()])
    names = as_labels(labels, len(stream)) or tuple(
        gallery.identities[owner] if owner >= 0 and gallery.people else "" for owner in owners
    )
    split_key, step_key = jax.random.split(key)
    split = _split(split_key, names, owners, model.learned_from, validation)

    recipe = [model, stream.digest, names, key, parameters, steps, batch_size, validation, loss]
    optimiser = optimiser or optax.adam(optax.cosine_decay_schedule(0.05, steps), b2=0.99)
    loss, leaves = loss if is_part(loss) else jax.tree_util.Partial(loss), jax.tree.leaves(model)
    objective = _EndToEnd(model, loss, step_key, owners, tuple(parameters))
    recorder = Recorder(recipe, log, checkpoint, resume=resume)
    offsets = Trainer(objective, optimiser, recorder, keeps_best=True).run(
        step_key,
        [jnp.zeros(jnp.shape(leaves[parameter.leaf])) for parameter in parameters],
        stream.read,
        split,
        steps=steps,
        batch_size=batch_size,
        progress=partial(progress, "Tuning"),
    )
    if not any(offset.any() for offset in offsets):
        _log.warning("No step did better on the held-out people, so the model is unchanged.")
        return calibrate(model)
    learned_from = tuple(dict.fromkeys(model.learned_from + tuple(filter(None, names))))
    tuned = dataclasses.replace(moved(model, parameters, offsets), learned_from=learned_from)
    followed = tuned.following([parameter.address for parameter in parameters])
    # Exemplars that were trained themselves are not made anew for a new operator.
    trained = {x.address[0] - 1 for x in parameters if not x.is_setting}
    arrays = [(tuned if n in trained else followed).arrays[n] for n in range(len(model.stages))]
    tuned, rows = dataclasses.replace(followed, arrays=tuple(arrays)), split[1][:MOST_FACES]
    if tuned.uncertainty is not None:
        examples, hidden = _unseen(stream.read(rows)), owners[rows, None] == gallery.owners
        tuned = dataclasses.replace(tuned, uncertainty=measured(split_key, tuned, examples, hidden))
    return calibrate(tuned)


def _unseen(examples: Examples) -> Examples:
    """A basis or a dictionary that was fitted on these faces never saw their mirror images."""
    return Examples(examples.faces[..., ::-1]) if examples.lows is None else examples


@pytree
class _EndToEnd(Objective):
    """The loss of a whole model's results, for offsets of some of its leaves."""

    model: Model
    face_loss: Loss
    key: PRNGKeyArray
    owners: np.ndarray
    chosen: tuple[Parameter, ...] = fixed(())

    def loss(self, parameters: Any, batch: Batch) -> Array:
        examples, operator = batch.examples, self.model.degradation
        if examples.lows is None:
            examples = varied(self.key, operator, batch, operator.scale // 2, True)
        return self._scores(parameters, examples, batch.rows)[0].mean()

    def score(self, parameters: Any, batch: Batch) -> tuple[Array, Array]:
        examples = _unseen(batch.examples).completed(self.key, self.model.degradation)
        return self._scores(parameters, examples, batch.rows)

    def constrained(self, parameters: Any) -> Any:
        leaves, pairs = jax.tree.leaves(self.model), zip(self.chosen, parameters, strict=True)
        return [x.within_limits(leaves[x.leaf], offset) for x, offset in pairs]

    def _scores(self, offsets: Any, examples: Examples, rows: Array) -> tuple[Array, Array]:
        (truth, low, _), gallery = examples, self.model.recogniser.gallery
        hidden = self.owners[rows, None] == gallery.owners if len(gallery) else None
        model = in_precision(moved(self.model, self.chosen, offsets), truth.dtype)
        run, size = partial(model.run, colour=model.colour), faces_at_once(truth.shape[1:])
        images = map_chunks(lambda x: run(x[0], hidden=x[1]).image, (low, hidden), size)
        images, truth = (jnp.moveaxis(x, 1, -1) if model.colour else x for x in (images, truth))
        return jax.vmap(self.face_loss)(images, truth), squared_errors(images, truth)


def _with_networks_of(start: Model, model: Model) -> Model:
    arrays = tuple(map(started, model.stages, model.arrays, starting_arrays(model.stages, start)))
    learned_from = tuple(dict.fromkeys(model.learned_from + start.learned_from))
    return dataclasses.replace(model, arrays=arrays, learned_from=learned_from)


def _owners(gallery: Gallery, faces: np.ndarray) -> np.ndarray:
    """Return the person of each face that is in the gallery, and -1 for the others."""
    same = np.asarray(gallery.holds(jnp.asarray(faces)))
    return np.where(same, gallery.owners, -1).max(axis=1, initial=-1)


def _split(
    key: PRNGKeyArray,
    names: Sequence[str],
    owners: np.ndarray,
    learned_from: Sequence[str],
    share: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to train on, and those of the people who are held out."""
    people = [
        f"name {name}" if name else f"owner {owner}" if owner >= 0 else f"row {row}"
        for row, (name, owner) in enumerate(zip(names, owners, strict=True))
    ]
    groups = np.unique(people, return_inverse=True)[1]
    if (count := groups.max() + 1) < 2:
        raise ValueError("tuning holds people out, so it needs faces of at least two")
    order = np.asarray(jax.random.permutation(key, count))
    is_new = np.isin(order, groups[~np.isin(names, learned_from)])
    if is_new.any():
        order = order[is_new]
    else:
        _log.warning(
            "The model was fitted on all of these people, so held-out scores run high; "
            "add others to choose the best step fairly."
        )
    held = np.isin(groups, order[: np.clip(round(share * count), 1, count - 1)])
    return np.flatnonzero(~held), np.flatnonzero(held)[:_MOST_VALIDATION_FACES]
