"""Find the images in folders, group them by person, and name their outputs."""

import itertools
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from facesr_jax.io.files import PathLike, real_path
from facesr_jax.io.images import NotAnImageError, read_picture
from facesr_jax.io.names import as_stored, composed, folded, shortened
from facesr_jax.io.picture import Picture
from facesr_jax.progress import Notify
from facesr_jax.settings import unknown_name

LabelRule = Literal["auto", "folders", "prefix", "stem", "none"]

IMAGE_SUFFIXES = {
    *(".png", ".apng", ".gif", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".pbm", ".pnm"),
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".jxl", ".webp", ".avif", ".heic", ".heif"),
}
CLIP_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".lrv", ".mkv", ".webm", ".avi"),
    *(".divx", ".wmv", ".asf", ".flv", ".ogv", ".rm", ".rmvb", ".nut", ".wtv", ".dv", ".mxf"),
    *(".mpg", ".mpeg", ".vob", ".mod", ".tod", ".ts", ".mts", ".m2ts", ".m2t", ".dav", ".y4m"),
    *(".264", ".h264", ".avc", ".265", ".h265", ".hevc", ".266", ".h266", ".vvc", ".263", ".h263"),
    *(".m1v", ".m2v", ".mpv", ".vc1", ".ivf", ".obu", ".mjpeg", ".mjpg"),
}
# What Synology, QNAP, NetApp, Windows, macOS and Linux keep beside a user's files.
_SYSTEM_NAMES = re.compile(
    r"\..*|@(eadir|recycle|recently-snapshot|sharebin|sharesnap|__thumb|transcode|tmp|syno.*)"
    r"|#(recycle|snapshot)|~snap(shot|srv|table)|\$recycle\.bin|recycle[rd]|found\.\d{3}"
    r"|system volume information|__macosx|network trash folder"
    r"|temporary items|thevolumesettingsfolder|icon\r|lost\+found|lost\.dir",
    re.IGNORECASE | re.DOTALL,
)


class Source(NamedTuple):
    """A file that may be an image.

    Attributes:
        path: Where it is.
        relative: Its path below the folder that was named, or just its name.
        required: Whether failing to decode it is an error, because it has an image suffix or was
            named itself.
    """

    path: Path
    relative: Path
    required: bool

    @property
    def stem(self) -> Path:
        """The relative path less a known suffix. Yale's `subject01.happy` has none to lose."""
        is_known = self.relative.suffix.lower() in IMAGE_SUFFIXES | CLIP_SUFFIXES
        return self.relative.with_suffix("") if is_known else self.relative

    @property
    def key(self) -> str:
        """The stem in one spelling, whichever system saved the file."""
        return composed(self.stem.as_posix())

    @property
    def person(self) -> str:
        """The name less what tells one photograph from the next: `ann.2`, or `subject01.happy`.

        A word after a dot may be a surname, so it stays unless a number stands for the person.
        """
        first, *rest = composed(self.stem.name).split(".")
        words = itertools.takewhile(lambda part: not part[:1].isdigit(), rest)
        return first if first[-1:].isdigit() else ".".join([first, *words])

    @property
    def number(self) -> int:
        """A number that depends only on the relative name, to seed this file's noise in any job."""
        return zlib.crc32(os.fsencode(self.key)) >> 1

    def read(self, notify: Notify) -> Picture | None:
        """Return the picture, or None for a file such as a README."""
        try:
            picture = read_picture(self.path)
        except NotAnImageError as error:
            if self.required:
                raise
            notify(f"Passed over {self.path}: {error.what}.")
            return None
        if picture.frames > 1:
            notify(f"{self.path} has {picture.frames} frames; using the first.")
        return picture


def no_images(folder: PathLike) -> ValueError:
    """Return the error for a folder with nothing to work on."""
    return ValueError(f"{folder} holds no images; name a folder that does")


def find_sources(inputs: Iterable[PathLike], *, outside: PathLike | None = None) -> list[Source]:
    """List the named files and all files below the named folders, in natural order, once each.

    Hidden and system files are passed over, and so is the sub-folder `outside`, where outputs go.
    """
    skipped = set() if outside is None else {real_path(outside)}
    sources: dict[str, Source] = {}
    for given in (as_stored(Path(path)) for path in inputs):
        if os.path.isdir(given):
            found = [
                Source(path, path.relative_to(given), path.suffix.lower() in IMAGE_SUFFIXES)
                for path in _walk(given, skipped)
            ]
            if not found:
                raise no_images(given)
        else:
            found = [Source(given, Path(given.name), required=True)]
        for source in found:
            sources.setdefault(os.path.abspath(source.path), source)
    return list(sources.values())


class InputFolder:
    """Existing inputs, each named like its face but perhaps in another format."""

    def __init__(self, folder: PathLike, *, outside: PathLike | None = None) -> None:
        self._folder, self.sources = folder, find_sources([folder], outside=outside)
        self._by_key: dict[str, list[Source]] = {}
        for source in self.sources:
            self._by_key.setdefault(source.key, []).append(source)

    def pair(self, face: Source) -> Source:
        """Return the input that belongs to a face."""
        if len(found := self._by_key.get(face.key, [])) != 1:
            raise ValueError(
                f"{self._folder} has {len(found)} inputs named {face.stem}; it needs one"
            )
        return found[0]._replace(required=True)


