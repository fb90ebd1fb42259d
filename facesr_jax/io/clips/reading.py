"""A clip's frames as a player shows them: upright, progressive, and in RGB."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import GifImagePlugin

from facesr_jax.io.clips.colours import Colours
from facesr_jax.io.files import PathLike

# Playlists, and all else that names further files or addresses, are not among these.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,ogg,asf,gif,dv,mxf,h264,hevc,yuv4mpegpipe"
_LEAST_MISSING_SECONDS = 0.1
# A clock that starts later is a broadcast's, and kept it would be so long a silence.
_LATEST_START_SECONDS = 10


class Frame(NamedTuple):
    """RGB in the clip's own tone curve, and its time and duration in `Clip.time_base`."""

    pixels: Float[np.ndarray, "h w 3"]
    time: int
    duration: int


def is_animated(path: Path) -> bool:
    """Return whether a file is a GIF of several frames."""
    if not os.path.isfile(path):
        return False
    with suppress(Exception), GifImagePlugin.GifImageFile(path) as image:  # Pillow raises any type.
        return image.is_animated
    return False


class Clip:
    """A local video file that has been checked to be whole.

    Attributes:
        path: Where it is.
        frames: About how many frames it has.
        shape: Height and width of an upright frame.
        time_base: The seconds in one unit of time.
        rate: The usual frames in a second.
        pixel_aspect: How wide an upright pixel is, for its height.
        colours: How its colours are coded.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path
        with self.opened() as (container, video):
            self.frames = self._count(container, video)
        with self.opened() as (container, video):
            if (first := next(container.decode(video), None)) is None:
                raise ValueError(f"{path} has no frames; replace or remove it")
            self.time_base: Fraction = video.time_base
            self.rate: Fraction = video.guessed_rate or video.average_rate or Fraction(25)
            self.colours, self._stored = Colours.of(first), (first.width, first.height)
            self._turn = _turn_of(first)
            aspect = video.sample_aspect_ratio or Fraction(1)
        self.pixel_aspect: Fraction = 1 / aspect if self._turn[0] else aspect
        self.shape: tuple[int, int] = self._stored if self._turn[0] else self._stored[::-1]

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, Any]]:
        """Yield PyAV's container and its video stream. Its errors are made to name the file."""
        try:
            import av
        except ImportError:
            raise ValueError(
                f'{self.path} needs the video extra; run pip install ".[video]" in the checkout'
            ) from None
        # FFmpeg gets an open file and no protocol, so it can reach nothing else.
        options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
        # Before version 19, PyAV fails on tags that are not UTF-8 unless it is told not to.
        lenient: Any = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
        with open(self.path, "rb") as file:
            try:
                container = av.open(file, "r", options=options, **lenient)
            except (av.FFmpegError, OSError):
                raise ValueError(
                    f"{self.path} is cut short, or is no clip (playlists are not followed); "
                    "replace or remove it"
                ) from None
            with container:
                cover = av.stream.Disposition.attached_pic
                videos = [x for x in container.streams.video if not x.disposition & cover]
                if not (videos and videos[0].codec_context):
                    raise ValueError(f"{self.path} holds no video that can be decoded; convert it")
                try:
                    yield container, videos[0]
                except av.FFmpegError as error:
                    if isinstance(error, OSError):
                        raise
                    raise self._damaged(error.strerror) from None

    def decoded(
        self, container: Any, video: Any, on_other: Callable[[Any], None]
    ) -> Iterator[Frame]:
        """Yield the frames of an `opened` clip, and hand on the packets of its other streams."""

        def stored() -> Iterator[Any]:
            frame, start = None, Fraction(container.start_time or 0, 10**6)
            for packet in container.demux():
                for name in ("pts", "dts") if start > _LATEST_START_SECONDS else ():
                    if (time := getattr(packet, name)) is not None:
                        setattr(packet, name, time - round(start / packet.time_base))
                if packet.stream is not video:
                    on_other(packet)
                    continue
                for frame in packet.decode():
                    yield frame
            if frame is not None and frame.is_corrupt:
                raise self._damaged("its last frame is not whole")

        usual, last, end = max(round(1 / (self.rate * self.time_base)), 1), None, 0
        swaps, down, across = self._turn
        for picture, time, duration in _progressive(stored(), video):
            # Bare streams have no times, and joined ones may run backwards.
            last = end if time is None or (last is not None and time <= last) else time
            end = last + (duration or usual)
            pixels = self.colours.as_rgb(picture, self._stored)
            upright = (pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across]
            yield Frame(upright, last, end - last)

    def _count(self, container: Any, video: Any) -> int:
        """Return the frames, from a quick pass that finds a cut before any work is done."""
        count, end, is_cut = 0, 0.0, False
        for packet in container.demux():
            if packet.size:
                count, is_cut = count + (packet.stream is video), packet.is_corrupt
                if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
        frame = 1 / float(video.average_rate or video.guessed_rate or 25)
        promised = (container.duration or 0) / 1e6 if end else 0
        if container.format.name == "avi":  # FFmpeg shortens the duration of one that is cut.
            promised = float(video.frames * video.time_base)
        if is_cut or end < promised - max(1.5 * frame, _LEAST_MISSING_SECONDS):
            raise self._damaged(f"it ends after {end:.2f} seconds")
        if container.format.name == "gif":
            try:
                with GifImagePlugin.GifImageFile(self.path) as image:
                    image.seek(image.n_frames - 1)
                    image.load()
            except (OSError, EOFError, IndexError):
                raise self._damaged("its last frame is not whole") from None
        return count

    def _damaged(self, reason: str | None) -> ValueError:
        return ValueError(f"{self.path} is cut short or damaged ({reason}); replace or remove it")


def _turn_of(frame: Any) -> tuple[bool, int, int]:
    """Return whether a player swaps the axes, and its step down the rows and along the columns."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    swaps = abs(b) > abs(a)
    down, across = (-1 if x < 0 else 1 for x in ((b, c) if swaps else (d, a)))
    return swaps, down, across


def _progressive(frames: Iterator[Any], video: Any) -> Iterator[tuple[Any, int | None, int]]:
    """Yield each frame with its time and duration. An interlaced one becomes its first field's."""
    import av.filter

    graph, times = None, deque[tuple[int | None, int]]()

    def finished() -> Iterator[tuple[Any, int | None, int]]:
        with suppress(av.BlockingIOError, av.EOFError):
            while graph:
                yield graph.pull(), *times.popleft()

    for frame in frames:
        if graph is None and frame.interlaced_frame:
            graph = av.filter.Graph()
            weave = graph.add("bwdif", "mode=send_frame:deint=interlaced")
            graph.link_nodes(graph.add_buffer(video), weave, graph.add("buffersink")).configure()
        if graph is None:
            yield frame, frame.pts, frame.duration
            continue
        times.append((frame.pts, frame.duration))
        graph.push(frame)
        yield from finished()
    if graph:
        graph.push(None)
        yield from finished()
