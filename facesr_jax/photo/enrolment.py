"""Add the people in a folder of photographs to a roster."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from facesr_jax.io.files import PathLike
from facesr_jax.io.folders import Source, label_sources
from facesr_jax.model import Model
from facesr_jax.people import calibrate
from facesr_jax.photo.detection import Detector, Face
from facesr_jax.photo.folders import faces_below
from facesr_jax.photo.people import portraits
from facesr_jax.progress import Notify, Progress, silent
from facesr_jax.recognition import Roster
from facesr_jax.recognition.roster import WIDTHS
from facesr_jax.training import empty_roster

# Of several faces that agree with a person, the best must be this much nearer than the next.
_CLEAR_LEAD = 0.7


class _Photograph(NamedTuple):
    """The faces of one file that are large enough, and the sharp vector of each."""

    source: Source
    faces: list[Face]
    vectors: np.ndarray
    profile: np.ndarray | None


def enroll(
    model: Model,
    folder: PathLike,
    *,
    labels: str = "auto",
    detector: Detector | None = None,
    eyes_file: PathLike | None = None,
    notify: Notify = silent,
    progress: Progress = silent,
    on_failure: Notify | None = None,
) -> Model:
    """Return the roster with the people in some photographs, and recalibrated.

    Of several faces in a photograph, it takes the one that agrees with the person's others.

    Args:
        model: A roster, or a model for any size that is to become one.
        folder: Where the photographs are, or one of them.
        labels: How files name people, as for `load_faces`. With `auto`, files that are in no
            grouping are each named by their stem, less a number after a dot, if it holds no other.
        detector: By default a new one, unless there is an `eyes_file`.
        eyes_file: As for `load_aligned_faces`.
        notify: Told of each file that is passed over.
        progress: Told of each file.
        on_failure: Told of each file that cannot be read. Without it, such a file is an error.
    """
    label_sources([], labels)
    if not isinstance(model.recogniser, Roster):
        model = empty_roster(model=model)
    roster = cast(Roster, model.recogniser)
    found = faces_below(folder, detector, eyes_file, notify, progress, on_failure)
    photographs = [
        _described(model, roster, x, picture.shown, faces) for x, picture, faces, _ in found
    ]
    names = _names([photograph.source for photograph in photographs], labels, model)
    by_person: dict[str, list[_Photograph]] = {}
    for name, photograph in zip(names, photographs, strict=True):
        by_person.setdefault(name, []).append(photograph)
    kept = [
        (profile, name, photograph.source.relative.as_posix())
        for name, theirs in by_person.items()
        for photograph in theirs
        if (profile := _chosen(model, roster, name, photograph, theirs, notify)) is not None
    ]
    if not kept:
        raise ValueError(f"no face in {folder} could be enrolled; list the eyes with `eyes_file=`")
    profiles, people, files = zip(*kept, strict=True)
    roster = roster.with_profiles(profiles, people, files)
    return calibrate(dataclasses.replace(model, recogniser=roster))


def _names(sources: Sequence[Source], labels: str, model: Model) -> Sequence[str]:
    if labels == "none":
        raise ValueError("enrolled faces need names; choose other `labels=`")
    if found := label_sources(sources, labels, known=model.identities):
        return found
    for source in sources:
        if any(map(str.isdigit, source.person)):
            raise ValueError(
                f"{source.path} may be a person's name or a photograph's number; give each person "
                "a sub-folder, or choose `labels=` (stem or prefix)"
            )
    return [source.person for source in sources]


def _described(
    model: Model, roster: Roster, source: Source, seen: np.ndarray, faces: list[Face]
) -> _Photograph:
    pairs = zip(faces, portraits(model, seen, faces), strict=True)
    large = [(face, portrait) for face, portrait in pairs if portrait.width >= WIDTHS[-1]]
    faces, frames = [face for face, _ in large], [portrait.sharp for _, portrait in large]
    if len(faces) == 1:
        (profile,) = roster.profiles_of(model, frames)
        return _Photograph(source, faces, profile[:1], profile)
    return _Photograph(source, faces, np.array([roster.vector_of(x, x) for x in frames]), None)


def _chosen(
    model: Model,
    roster: Roster,
    name: str,
    photograph: _Photograph,
    theirs: list[_Photograph],
    notify: Notify,
) -> np.ndarray | None:
    """Return the profile of the person's face in one of their photographs, if it can be told."""
    source, faces, vectors, profile = photograph
    if not faces:
        notify(f"Passed over {source.path}: no face found that is large enough.")
    if len(faces) < 2:
        return profile
    certain = list(np.asarray(roster.profiles)[np.array(roster.gallery.names, str) == name, :1])
    certain += [other.vectors for other in theirs if len(other.faces) == 1]
    others = certain or [x.vectors for x in theirs if x is not photograph and x.faces]
    apart = [np.sum((vectors[:, None] - other) ** 2, axis=-1).min(axis=1) for other in others]
    distances = np.median(apart, axis=0) if others else np.full(len(faces), np.inf)
    best, second = np.sort(distances)[:2]
    limit = roster.same_person_limit
    # Without a photograph of the person alone, a constant companion would agree just as well.
    if not (best < limit and (second > limit or (certain and best < _CLEAR_LEAD * second))):
        notify(f"Passed over {source.path}: of its {len(faces)} faces, none is clearly {name}.")
        return None
    picture = source.read(silent)
    assert picture is not None
    (portrait,) = portraits(model, picture.shown, [faces[distances.argmin()]])
    return roster.profiles_of(model, [portrait.sharp])[0]
