"""Whether the program that is being traced is for a CPU or for an accelerator."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax

# Unlike a plain variable, this is part of the key under which `jit` keeps a trace.
_targets = jax.make_user_context(None)


def targeting(platforms: Sequence[str]) -> AbstractContextManager[Any]:
    """Trace for these platforms, whatever this machine has."""
    return _targets(frozenset(platform == "cpu" for platform in platforms))


def is_for_cpu() -> bool:
    """Return whether the code that is being traced is to run on a CPU."""
    return all(_targets.value or [jax.default_backend() == "cpu"])


def for_each_platform(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, tuned for whichever platform the program is compiled for."""
    # A process with an accelerator can run on its CPU too. One without is spared a second trace.
    if len(_targets.value or {True, is_for_cpu()}) == 1:
        return function(*arguments)

    def traced_for(platform: str) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            with targeting([platform]):
                return function(*arguments)

        return run

    return jax.lax.platform_dependent(*arguments, cpu=traced_for("cpu"), default=traced_for("cuda"))
