"""Find the arrays that each stage is to begin from, in another model."""

from collections.abc import Sequence

import jax

from facesr_jax.io.models import builtin_model
from facesr_jax.model import Model
from facesr_jax.stages import LearnedPrior, Stage
from facesr_jax.stages.arrays import Arrays


def starting_arrays(stages: Sequence[Stage], start: Model | None) -> list[Arrays | None]:
    """Give each stage the arrays of the next stage of its type in `start`, or None.

    With no `start`, a `pretrained` network gets the built-in model's.
    """
    if start is None:
        return list(map(_head_start, stages))
    if not isinstance(start, Model):
        raise ValueError(f"start must be a model, as facesr_jax.load returns, not {start!r}")
    offered = [
        (type(stage), arrays)
        for stage, arrays in zip(start.stages, start.arrays, strict=True)
        if stage.takes_start and jax.tree.leaves(arrays)
    ]
    found = []
    for stage in stages:
        kinds = [kind for kind, _ in offered]
        found.append(offered.pop(kinds.index(type(stage)))[1] if type(stage) in kinds else None)
    if all(arrays is None for arrays in found):
        raise ValueError(
            "the model to start from shares no network with this one; name one that does"
        )
    return found


def _head_start(stage: Stage) -> Arrays | None:
    if not (isinstance(stage, LearnedPrior) and stage.pretrained):
        return None
    (known,), (weights,) = builtin_model().stages, builtin_model().arrays
    return weights if isinstance(known, LearnedPrior) and known.sizes == stage.sizes else None
