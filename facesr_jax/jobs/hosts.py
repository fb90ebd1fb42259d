"""Share a job among several hosts, which each keep one connection to process 0.

A connection that closes without a farewell tells of a failure at once.
"""

import ipaddress
import json
import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import jax
import numpy as np

from facesr_jax.jobs.cluster import Place
from facesr_jax.stages.trainer import Peers

T = TypeVar("T")

_SECONDS_TO_MEET, _SECONDS_TO_GREET = 300, 5
# A machine that vanishes closes nothing, so the system asks after it: for 2 + 3 x 2 seconds.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 8000}
_FAREWELL = b""


class Hosts(Peers):
    """This process's place among those that run one job. The default is a job on one host."""

    def __init__(self, index: int = 0, count: int = 1, links: Sequence["_Link"] = ()) -> None:
        self.index, self.count, self._links = index, count, links

    @staticmethod
    def join(place: Place, on_loss: Callable[[str], None]) -> "Hosts":
        """Meet the other processes. `on_loss` hears, in another thread, of one that has failed."""
        if place.device is not None:
            for platform in ("cuda", "rocm"):
                jax.config.update(f"jax_{platform}_visible_devices", str(place.device))
        try:
            others = _accepted(place) if place.index == 0 else {0: _connected(place)}
        except OSError as error:
            raise ValueError(
                f"the {place.count} processes could not meet at {place.host}:{place.port} "
                f"({error.strerror or error}); check `coordinator=`, and that all of them start"
            ) from None
        links = [_Link(index, others[index], on_loss) for index in sorted(others)]
        return Hosts(place.index, place.count, links)

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return the items that are this host's to do."""
        return items[self.index :: self.count]

    def gather(self, value: Any) -> list[Any]:
        """Wait for every host's JSON value, and return them in order."""
        text = self._exchange(json.dumps(value).encode(), lambda parts: b",".join(parts))
        return json.loads(b"[" + text + b"]")

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Wait for every host's vector, and return their mean."""

        def average(parts: list[bytes]) -> bytes:
            return np.mean([np.frombuffer(x, values.dtype) for x in parts], axis=0).tobytes()

        return np.frombuffer(self._exchange(values.tobytes(), average), values.dtype)

    def leave(self) -> None:
        """Say that this host needs the others no more, and that its end is no failure."""
        for link in self._links:
            link.close()

    def _exchange(self, own: bytes, combine: Callable[[list[bytes]], bytes]) -> bytes:
        if self.index:
            self._links[0].send(own)
            return self._links[0].receive()
        combined = combine([own, *(link.receive() for link in self._links)])
        for link in self._links:
            link.send(combined)
        return combined


class _Link:
    """Messages to and from one other process. A thread reads them, and sees a loss at once."""

    def __init__(
        self, other: int, connection: socket.socket, on_loss: Callable[[str], None]
    ) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in ({"TCP_NODELAY": 1} | _KEEP_ALIVE).items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._connection, self._inbox, self._is_closed = connection, queue.Queue[bytes](), False
        self._lost = f"process {other} has failed or was stopped"
        threading.Thread(target=self._listen, args=[on_loss], daemon=True).start()

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # The reading thread reports it.
            self._connection.sendall(len(message).to_bytes(8) + message)

    def receive(self) -> bytes:
        if (message := self._inbox.get()) == _FAREWELL:
            raise ValueError("another process has finished already; give all the same command")
        return message

    def close(self) -> None:
        self._is_closed = True
        self.send(_FAREWELL)

    def _listen(self, on_loss: Callable[[str], None]) -> None:
        with suppress(OSError), self._connection.makefile("rb") as file:
            while len(head := file.read(8)) == 8:
                if len(message := file.read(int.from_bytes(head))) < int.from_bytes(head):
                    break
                self._inbox.put(message)
                if message == _FAREWELL:
                    return
        if not self._is_closed:
            on_loss(self._lost)


def _greeting(index: int, count: int) -> bytes:
    return f"facesr {index:8} of {count:8}".encode()


def _accepted(place: Place) -> dict[int, socket.socket]:
    expected = {_greeting(index, place.count): index for index in range(1, place.count)}
    family, *_, address = socket.getaddrinfo(place.host, place.port, type=socket.SOCK_STREAM)[0]
    if place.is_spread and ipaddress.ip_address(address[0]).is_loopback:
        raise OSError("here that name is a loopback address, which other machines cannot reach")
    others, deadline = {}, time.monotonic() + _SECONDS_TO_MEET
    with socket.create_server(address, family=family, backlog=place.count) as server:
        while expected:
            server.settimeout(max(deadline - time.monotonic(), 1e-3))
            connection = server.accept()[0]
            connection.settimeout(_SECONDS_TO_GREET)
            try:
                greeting = connection.recv(len(_greeting(0, 0)), socket.MSG_WAITALL)
                others[expected.pop(greeting)] = connection
            except (OSError, KeyError):  # Whoever that was is no part of this job.
                connection.close()
    return others


def _connected(place: Place) -> socket.socket:
    deadline = time.monotonic() + _SECONDS_TO_MEET
    while True:
        try:
            connection = socket.create_connection((place.host, place.port), _SECONDS_TO_GREET)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
        else:
            connection.sendall(_greeting(place.index, place.count))
            return connection
