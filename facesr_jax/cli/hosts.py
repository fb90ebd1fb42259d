"""Let a command share its work among several hosts."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from facesr_jax.cli.stopping import stop_promptly
from facesr_jax.jobs import Hosts, joined


def on_hosts(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of a cluster job, in place of its first parameter, `Hosts`."""

    def run(
        distributed: Annotated[
            bool, Option("--distributed", help="Share the job among the hosts of a cluster job.")
        ] = False,
        coordinator: Annotated[
            str | None, Option(metavar="HOST:PORT", help="Where process 0 listens.")
        ] = None,
        processes: Annotated[int | None, Option(help="How many processes share the job.")] = None,
        process_id: Annotated[int | None, Option(help="Which of them this is, from 0.")] = None,
        **options: Any,
    ) -> None:
        if not distributed and (coordinator, processes, process_id) == (None, None, None):
            return command(Hosts(), **options)
        with joined(coordinator, processes, process_id, stop_promptly) as hosts:
            return command(hosts, **options)

    own, added = (list(inspect.signature(x).parameters.values()) for x in (command, run))
    vars(wraps(command)(run))["__signature__"] = inspect.Signature([*own[1:], *added[:-1]])
    return run
