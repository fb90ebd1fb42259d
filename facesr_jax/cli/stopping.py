"""End a command cleanly on SIGTERM, and a distributed one promptly too."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from facesr_jax.cli.console import say

STOPPED = 128 + signal.SIGTERM
_SECONDS_OF_GRACE, _SECONDS_TO_RETRY = 5, 0.05

_reason: list[str] = []


class _Terminated(SystemExit):
    """The end of a command by SIGTERM."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that hidden files are removed on the way out."""

    def stop(*_: object) -> None:
        raise _Terminated(1 if _reason else STOPPED)

    def unraisable(event: "sys.UnraisableHookArgs") -> None:
        # Python drops what is raised in a finaliser, or in JAX's callback for garbage collection.
        if isinstance(event.exc_value, _Terminated):
            threading.Timer(_SECONDS_TO_RETRY, _signal_main_thread).start()
        else:
            earlier_hook(event)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _reason.clear()
    earlier_hook, sys.unraisablehook = sys.unraisablehook, unraisable
    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except _Terminated:
        if not _reason:
            say("Stopped. What was finished is kept.")
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)
        sys.unraisablehook = earlier_hook


def end_promptly_on_sigterm() -> None:
    """Do not wait long for the main thread, which hears no signal while it compiles or computes."""
    listener, speaker = socket.socketpair()
    speaker.setblocking(False)
    signal.set_wakeup_fd(speaker.detach())

    def watch() -> None:
        while listener.recv(1) != bytes([signal.SIGTERM]):
            pass
        threading.Event().wait(_SECONDS_OF_GRACE)
        if not _reason:
            say("Stopped in the middle of a step; repeat the command with --resume.")
        os._exit(1 if _reason else STOPPED)

    threading.Thread(target=watch, daemon=True).start()


def stop_because(reason: str) -> None:
    """End the command from any thread, as SIGTERM would."""
    if not _reason:
        _reason.append(reason)
        say(f"Error: {reason}, so this one stops too. What was finished is kept.")
        _signal_main_thread()


def _signal_main_thread() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
