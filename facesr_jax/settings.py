"""Frozen dataclasses that JAX can trace, and the three kinds of setting that they hold.

A *fixed* setting shapes the fitted arrays, a *static* one shapes the compiled program, and any
other field is *traced*: a leaf that changes without recompiling and has a gradient. A traced
field that is not declared as a number holds an *array*, or a *part* with settings of its own.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, dataclass_transform, get_args, get_origin

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

Address = tuple[int, tuple[str, ...]]
"""A part's position in a list, and the names that lead from it to a setting."""


def fixed[T](default: T, *, least: float = 1, most: float = math.inf) -> T:
    """Declare a setting whose change needs a new fit."""
    about = {"static": True, "kind": "fixed", "range": (least, most)}
    return dataclasses.field(default=default, metadata=about)


def static[T](default: T, *, least: float = 1, most: float = math.inf) -> T:
    """Declare a setting whose change recompiles."""
    about = {"static": True, "kind": "static", "range": (least, most)}
    return dataclasses.field(default=default, metadata=about)


def traced(default: float, *, least: float = 0, most: float = math.inf) -> float:
    """Declare a traced setting with a range. A plain `float` field is one that is at least 0."""
    return dataclasses.field(default=default, metadata={"range": (least, most)})


def floats() -> Any:
    """Declare an array with no default, which is held as floats whatever it is given as."""
    return dataclasses.field(metadata={"floats": True})


@dataclass_transform(frozen_default=True)
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose traced fields are its pytree leaves."""
    made: Any = dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(made)
    statics = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in statics]

    def flatten(node: Any) -> tuple[list[Any], Any]:
        # `register_dataclass` compares fields alone, so jit would mix up classes that share them.
        structure = (made, *(getattr(node, name) for name in statics))
        return [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves], structure

    def unflatten(structure: Any, children: Iterable[Any]) -> Any:
        values = dict(zip(statics + leaves, (*structure[1:], *children), strict=True))
        derived = {field.name: values.pop(field.name) for field in fields if not field.init}
        vars(node := made(**values)).update(derived)
        return node

    jax.tree_util.register_pytree_with_keys(made, flatten, unflatten)
    made._declared_as_pytree = made
    return made


def is_part(value: Any) -> bool:
    """Return whether a value's own class was declared under `@pytree`."""
    return getattr(value, "_declared_as_pytree", None) is type(value)


def setting_kinds(settings: Any) -> dict[str, str]:
    """Map each setting's name to "fixed", "static", "traced", "array" or "part"."""
    if not is_part(settings):
        raise ValueError(f"{type(settings).__name__} is no pytree; put @fs.pytree above its class")

    def kind(field: dataclasses.Field[Any]) -> str:
        if "kind" in field.metadata:
            return field.metadata["kind"]
        if field.type in (float, "float") or isinstance(field.default, int | float):
            return "traced"
        return "part" if hasattr(getattr(settings, field.name), "_declared_as_pytree") else "array"

    return {field.name: kind(field) for field in dataclasses.fields(settings)}


