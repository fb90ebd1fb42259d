"""A clip's frames as a player shows them: upright, progressive, of one shape, and in RGB."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from facesr_jax.io.clips.colours import Colours, as_rgb
from facesr_jax.io.clips.containers import damaged, mixed, opened
from facesr_jax.io.clips.source_types import source_type_of
from facesr_jax.io.clips.timeline import Timeline
from facesr_jax.io.clips.tracks import Carry, carried_tracks, kept_tags
from facesr_jax.io.files import PathLike
from facesr_jax.ops.resizing import resample
from facesr_jax.progress import Notify, silent

# Matroska keeps the alpha of these beside each frame, and only libvpx looks there.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


class Frame(NamedTuple):
    """RGB in the clip's own tone curve, and its time and duration in `Clip.time_base`."""

    pixels: Float[np.ndarray, "h w 3"]
    time: int
    duration: int


class Clip:
    """A moving picture in a local file that has been checked to be whole.

    Attributes:
        path: Where it is.
        frames: About how many frames it has.
        shape: Height and width of an upright frame.
        time_base: The seconds in one unit of time.
        rate: The usual frames in a second.
        pixel_aspect: How wide an upright pixel is, for its height.
        colours: How its colours are coded.
        tags: Its date, caption and credits, under FFmpeg's names.
        source_type: IPTC's digital source type, if it says that a network had a part in it.
    """

    path: PathLike
    frames: int
    shape: tuple[int, int]
    time_base: Fraction
    rate: Fraction
    pixel_aspect = Fraction(1)
    colours: Colours
    tags: dict[str, str]
    source_type = ""

    def decoded(self, on_other: Carry = silent) -> Iterator[Frame]:
        """Yield the frames, and hand on the packets of any other streams."""
        raise NotImplementedError

    def add_tracks(self, target: Any, notify: Notify) -> Carry:
        """Give a new file any sound and subtitles, and return what writes their packets."""
        return silent


class _Stored(NamedTuple):
    """One of PyAV's frames, with what that does not keep through a filter."""

    frame: Any
    time: int | None
    duration: int
    pixel_aspect: Fraction


