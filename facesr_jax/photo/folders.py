"""Make a training set out of unaligned photographs."""

from collections.abc import Sequence

from facesr_jax.io.faces import Faces, check_size, stacked
from facesr_jax.io.files import PathLike
from facesr_jax.io.folders import Notify, Source, find_sources, ignore, label_sources
from facesr_jax.io.picture import Picture
from facesr_jax.io.tables import eyes_key, read_eyes
from facesr_jax.photo.alignment import Eyes, aligned_face, check_eyes, eye_distance, refine_eyes
from facesr_jax.photo.detection import Detector

_DEFAULT_SIZE = (120, 100)


def load_aligned_faces(
    folder: PathLike,
    *,
    labels: str = "auto",
    size: tuple[int, int] | None = None,
    eyes_file: PathLike | None = None,
    detector: PathLike | None = None,
    colour: bool = False,
    notify: Notify = ignore,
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
    shape, sources = check_size(size) or _DEFAULT_SIZE, find_sources([folder])
    listed = listed_eyes(eyes_file, folder, sources)
    find = Detector(detector) if detector or not eyes_file else None
    images, kept = [], []
    for source in sources:
        if (picture := source.read(notify)) is None:
            continue
        if source in listed:
            eyes = given_eyes(listed, source, picture, eyes_file)
        elif find is None:
            notify(f"Passed over {source.path}: not in {eyes_file}.")
            continue
        else:
            found = sorted(find(picture), key=eye_distance, reverse=True)
            # Learning the wrong face under someone's name is worse than learning none.
            if not found or (found[1:] and eye_distance(found[1]) > 0.6 * eye_distance(found[0])):
                notify(f"Passed over {source.path}: {len(found) or 'no'} faces found.")
                continue
            eyes = refine_eyes(picture.grey, found[0])
        images.append(
            aligned_face(picture.shown if colour else picture.grey, eyes, shape).clip(0, 1)
        )
        kept.append(source)
    if not images:
        raise ValueError(f"no face was found in {folder}; list the eyes with `eyes_file=`")
    return Faces(stacked(images, colour=colour), label_sources(kept, labels), tuple(kept))


def listed_eyes(
    eyes_file: PathLike | None, folder: PathLike, sources: Sequence[Source]
) -> dict[Source, Eyes]:
    """Return the eyes that a CSV gives, refusing one that lists a file which is not there."""
    listed = read_eyes(eyes_file) if eyes_file else {}
    names = {source: eyes_key(source.relative.as_posix()) for source in sources}
    for name in sorted(listed.keys() - set(names.values())):
        raise ValueError(
            f"{eyes_file} lists {name}, which is not in {folder}; correct or remove it"
        )
    return {source: listed[name] for source, name in names.items() if name in listed}


def given_eyes(
    listed: dict[Source, Eyes], source: Source, picture: Picture, eyes_file: PathLike | None
) -> Eyes:
    """Return a photograph's listed eyes, checked against its size."""
    return check_eyes(listed[source], picture.shape, f"{eyes_file} ({source.relative.as_posix()})")
