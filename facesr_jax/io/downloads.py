"""Files that are fetched once: from `FACESR_MODELS` if they are there, or else from a hub."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

FOLDER_VARIABLE = "FACESR_MODELS"


class Download(NamedTuple):
    """A file on Hugging Face at one revision, with its SHA-256, and what messages call it."""

    title: str
    repository: str
    revision: str
    name: str
    sha256: str

    def path(self) -> Path:
        """Return a checked copy."""
        folder = os.environ.get(FOLDER_VARIABLE)
        if not (folder and (local := Path(folder).expanduser() / self.name).exists()):
            return self._from_hub()
        if not self._is_at(local):
            raise ValueError(f"{local} is damaged, or is not {self.title}; {self._by_hand}")
        return local

    @property
    def _by_hand(self) -> str:
        address = f"huggingface.co/{self.repository}/resolve/{self.revision}/{self.name}"
        return f"get {address} and put it in the folder that {FOLDER_VARIABLE} names"

    def _is_at(self, path: Path) -> bool:
        return hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256

    def _from_hub(self) -> Path:
        try:
            from huggingface_hub import hf_hub_download as fetch

            # The second try replaces a damaged copy in the hub's cache.
            for again in (False, True):
                path = fetch(
                    self.repository, self.name, revision=self.revision, force_download=again
                )
                if self._is_at(Path(path)):
                    return Path(path)
        except Exception:  # The hub's client and its transports share no error type.
            raise ValueError(f"{self.title} could not be downloaded; {self._by_hand}") from None
        raise ValueError(
            f"{self.title}, as downloaded, does not have the SHA-256 {self.sha256}; {self._by_hand}"
        )