class Video(Clip):
    """A clip that FFmpeg reads. Its first frame decides the shape of all."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._timeline = path, Timeline.of(path)
        self.frames = self._timeline.frames
        with opened(path) as (container, video), closing(self._stored(container, video)) as stored:
            if (first := next(stored, None)) is None:
                raise damaged(path, "none of its frames can be decoded")
            self.time_base, self.tags = _fraction(video.time_base), kept_tags(container, video)
            self.source_type = source_type_of(path, container)
            self.rate = _fraction(video.guessed_rate or video.average_rate or 25)
            if first.time is None and first.duration:  # FFmpeg guesses a bare stream's badly.
                self.rate = 1 / (first.duration * self.time_base)
            aspect = _fraction(video.sample_aspect_ratio or 1)
        self.colours, self._turn = Colours.of(first.frame, path), _turn_of(first.frame)
        self._size, self._coded_aspect = (first.frame.height, first.frame.width), first.pixel_aspect
        self.pixel_aspect = 1 / aspect if self._turn[0] else aspect
        self.shape = self._size[::-1] if self._turn[0] else self._size

    def decoded(self, on_other: Carry = silent) -> Iterator[Frame]:
        """Yield the frames, and hand on the packets of the other streams."""
        usual, last, end = max(round(1 / (self.rate * self.time_base)), 1), None, 0
        swaps, down, across = self._turn
        with opened(self.path) as (container, video):
            runs = itertools.groupby(self._stored(container, video, on_other), _layout)
            for frame, time, duration, aspect in (x for _, run in runs for x in _progressive(run)):
                # Bare streams have no times, and some files' are out of order.
                last = end if time is None or (last is not None and time <= last) else time
                end = last + (duration or usual)
                pixels = _padded(as_rgb(frame, self.path), aspect / self._coded_aspect, self._size)
                upright = (pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across]
                yield Frame(upright, last, end - last)

    def add_tracks(self, target: Any, notify: Notify) -> Carry:
        """Give a new file the sound and the subtitles, and return what writes their packets."""
        with opened(self.path) as (container, video):
            return carried_tracks(container, video, self._timeline, target, notify)

    def _stored(self, container: Any, video: Any, on_other: Carry = silent) -> Any:
        def own() -> Iterator[tuple[int, Any]]:
            for recording, packet in self._timeline.packets(container):
                if packet.stream is not video:
                    on_other(packet)
                elif packet.size:
                    yield recording, packet

        last = None
        for recording, numbered in itertools.groupby(own(), lambda x: x[0]):
            first, last = next(packets := (packet for _, packet in numbered)), None
            for last in _decoded(self._decoder(video, first), itertools.chain([first], packets)):
                last.frame.time_base = video.time_base
                yield last
            if last is None and recording:
                raise mixed(self.path)
        if last is not None and last.frame.is_corrupt:
            raise damaged(self.path, "its last frame is not whole")

    def _decoder(self, video: Any, first: Any) -> Any:
        import av

        if not first.has_sidedata("matroska_block_additional"):
            return video.codec_context
        if name := _ALPHA_DECODERS.get(video.codec_context.codec.canonical_name):
            return av.CodecContext.create(name, "r")
        raise ValueError(
            f"{self.path} has transparency that cannot be decoded; convert it to VP9 or ProRes"
        )


def _decoded(decoder: Any, packets: Iterable[Any]) -> Iterator[_Stored]:
    """Yield all of one recording's frames, and leave the decoder ready for another's."""
    import av

    decoder.copy_opaque, has_begun = True, False
    for packet in itertools.chain(packets, [av.Packet()]):
        # Frames come out later than their packets go in, and do not tell their own aspect.
        aspect = packet.opaque = list[Fraction]()
        try:
            frames = decoder.decode(packet if packet.size else None)
        except av.InvalidDataError:
            if has_begun:
                raise
            frames = []  # A recording may begin between two key frames.
        aspect.append(_fraction(decoder.sample_aspect_ratio or 1))
        for frame in frames:
            has_begun = True
            yield _Stored(frame, frame.pts, frame.duration, (frame.opaque or aspect)[0])
    decoder.flush_buffers()


def _fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _layout(stored: _Stored) -> tuple[int, int, str]:
    return stored.frame.width, stored.frame.height, stored.frame.format.name


def _padded(pixels: np.ndarray, widening: Fraction, size: tuple[int, int]) -> np.ndarray:
    """Return a frame as large as it fits into a height and width, between black bars."""
    shown = np.array([len(pixels), float(pixels.shape[1] * widening)])
    height, width = np.maximum(np.round(shown * min(size / shown)), 1).astype(int)
    if pixels.shape[:2] == size == (height, width):
        return pixels
    bars = [(spare // 2, spare - spare // 2) for spare in (size[0] - height, size[1] - width, 0)]
    return np.pad(resample(pixels, (height, width)).clip(0, 1), bars)


def _turn_of(frame: Any) -> tuple[bool, int, int]:
    """Return whether a player swaps the axes, and its step down the rows and along the columns."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    swaps = abs(b) > abs(a)
    down, across = (-1 if x < 0 else 1 for x in ((b, c) if swaps else (d, a)))
    return swaps, down, across


def _progressive(frames: Iterator[_Stored]) -> Iterator[_Stored]:
    """Yield frames of one layout. An interlaced one becomes its first field's."""
    import av.filter

    graph, waiting = None, deque[_Stored]()

    def finished() -> Iterator[_Stored]:
        with suppress(av.BlockingIOError, av.EOFError):
            while graph:
                made = graph.pull()
                yield waiting.popleft()._replace(frame=made)

    for stored in frames:
        if graph is None and stored.frame.interlaced_frame:
            graph, (width, height, layout) = av.filter.Graph(), _layout(stored)
            source = graph.add_buffer(None, width, height, layout, time_base=stored.frame.time_base)
            weave = graph.add("bwdif", "mode=send_frame:deint=interlaced")
            graph.link_nodes(source, weave, graph.add("buffersink")).configure()
        if graph is None:
            yield stored
            continue
        waiting.append(stored)
        graph.push(stored.frame)
        yield from finished()
    if graph:
        graph.push(None)
        yield from finished()
