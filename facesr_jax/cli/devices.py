"""Tell the user what the work runs on."""

import os
from collections import Counter

import jax

from facesr_jax.cli.console import say

_DRIVERS = {"/dev/nvidia0": "cuda", "/dev/accel0": "tpu"}


def device_counts() -> dict[str, int]:
    """Return how many devices of each kind JAX sees."""
    return dict(Counter(device.device_kind for device in jax.local_devices()))


def say_if_an_accelerator_is_idle() -> None:
    """Say so if the work is on the CPU beside an accelerator, unless the user asked for that."""
    if jax.local_devices()[0].platform != "cpu" or os.environ.get("JAX_PLATFORMS") == "cpu":
        return
    for extra in (extra for path, extra in _DRIVERS.items() if os.path.exists(path)):
        say(
            f'This runs on the CPU, though the machine has an accelerator: pip install ".[{extra}]"'
        )
