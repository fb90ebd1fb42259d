"""A sound track as a player plays it: copied where that is exact, and otherwise made FLAC."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

# What players expect in each container. FFmpeg would put more there.
_ANYWHERE = {"aac", "mp3", "mp2", "ac3", "eac3", "dts", "opus", "flac", "alac"}
_PCM = {f"pcm_s{bits}{order}" for bits in (16, 24, 32) for order in ("le", "be")}
_CODECS = {
    "mp4": _ANYWHERE | _PCM,
    "matroska": _ANYWHERE | _PCM | {"vorbis", "truehd", "pcm_u8", "pcm_f32le", "pcm_f64le"},
}
# The most samples that common encoders put before the start. More were cut away by an editor.
_MOST_PRIMING = 2112
# Times are rounded in most containers, and smaller steps are out of no one's lips.
_MOST_SLIP_SECONDS = 0.03
MOST_CHANNELS = 8


class Sound:
    """What a pass over one track's packets has shown.

    Attributes:
        rate: The highest sample rate, or 0 if nothing could be decoded.
        channels: The most channels.
        lost: The seconds that could not be decoded.
    """

    def __init__(self, track: Any) -> None:
        self.rate, self.channels, self.lost = 0, 0, 0.0
        self._track, self._codec = track, track.codec_context.codec
        self._last, self._fault = -math.inf, ""

    def see(self, packet: Any) -> None:
        """Take in the next packet."""
        frames = _decoded(packet)
        if frames is None:
            self._fault = "has pauses or gaps"
            # In AMR they are pauses, for which the decoder may have no code.
            self.lost += _length(packet) * (not self._codec.canonical_name.startswith("amr"))
        for frame in frames or []:
            if self.rate and (frame.rate, frame.layout.nb_channels) != (self.rate, self.channels):
                self._fault = "changes its format"
            self.rate = max(self.rate, frame.rate)
            self.channels = max(self.channels, frame.layout.nb_channels)
        if not packet.size:
            return
        if packet.pts is None or packet.pts <= self._last:
            self._fault = "has times out of order"
            return
        hidden = -packet.pts * packet.time_base * self._track.codec_context.sample_rate
        if hidden > _MOST_PRIMING * self._codec.lossy or (packet.is_discard and packet.pts >= 0):
            self._fault = "holds sound that was cut away"
        self._last = packet.pts

    def why_not_copied(self, container: str, *, is_joined: bool) -> str:
        """Return why the packets cannot go into a container as they are, or nothing."""
        if (name := self._codec.canonical_name) not in _CODECS[container]:
            return f"is {name}, which players do not expect there"
        return self._fault or "is of several recordings" * is_joined

    def converter(self, target: Any) -> "Converter":
        """Add a FLAC track to a new file, and return what fills it."""
        track, container = self._track, self._track.container
        is_deep = track.codec_context.format.bits > 16 and not self._codec.lossy
        layout = {"layout": f"{self.channels}c", "format": "s32" if is_deep else "s16"}
        end = math.inf
        if container.format.name.startswith("mov") and track.duration:  # It may end mid-packet.
            end = float(((track.start_time or 0) + track.duration) * track.time_base)
        return Converter(target.add_stream("flac", self.rate, **layout), end)


class Converter:
    """Lays decoded sound end to end, with silence in its gaps and nothing twice."""

    def __init__(self, stream: Any, end: float) -> None:
        self.stream, self._encoder = stream, stream.codec_context
        self._rate, self._channels = self._encoder.sample_rate, self._encoder.layout.nb_channels
        self._end, self._next = end * self._rate, -1
        self._resampler: Any = None
        self._format: Any = None

    def __call__(self, packet: Any) -> Iterator[Any]:
        """Yield the packets that follow from one more of the source's."""
        frames = _decoded(packet)
        if frames is None and packet.pts is not None and not packet.is_discard:
            start = float(packet.pts * packet.time_base)
            self._next = max(round(start * self._rate), 0) if self._next < 0 else self._next
            yield from self._silence_until(round((start + _length(packet)) * self._rate))
        for frame in frames or []:
            yield from self._placed(self._samples(frame), frame.time)
        if not packet.size:
            yield from self.stream.encode(None)

    def _samples(self, frame: Any) -> np.ndarray:
        import av

        if (given := (frame.format.name, frame.layout.name, frame.rate)) != self._format:
            wanted = self._encoder.format, self._encoder.layout, self._rate
            self._format, self._resampler = given, av.AudioResampler(*wanted)
        parts = [
            x.to_ndarray().reshape(-1, self._channels) for x in self._resampler.resample(frame)
        ]
        return np.concatenate([self._zeros(0), *parts])

    def _placed(self, samples: np.ndarray, time: float | None) -> Iterator[Any]:
        start = max(self._next, 0) if time is None else round(time * self._rate)
        if self._next < 0:
            self._next = max(start, 0)
        elif start >= 0 and abs(start - self._next) <= _MOST_SLIP_SECONDS * self._rate:
            start = self._next
        yield from self._silence_until(start)
        yield from self._encoded(samples[self._next - start :])

    def _silence_until(self, end: int) -> Iterator[Any]:
        while (count := int(min(end, self._end) - self._next)) > 0:
            yield from self._encoded(self._zeros(min(count, self._rate)))

    def _zeros(self, count: int) -> np.ndarray:
        return np.zeros((count, self._channels), f"int{self._encoder.format.bits}")

    def _encoded(self, samples: np.ndarray) -> Iterator[Any]:
        import av

        samples = samples[: int(max(min(self._end - self._next, len(samples)), 0))]
        if len(samples):
            coding = self._encoder.format.name, self._encoder.layout.name
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), *coding)
            frame.sample_rate, frame.pts = self._rate, self._next
            self._next += len(samples)
            yield from self.stream.encode(frame)


def _decoded(packet: Any) -> list[Any] | None:
    import av

    try:
        return packet.decode()
    except av.FFmpegError:
        return None


def _length(packet: Any) -> float:
    return float(packet.duration * packet.time_base) if packet.duration else 0.0
