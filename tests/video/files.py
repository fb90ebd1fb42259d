"""Small clips, written and read with PyAV alone."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

TIMES = [0, 40, 70, 200, 233, 400, 440, 480]
PATCHES = np.array([[(200, 40, 30), (30, 180, 60)], [(40, 60, 210), (235, 235, 235)]], np.uint8)
PICTURE = PATCHES.repeat(8, axis=0).repeat(12, axis=1)
OUTPUTS = {"o/a.mp4": (), "o/a.mkv": ("--lossless",)}


def write(
    path, *, codec="libx264", sounds=(), frames=None, prepare=None, options=None, tags=(), **coding
):
    frames = frames or [av.VideoFrame.from_ndarray(PICTURE) for _ in TIMES]
    with av.open(path, "w", options=options) as file:
        file.metadata.update(tags)
        size = {"width": frames[0].width, "height": frames[0].height}
        video = file.add_stream(codec, 25, time_base=Fraction(1, 1000), **size)
        video.codec_context.options = {"crf": "1", "bf": "0"} if codec == "libx264" else {}
        for name, value in coding.items():
            setattr(video.codec_context, name, value)
        if prepare:
            prepare(video)
        tracks = [file.add_stream(x, 16000, layout="mono", bit_rate=32000) for x in sounds]
        for track, language in zip(tracks, ("eng", "ita"), strict=False):
            track.metadata["language"] = language
        for frame, time in zip(frames, TIMES, strict=False):
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            file.mux(video.encode(frame))
        file.mux(video.encode())
        for pitch, track in enumerate(tracks, 1):
            wave = np.int16(9000 * np.sin(pitch * np.arange(8192) / 9))[None]
            tone = av.AudioFrame.from_ndarray(wave, "s16", "mono")
            tone.sample_rate, tone.pts = 16000, 0
            file.mux([*track.encode(tone), *track.encode()])
    return path


def frames_of(path, **which):
    with av.open(path) as file:
        return list(file.decode(**which or {"video": 0}))


def samples(path, track):
    return np.hstack([frame.to_ndarray() for frame in frames_of(path, audio=track)])


def corners(pixels):
    return pixels[[2, -3]][:, [2, -3]].astype(float)


def muxed(path, *sources, shift=0):
    """Put each source's streams into one file as they are, `shift` seconds later."""
    parts = list(map(av.open, sources))
    with av.open(path, "w") as file:
        streams = {
            x: file.add_stream_from_template(x, True) for part in parts for x in part.streams
        }
        for packet in (x for part in parts for x in part.demux() if x.size):
            ticks = round(shift / float(packet.time_base))
            packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
            packet.stream = streams[packet.stream]
            file.mux(packet)
    for part in parts:
        part.close()
    return path


def joined(path, *sources):
    Path(path).write_bytes(b"".join(Path(source).read_bytes() for source in sources))
    return path


def pictures(path):
    return np.array([frame.to_ndarray(format="rgb24") for frame in frames_of(path)], float)
