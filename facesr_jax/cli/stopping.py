"""End a command cleanly on SIGTERM, and a distributed one promptly too."""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from facesr_jax.cli.console import say

STOPPED = 128 + signal.SIGTERM
_SECONDS_OF_GRACE, _SECONDS_TO_RETRY = 5, 0.05


class _Terminated(SystemExit):
    """The end of a command by SIGTERM."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that hidden files are removed on the way out."""

    def stop(*_: object) -> None:
        raise _Terminated(STOPPED)

    def unraisable(event: "sys.UnraisableHookArgs") -> None:
        # Python drops what is raised in a finaliser, or in JAX's callback for garbage collection.
        if isinstance(event.exc_value, _Terminated):
            threading.Timer(_SECONDS_TO_RETRY, _stop_again).start()
        else:
            earlier_hook(event)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier_hook, sys.unraisablehook = sys.unraisablehook, unraisable
    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except _Terminated:
        say("Stopped. What was finished is kept.")
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)
        sys.unraisablehook = earlier_hook


def _stop_again() -> None:
    if sys.platform == "win32":  # There a signal would end the process with no cleaning up.
        _thread.interrupt_main(signal.SIGTERM)
    else:
        os.kill(os.getpid(), signal.SIGTERM)  # Unlike the other, this wakes a call that waits.


def stop_promptly(host: int) -> None:
    """End a distributed command from another thread, even if its main one is deep in a step."""
    _thread.interrupt_main(signal.SIGTERM)
    time.sleep(_SECONDS_OF_GRACE + (host == 0))  # The others would abort if process 0 went first.
    say("Stopped in the middle of a step; repeat the command with --resume.")
    os._exit(STOPPED)
