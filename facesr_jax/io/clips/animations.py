"""Animated GIF, PNG, WebP and AVIF as clips. Each frame is read as a still would be."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

from PIL import Image

from facesr_jax.io.clips.colours import SRGB
from facesr_jax.io.clips.containers import damaged, pyav
from facesr_jax.io.clips.reading import Clip, Frame, Video
from facesr_jax.io.clips.tracks import Carry
from facesr_jax.io.files import PathLike
from facesr_jax.io.images import decode_frame, read_picture
from facesr_jax.ops.colour import as_rgb
from facesr_jax.progress import silent

_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
# Browsers show a frame that asks for no more than the first for the second, in milliseconds.
_TOO_SHORT, _USUAL_DURATION = 10, 100
_TAIL = 256


def is_animated(path: PathLike) -> bool:
    """Return whether a file is a picture that moves."""
    if os.path.isfile(path):
        # Pillow raises any type.
        with suppress(Exception), Image.open(path, formats=_FORMATS) as image:
            return getattr(image, "is_animated", False)
    return False


def open_clip(path: PathLike) -> Clip:
    """Return the clip in a video file or an animation."""
    pyav(path)
    return Animation(path) if is_animated(path) else Video(path)


class Animation(Clip):
    """A picture that moves. It is played once, in sRGB and on white."""

    time_base, colours = Fraction(1, 1000), SRGB

    def __init__(self, path: PathLike) -> None:
        self.path, first = path, read_picture(path)
        with open(path, "rb") as file:
            is_gif, _ = file.read(3) == b"GIF", file.seek(max(os.path.getsize(path) - _TAIL, 0))
            # Pillow takes a GIF that breaks off between two frames' pixels for a shorter one.
            if is_gif and not re.search(rb"\0(;|\Z)", file.read()):
                raise damaged(path, "its end is missing")
        durations = sorted(duration for _, duration in self._images())
        self.shape, self.frames = first.shape, len(durations)
        self.rate = Fraction(1000, durations[len(durations) // 2])
        made, about = first.taken or first.provenance.digitised, first.provenance
        tags = {"title": about.title, "description": about.caption, "artist": about.creator}
        tags |= {"copyright": about.copyright, "creation_time": made.isoformat() if made else ""}
        self.tags = {name: text for name, text in tags.items() if text}

    def decoded(self, on_other: Carry = silent) -> Iterator[Frame]:
        """Yield the frames."""
        time = 0
        with open(self.path, "rb") as file:
            for image, duration in self._images():
                yield Frame(as_rgb(decode_frame(image, file).shown), time, duration)
                time += duration

    def _images(self) -> Iterator[tuple[Image.Image, int]]:
        image: Any
        try:
            with Image.open(self.path, formats=_FORMATS) as image:
                # A PNG may begin with a picture that is only for viewers that cannot animate.
                for number in range(getattr(image, "default_image", False), image.n_frames):
                    image.seek(number)
                    image.load()
                    duration = round(image.info.get("duration", 0))
                    yield image, duration if duration > _TOO_SHORT else _USUAL_DURATION
        except Exception:  # Pillow raises any type.
            raise damaged(self.path, "one of its frames is not whole") from None
