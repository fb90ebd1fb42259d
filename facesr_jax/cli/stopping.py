"""End a command cleanly on SIGTERM, and a distributed one promptly too."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from facesr_jax.cli.console import say

STOPPED = 128 + signal.SIGTERM
_SECONDS_OF_GRACE = 5

_reason: list[str] = []


@contextmanager
def stoppable() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that hidden files are removed on the way out."""

    def stop(*_: object) -> None:
        if not _reason:
            say("Stopped. What was finished is kept.")
        raise SystemExit(1 if _reason else STOPPED)

    is_main = threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGTERM, stop) if is_main else None
    try:
        yield
    finally:
        if is_main:
            signal.signal(signal.SIGTERM, earlier)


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
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
