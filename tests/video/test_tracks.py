"""A result has the sound that a player plays, its clip's date and credits, and no location."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.video.files import OUTPUTS, PICTURE, frames_of, joined, muxed, samples, write

pytestmark = pytest.mark.usefixtures("quickly")
every_output = pytest.mark.parametrize("output", OUTPUTS)


def filmed(path, codec, *, seconds=1.0, rate=48000, layout="mono", pitch=440, options=None):
    """Write a clip that flashes and beeps for a tenth of a second, at 0.4 s in every second."""
    times = np.arange(round(seconds * rate)) / rate
    wave = np.int16(9000 * np.sin(2 * np.pi * pitch * times) * (abs(times % 1 - 0.45) < 0.05))
    with av.open(path, "w", options=options) as file:
        video = file.add_stream("libx264", 10, width=24, height=16)
        track = file.add_stream(codec, rate, layout=layout)
        for number in range(round(10 * seconds)):
            frame = av.VideoFrame.from_ndarray(0 * PICTURE + np.uint8(250 * (number % 10 == 4)))
            frame.pts, frame.time_base = number, Fraction(1, 10)
            file.mux(video.encode(frame))
        channels = av.AudioLayout(layout).nb_channels
        for start in range(0, len(wave), rate // 10):
            part = wave[None, start : start + rate // 10].repeat(channels, 1)
            sound = av.AudioFrame.from_ndarray(part, "s16", layout)
            sound.sample_rate, sound.pts = rate, start
            file.mux(track.encode(sound))
        file.mux([*video.encode(), *track.encode()])
    return path


def heard(path):
    """Return the times and loudness of every sample in a file, even of those that it hides."""
    with av.open(path, options={"ignore_editlist": "1"} if "mp4" in path else None) as file:
        plain = av.AudioResampler("flt", "mono")
        frames = [made for frame in file.decode(audio=0) for made in plain.resample(frame)]
    wave = np.hstack([frame.to_ndarray()[0] for frame in frames])
    return frames[0].time + np.arange(len(wave)) / frames[0].rate, np.abs(wave)


def beeps(path):
    times, loudness = heard(path)
    loud = times[loudness > 0.05]
    return loud[np.diff(loud, prepend=-9) > 0.2]


def flashes(path):
    return [x.time for x in frames_of(path) if x.to_ndarray(format="gray").mean() > 128]


@every_output
@pytest.mark.parametrize("codec", ["aac", "libmp3lame", "pcm_s16le"])
def test_sound_that_was_cut_away_is_nowhere_in_the_result(codec, output, facesr):
    muxed("a.mov", filmed("whole.mov", codec, seconds=2), shift=-0.8)
    assert facesr("restore", "a.mov", "--out", "o", *OUTPUTS[output])[0] == 0
    assert (beeps(output), flashes(output)) == (pytest.approx([0.6], abs=0.01),) * 2
    np.testing.assert_allclose(heard(output)[0][[0, -1]], [0, 1.2], atol=0.03)


@every_output
@pytest.mark.parametrize(
    ("codec", "second"),
    [
        ("aac", {}),
        ("ac3", {"options": {"output_ts_offset": "3600"}}),
        ("mp2", {"rate": 32000, "layout": "stereo"}),
    ],
    ids=["back", "forward", "another format"],
)
def test_joined_recordings_are_all_there_with_their_sound_in_step(codec, second, output, facesr):
    parts = filmed("1.ts", codec), filmed("2.ts", codec, seconds=0.7, **second)
    joined("a.ts", *parts, parts[0])
    assert facesr("restore", "a.ts", "--out", "o", *OUTPUTS[output])[0] == 0
    assert len(frames_of(output)) == 27
    np.testing.assert_allclose(flashes(output), [0.4, 1.4, 2.1], atol=0.12)
    np.testing.assert_allclose(beeps(output), flashes(output), atol=0.035)


def test_recordings_that_cannot_all_be_read_are_refused_and_not_cut_short(facesr):
    other = filmed("2.ts", "aac", options={"mpegts_start_pid": "768"})
    status, _, err = facesr("restore", joined("a.ts", filmed("1.ts", "aac"), other), "--out", "o")
    assert (status, "a.ts joins recordings that are coded differently" in err) == (1, True)


@every_output
@pytest.mark.parametrize(
    ("codec", "layout"), [("pcm_s16le", "stereo"), ("pcm_u8", "stereo"), ("pcm_s24le", "5.1")]
)
def test_plain_sound_in_an_avi_is_kept(codec, layout, output, facesr):
    filmed("a.avi", codec, layout=layout)
    assert facesr("restore", "a.avi", "--out", "o", *OUTPUTS[output])[0] == 0
    np.testing.assert_allclose(heard(output)[1], heard("a.avi")[1], atol=1e-4)
    assert frames_of(output, audio=0)[0].layout.nb_channels == av.AudioLayout(layout).nb_channels


@every_output
def test_a_phones_sound_keeps_its_pauses(output, facesr, random):
    speech = b"".join(b"\x3c" + random.bytes(31) for _ in range(5))
    pause = b"\x44" + bytes(5) + b"\x7c" * 14
    Path("a.amr").write_bytes(b"#!AMR\n" + 2 * (speech + pause))
    muxed("a.3gp", write("bare.mp4"), "a.amr")
    assert facesr("restore", "a.3gp", "--out", "o", *OUTPUTS[output])[0] == 0
    parts = np.abs(samples(output, 0)).reshape(8, 800).mean(axis=1)
    assert parts[[0, 4]].min() > 3 * parts[[3, 7]].max()


def subtitled(text):
    """Write an MP4 and an MKV, each with a subtitle that says this after a greeting."""
    cues = (
        f"{n}\n00:00:00,{n}00 --> 00:00:00,{n}90\n{x}\n\n" for n, x in ((1, "Hello"), (2, text))
    )
    Path("words.srt").write_text("".join(cues), "utf-8")
    muxed("a.mkv", write("bare.mkv"), "words.srt")
    with av.open(write("bare.mp4")) as source, av.open("a.mp4", "w") as file:
        video = file.add_stream_from_template(source.streams[0])
        words = file.add_mux_stream("mov_text", time_base=Fraction(1, 1000))
        packet = av.Packet(len(text.encode()).to_bytes(2) + text.encode())
        packet.stream, packet.time_base = words, Fraction(1, 1000)
        packet.pts, packet.dts, packet.duration = 0, 0, 300
        file.mux(packet)
        for packet in filter(lambda x: x.size, source.demux()):
            packet.stream = video
            file.mux(packet)


@pytest.mark.parametrize(
    ("text", "is_kept"),
    [
        ("F/2.8, ISO 100, GPS (8.5411, 47.3782, 19), D 24.26m", False),
        ("[latitude: 47.37] [longtitude: 8.54]", False),
        ("$GPRMC,123519,A,4807,N,01131,E", False),
        ("54 km/h N47.378 E8.541", False),
        ("47°22'41\"N 8°32'28\"E", False),
        ("47,3782; 8,5411", False),
        ("47378200,8541100", False),
        ("\1\2 binary", False),
        ("It cost $3.50, and we were 20 minutes late.", True),
        ("CAM 2 01.05.2024 10:35:12", True),
    ],
)
def test_subtitles_stay_unless_they_tell_a_location(text, is_kept, facesr):
    subtitled(text)
    for output, options in OUTPUTS.items():
        status, _, err = facesr("restore", Path(output).name, "--out", "o", *options)
        assert (status, text.encode() in Path(output).read_bytes()) == (0, is_kept)
        assert ("may tell where the clip was made" in err) != is_kept


@every_output
@pytest.mark.parametrize("source", ["a.mp4", "a.mkv"])
def test_the_date_and_the_credits_are_kept_and_no_tag_with_a_location(source, output, facesr):
    kept = {"creation_time": "2011-05-04T10:20:30.000000Z", "title": "Zoë", "copyright": "© Ann"}
    write(source, tags=kept | {"location": "+47.3782+008.5411/", "comment": "At 47.3782, 8.5411"})
    facesr("restore", source, "--out", "o", *OUTPUTS[output])
    with av.open(output) as file:
        tags = {name.lower(): text for name, text in file.metadata.items()}
    assert kept.items() <= tags.items()
    assert not {"location", "comment"} & tags.keys()


@every_output
def test_a_clip_with_invented_detail_says_so_and_still_does_when_restored_again(
    output, facesr, monkeypatch
):
    def marks(source, out, *options):
        assert facesr("restore", source, "--out", out, *OUTPUTS[output], *options)[0] == 0
        made, with_xmp = Path(out, Path(output).name), {"export_xmp": "1"}
        with av.open(made, container_options=with_xmp if "mp4" in output else {}) as file:
            assert len(frames_of(made)) == 8
            return str(file.metadata).count("/compositeWithTrainedAlgorithmicMedia")

    monkeypatch.setattr("facesr_jax.photo.clips.draws_for", lambda _, detail, seed: detail or None)
    monkeypatch.setattr("facesr_jax.photo.clips.carried", lambda offsets, *_: offsets)
    write("a.mov")
    assert marks("a.mov", "o") == marks(output, "again", "--detail", 0) == 1
    assert marks("a.mov", "p", "--detail", 0) == marks("a.mov", "q", "--strength", 0) == 0
