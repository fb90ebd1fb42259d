"""When a player plays each packet: recordings that were joined follow one another."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from facesr_jax.io.clips.containers import damaged, mixed, opened
from facesr_jax.io.files import PathLike

# A clock that starts later, or leaps further, is a broadcast's, and kept it would be a long pause.
_LONGEST_PAUSE = 10
# Where a container's clock is meant to be steady, FFmpeg's guesses of it still waver.
_MOST_WAVER = 0.5
_LEAST_MISSING_SECONDS = 0.1
# A stretch this long holds another recording, whose streams have other numbers.
_MOST_UNREAD_SHARE, _MOST_UNREAD_PACKETS = 0.02, 20


class Timeline(NamedTuple):
    """A clip's recordings, of which most have one.

    Attributes:
        frames: About how many frames they have in all.
        joins: The place in the file where each later one begins.
        shifts: The seconds to add to each one's times.
    """

    frames: int
    joins: list[int]
    shifts: list[Fraction]

    @staticmethod
    def of(path: PathLike) -> "Timeline":
        """Go quickly through a file, which finds a cut before any work is done."""
        with opened(path) as (container, video):
            joins = _joins(container, video)
        spans: dict[int, tuple[Fraction, Fraction]] = {}
        places, frames, is_cut = defaultdict[int, list[int]](list), 0, False
        with opened(path) as (container, video):
            for place, packet in _played(container):
                frames, is_cut = frames + (packet.stream is video), packet.is_corrupt
                places[packet.stream.index] += [place, place + packet.size]
                if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                    start, end = (_seconds(time + x, packet) for x in (0, packet.duration or 0))
                    first, last = spans.get(number := bisect.bisect(joins, place), (start, end))
                    spans[number] = min(first, start), max(last, end)
            ordered = [spans.get(n, (Fraction(), Fraction())) for n in range(len(joins) + 1)]
            if is_cut or (not joins and _ends_early(container, video, ordered[0][1])):
                length = float(sum(end - start for start, end in ordered))
                raise damaged(path, f"it breaks off after {length:.2f} seconds")
            if container.format.name == "mpegts" and _is_mixed(places, video, container.size):
                raise mixed(path)
            is_set_back = _clock_may_leap(container) or ordered[0][0] > _LONGEST_PAUSE
        steps = (end - start for (_, end), (start, _) in itertools.pairwise(ordered))
        shifts = itertools.accumulate(steps, initial=-ordered[0][0] * is_set_back)
        return Timeline(frames, joins, list(shifts))

    def packets(self, container: Any) -> Iterator[tuple[int, Any]]:
        """Yield each packet of the opened file, at the time of its playing, after its recording."""
        for place, packet in _placed(container):
            shift = self.shifts[recording := bisect.bisect(self.joins, place)]
            for name in ("pts", "dts"):
                if (time := getattr(packet, name)) is not None:
                    setattr(packet, name, time + round(shift / _seconds(1, packet)))
            yield recording, packet


def _seconds(time: int, packet: Any) -> Fraction:
    return Fraction(time * packet.time_base.numerator, packet.time_base.denominator)


def _clock_may_leap(container: Any) -> bool:
    import av.format

    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def _placed(container: Any) -> Iterator[tuple[int, Any]]:
    """Yield each packet after its place in the file. Some share that of the one before."""
    places: dict[int, int] = {}
    for packet in container.demux():
        index = packet.stream.index
        places[index] = places.get(index, 0) if packet.pos is None else packet.pos
        yield places[index], packet


def _played(container: Any) -> Iterator[tuple[int, Any]]:
    for place, packet in _placed(container):
        # Subtitles count only towards a stated length: they keep no steady clock.
        is_timed = packet.stream.type in ("video", "audio") or not _clock_may_leap(container)
        if packet.size and is_timed and not packet.is_discard:
            yield place, packet


def _joins(container: Any, video: Any) -> list[int]:
    """Return where the video's clock breaks, or just before if the sound's does so first."""
    may_leap, latest = _clock_may_leap(container), dict[int, tuple[int, Fraction]]()
    least, most = (0, _LONGEST_PAUSE) if may_leap else (-_MOST_WAVER, float("inf"))
    in_video, in_others = list[tuple[int, int]](), list[int]()
    for place, packet in _played(container):
        if packet.dts is None:
            continue
        time, before = _seconds(packet.dts, packet), latest.get(packet.stream.index)
        latest[packet.stream.index] = place, time
        if before and least <= time - before[1] <= most:
            continue
        if packet.stream is not video:
            in_others.append(place)
        elif before:
            in_video.append((before[0], place))
    return sorted({min([b, *(x for x in in_others if a < x < b)]) for a, b in in_video})


def _is_mixed(places: dict[int, list[int]], video: Any, size: int) -> bool:
    """Return whether a long stretch of the file holds no stream that runs beside the video."""
    own = places.get(video.index, [0])
    first, last = min(own), max(own)
    beside = [x for some in places.values() if min(some) < last and max(some) > first for x in some]
    longest = max(b - a for a, b in itertools.pairwise(sorted([0, *beside, size])))
    return longest > size * max(_MOST_UNREAD_SHARE, 2 * _MOST_UNREAD_PACKETS / max(len(beside), 1))


def _ends_early(container: Any, video: Any, end: Fraction) -> bool:
    if _clock_may_leap(container) or not end:
        return False  # Such a file states no length.
    frame = 1 / float(video.average_rate or video.guessed_rate or 25)
    promised = (container.duration or 0) / 1e6
    if container.format.name == "avi":  # FFmpeg shortens the duration of one that is cut.
        promised = float(video.frames * video.time_base)
    return end < promised - max(1.5 * frame, _LEAST_MISSING_SECONDS)
