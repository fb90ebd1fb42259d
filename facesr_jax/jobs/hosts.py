"""Share a job among several hosts, through `jax.distributed`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
from jax._src import distributed

T = TypeVar("T")

_PIECE = 2**20  # the coordinator refuses messages of a few megabytes
_PATIENCE_MS = 7 * 24 * 3600 * 1000  # a dead host is noticed by its heartbeat, not by this


@dataclass(frozen=True)
class Hosts:
    """This process's place among those that run one job. The default is a job on one host."""

    index: int = 0
    count: int = 1

    @staticmethod
    def join(coordinator: str | None, count: int | None, index: int | None) -> "Hosts":
        """Meet the other processes. With no arguments, the cluster's manager says where."""
        given = [value is not None for value in (coordinator, count, index)]
        if any(given) and not (all(given) and 0 <= (index or 0) < (count or 0)):
            raise ValueError(
                "give `coordinator=`, `processes=` and a `process_id=` below that number together"
            )
        # Hosts exchange only results, through the coordinator, so nothing else opens a port.
        jax.config.update("jax_cpu_collectives_implementation", None)
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if all(given) else None,
            coordinator_bind_address=coordinator,  # JAX would listen on every interface
        )
        return Hosts(jax.process_index(), jax.process_count())

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return the items that are this host's to do."""
        return items[self.index :: self.count]

    def gather(self, topic: str, value: Any) -> list[Any]:
        """Wait for every host's JSON value on a topic, and return them in order."""
        if self.count == 1:
            return [value]
        # JAX's public collectives move arrays of one shape between accelerators; these are text.
        store: Any = distributed.global_state.client
        text = json.dumps(value)
        starts = range(0, len(text), _PIECE)
        for number, start in enumerate(starts):
            store.key_value_set(
                f"facesr/{topic}/{self.index}/{number}", text[start : start + _PIECE]
            )
        store.key_value_set(f"facesr/{topic}/{self.index}/pieces", str(len(starts)))

        def fetch(host: int, part: object) -> str:
            return store.blocking_key_value_get(f"facesr/{topic}/{host}/{part}", _PATIENCE_MS)

        return [
            json.loads("".join(fetch(host, part) for part in range(int(fetch(host, "pieces")))))
            for host in range(self.count)
        ]