def inner_parts(part: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield a part and every part inside it, each with the names that lead to it."""
    yield path, part
    for name, kind in setting_kinds(part).items():
        if kind == "part":
            yield from inner_parts(getattr(part, name), (*path, name))


def part_at(part: Any, path: Sequence[str]) -> Any:
    """Return what some names lead to."""
    return functools.reduce(getattr, path, part)


def setting_range(settings: Any, name: str) -> tuple[float, float]:
    """Return the least and the greatest value that a numeric setting takes."""
    field = settings.__dataclass_fields__[name]
    least, most = field.metadata.get("range", (0, math.inf))
    return least, most


def setting_values(settings: Any) -> dict[str, Any]:
    """Return the settings, with each traced number as a plain one, as files hold it."""
    values = {name: getattr(settings, name) for name in setting_kinds(settings)}
    # `str` gives the shortest digits that read back as the same float32: 0.05, not 0.0500000007.
    return values | {
        name: float(str(np.asarray(values[name])))
        for name, kind in setting_kinds(settings).items()
        if kind == "traced"
    }


def with_settings[T](settings: T, /, **changes: Any) -> T:
    """Return `settings` with `changes` made, every value checked, and traced ones as arrays.

    This stands in for `__post_init__`, which JAX would run again on tracers and gradients.
    """
    owner: Any = settings
    kinds = setting_kinds(owner)
    for name in changes.keys() - kinds.keys():
        raise unknown_name(f"{type(owner).__name__} setting", name, kinds)
    owner = dataclasses.replace(owner, **changes)
    checked = dataclasses.replace(owner, **{name: _checked(owner, name) for name in kinds})
    if hasattr(checked, "check"):
        checked.check()
    return checked


def locate(parts: Sequence[Any], name: str, extra: Sequence[Iterable[str]] = ()) -> list[Address]:
    """Return which settings of some parts a name means. `extra` adds names to each part's own."""
    qualifier, _, bare = name.rpartition(".")
    offered = [
        (index, path, type(owner).__name__, setting)
        for index, part in enumerate(parts)
        for path, owner in inner_parts(part)
        for setting in [*setting_kinds(owner), *(extra[index] if extra and not path else ())]
    ]
    found = [x for x in offered if x[3] == bare and qualifier in ("", x[2], str(x[0]))]
    if not found:
        raise unknown_name("setting", name, sorted({x[3] for x in offered}))
    if len(found) > 1 and not qualifier:
        positions, _, kinds, _ = zip(*found, strict=True)
        prefixes = kinds if len(set(kinds)) == len(kinds) else positions
        choices = " or ".join(f"{prefix}.{bare}" for prefix in prefixes)
        raise ValueError(f"several stages have the setting {bare!r}; write {choices}")
    return [(index, (*path, bare)) for index, path, _, _ in found]


def apply_settings(parts: Sequence[Any], changes: Mapping[str, Any]) -> list[Any]:
    """Return the parts with named settings changed, and all of them checked."""

    def changed(part: Any, path: tuple[str, ...], value: Any) -> Any:
        inner = changed(getattr(part, path[0]), path[1:], value) if path[1:] else value
        return dataclasses.replace(part, **{path[0]: inner})

    made = list(parts)
    for name, value in changes.items():
        for index, path in locate(parts, name):
            made[index] = changed(made[index], path, value)
    return [with_settings(part) for part in made]


def unknown_name(what: str, name: object, known: Iterable[str]) -> ValueError:
    """Return the error for a name that is none of `known`."""
    return ValueError(f"unknown {what} {name!r}; choose from {', '.join(known) or 'none'}")


def _checked(owner: Any, name: str) -> Any:
    label, value = f"{type(owner).__name__}.{name}", getattr(owner, name)
    field = owner.__dataclass_fields__[name]
    # Postponed annotations are text.
    declared = next((t for t in (bool, int, float) if field.type == t.__name__), field.type)
    kind = setting_kinds(owner)[name]
    if kind == "part":
        return with_settings(value)
    if kind == "array" and callable(value):
        return value if isinstance(value, Partial) else Partial(value)
    if kind == "array":
        return None if value is None else _checked_array(label, value, "floats" in field.metadata)
    is_traced = kind == "traced"
    if is_traced and isinstance(value, jax.core.Tracer) and value.ndim:
        raise ValueError(f"{label} must be one number, not an array of {value.shape}")
    if get_origin(declared) is Literal:
        if value not in get_args(declared):
            raise unknown_name(label, value, get_args(declared))
    elif declared is bool:
        if not isinstance(value, bool):
            raise ValueError(f"{label} must be true or false, not {value!r}")
    elif (is_traced or declared in (int, float)) and not isinstance(value, jax.core.Tracer):
        kinds, noun = ("iu", "a whole number") if declared is int else ("iuf", "a number")
        number = np.asarray(None if isinstance(value, list) else value)
        least, most = setting_range(owner, name)
        valid = number.ndim == 0 and number.dtype.kind in kinds and np.isfinite(number)
        if not (valid and least <= number <= most):
            span = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            shown = value if valid else repr(value)
            raise ValueError(f"{label} must be {noun} {span}, not {shown}")
        value = number.item()
    # An explicit dtype drops the weak type, which would otherwise retrace.
    return jnp.asarray(value, jnp.result_type(float)) if is_traced else value


def _checked_array(label: str, value: Any, as_floats: bool) -> jax.Array:
    try:
        array = jnp.asarray(value, jnp.result_type(float) if as_floats else None)
    except (TypeError, ValueError):
        raise ValueError(f"{label} must be an array of numbers, not {value!r:.60}") from None
    if not isinstance(array, jax.core.Tracer) and not np.isfinite(np.asarray(array)).all():
        raise ValueError(f"{label} must hold finite numbers")
    return array
