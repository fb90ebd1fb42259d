"""Write a clip's new frames beside its own sound and subtitles."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from facesr_jax.checks import size_text
from facesr_jax.io.clips.reading import Clip, Frame
from facesr_jax.io.files import PathLike, whole_file
from facesr_jax.io.picture import Picture, as_levels
from facesr_jax.progress import Notify

_MOST_PIXELS = 8192 * 4352
_RATE_FACTOR = "16"
_KEPT_TAGS = ("language", "title")


@contextmanager
def clip_writer(
    path: PathLike, clip: Clip, scale: int, *, lossless: bool, notify: Notify
) -> Iterator[tuple[Iterator[Frame], Callable[[Frame], None]]]:
    """Yield a clip's frames, and a function that writes each at `scale` times its size.

    The other tracks are carried over as the frames are read. The file appears whole or never.
    """
    shape = scale * clip.shape[0], scale * clip.shape[1]
    if shape[0] * shape[1] > _MOST_PIXELS:
        raise ValueError(f"frames of {size_text(shape)} are larger than 8K; lower `scale=`")
    import av

    kind = "matroska" if lossless else "mp4"
    options = {"avoid_negative_ts": "disabled", "strict": "experimental"}
    options |= {} if lossless else {"movie_timescale": "90000"}
    with (
        clip.opened() as (source, video),
        whole_file(path) as file,
        av.open(file, "w", kind, container_options=options) as target,
    ):
        stream, durations = _video_stream(target, clip, shape, lossless=lossless), dict[int, int]()
        carriers = {
            track.index: _carrier(track, target, lambda text: notify(f"{clip.path}: {text}."))
            for track in source.streams
            if track is not video
        }

        def carry(packet: Any) -> None:
            if carrier := carriers.get(packet.stream.index):
                with _blaming(path):
                    target.mux(carrier(packet))

        @_blaming(path)
        def mux(picture: Any) -> None:
            for packet in stream.encode(picture):
                # Encoders take a duration from the frame rate, and the last frame would get that.
                packet.duration = durations.pop(packet.pts)
                target.mux(packet)

        def write(frame: Frame) -> None:
            levels = as_levels(Picture(frame.pixels), 16 if clip.colours.is_deep else 8)
            picture = clip.colours.as_frame(levels, stream.codec_context.pix_fmt)
            picture.pts, picture.time_base = frame.time, clip.time_base
            durations[frame.time] = frame.duration
            mux(picture)

        yield clip.decoded(source, video, carry), write
        mux(None)


@contextmanager
def _blaming(path: PathLike) -> Iterator[None]:
    """Keep an encoder's or a container's refusal from passing for damage to the source."""
    import av

    try:
        yield
    except av.FFmpegError as error:
        raise ValueError(
            f"{path} could not be written ({error.strerror}); try the other container"
        ) from None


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
    encoder = stream.codec_context
    encoder.pix_fmt, (encoder.height, encoder.width) = layout, shape
    stream.time_base = encoder.time_base = clip.time_base
    encoder.sample_aspect_ratio = clip.pixel_aspect
    clip.colours.label(encoder, layout)
    return stream


def _carrier(track: Any, target: Any, notify: Notify) -> Callable[[Any], list[Any]] | None:
    """Add a track to the result, and return what turns its packets into the result's."""
    decoder = track.codec_context
    codec = decoder.codec.canonical_name if decoder else "unknown"
    container = "MP4" if target.format.name == "mp4" else "Matroska"
    if track.type not in ("audio", "subtitle", "video"):
        return None  # Data tracks hold such things as where a phone was.
    if track.type != "video" and codec in target.supported_codecs:
        stream = target.add_stream_from_template(track, opaque=True)

        def carried(packet: Any) -> list[Any]:
            packet.stream = stream
            return [packet] if packet.size else []

    elif track.type == "audio" and decoder:
        notify(f"{container} cannot hold {codec} sound, so it is converted to FLAC")
        stream = target.add_stream("flac", decoder.sample_rate, layout=f"{decoder.channels}c")

        def carried(packet: Any) -> list[Any]:
            frames = [*packet.decode(), *([] if packet.size else [None])]
            return [made for frame in frames for made in stream.encode(frame)]

    else:
        what = {"subtitle": "subtitles", "audio": "sound"}.get(track.type)
        why = f"{container} cannot hold {codec} {what}" if what else "only one video is enlarged"
        notify(f"track {track.index} is left out, since {why}")
        return None
    stream.metadata.update(
        {tag: x for tag, x in track.metadata.items() if tag.lower() in _KEPT_TAGS}
    )
    stream.disposition = track.disposition
    return carried
