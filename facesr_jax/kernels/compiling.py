"""Compile a function once for each shape and setting, however it is called."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def compiled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Return the function under `jit`, with its whole numbers, words and functions as settings.

    A float is an argument like an array, so that a sweep over one compiles nothing. Inside another
    program it is a constant, which the compiler can fold.
    """

    def joined(layout: Any, arrays: list[Any]) -> T:
        structure, settings = layout
        leaves = [
            x if setting is None else setting for x, setting in zip(arrays, settings, strict=True)
        ]
        arguments, options = structure.unflatten(leaves)
        return function(*arguments, **options)

    joined.__name__ = function.__name__
    run = jax.jit(joined, static_argnums=0, inline=True)

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten((arguments, options))
        is_inside = any(isinstance(x, jax.core.Tracer) for x in leaves)
        if is_inside and any(map(callable, leaves)):
            return function(*arguments, **options)  # A cache would keep the tracers of a closure.
        kinds = (
            (jax.Array, np.ndarray) if is_inside else (jax.Array, np.ndarray, float, np.floating)
        )
        settings = tuple(None if isinstance(x, kinds) else x for x in leaves)
        return run((structure, settings), [x if isinstance(x, kinds) else None for x in leaves])

    return call
