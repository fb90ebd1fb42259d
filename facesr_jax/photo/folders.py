"""Make a training set out of unaligned photographs."""

from collections.abc import Iterator

import numpy as np

from facesr_jax.io.faces import Faces, check_size
from facesr_jax.io.files import PathLike
from facesr_jax.io.folders import Source, find_sources, label_sources
from facesr_jax.io.picture import Picture
from facesr_jax.io.tables import eyes_key, read_eyes
from facesr_jax.ops.colour import as_rgb
from facesr_jax.photo.alignment import aligned_face, check_eyes, eye_distance, refine_eyes
from facesr_jax.photo.detection import Detector, Face, face_at
from facesr_jax.progress import Notify, Progress, silent

_DEFAULT_SIZE = (120, 100)


def load_aligned_faces(
    folder: PathLike,
    *,
    labels: str = "auto",
    size: tuple[int, int] | None = None,
    eyes_file: PathLike | None = None,
    detector: PathLike | None = None,
    colour: bool = False,
    notify: Notify = silent,
) -> Faces:
    """Read every photograph below a folder, and cut out its face, aligned by the eyes.

    Args:
        folder: Where the photographs are.
        labels: How files are grouped into people, as for `load_faces`.
        size: Height and width of the frame; by default 120x100.
        eyes_file: A CSV of pupils. Photographs that it does not list are passed over, unless a
            detector is given too.
        detector: YuNet's weights; downloaded if there is no eyes file either.
        colour: Whether to return RGB, or else luma.
        notify: Told of each file that is passed over.
    """
    shape, images, kept = check_size(size) or _DEFAULT_SIZE, [], []
    finder = Detector(detector) if detector else None
    for source, picture, faces, is_listed in faces_below(folder, finder, eyes_file, notify):
        found = sorted((face.eyes for face in faces), key=eye_distance, reverse=True)
        # Learning the wrong face under someone's name is worse than learning none.
        if not found or (found[1:] and eye_distance(found[1]) > 0.6 * eye_distance(found[0])):
            notify(f"Passed over {source.path}: {len(found) or 'no'} faces found.")
            continue
        eyes = found[0] if is_listed else refine_eyes(picture.grey, found[0])
        pixels = as_rgb(picture.shown) if colour else picture.grey
        images.append(aligned_face(pixels, eyes, shape).clip(0, 1))
        kept.append(source)
    if not images:
        raise ValueError(f"no face was found in {folder}; list the eyes with `eyes_file=`")
    return Faces(np.stack(images), label_sources(kept, labels), tuple(kept))


def faces_below(
    folder: PathLike,
    detector: Detector | None,
    eyes_file: PathLike | None,
    notify: Notify,
    progress: Progress = silent,
    on_failure: Notify | None = None,
) -> Iterator[tuple[Source, Picture, list[Face], bool]]:
    """Yield each photograph with its faces, and whether the eyes file gave them."""
    sources, listed = find_sources([folder]), read_eyes(eyes_file) if eyes_file else {}
    names = [eyes_key(source.relative.as_posix()) for source in sources]
    for name in sorted(listed.keys() - set(names)):
        raise ValueError(
            f"{eyes_file} lists {name}, which is not in {folder}; correct or remove it"
        )
    detector = detector or (None if eyes_file else Detector())
    for done, (source, name) in enumerate(zip(sources, names, strict=True), 1):
        progress("Finding faces", done, len(sources))
        try:
            picture = source.read(notify)
        except ValueError as error:
            if on_failure is None:
                raise
            on_failure(str(error))
            continue
        if picture is None:
            continue
        if name in listed:
            eyes = check_eyes(listed[name], picture.shape, f"{eyes_file} ({name})")
            yield source, picture, [face_at(eyes)], True
        elif detector:
            yield source, picture, detector.find(picture), False
        else:
            notify(f"Passed over {source.path}: not in {eyes_file}.")
