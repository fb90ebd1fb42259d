"""What the commands that learn from a folder of faces have in common."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from facesr_jax.checks import size_text
from facesr_jax.cli.console import say
from facesr_jax.io.faces import FaceFiles
from facesr_jax.io.files import real_path
from facesr_jax.io.folders import Source, label_sources
from facesr_jax.io.models import save
from facesr_jax.model import Model
from facesr_jax.photo.folders import load_aligned_faces
from facesr_jax.recognition.calibration import why_uncalibrated


class Found(NamedTuple):
    """Faces, as an array or as files still to be read, with their files and people."""

    images: Any
    sources: tuple[Source, ...]
    labels: tuple[str, ...] | None

    @property
    def files(self) -> list[str]:
        """Each face's path below its folder."""
        return [source.relative.as_posix() for source in self.sources]


def find_faces(
    folder: Path,
    labels: str,
    size: tuple[int, int] | None,
    *,
    colour: bool,
    known: Sequence[str] = (),
    align: bool = False,
    eyes_file: Path | None = None,
    detector: Path | None = None,
) -> Found:
    """Return the faces below a folder. Photographs are aligned at once, and others read later."""
    label_sources([], labels)
    if align or eyes_file or detector:
        images, _, sources = load_aligned_faces(
            folder,
            labels="none",
            size=size,
            eyes_file=eyes_file,
            detector=detector,
            colour=colour,
            notify=say,
        )
        return Found(images, sources, label_sources(sources, labels, known=known))
    files = FaceFiles.below(folder, size=size, colour=colour, notify=say)
    return Found(files, files.sources, label_sources(files.sources, labels, known=known))


def grouping_text(faces: Found) -> str:
    """Return how many faces there are, and whose."""
    shape = faces.images.shape if isinstance(faces.images, FaceFiles) else faces.images.shape[1:3]
    read = f"Read {len(faces.images)} faces of {size_text(shape)}"
    if faces.labels is None:
        return f"{read}, with no labels."
    return f"{read}, with {identities_text(faces.labels)}"


def identities_text(labels: Sequence[str]) -> str:
    """Return who has how many faces."""
    counts = Counter(labels)
    listed = ", ".join(f"{name} ({count})" for name, count in counts.most_common(20))
    return f"{len(counts)} identities: {listed}{', ...' if len(counts) > 20 else ''}"


def is_in_place(out: Path, model_file: Path) -> bool:
    """Return whether a command is to update its model."""
    # Another hard link is the same file now, but writing to it would leave the model as it is.
    return real_path(out) == real_path(model_file)


def write_model(model: Model, out: Path) -> None:
    """Save a model, and say so."""
    save(model, out)
    if note := why_uncalibrated(model):
        say(note)
    say(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
