"""Tell what an earlier run has done already, and keep results through a kill."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facesr_jax.io.files import hidden_beside, open_private
from facesr_jax.io.folders import Source
from facesr_jax.io.logs import write_json_lines


@dataclass
class Resumption:
    """Decides which sources still need work. An output's *origin* is a digest of what made it.

    Attributes:
        recipe: What is done to each file, such as a model's fingerprint.
        resume: Whether outputs of the same origin count as done.
        force: Whether outputs of another origin may be replaced.
        done: The sources that were found to be done.
    """

    recipe: str
    resume: bool
    force: bool
    done: list[Source] = field(default_factory=list)

    def origin(self, path: Path) -> str:
        """Return the origin of what this run makes of a file."""
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(self.recipe.encode()))
        return digest.hexdigest()[:32]

    def pending(
        self, source: Source, files: Mapping[Path, str | None], *records: str | None
    ) -> str | None:
        """Return the origin that a source's outputs are to get, or None if they have it.

        Args:
            source: The input.
            files: Its output files, each with the origin that it has now.
            records: The origins of its lines in a results file, which are always redone.
        """
        origin = self.origin(source.path)
        if not self.resume:
            return origin
        stale = [path for path, theirs in files.items() if path.exists() and theirs != origin]
        if stale and not self.force:
            raise ValueError(
                f"{stale[0]} came from another model or input; add `force=` to redo it"
            )
        if stale or not all(map(Path.exists, files)) or set(records) - {origin}:
            return origin
        self.done.append(source)
        return None


class Journal:
    """Results that survive a killed job, kept in hidden files until `path` can be written whole."""

    def __init__(self, path: Path, host: int) -> None:
        self._path, self._stem = path, hidden_beside(path, ".journal")
        self._own = Path(f"{self._stem}{host}")

    def earlier(self) -> dict[str, list[dict[str, Any]]]:
        """Return the results of earlier runs, finished or not: for each file, all of its lines."""
        lines: dict[str, list[dict[str, Any]]] = {}
        for path in [self._path, *self._journals()]:
            for line in path.read_bytes().splitlines() if path.exists() else []:
                try:
                    record = json.loads(line)
                    before = lines.get(record["file"], []) if record.get("face") else []
                    lines[record["file"]] = [*before, record | {"origin": record["origin"]}]
                except (ValueError, KeyError, TypeError, AttributeError):
                    # A journal's last line is cut short when a job is killed.
                    if path == self._path and line.strip():
                        raise ValueError(
                            f"{path} holds something other than results; write elsewhere"
                        ) from None
        return {file: x for file, x in lines.items() if len(x) == (x[0].get("faces") or 1)}

    def add(self, records: Sequence[dict[str, Any]]) -> None:
        """Keep these results."""
        self._own.parent.mkdir(parents=True, exist_ok=True)
        with open(self._own, "a", encoding="ascii", opener=open_private) as file:
            file.write("".join("\n" + json.dumps(record) for record in records))

    def finish(self, records: Sequence[dict[str, Any]]) -> None:
        """Write all results to the real file, and remove every host's journal."""
        write_json_lines(self._path, records)
        for path in self._journals():
            path.unlink()

    def _journals(self) -> list[Path]:
        pattern = re.compile(rf"{re.escape(self._stem.name)}\d+")
        return sorted(p for p in self._stem.parent.glob(".*") if pattern.fullmatch(p.name))
