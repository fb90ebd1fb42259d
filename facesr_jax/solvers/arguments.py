"""A solver's arguments: one type of float, and no setting that is known to be impossible."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def as_floats(*arrays: Any) -> list[jax.Array]:
    """Return arrays in the finest of their types, and at least float32: less would not converge."""
    dtype = jnp.result_type(jnp.result_type(*arrays, float), jnp.float32)
    return [jnp.asarray(x, dtype) for x in arrays]


def check_setting(name: str, value: Any, allowed: str, is_allowed: Callable[[Any], Any]) -> None:
    """Refuse a value that is not allowed. A traced one is left for the solver to report."""
    if not isinstance(value, jax.core.Tracer) and not np.all(is_allowed(np.asarray(value))):
        raise ValueError(f"{name} must be {allowed}, not {value}")
