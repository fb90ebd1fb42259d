"""Refuse a solver's impossible settings, where they are known before it runs."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def check_setting(name: str, value: Any, allowed: str, is_allowed: Callable[[Any], Any]) -> None:
    """Refuse a value that is not allowed. A traced one is left for the solver to report."""
    if not isinstance(value, jax.core.Tracer) and not np.all(is_allowed(np.asarray(value))):
        raise ValueError(f"{name} must be {allowed}, not {value}")
