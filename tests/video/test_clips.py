"""What a clip keeps. Most tests take bicubic for the picture, since they are about the file."""

import json
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from skimage import data

from facesr_jax.io.clips import open_clip
from facesr_jax.photo import clips
from tests.video.files import (
    OUTPUTS,
    PATCHES,
    PICTURE,
    TIMES,
    corners,
    frames_of,
    muxed,
    samples,
    write,
)


def test_a_clip_is_restored_with_the_network(facesr, random):
    noisy = (PICTURE + random.normal(0, 8, (4, *PICTURE.shape))).clip(0, 255).astype(np.uint8)
    write(
        "a.mkv", codec="ffv1", pix_fmt="bgr0", frames=list(map(av.VideoFrame.from_ndarray, noisy))
    )
    status, out, _ = facesr("restore", "a.mkv", "--out", "big.mkv", "--json")
    assert (status, json.loads(out)) == (0, {"file": "a.mkv", "out": "big.mkv", "frames": 4})
    made = np.array([frame.to_ndarray(format="rgb24") for frame in frames_of("big.mkv")])
    assert made.shape == (4, 64, 96, 3)
    assert np.std(made[:, 4:24, 4:40] - PATCHES[0, 0].astype(float)) < 3


@pytest.mark.parametrize("source", ["a.mov", "a.mkv"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_every_sound_and_uneven_times_come_out_as_they_went_in(source, output, facesr, quickly):
    write(source, sounds=("aac", "pcm_s16le"))
    assert facesr("restore", source, "--out", "o", *OUTPUTS[output])[::2] == (0, "")
    before, after = ([x.time for x in frames_of(path)] for path in (source, output))
    np.testing.assert_allclose(np.diff(before), np.diff(TIMES) / 1000, atol=1e-6)
    np.testing.assert_allclose(after, before, atol=1e-6)
    for track in (0, 1):
        # Matroska cannot hide the samples that an AAC encoder puts before the start.
        wanted = samples(source, track)
        np.testing.assert_array_equal(samples(output, track)[:, -wanted.shape[1] :], wanted)
        lasts = (frames_of(path, audio=track)[-1] for path in (source, output))
        np.testing.assert_allclose(*(x.time + x.samples / x.rate for x in lasts), atol=1e-3)
    with av.open(output) as file:
        assert [track.language for track in file.streams.audio] == ["eng", "ita"]


def test_sound_that_mp4_cannot_hold_is_converted_without_loss(facesr, quickly):
    write("a.mov", sounds=("pcm_mulaw",))
    assert "converted to FLAC" in facesr("restore", "a.mov", "--out", "o")[2]
    np.testing.assert_array_equal(samples("o/a.mp4", 0), samples("a.mov", 0))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_tags_that_are_not_utf8_stop_nothing(name, facesr, quickly):
    write(name, sounds=("pcm_s16le",), prepare=lambda video: video.metadata.update(title="Cafe!"))
    Path(name).write_bytes(Path(name).read_bytes().replace(b"Cafe!", b"Caf\xe9!"))
    assert b"Caf\xe9!" in Path(name).read_bytes()
    assert facesr("restore", name, "--out", "o")[0] == 0


def test_subtitles_are_kept_or_said_to_be_lost(facesr, quickly):
    Path("words.srt").write_text("1\n00:00:00,100 --> 00:00:00,300\nHello\n")
    muxed("a.mkv", write("bare.mkv"), "words.srt")
    assert "MP4 cannot hold subrip subtitles" in facesr("restore", "a.mkv", "--out", "o")[2]
    assert facesr("restore", "a.mkv", "--out", "o", "--lossless")[2] == ""
    with av.open("o/a.mkv") as file:
        assert [(bytes(x), x.pts) for x in file.demux(subtitles=0) if x.size] == [(b"Hello", 100)]


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (-90, False), (180, False), (0, True)]
)
def test_a_turned_clip_comes_out_as_a_player_shows_it(degrees, mirrored, facesr, quickly):
    def turn(video):
        video.set_display_rotation(degrees, hflip=mirrored)

    write("a.mp4", prepare=turn)
    facesr("restore", "a.mp4", "--out", "o")
    (first, *_), shown = (
        frames_of("o/a.mp4"),
        np.rot90(PICTURE, degrees // 90)[:, :: 1 - 2 * mirrored],
    )
    assert (first.rotation, first.height) == (0, 4 * len(shown))
    np.testing.assert_allclose(corners(first.to_ndarray(format="rgb24")), corners(shown), atol=6)


@pytest.mark.parametrize(
    ("layout", "matrix", "span", "primaries", "curve"),
    [("yuv420p", 1, 1, 1, 1), ("yuv420p", 6, 2, 6, 6), ("yuv420p10le", 9, 1, 9, 18)],
    ids=["BT.709", "full range", "HLG"],
)
def test_colours_keep_their_coding_and_their_values(
    layout, matrix, span, primaries, curve, facesr, quickly
):
    coding = {
        "colorspace": matrix,
        "color_range": span,
        "color_primaries": primaries,
        "color_trc": curve,
    }
    values = np.array([130, 100, 160]) * (4 if "10" in layout else 1)
    frame = av.VideoFrame(24, 16, layout)
    for plane, value in zip(frame.planes, values, strict=True):
        np.frombuffer(plane, "<u2" if "10" in layout else "u1")[:] = value
    for name, value in coding.items():
        setattr(frame, name, value)
    write("a.mp4", frames=[frame], pix_fmt=layout, **coding)
    for options in OUTPUTS.values():
        facesr("restore", "a.mp4", "--out", "o", *options)
    (made,), (lossless,) = map(frames_of, OUTPUTS)
    assert {name: getattr(made, name) for name in coding} == coding
    found = [np.frombuffer(plane, "<u2" if "10" in layout else "u1")[5] for plane in made.planes]
    np.testing.assert_allclose(found, values, rtol=0.012)

    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[matrix]
    y, u, v = (130 / 255, -28 / 255, 32 / 255) if span == 2 else (114 / 219, -28 / 224, 32 / 224)
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    rgb = lossless.to_ndarray(format="rgb48le")[5, 5] / 65535
    np.testing.assert_allclose(rgb, [r, (y - red * r - blue * b) / (1 - red - blue), b], atol=0.008)
    assert (lossless.color_primaries, lossless.color_trc) == (primaries, curve)


def test_halved_chroma_is_read_as_the_network_learned_it(random):
    noise = av.VideoFrame.from_ndarray(random.integers(40, 215, (16, 24, 3), np.uint8))
    (frame,) = open_clip(write("a.mp4", frames=[noise])).decoded()
    plain = frames_of("a.mp4")[0].to_ndarray(format="rgb24")
    np.testing.assert_allclose(255 * frame.pixels, plain, atol=3.5)


def test_an_odd_animated_gif_keeps_its_pauses_and_lies_on_white(facesr, quickly):
    images = [Image.fromarray(np.roll(PICTURE, n, 1)[:15, :23]).convert("RGBA") for n in range(3)]
    for image in images:
        image.paste((0, 0, 0, 0), (0, 0, 6, 6))
    images[0].save(
        "a.gif", save_all=True, append_images=images[1:], duration=[100, 30, 500], disposal=2
    )
    assert facesr("restore", "a.gif", "--out", "o", "--scale", 3)[0] == 0
    made = frames_of("o/a.mp4")
    assert [(x.time, x.width, x.height) for x in made] == [(t, 69, 45) for t in (0, 0.1, 0.13)]
    assert made[0].to_ndarray(format="rgb24")[5, 5].min() > 250
    with av.open("o/a.mp4") as file:
        assert file.duration == 630_000


def test_interlacing_leaves_no_comb_and_wide_pixels_stay_wide(facesr, quickly):
    def woven(time):
        pixels = np.zeros((32, 64, 3), np.uint8)
        pixels[::2, 12 * time :][:, :8] = pixels[1::2, 12 * time + 6 :][:, :8] = 255
        return av.VideoFrame.from_ndarray(pixels)

    def interlace(video):
        video.codec_context.options |= {"flags": "+ildct+ilme", "x264-params": "tff=1"}

    options = {"frames": list(map(woven, range(4))), "sample_aspect_ratio": Fraction(4, 3)}
    write("a.mp4", prepare=interlace, **options)
    facesr("restore", "a.mp4", "--out", "o", "--scale", 1)
    combs = [
        np.abs(np.diff(frames_of(x)[2].to_ndarray(format="gray").astype(float), axis=0)).mean()
        for x in ("a.mp4", "o/a.mp4")
    ]
    assert combs[1] < combs[0] / 5
    assert [frame.time for frame in frames_of("o/a.mp4")] == [0, 0.04, 0.07, 0.2]
    with av.open("o/a.mp4") as file:
        assert file.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


@pytest.mark.parametrize("name", ["a.mp4", "fast.mp4", "a.mkv", "a.avi", "a.gif"])
def test_a_truncated_clip_is_a_named_failure_and_leaves_nothing(name, facesr, quickly, random):
    frames = list(
        map(av.VideoFrame.from_ndarray, random.integers(0, 255, (8, 32, 32, 3), np.uint8))
    )
    if name == "a.gif":
        frames[0].to_image().save(name, save_all=True, append_images=[x.to_image() for x in frames])
    else:
        write(name, frames=frames, options={"movflags": "faststart"} if "fast" in name else None)
    assert facesr("restore", name, "--out", "whole")[0] == 0
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    status, _, err = facesr("restore", name, "--out", "o")
    assert (status, f"{name} is cut short" in err, list(Path().glob("o/*"))) == (1, True, [])
    assert "Invalid data" not in err


def test_a_failure_midway_leaves_no_file(facesr, quickly, monkeypatch):
    calls = iter([None] * 3)

    def fail_at_the_fourth(*_):
        if next(calls, True):
            raise OSError(28, "No space left on device")
        return shots()

    shots = clips.Shots
    monkeypatch.setattr(clips, "Shots", fail_at_the_fourth)
    status, _, err = facesr("restore", write("a.mp4"), "--out", "o")
    assert (status, "o/a.mp4: No space left on device; make room" in err) == (1, True)
    assert list(Path("o").iterdir()) == []


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(text, facesr, quickly):
    assert facesr("restore", write("other.ts"), "--out", "o")[0] == 0
    Path("a.mp4").write_text(text)
    status, _, err = facesr("restore", "a.mp4", "--out", "o")
    assert (status, "playlists are not followed" in err) == (1, True)
    assert not Path("o/a.mp4").exists()


def test_without_the_extra_a_clip_says_what_to_install(facesr, monkeypatch):
    write("a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install ".[video]"' in facesr("restore", "a.mp4", "--out", "o")[2]


def test_a_broadcasts_clock_leaves_no_lead_in(facesr, quickly):
    write("a.ts", options={"output_ts_offset": "80000"})
    facesr("restore", "a.ts", "--out", "o")
    np.testing.assert_allclose([x.time for x in frames_of("o/a.mp4")], np.divide(TIMES, 1000))


def test_a_gif_is_a_still_where_a_still_is_asked_for(facesr):
    Image.fromarray(PICTURE).save("a.gif", append_images=[Image.fromarray(255 - PICTURE)])
    assert (
        "using the first" in facesr("restore", "a.gif", "--out", "a.png", "--eyes", "8,6,14,6")[2]
    )
    assert "only .mp4 and .mkv" in facesr("restore", "a.gif", "--out", "a.mov")[2]


def test_a_clip_that_is_passed_over_in_a_folder_says_why(facesr, monkeypatch):
    Path("in").mkdir()
    write("in/a.mp4")
    Image.fromarray(PICTURE).save("in/b.png")
    still = ("restore", "in", "--out", "o", "--eyes", "8,6,14,6")
    status, _, err = facesr(*still)
    assert (status, "a.mp4: the options or the model are for stills" in err) == (0, True)
    monkeypatch.setitem(sys.modules, "av", None)
    Path("in/b.png").unlink()
    monkeypatch.setattr("facesr_jax.photo.Detector", lambda *_, **__: None)
    assert 'a.mp4: pip install ".[video]"' in facesr(*still[:4])[2]


def test_detail_moves_with_a_pan_and_does_not_flicker(facesr, monkeypatch):
    scene = np.asarray(Image.fromarray(data.astronaut()[20:260, 130:370]).reduce(6))
    frames = [av.VideoFrame.from_ndarray(scene[8:24, n : n + 24].copy()) for n in (2, 4, 6, 8)]
    write("a.mkv", codec="ffv1", pix_fmt="bgr0", frames=frames)

    # The grain is about a level strong, so rounding to 8 bits would hide much of it.
    made, pasted = [], clips.pasted
    monkeypatch.setattr(clips, "pasted", lambda *x: made.append(pasted(*x)) or made[-1])
    for seed in (0, 1):
        assert facesr("restore", "a.mkv", "--out", f"{seed}.mkv", "--seed", seed)[0] == 0
    grain = np.subtract(*np.split(np.array([x.pixels for x in made]), 2))
    moving, fixed = (
        np.corrcoef(grain[:-1, :, 8:88].ravel(), grain[1:, :, left : left + 80].ravel())[0, 1]
        for left in (0, 8)
    )
    assert moving > 0.7
    assert abs(fixed) < 0.2
    status, _, err = facesr("restore", "a.mkv", "--out", "o", "--background", 0.5)
    assert (status, "--background is for stills" in err) == (1, True)
