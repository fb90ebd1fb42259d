"""Frozen dataclasses that JAX can trace, and the three kinds of setting that they hold.

A *fixed* setting shapes the fitted arrays, a *static* one shapes the compiled program, and any
other field is *traced*: a leaf that changes without recompiling and has a gradient.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Literal, TypeVar, dataclass_transform, get_args, get_origin

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")


def fixed(default: T, *, least: float = 1, most: float = math.inf) -> T:
    """Declare a setting whose change needs a new fit."""
    about = {"static": True, "kind": "fixed", "range": (least, most)}
    return dataclasses.field(default=default, metadata=about)


def static(default: T, *, least: float = 1, most: float = math.inf) -> T:
    """Declare a setting whose change recompiles."""
    about = {"static": True, "kind": "static", "range": (least, most)}
    return dataclasses.field(default=default, metadata=about)


def traced(default: float, *, least: float = 0, most: float = math.inf) -> float:
    """Declare a traced setting with a range. A plain `float` field is one that is at least 0."""
    return dataclasses.field(default=default, metadata={"range": (least, most)})


@dataclass_transform(frozen_default=True)
def pytree(cls: type[T]) -> type[T]:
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
        return made(**dict(zip(statics + leaves, (*structure[1:], *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(made, flatten, unflatten)
    return made


def setting_kinds(settings: Any) -> dict[str, str]:
    """Map each setting's name to "fixed", "static" or "traced"."""
    fields = dataclasses.fields(settings)
    return {field.name: field.metadata.get("kind", "traced") for field in fields}


def setting_range(settings: Any, name: str) -> tuple[float, float]:
    """Return the least and the greatest value that a numeric setting takes."""
    field = settings.__dataclass_fields__[name]
    least, most = field.metadata.get("range", (0, math.inf))
    return least, most


def setting_values(settings: Any) -> dict[str, Any]:
    """Return the settings as plain Python values, as configs and model files hold them."""
    values = {name: getattr(settings, name) for name in setting_kinds(settings)}
    # `str` gives the shortest digits that read back as the same float32: 0.05, not 0.0500000007.
    return {
        name: float(str(np.asarray(value))) if isinstance(value, jax.Array) else value
        for name, value in values.items()
    }


def with_settings(settings: T, /, **changes: Any) -> T:
    """Return `settings` with `changes` made, every value checked, and traced ones as arrays.

    This stands in for `__post_init__`, which JAX would run again on tracers and gradients.
    """
    owner: Any = settings
    kinds = setting_kinds(owner)
    for name in changes.keys() - kinds.keys():
        raise unknown_name(f"{type(owner).__name__} setting", name, kinds)
    values = {name: changes.get(name, getattr(owner, name)) for name in kinds}
    checked = dataclasses.replace(
        owner, **{name: _checked(owner, name, value) for name, value in values.items()}
    )
    if hasattr(checked, "check"):
        checked.check()
    return checked


def unknown_name(what: str, name: object, known: Iterable[str]) -> ValueError:
    """Return the error for a name that is none of `known`."""
    return ValueError(f"unknown {what} {name!r}; choose from {', '.join(known) or 'none'}")


def _checked(owner: Any, name: str, value: Any) -> Any:
    label = f"{type(owner).__name__}.{name}"
    declared = owner.__dataclass_fields__[name].type
    is_traced = setting_kinds(owner)[name] == "traced"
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
