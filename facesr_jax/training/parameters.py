"""The leaves of a model that `tune` moves, each in units that one learning rate suits."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from facesr_jax.model import Model
from facesr_jax.settings import Address, locate, part_at, setting_kinds, setting_range
from facesr_jax.stages import ExemplarStage, is_float, named_leaves

# A setting is one number that every patch agrees on, so it can move faster than an array's entry.
_SETTING_RATE = 1.5


class Parameter(NamedTuple):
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

    def allowed_update(self, start: Array, update: Array) -> Array:
        """Shorten an update so that the leaf stays in range, and a positive setting positive."""
        least = jnp.maximum(self.least, start / 10) if self.is_setting else self.least
        update = jnp.clip(update, least - start, self.most - start)
        # Their sum may still round to just past a limit.
        is_past = (start + update < least) | (start + update > self.most)
        return jnp.where(is_past, jnp.nextafter(update, 0), update)

    def _unit(self, start: Array) -> Array:
        if self.is_setting:
            return jnp.where(start > 0, start, 1e-2)
        return self.rate * jnp.sqrt(jnp.mean(jnp.asarray(start, float) ** 2) + 1e-6)


def choose_parameters(model: Model, names: Sequence[str] | None) -> list[Parameter]:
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

    parameters = []
    for address in addresses:
        index, (*path, name) = address
        owner: Any = part_at(model.parts[index], path)
        floor = 0 if name.split("/")[0] in getattr(owner, "non_negative", ()) else -math.inf
        if not path and name in groups[index]:
            inside = [x for n, x in arrays[index].items() if f"{n}/".startswith(f"{name}/")]
            rate = getattr(owner, "tuning_rate", 1.0)
            parameters += [Parameter(address, x, False, floor, math.inf, rate) for x in inside]
            continue
        kind, leaf = setting_kinds(owner)[name], part_at(numbered.parts[index], address[1])
        if kind not in ("traced", "array"):
            raise ValueError(f"{name} is a {kind} setting and has no gradient; choose another")
        if kind == "traced":
            least, most = setting_range(owner, name)
            parameters.append(Parameter(address, leaf, True, least, most, _SETTING_RATE))
        else:
            parameters.append(Parameter(address, leaf, False, floor, math.inf, 1.0))
    parameters = list({x.leaf: x for x in parameters if is_float(leaves[x.leaf])}.values())
    if not parameters:
        raise ValueError(
            "this model has nothing to tune; fit another config, or name what to train"
        )
    return parameters


def constraints(model: Model, train: Sequence[str] | None = None) -> optax.GradientTransformation:
    """Return `tune`'s mask and limits for a loop of your own. Put it last in an `optax.chain`.

    It takes updates of a whole model. It zeroes those of every leaf that `train` does not name, as
    for `tune`, and keeps settings positive and in range, and the NMF basis non-negative.
    """
    chosen = choose_parameters(model, train)

    def constrain(updates: Any, current: Any) -> Any:
        if current is None:
            raise ValueError("constraints need the model: call update(gradient, state, model)")
        (wanted, structure), leaves = jax.tree.flatten(updates), jax.tree.leaves(current)
        allowed = {x.leaf: x.allowed_update(leaves[x.leaf], wanted[x.leaf]) for x in chosen}
        made = [allowed.get(n, jnp.zeros_like(x)) for n, x in enumerate(wanted)]
        return jax.tree.unflatten(structure, made)

    return optax.stateless(constrain)


def moved(model: Model, parameters: Sequence[Parameter], offsets: Sequence[Array]) -> Model:
    """Return the model with each parameter moved by its offset."""
    leaves, structure = jax.tree.flatten(model)
    for parameter, offset in zip(parameters, offsets, strict=True):
        start = leaves[parameter.leaf]
        leaves[parameter.leaf] = parameter.value(start, offset).astype(start.dtype)
    return jax.tree.unflatten(structure, leaves)
