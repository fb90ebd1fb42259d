"""Carry a clip's sound, subtitles and tags into its result, and leave out where it was made."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from facesr_jax.io.clips.sound import MOST_CHANNELS, Sound
from facesr_jax.io.clips.timeline import Timeline
from facesr_jax.io.locations import holds_location
from facesr_jax.progress import Notify

Carry = Callable[[Any], None]
"""Takes each packet of a clip's other streams."""

_CLIP_TAGS = ("creation_time", "date", "title", "description", "comment", "artist", "copyright")
_OTHER_NAMES = {"creationdate": "date", "author": "artist", "date_recorded": "date"}
_TRACK_TAGS = ("language", "title")
_TEXT_CODECS = ("mov_text", "subrip", "ass", "webvtt")
# What may follow the text in one of MP4's subtitles. Dash cameras put their fix there.
_STYLE_BOXES = (
    b"",
    b"styl",
    b"hlit",
    b"hclr",
    b"krok",
    b"dlay",
    b"tbox",
    b"blnk",
    b"twrp",
    b"encd",
)
_CONTAINER_NAMES = {"mp4": "MP4", "matroska": "Matroska"}


def kept_tags(container: Any, video: Any) -> dict[str, str]:
    """Return a clip's date, caption and credits."""
    return _only(video.metadata, ["creation_time"]) | _only(container.metadata, _CLIP_TAGS)


def carried_tracks(
    source: Any, video: Any, timeline: Timeline, target: Any, notify: Notify
) -> Carry:
    """Add the tracks that may go into a new file, and return what writes their packets."""
    # Data tracks hold such things as where a phone was.
    tracks = [
        x for x in source.streams if x is not video and x.type in ("audio", "subtitle", "video")
    ]
    sounds = {x.index: Sound(x) for x in tracks if x.type == "audio" and x.codec_context}
    telling = set[int]()
    for _, packet in timeline.packets(source) if tracks else ():
        track = packet.stream
        if track.index in sounds:
            sounds[track.index].see(packet)
        elif track.type == "subtitle" and _may_hold_location(bytes(packet), _codec(track)):
            telling.add(track.index)

    carriers: dict[int, Callable[[Any], Iterable[Any]]] = {}
    for track in tracks:
        sound, name = sounds.get(track.index), f"track {track.index}"
        if why := _why_left_out(track, sound, target, is_telling=track.index in telling):
            notify(f"{name} is left out, since {why}")
            continue
        is_joined = bool(timeline.joins)
        if sound and (why := sound.why_not_copied(target.format.name, is_joined=is_joined)):
            lost = f", with silence for {sound.lost:.2f} seconds that are damaged"
            notify(f"{name} {why}, so it is converted to FLAC{lost if sound.lost else ''}")
            carriers[track.index] = converter = sound.converter(target)
            stream = converter.stream
        else:
            stream = target.add_stream_from_template(track, opaque=True)
            carriers[track.index] = _copier(stream)
            if sound and track.codec_context.layout.name.endswith("channels"):
                stream.codec_context.layout = f"{sound.channels}c"  # MP4 needs them named.
        stream.metadata.update(_only(track.metadata, _TRACK_TAGS))
        stream.disposition = track.disposition

    def carry(packet: Any) -> None:
        if carrier := carriers.get(packet.stream.index):
            for made in carrier(packet):
                target.mux(made)

    return carry


def _only(tags: dict[str, str], names: Iterable[str]) -> dict[str, str]:
    plain = {name.lower().removeprefix("com.apple.quicktime."): x for name, x in tags.items()}
    plain = {name: plain[other] for other, name in _OTHER_NAMES.items() if other in plain} | plain
    return {
        name: plain[name].encode(errors="replace").decode()
        for name in names
        if name in plain and (name in _CLIP_TAGS[:2] or not holds_location(plain[name]))
    }


def _codec(track: Any) -> str:
    return track.codec_context.codec.canonical_name if track.codec_context else "unknown"


def _why_left_out(track: Any, sound: Sound | None, target: Any, *, is_telling: bool) -> str:
    if track.type == "video":
        return "only one video is enlarged"
    if track.type == "audio":
        if not (sound and sound.rate):
            return "it holds no sound that can be decoded"
        is_kept = sound.channels <= MOST_CHANNELS or not sound.why_not_copied(
            target.format.name, is_joined=False
        )
        return "" if is_kept else f"FLAC holds at most {MOST_CHANNELS} channels"
    if is_telling:
        return "its subtitles may tell where the clip was made"
    if _codec(track) not in target.supported_codecs:
        return f"{_CONTAINER_NAMES[target.format.name]} cannot hold {_codec(track)} subtitles"
    return ""


def _may_hold_location(cue: bytes, codec: str) -> bool:
    """What is no plain text cannot be checked."""
    if codec == "mov_text":
        end = 2 + int.from_bytes(cue[:2])
        if cue[end + 4 : end + 8] not in _STYLE_BOXES:
            return True
        cue = cue[2:end]
    text = cue.decode("utf-16" if cue.startswith(b"\xfe\xff") else "utf-8", "replace").rstrip("\0")
    if codec == "ass":  # The numbers in its first fields and its commands place it on the screen.
        text = re.sub(r"\{\\[^}]*\}", "", text.split(",", 8)[-1])
    is_text = codec in _TEXT_CODECS and not re.search(r"[\x00-\x08\x0e-\x1f]", text)
    return not is_text or holds_location(re.sub("</?font[^>]*>", "", text))


def _copier(stream: Any) -> Callable[[Any], list[Any]]:
    def copied(packet: Any) -> list[Any]:
        if stream.type == "subtitle" and packet.size:
            # What an editor cut away lies before the start.
            start, end = max(packet.pts, 0), packet.pts + (packet.duration or 0)
            if end <= 0 < -packet.pts or (packet.is_discard and packet.pts >= 0):
                return []
            packet.pts, packet.dts, packet.duration = start, start, max(end - start, 0)
        packet.stream = stream
        return [packet] if packet.size else []

    return copied
