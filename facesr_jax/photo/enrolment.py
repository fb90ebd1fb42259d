"""Add the people in a folder of photographs to a roster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facesr_jax.io.files import PathLike
from facesr_jax.io.folders import Notify, Source, find_sources, ignore, label_sources
from facesr_jax.model import Model
from facesr_jax.photo.detection import Detector, Face, face_at
from facesr_jax.photo.folders import given_eyes, listed_eyes
from facesr_jax.photo.people import portraits
from facesr_jax.recognition import roster
from facesr_jax.recognition.enrolment import enroll_profiles
from facesr_jax.stages.base import Progress, no_progress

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
    notify: Notify = ignore,
    progress: Progress = no_progress,
) -> Model:
    """Return the roster with the people in some photographs, and recalibrated.

    Of several faces in a photograph, it takes the one that agrees with the person's others.

    Args:
        model: A roster, such as `empty_roster` returns.
        folder: Where the photographs are, or one of them.
        labels: How files name people, as for `load_faces`. With `auto`, files that are in no
            grouping are each named by their stem, if that holds no number.
        detector: By default a new one, unless there is an `eyes_file`.
        eyes_file: As for `load_aligned_faces`.
        notify: Told of each file that is passed over.
        progress: Told of each file.
    """
    if not model.is_roster:
        raise ValueError("this model is no roster; use enroll with load_aligned_faces")
    label_sources([], labels)
    sources = find_sources([folder])
    listed = listed_eyes(eyes_file, folder, sources)
    detector = detector or (None if eyes_file else Detector())
    photographs = []
    for done, source in enumerate(sources, 1):
        progress("Finding faces", done, len(sources))
        if (picture := source.read(notify)) is None:
            continue
        if source in listed:
            faces = [face_at(given_eyes(listed, source, picture, eyes_file))]
        elif detector is None:
            notify(f"Passed over {source.path}: not in {eyes_file}.")
            continue
        else:
            faces = detector.find(picture)
        photographs.append(_described(model, source, picture.shown, faces))

    names = _names([photograph.source for photograph in photographs], labels, model)
    by_person: dict[str, list[_Photograph]] = {}
    for name, photograph in zip(names, photographs, strict=True):
        by_person.setdefault(name, []).append(photograph)
    kept = [
        (profile, name, photograph.source.relative.as_posix())
        for name, theirs in by_person.items()
        for photograph in theirs
        if (profile := _chosen(model, name, photograph, theirs, notify)) is not None
    ]
    if not kept:
        raise ValueError(f"no face in {folder} could be enrolled; list the eyes with `eyes_file=`")
    profiles, people, files = zip(*kept, strict=True)
    return enroll_profiles(model, np.array(profiles), people, files)


def _names(sources: Sequence[Source], labels: str, model: Model) -> Sequence[str]:
    if labels == "none":
        raise ValueError("enrolled faces need names; choose other `labels=`")
    if found := label_sources(sources, labels, known=model.identities):
        return found
    for source in sources:
        if any(map(str.isdigit, source.stem.name)):
            raise ValueError(
                f"{source.path} may be a person's name or a photograph's number; give each person "
                "a sub-folder, or choose `labels=` (stem or prefix)"
            )
    return label_sources(sources, "stem") or ()


def _described(model: Model, source: Source, seen: np.ndarray, faces: list[Face]) -> _Photograph:
    pairs = zip(faces, portraits(model, seen, faces), strict=True)
    large = [(face, portrait) for face, portrait in pairs if portrait.width >= roster.WIDTHS[-1]]
    faces, frames = [face for face, _ in large], [portrait.sharp for _, portrait in large]
    if len(faces) == 1:
        (profile,) = roster.profiles(model, frames)
        return _Photograph(source, faces, profile[:1], profile)
    return _Photograph(
        source, faces, np.array([roster.vector_of(model, x, x) for x in frames]), None
    )


def _chosen(
    model: Model, name: str, photograph: _Photograph, theirs: list[_Photograph], notify: Notify
) -> np.ndarray | None:
    """Return the profile of the person's face in one of their photographs, if it can be told."""
    source, faces, vectors, profile = photograph
    if not faces:
        notify(f"Passed over {source.path}: no face found that is large enough.")
    if len(faces) < 2:
        return profile
    gallery, (description,) = model.recogniser.gallery, model.recogniser.descriptions
    rows = np.flatnonzero(np.array(gallery.names) == name)
    certain = [np.asarray(description["vectors"])[row, :1] for row in rows]
    certain += [other.vectors for other in theirs if len(other.faces) == 1]
    others = certain or [x.vectors for x in theirs if x is not photograph and x.faces]
    apart = [np.sum((vectors[:, None] - other) ** 2, axis=-1).min(axis=1) for other in others]
    distances = np.median(apart, axis=0) if others else np.full(len(faces), np.inf)
    best, second = np.sort(distances)[:2]
    limit = roster.same_person_limit(model)
    # Without a photograph of the person alone, a constant companion would agree just as well.
    if not (best < limit and (second > limit or (certain and best < _CLEAR_LEAD * second))):
        notify(f"Passed over {source.path}: of its {len(faces)} faces, none is clearly {name}.")
        return None
    picture = source.read(ignore)
    assert picture is not None
    (portrait,) = portraits(model, picture.shown, [faces[distances.argmin()]])
    return roster.profiles(model, [portrait.sharp])[0]
