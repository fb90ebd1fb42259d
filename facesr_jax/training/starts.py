"""Find the arrays that each stage is to begin from, in another model."""

from collections.abc import Sequence

import jax

from facesr_jax.io.models import builtin_model
from facesr_jax.model import Model
from facesr_jax.stages import Arrays, LearnedPrior, Stage, named_leaves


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
        if getattr(stage, "takes_start", True) and jax.tree.leaves(arrays)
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


def started(stage: Stage, fresh: Arrays, start: Arrays | None) -> Arrays:
    """Return any arrays of another model in place of fresh ones, if they have the same shapes."""
    if start is None:
        return fresh
    ours, theirs = ({n: x.shape for n, x in named_leaves(a).items()} for a in (fresh, start))
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            raise ValueError(
                f"{type(stage).__name__}'s {name} has the shape {ours.get(name)}, but "
                f"{theirs.get(name)} in the model to start from; give both the same sizes, "
                "which facesr info lists"
            )
    return jax.tree.unflatten(jax.tree.structure(fresh), jax.tree.leaves(start))


def _head_start(stage: Stage) -> Arrays | None:
    if not (isinstance(stage, LearnedPrior) and stage.pretrained):
        return None
    (known,), (weights,) = builtin_model().stages, builtin_model().arrays
    return weights if isinstance(known, LearnedPrior) and known.sizes == stage.sizes else None
