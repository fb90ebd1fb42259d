"""Where a process stands in a job: as the user says, or as Slurm or Open MPI does."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_FIRST_PORT, _PORTS = 61440, 4096


@dataclass(frozen=True)
class Place:
    """Where process 0 listens, which of how many this one is, and the GPU that is its own."""

    host: str
    port: int
    index: int
    count: int
    device: int | None = None
    is_spread: bool = False


def find_place(
    coordinator: str | None, count: int | None, index: int | None, environment: Mapping[str, str]
) -> Place:
    """Return the place that is given, or the rest of it from the cluster manager's variables."""
    if coordinator is not None and count is not None and index is not None and 0 <= index < count:
        return Place(*_address(coordinator), index, count)
    place = _slurm(environment) or _open_mpi(environment)
    if place is None or (count, index) != (None, None):
        raise ValueError(
            "outside Slurm and Open MPI, give `coordinator=`, `processes=` and a `process_id=` "
            "below that number together"
        )
    coordinator = coordinator or environment.get("JAX_COORDINATOR_ADDRESS")
    return (
        Place(*_address(coordinator), place.index, place.count, place.device)
        if coordinator
        else place
    )


def _address(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", text)) or int(found[2]) > 65535:
        raise ValueError(f"`coordinator=` takes HOST:PORT, like node1:7000, not {text!r}")
    return found[1], int(found[2])


def _slurm(environment: Mapping[str, str]) -> Place | None:
    if not (nodes := environment.get("SLURM_STEP_NODELIST")):
        return None
    # In a list such as gpu[03-05,09]-ib,cpu7, the first name takes the first number of each range.
    first = re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]
    job, index, count, device = (
        int(environment[f"SLURM_{name}"]) for name in ("JOB_ID", "PROCID", "NTASKS", "LOCALID")
    )
    step = int(environment.get("SLURM_STEP_ID", 0))
    is_spread = int(environment.get("SLURM_STEP_NUM_NODES", 1)) > 1
    return Place(first, _FIRST_PORT + (job + 61 * step) % _PORTS, index, count, device, is_spread)


def _open_mpi(environment: Mapping[str, str]) -> Place | None:
    launcher = environment.get("OMPI_MCA_orte_hnp_uri", "")
    if not (found := re.match(r"(\d+).*?(?:tcp://([^,:]+)|tcp6://\[([^,\]]+))", launcher)):
        return None
    index, count, device = (
        int(environment[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE", "LOCAL_RANK")
    )
    port = _FIRST_PORT + int(found[1]) // _PORTS % _PORTS
    return Place(found[2] or found[3], port, index, count, device)
