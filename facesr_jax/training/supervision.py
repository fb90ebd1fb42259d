"""Log a training run, checkpoint it, and stop it cleanly when the system asks."""

import hashlib
import re
import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from facesr_jax.io.files import PathLike
from facesr_jax.io.logs import append_json_line, read_json_lines
from facesr_jax.io.models import read_archive, write_archive
from facesr_jax.io.trees import decode, encode

_MOST_SECONDS_UNSAVED = 120


class TrainState(NamedTuple):
    """All that it takes to carry on, and the parameters with the least held-out loss if kept."""

    step: int
    parameters: Any
    moments: Any
    best: Any
    least_loss: float


class Peers:
    """The processes that train one model, each on its share of every batch. This one is alone."""

    index, count = 0, 1

    def mean(self, arrays: Any) -> Any:
        """Return the mean of every process's pytree of arrays."""
        return arrays


class Stopped(SystemExit):
    """Training was told to stop, and its checkpoint holds all that it did."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class Recorder:
    """Watches every run of one `fit` or `tune`. Steps are counted through all of them.

    Args:
        recipe: Everything that decides the result, as a pytree.
        log: A file that gains a JSON line at each check.
        checkpoint: A file that keeps the state of each run. It is left for the caller to delete.
        resume: Whether to carry on from that file, if it exists.
        peers: The processes that share the run. Only the first writes.
    """

    def __init__(
        self,
        recipe: Any,
        log: PathLike | None,
        checkpoint: PathLike | None,
        *,
        resume: bool,
        peers: Peers | None = None,
    ) -> None:
        if resume and checkpoint is None:
            raise ValueError("there is nothing to resume from; name the `checkpoint=`")
        self.log, self._checkpoint, self.peers = log, checkpoint, peers or Peers()
        self._recipe = _digest(recipe) if log or checkpoint else ""
        self._runs = self._restored(Path(checkpoint)) if resume and checkpoint else []
        lines = read_json_lines(log) if resume and log else []
        self._logged = {line.get("step") for line in lines if line.get("run") == self._recipe}
        self._run = self._earlier_steps = self._steps = 0
        self._saved_at, self._must_stop = time.monotonic(), False

    @contextmanager
    def watching(self, start: TrainState, steps: int) -> Iterator[TrainState]:
        """Yield where a run is to begin, and until it ends take SIGTERM as a request to stop."""
        if self._run < len(self._runs):
            step, least_loss, leaves = self._runs[self._run]
            fresh, structure = jax.tree.flatten(start[1:4])
            if list(map(np.shape, leaves)) != list(map(np.shape, fresh)):
                raise ValueError(f"{self._checkpoint} is from another optimiser; drop `resume=`")
            start = TrainState._make((step, *jax.tree.unflatten(structure, leaves), least_loss))
        own = np.frombuffer(bytes.fromhex(_digest([start.step, steps, self._recipe])), np.uint8)
        if not np.allclose(self.peers.mean(own.astype(np.float32)), own):
            raise ValueError(
                "the processes differ in their faces, settings, seed or checkpoint; give all the "
                "same command and the same folders"
            )
        self._steps = steps
        # With peers, a step may never end: they may have been stopped already.
        listens = self._checkpoint and threading.current_thread() is threading.main_thread()
        listens = listens and self.peers.count == 1
        earlier = signal.signal(signal.SIGTERM, self._ask_to_stop) if listens else None
        try:
            yield start
        finally:
            if listens:
                signal.signal(signal.SIGTERM, earlier)
        if self._must_stop:
            raise Stopped
        self._run, self._earlier_steps = self._run + 1, self._earlier_steps + steps

    def after_step(self, state: TrainState, scores: dict[str, float] | None) -> None:
        """Log any scores, save if it is time to, and stop if asked."""
        step, must_stop = state.step, self._must_stop
        writes = self.peers.index == 0
        if writes and scores and self.log and self._earlier_steps + step not in self._logged:
            line = {"step": self._earlier_steps + step, **scores, "run": self._recipe}
            append_json_line(self.log, line)
        is_due = time.monotonic() > self._saved_at + _MOST_SECONDS_UNSAVED
        ends_a_tenth = step * 10 // self._steps > (step - 1) * 10 // self._steps
        if writes and self._checkpoint and (must_stop or is_due or ends_a_tenth):
            run = [step, state.least_loss, jax.tree.leaves(state[1:4])]
            self._runs[self._run :] = [run]
            entries: dict[str, np.ndarray] = {}
            header = {"recipe": self._recipe, "runs": encode(self._runs, "runs", entries)}
            write_archive(self._checkpoint, header, entries)
            self._saved_at = time.monotonic()
        if must_stop:
            raise Stopped

    def _ask_to_stop(self, *_: object) -> None:
        self._must_stop = True

    def _restored(self, path: Path) -> list[Any]:
        if not path.exists():
            return []
        try:
            header, entries = read_archive(path)
            recipe, runs = header["recipe"], decode(header["runs"], entries, {})
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            raise ValueError(f"{path} is damaged or is no checkpoint; start anew") from None
        if recipe != self._recipe:
            raise ValueError(
                f"{path} is from other faces, settings or seed; repeat them, or drop `resume=`"
            )
        return runs


def _digest(recipe: Any) -> str:
    leaves, structure = jax.tree.flatten(recipe)
    digest = hashlib.sha256()
    for item in (structure, *leaves):
        if isinstance(item, jax.Array) and not jnp.issubdtype(item.dtype, jax.dtypes.prng_key):
            digest.update(np.asarray(item).tobytes())
        else:  # Where an object lies in memory differs between two runs of one program.
            digest.update(re.sub(" at 0x[0-9a-fA-F]+", "", ascii(item)).encode())
    return digest.hexdigest()[:16]
