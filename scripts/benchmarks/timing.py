"""Take times, and print them beside a peer's."""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import facesr_jax as fs

KEY = jax.random.key(0)
CPU_BATCH = 86
DEGRADATION = fs.Degradation(4, "mean-bicubic")


def accelerator_batch(config: str) -> int:
    """Return how many faces a card takes at once."""
    return 256 if config in ("huang", "yang") else 1024


class Timing(NamedTuple):
    """A result, the median seconds of a call, and how much longer the first one took."""

    result: Any
    seconds: float
    compiling: float


def in_turn(*functions: Callable[[], Any], repeats: int = 9) -> list[Timing]:
    """Time calls by turns, since a machine's speed drifts. With no repeats, the first counts."""
    times: list[list[float]] = [[] for _ in functions]
    results = [None] * len(functions)
    for _ in range(repeats + 1):
        for number, function in enumerate(functions):
            # A peer's threads spin for a while after it returns.
            time.sleep(0.1 * (len(functions) > 1))
            start = time.perf_counter()
            results[number] = jax.block_until_ready(function())
            times[number].append(time.perf_counter() - start)
    medians = [float(np.median(own[1:] or own)) for own in times]
    return [Timing(x, t, own[0] - t) for x, t, own in zip(results, medians, times, strict=True)]


def timed(function: Callable[[], Any], repeats: int = 9) -> Timing:
    """Time one call."""
    return in_turn(function, repeats=repeats)[0]


def jitted(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """Return a jitted call on inputs that are already on the device."""
    function, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: function(*arguments)


def report(work: str, ours: Timing, peer: str, theirs: float, agrees: bool, detail: str) -> None:
    """Print a row, and stop if the answers differ, since the times would then mean nothing."""
    print(
        f"| {work} | {1e3 * ours.seconds:.1f} ms | {peer} | {1e3 * theirs:.0f} ms | "
        f"{theirs / ours.seconds:.1f}x | {ours.compiling:.1f} s | {detail} |",
        flush=True,
    )
    if not agrees:
        sys.exit("the answers disagree")
