"""What the commands that learn from a folder of faces have in common."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from facesr_jax.checks import size_text
from facesr_jax.cli.console import say
from facesr_jax.io.faces import FaceFiles, Faces
from facesr_jax.io.files import real_path
from facesr_jax.io.folders import label_sources
from facesr_jax.io.models import save
from facesr_jax.model import Model
from facesr_jax.photo.folders import load_aligned_faces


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
) -> Faces:
    """Return the faces below a folder. Photographs are aligned at once, and others read later."""
    label_sources([], labels)
    options: dict[str, Any] = {"size": size, "colour": colour, "notify": say}
    if align or eyes_file or detector:
        options |= {"eyes_file": eyes_file, "detector": detector}
        images, _, sources = load_aligned_faces(folder, labels="none", **options)
    else:
        files: Any = FaceFiles.below(folder, **options)
        images, sources = files, files.sources
    return Faces(images, label_sources(sources, labels, known=known), sources)


def grouping_text(faces: Faces) -> str:
    """Return how many faces there are, and whose."""
    read = f"Read {len(faces.images)} faces of {size_text(faces.images[0].shape[:2])}"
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


def write_model(model: Model, out: Path, origin: str | None = None) -> None:
    """Save a model, and say so."""
    save(model, out, origin=origin)
    if note := model.recogniser.why_uncalibrated(model):
        say(note)
    say(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
