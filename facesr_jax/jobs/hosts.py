"""Share a job among several hosts. `jax.distributed` finds them, and ends all if one dies."""

import itertools
import json
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax._src import clusters, distributed
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree

from facesr_jax.training.supervision import Peers

_SECONDS_TO_JOIN, _SECONDS_OF_SILENCE, _SECONDS_TO_POLL = 300, 10, 0.1


class Hosts(Peers):
    """This process's place among those that run one job. The default is a job on one host."""

    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index, self.count, self._turns = index, count, itertools.count()

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """Return the items that are this host's to do."""
        return items[self.index :: self.count]

    def gather(self, value: Any) -> list[Any]:
        """Wait for every host's JSON value, and return them in order."""
        if self.count == 1:
            return [value]
        # Hosts may finish hours apart, and a collective would time out.
        store: Any = distributed.global_state.client
        turn = next(self._turns)
        keys = [f"facesr/{turn}/{index}" for index in range(self.count)]
        store.key_value_set(keys[self.index], json.dumps(value))
        return [json.loads(_once_ready(partial(store.key_value_try_get, key))) for key in keys]

    def mean(self, arrays: Any) -> Any:
        """Wait for every host's arrays, and return their mean."""
        if self.count == 1:
            return arrays
        flat, unravel = ravel_pytree(arrays)
        return unravel(multihost_utils.process_allgather(np.asarray(flat)).mean(axis=0))


@contextmanager
def joined(
    coordinator: str | None, count: int | None, index: int | None, stop: Callable[[int], None]
) -> Iterator[Hosts]:
    """Meet the other hosts, before any use of a device. JAX detects whatever is not given.

    Once any host gets SIGTERM or raises, `stop` is called in a thread, with this host's index.
    """
    hosts, has_left = _initialise(coordinator, count, index), threading.Event()

    def watch() -> None:
        for tick in itertools.count():
            is_stopping = multihost_utils.reached_preemption_sync_point(tick)
            if is_stopping or has_left.wait(_SECONDS_TO_POLL):
                break
        if not (has_left.is_set() or has_failed):
            stop(hosts.index)

    watcher, has_failed = threading.Thread(target=watch, daemon=True), False
    watcher.start()
    try:
        yield hosts
    except (Exception, KeyboardInterrupt):
        has_failed = True
        signal.raise_signal(signal.SIGTERM)  # JAX catches it, and tells the others.
        watcher.join(_SECONDS_OF_SILENCE)
        raise
    finally:
        has_left.set()


def _initialise(coordinator: Any, count: Any, index: Any) -> Hosts:
    import resource  # Like jax.distributed, it is not on Windows.

    # A task that was given one GPU knows it as 0, whatever its rank.
    has_one_gpu = re.fullmatch("[^,]+", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    # The address is needed ahead, or process 0 would listen on every interface.
    address, count, index, devices = clusters.ClusterEnv.auto_detect_unset_distributed_params(
        coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS"),
        count,
        index,
        [0] if has_one_gpu else None,
        None,
        _SECONDS_TO_JOIN,
    )
    if address is None or index not in range(count or 0):
        raise ValueError(
            "no cluster was found, so give `coordinator=`, `processes=` and a `process_id=` below "
            "that number together"
        )
    if not (parts := re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", address)):
        raise ValueError(f"`coordinator=` takes HOST:PORT, like node1:7000, not {address!r}")
    knock = partial(socket.create_connection, (parts[1], parts[2]), _SECONDS_OF_SILENCE)
    if index:
        if not (connection := _once_ready(knock, _SECONDS_TO_JOIN)):
            raise ValueError(f"process 0 never joined at {address}; check that it starts there")
        connection.close()
    # JAX aborts when a host is lost, and a core dump would hold the faces.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Only the service's own time limit names who is missing, and `initialize` does not set it.
    start = partial(
        distributed._jax.get_distributed_runtime_service, cluster_register_timeout=_SECONDS_TO_JOIN
    )
    with mock.patch.object(distributed._jax, "get_distributed_runtime_service", start):
        jax.distributed.initialize(
            *(address, count, index, devices),
            initialization_timeout=2 * _SECONDS_TO_JOIN,
            heartbeat_timeout_seconds=_SECONDS_OF_SILENCE,
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
        )
    return Hosts(jax.process_index(), count)


def _once_ready[T](attempt: Callable[[], T], seconds: float = float("inf")) -> Any:
    """Return what an attempt gives once it succeeds, or None if it does not in time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, jax.errors.JaxRuntimeError):
            return attempt()
        time.sleep(_SECONDS_TO_POLL)
    return None
