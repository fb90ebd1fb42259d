"""Make a training set out of unaligned photographs."""

import numpy as np

from facesr_jax.io.faces import Faces, check_size, stacked
from facesr_jax.io.files import PathLike
from facesr_jax.io.folders import Notify, find_sources, ignore, label_sources
from facesr_jax.io.tables import eyes_key, read_eyes
from facesr_jax.photo.alignment import aligned_face, check_eyes, eye_distance, refine_eyes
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
    listed = read_eyes(eyes_file) if eyes_file else {}
    names = [eyes_key(source.relative.as_posix()) for source in sources]
    for name in sorted(listed.keys() - set(names)):
        raise ValueError(
            f"{eyes_file} lists {name}, which is not in {folder}; correct or remove it"
        )
    find = Detector(detector) if detector or not eyes_file else None
    images, kept = [], []
    for source, name in zip(sources, names, strict=True):
        if (picture := source.read(notify)) is None:
            continue
        if name in listed:
            eyes = check_eyes(listed[name], picture.shape, f"{eyes_file} ({name})")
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
        planes = np.atleast_3d(picture.shown if colour else picture.grey).transpose(2, 0, 1)
        face = np.dstack([aligned_face(plane, eyes, shape) for plane in planes]).clip(0, 1)
        images.append(face if len(planes) == 3 else face[..., 0])
        kept.append(source)
    if not images:
        raise ValueError(f"no face was found in {folder}; list the eyes with `eyes_file=`")
    return Faces(stacked(images, colour=colour), label_sources(kept, labels), tuple(kept))
