"""Write a clip's new frames beside its own sound and subtitles."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from typing import Any, BinaryIO

from facesr_jax.checks import size_text
from facesr_jax.io.clips import source_types
from facesr_jax.io.clips.containers import pyav
from facesr_jax.io.clips.reading import Clip, Frame
from facesr_jax.io.files import PathLike, whole_file
from facesr_jax.io.picture import Picture, as_levels
from facesr_jax.progress import Notify

_MOST_PIXELS = 8192 * 4352
_RATE_FACTOR = "16"
_OPTIONS = {"mp4": {"movie_timescale": "90000"}, "matroska": {"write_crc32": "0"}}
# PyAV cannot give Matroska an aspect. This tag makes FFmpeg write a stereo mode and a display size,
# whose bytes then take the real one.
_ROOM_FOR_AN_ASPECT = {"stereo_mode": "left_right"}
_THAT_ROOM = re.compile(rb"\x53\xb8\x81\x01\x54\xb0(\x81.|\x82..)\x54\xba(\x81.|\x82..)", re.DOTALL)


@contextmanager
def clip_writer(
    path: PathLike, clip: Clip, scale: int, *, lossless: bool, source_type: str, notify: Notify
) -> Iterator[tuple[Iterator[Frame], Callable[[Frame], None]]]:
    """Yield a clip's frames, and a function that writes each at `scale` times its size.

    The other tracks are carried over as the frames are read. The file appears whole or never.
    """
    shape = scale * clip.shape[0], scale * clip.shape[1]
    if shape[0] * shape[1] > _MOST_PIXELS:
        raise ValueError(f"frames of {size_text(shape)} are larger than 8K; lower `scale=`")
    av, kind = pyav(clip.path), "matroska" if lossless else "mp4"
    options = {"avoid_negative_ts": "disabled", "strict": "experimental"} | _OPTIONS[kind]
    needs_room = lossless and clip.pixel_aspect != 1

    @contextmanager
    def writing() -> Iterator[None]:
        """Keep a container's refusal from passing for damage to the source."""
        try:
            yield
        except av.FFmpegError:
            this, other = ("Matroska", "an .mp4") if lossless else ("MP4", "an .mkv")
            raise ValueError(
                f"{clip.path} has frames or tracks that {this} cannot hold; write {other} file"
            ) from None

    with whole_file(path) as file:
        with writing(), av.open(file, "w", kind, container_options=options) as target:
            stream = _video_stream(target, clip, shape, lossless=lossless)
            stream.metadata.update(_ROOM_FOR_AN_ASPECT if needs_room else {})
            target.metadata.update(clip.tags)
            if source_type and lossless:
                target.metadata[source_types.MATROSKA_TAG] = source_type
            carry = clip.add_tracks(target, lambda text: notify(f"{clip.path}: {text}."))
            durations: dict[int, int] = {}

            def mux(picture: Any) -> None:
                for packet in stream.encode(picture):
                    # Encoders take a duration from the frame rate, and the last frame would get it.
                    packet.duration = durations.pop(packet.pts)
                    target.mux(packet)

            def write(frame: Frame) -> None:
                levels = as_levels(Picture(frame.pixels), 16 if clip.colours.is_deep else 8)
                picture = clip.colours.as_frame(levels, stream.codec_context.pix_fmt)
                picture.pts, picture.time_base = frame.time, clip.time_base
                durations[frame.time] = frame.duration
                mux(picture)

            frames: Any = clip.decoded(writing()(carry))
            with closing(frames):
                yield frames, write
            mux(None)
        if source_type and not lossless:
            source_types.append_to_mp4(file, source_type)
        if needs_room:
            _state_display_aspect(file, clip.pixel_aspect * Fraction(shape[1], shape[0]))


def _video_stream(target: Any, clip: Clip, shape: tuple[int, int], *, lossless: bool) -> Any:
    if lossless:
        stream = target.add_stream("ffv1", clip.rate)
        layout = "gbrp16le" if clip.colours.is_deep else "bgr0"
    else:
        # Without B-frames, no frame is decoded ahead of its time, and uneven times stay exact.
        stream = target.add_stream("libx264", clip.rate, {"crf": _RATE_FACTOR, "bf": "0"})
        # Halved chroma needs even sides.
        chroma = "yuv444p" if shape[0] % 2 or shape[1] % 2 else "yuv420p"
        layout = chroma + "10le" * clip.colours.is_deep
        stream.codec_context.sample_aspect_ratio = clip.pixel_aspect
    encoder = stream.codec_context
    encoder.pix_fmt, (encoder.height, encoder.width) = layout, shape
    stream.time_base = encoder.time_base = clip.time_base
    clip.colours.label(encoder, layout)
    return stream


def _state_display_aspect(file: BinaryIO, aspect: Fraction) -> None:
    """Write Matroska's DisplayWidth and DisplayHeight, and the DisplayUnit of a ratio."""
    file.seek(0)
    room = _THAT_ROOM.search(file.read(2**16))
    assert room is not None
    sizes = [len(number) - 1 for number in room.groups()]
    ratio = aspect.limit_denominator(max(int((256 ** min(sizes) - 2) / max(aspect, 1)), 1))
    file.seek(room.start())
    for name, number, size in zip(b"\xb0\xba", ratio.as_integer_ratio(), sizes, strict=True):
        file.write(bytes([0x54, name, 0x80 + size]) + number.to_bytes(size))
    file.write(b"\x54\xb2\x81\x03")
