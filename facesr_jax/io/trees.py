"""Pytrees as JSON and named arrays, and back.

A JSON object is one of `{"array"}`, `{"dict"}`, `{"tuple"}`, `{"type", "settings"}` and, for a
container that cannot be rebuilt without its class, `{"leaves"}`. All else stands for itself.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from facesr_jax.io.migrations import behaving_as_saved
from facesr_jax.io.types import SHIPPED, Types, is_shipped
from facesr_jax.settings import is_part, setting_values, unknown_name, with_settings
from facesr_jax.stages import named_leaves, thawed

# NumPy's own files cannot hold these, so their bits are stored as integers.
_NARROW_FLOATS = {name: getattr(jnp, name) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")}


class RefusalError(ValueError):
    """A file is sound, but cannot be used here."""


def encode(value: Any, name: str, entries: dict[str, np.ndarray]) -> Any:
    """Return a value as JSON, and add its arrays to `entries` under names from `name` on."""
    if isinstance(value, jax.Array | np.ndarray):
        return _encode_array(value, name, entries)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, jax.tree_util.Partial):
        raise ValueError("a model file cannot hold a function; subclass Embedder under @fs.pytree")
    if is_part(value):
        kind, values = type(value), setting_values(value).items()
        settings = {key: encode(x, f"{name}.{key}", entries) for key, x in values}
        own = {} if is_shipped(kind) else {"own": True}
        return {"type": kind.__name__, "settings": settings} | own
    if type(value) is dict and all(type(key) is str for key in value):
        return {"dict": {n: encode(value[n], f"{name}.{n}", entries) for n in sorted(value)}}
    if type(value) in (list, tuple):
        items = [encode(x, f"{name}.{index}", entries) for index, x in enumerate(value)]
        return items if type(value) is list else {"tuple": items}
    raise ValueError(f"{name} is a {type(value).__name__}, which a model file cannot hold")


def encode_arrays(arrays: Any, name: str, entries: dict[str, np.ndarray]) -> Any:
    """Return `encode` of a stage's arrays, or if they are in other containers, of their leaves."""

    def is_plain(node: Any) -> bool:
        if type(node) is dict:
            return all(type(key) is str and is_plain(x) for key, x in node.items())
        if type(node) in (list, tuple):
            return all(map(is_plain, node))
        return isinstance(node, jax.Array | np.ndarray | None) or type(node) in (bool, int, str)

    if is_plain(thawed(arrays)):
        return encode(thawed(arrays), name, entries)
    return {"leaves": encode(named_leaves(arrays), name, entries)}


def decode(
    node: Any, entries: Mapping[str, np.ndarray], own: Types, skeleton: Callable[[], Any] = dict
) -> Any:
    """Undo `encode` or `encode_arrays`. `skeleton` gives the structure that leaves go into."""

    def inner(node: Any) -> Any:
        return decode(node, entries, own)

    match node:
        case {"array": name}:
            return _decode_array(entries[name], node.get("as"))
        case {"dict": items}:
            return {key: inner(x) for key, x in items.items()}
        case {"tuple": items}:
            return tuple(map(inner, items))
        case {"type": name, "settings": settings}:
            kind = _find(name, own if node.get("own") else SHIPPED)
            settings = {key: inner(x) for key, x in settings.items()}
            return build(behaving_as_saved(kind, settings), settings)
        case {"leaves": items}:
            leaves, structure = inner(items), skeleton()
            names = named_leaves(structure)
            if names.keys() != leaves.keys():
                raise RefusalError(
                    f"its arrays ({', '.join(sorted(leaves.keys() ^ names.keys())[:3])}) are not "
                    "those that the stage's class makes; use the class that it was fitted with"
                )
            return jax.tree.unflatten(jax.tree.structure(structure), [leaves[n] for n in names])
        case list():
            return list(map(inner, node))
        case dict():
            raise ValueError(f"unknown entry {sorted(node)}")
    return node


def build(kind: type, settings: Mapping[str, Any]) -> Any:
    """Return a part with checked settings. Those that are not given keep their defaults."""
    fields = dataclasses.fields(kind)
    try:
        for name in settings.keys() - {field.name for field in fields}:
            raise unknown_name(f"{kind.__name__} setting", name, [field.name for field in fields])
        for field in fields:
            if field.default is field.default_factory and field.name not in settings:
                raise ValueError(f"{kind.__name__} needs the setting {field.name!r}")
        return with_settings(kind(**settings))
    except ValueError as error:
        raise RefusalError(str(error)) from None


def _find(name: str, types: Types) -> type:
    if name not in types:
        raise RefusalError(
            f"it uses the type {name!r}, which is not this package's; pass your own in "
            "`stages=` or `operators=`"
        )
    return types[name]


def _encode_array(value: Any, name: str, entries: dict[str, np.ndarray]) -> dict[str, str]:
    while name in entries:  # A key with a dot in it can spell another's path.
        name += "'"
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        entries[name] = np.asarray(jax.random.key_data(value))
        return {"array": name, "as": str(jax.random.key_impl(value))}
    entries[name] = array = np.asarray(value)
    if array.dtype.name in _NARROW_FLOATS:
        entries[name] = array.view(f"uint{8 * array.itemsize}")
        return {"array": name, "as": array.dtype.name}
    # An unpickled dtype is a copy, which does not count as built in.
    if np.dtype(array.dtype.type).isbuiltin != 1 or array.dtype.kind not in "biufc":
        raise ValueError(f"{name} holds {array.dtype}, which a model file cannot; convert it")
    return {"array": name}


def _decode_array(array: np.ndarray, kind: str | None) -> jax.Array:
    if kind is None or kind in _NARROW_FLOATS:
        return jnp.asarray(array if kind is None else array.view(_NARROW_FLOATS[kind]))
    return jax.random.wrap_key_data(jnp.asarray(array), impl=kind)
