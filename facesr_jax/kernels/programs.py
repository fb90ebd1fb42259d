"""Let a process reuse the programs that earlier ones traced. JAX's own cache starts after that."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jaxtyping import Array

Store = Callable[[str, Callable[[], bytes]], bytes]
"""Returns the bytes that it keeps for a description, after making them if it has none."""

_stores: list[Store | None] = [None]


@contextmanager
def keeping_programs(store: Store | None) -> Iterator[None]:
    """Have `kept` functions use a store. It must tell versions of the code apart."""
    _stores.append(store)
    try:
        yield
    finally:
        _stores.pop()


def stop_keeping_programs() -> None:
    """Give up the current store, because code is in use that it cannot tell apart."""
    _stores[-1] = None


def kept(function: Callable[..., tuple[Array, ...]]) -> Callable[..., tuple[Array, ...]]:
    """Return a function that is not traced if a store has its program for such arguments."""

    @functools.wraps(function)
    def call(*arguments: Any) -> tuple[Array, ...]:
        if (store := _stores[-1]) is None or jax.device_count() > 1:
            return function(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        types = [jax.typeof(x) for x in leaves]

        def exported() -> bytes:
            flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves)))
            shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types)
            return bytes(jax.export.export(flat)(*shapes).serialize())

        about = function.__qualname__, structure, types, jax.default_backend()
        return jax.export.deserialize(bytearray(store(repr(about), exported))).call(*leaves)

    return call
