"""The leaves of a model that `tune` moves, each in units that one learning rate suits."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from facesr_jax.model import Model
from facesr_jax.settings import Address, locate, part_at, setting_kinds, setting_range
from facesr_jax.stages import ExemplarStage
from facesr_jax.stages.arrays import is_float, named_leaves

# A setting is one number that every patch agrees on, so it can move faster than an array's entry.
_SETTING_RATE = 1.5


class Knob(NamedTuple):
    """One leaf. A setting moves by its logarithm, and an array in units of its root mean square."""

    address: Address
    leaf: int
    is_setting: bool
    least: float
    most: float
    rate: float

    def value(self, start: Array, offset: Array) -> Array:
        """Return the leaf, moved by an offset."""
        unit = self._unit(start)
        moved = unit * jnp.exp(self.rate * offset) if self.is_setting else start + unit * offset
        # Clipping the gradient too would halve it for an entry that sits at its limit.
        still = jax.lax.stop_gradient(moved)
        return jnp.clip(still, self.least, self.most) + (moved - still)

    def within_limits(self, start: Array, offset: Array) -> Array:
        """Pull an offset back to where the leaf reaches its limits."""
        unit = self._unit(start)
        if self.is_setting:
            return jnp.clip(offset, *jnp.log(jnp.array([self.least, self.most]) / unit) / self.rate)
        return jnp.clip(offset, (self.least - start) / unit, (self.most - start) / unit)

    def _unit(self, start: Array) -> Array:
        if self.is_setting:
            return jnp.where(start > 0, start, 1e-2)
        return self.rate * jnp.sqrt(jnp.mean(jnp.asarray(start, float) ** 2) + 1e-6)


def choose_knobs(model: Model, names: Sequence[str] | None) -> list[Knob]:
    """Return the named leaves, or every stage's traced settings and all arrays but exemplars."""
    leaves, structure = jax.tree.flatten(model)
    numbered = jax.tree.unflatten(structure, range(len(leaves)))
    arrays: list[dict[str, int]] = [{}, *map(named_leaves, numbered.arrays)]
    arrays += [{}] * len(model.recogniser.matchers)
    groups = [dict.fromkeys(name.split("/")[0] for name in owned) | owned for owned in arrays]
    addresses: list[Address] = []
    if names is None:
        for index, stage in enumerate(model.stages, 1):
            kinds = setting_kinds(stage)
            chosen = [n for n in kinds if kinds[n] == "traced" and getattr(stage, n) > 0]
            chosen += [] if isinstance(stage, ExemplarStage) else arrays[index]
            addresses += [(index, (name,)) for name in chosen]
    else:
        for name in [names] if isinstance(names, str) else names:
            addresses += locate(model.parts, name, groups)

    knobs = []
    for address in addresses:
        index, (*path, name) = address
        owner: Any = part_at(model.parts[index], path)
        floor = 0 if name.split("/")[0] in getattr(owner, "non_negative", ()) else -math.inf
        if not path and name in groups[index]:
            inside = [x for n, x in arrays[index].items() if f"{n}/".startswith(f"{name}/")]
            knobs += [Knob(address, x, False, floor, math.inf, owner.tuning_rate) for x in inside]
            continue
        kind, leaf = setting_kinds(owner)[name], part_at(numbered.parts[index], address[1])
        if kind not in ("traced", "array"):
            raise ValueError(f"{name} is a {kind} setting and has no gradient; choose another")
        if kind == "traced":
            knobs.append(Knob(address, leaf, True, *setting_range(owner, name), _SETTING_RATE))
        else:
            knobs.append(Knob(address, leaf, False, floor, math.inf, 1.0))
    if not (knobs := list({k.leaf: k for k in knobs if is_float(leaves[k.leaf])}.values())):
        raise ValueError(
            "this model has nothing to tune; fit another config, or name what to train"
        )
    return knobs


def moved(model: Model, knobs: Sequence[Knob], offsets: Sequence[Array]) -> Model:
    """Return the model with each knob turned by its offset."""
    leaves, structure = jax.tree.flatten(model)
    for knob, offset in zip(knobs, offsets, strict=True):
        leaves[knob.leaf] = knob.value(leaves[knob.leaf], offset).astype(leaves[knob.leaf].dtype)
    return jax.tree.unflatten(structure, leaves)