def read_path_list(path: PathLike) -> list[Path]:
    """Return the paths in a text file that has one on each line."""
    text = Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text with one path a line; save it as that")
    return [_listed_path(line) for line in text.split("\n") if line.strip()]


def _listed_path(line: str) -> Path:
    """Drop spaces and quotes around a path, unless they are part of a file's name."""
    bare = line.strip()
    unquoted = bare[1:-1] if re.fullmatch('".+"', bare) else bare
    readings = [as_stored(Path(text)) for text in (line, line.rstrip(), bare, unquoted)]
    return next(filter(os.path.lexists, readings), readings[-1])


def _walk(folder: Path, skipped: set[Path]) -> Iterator[Path]:
    def natural(path: Path) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", path.name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name

    skipped = skipped | {real_path(folder)}  # a link back up would otherwise never end
    for path in sorted(folder.iterdir(), key=natural):
        if _SYSTEM_NAMES.fullmatch(path.name):
            continue
        if os.path.isdir(path) and os.access(path, os.R_OK):
            if real_path(path) not in skipped:
                yield from _walk(path, skipped)
        # A broken link or a closed folder is reported when it is read. A pipe would never end.
        elif os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path):
            yield path


def is_image(source: Source, notify: Notify) -> bool:
    """Return False for a file such as a README. A damaged image counts, and fails when read."""
    try:
        return source.required or source.read(notify) is not None
    except ValueError:
        return True


def only_images(sources: Sequence[Source], notify: Notify) -> list[Source]:
    """Return the sources that are images, refusing a list with none."""
    if not (images := [source for source in sources if is_image(source, notify)]):
        raise no_images(sources[0].path.parents[len(sources[0].relative.parts) - 1])
    return images


def label_sources(
    sources: Sequence[Source], rule: str = "auto", *, known: Sequence[str] = ()
) -> tuple[str, ...] | None:
    """Return the person in each file, or None if the rule finds no grouping.

    With `auto`, names need no repeats if all of them are `known`.
    """
    if rule not in get_args(LabelRule):
        raise unknown_name("labels rule", rule, get_args(LabelRule))
    loose = [source.path for source in sources if len(source.relative.parts) == 1]
    if rule == "folders" or (rule == "auto" and len(loose) < len(sources)):
        if loose:
            raise ValueError(
                f"{loose[0]} is in no person's sub-folder; move it into one, or choose other "
                "`labels=` (prefix, stem or none)"
            )
        return tuple(composed(source.relative.parts[0]) for source in sources)
    if rule == "stem":
        return tuple(composed(source.stem.name) for source in sources)
    if rule == "prefix":
        return tuple(composed(source.relative.name).split(".")[0] for source in sources)
    names = tuple(source.person for source in sources)
    repeated = sum(count > 1 for count in Counter(names).values())
    is_grouping = repeated >= 2 or set(names) <= set(map(composed, known))
    return names if rule == "auto" and is_grouping else None


def output_names(sources: Sequence[Source], endings: Sequence[str] = (".png",)) -> list[Path]:
    """Return a relative name for each source, to which any of `endings` adds up uniquely.

    Names that would clash keep their suffix, then gain their input folder's name, then a number.
    Letter case and the spelling of accents are ignored, since many file systems ignore them. A name
    too long for its endings is cut short.
    """

    def claims(name: Path) -> list[str]:
        return [folded(f"{name}{ending}") for ending in endings]

    def fitted(name: Path, number: int) -> Path:
        count = f"-{number}" if number > 1 else ""
        return name.with_name(shortened(name.name, spare=len(count) + longest) + count)

    def with_suffix(source: Source, _: Path) -> Path:
        suffixes = suffixes_by_stem[folded(source.stem)]
        return source.relative if len(suffixes) > 1 else source.stem

    def with_folder(source: Source, name: Path) -> Path:
        root = Path(os.path.abspath(source.path)).parents[len(source.relative.parts) - 1]
        return root.name / name

    suffixes_by_stem: dict[str, set[str]] = {}
    for source in sources:
        suffixes = suffixes_by_stem.setdefault(folded(source.stem), set())
        suffixes.add(source.relative.suffix.casefold())

    names = [source.stem for source in sources]
    for lengthen in (with_suffix, with_folder):
        counts = Counter(claim for name in names for claim in claims(name))
        names = [
            lengthen(source, name) if max(counts[claim] for claim in claims(name)) > 1 else name
            for source, name in zip(sources, names, strict=True)
        ]
    longest = max(map(len, endings))
    taken = {folded(folder) for name in names for folder in name.parents}
    for index, name in enumerate(names):
        number = 1
        while taken.intersection(claims(fitted(name, number))):
            number += 1
        names[index] = fitted(name, number)
        taken.update(claims(names[index]))
    return names
