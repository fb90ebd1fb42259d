"""A result shows what a player shows of its clip: the same shapes, colours and frames."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tests.pictures import p3_light, p3_profile, rounded
from tests.video.files import OUTPUTS, PATCHES, PICTURE, frames_of, joined, pictures, write

pytestmark = pytest.mark.usefixtures("quickly")


def restored(facesr, name):
    status, _, err = facesr("restore", name, "--out", "big.mkv", "--scale", 1)
    assert status == 0, err
    return pictures("big.mkv")


def flat(width, height, layout, values):
    frame = av.VideoFrame(width, height, layout)
    for plane, value in zip(frame.planes, values, strict=True):
        np.frombuffer(plane, "<u2" if "10" in layout else "u1")[:] = value
    return frame


def white(width, height, count=3):
    return [flat(width, height, "yuv420p", (235, 128, 128)) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.mkv", "libvpx", "yuva420p"),
        ("a.mov", "qtrle", "argb"),
    ],
)
def test_hidden_pixels_stay_hidden(name, codec, layout, facesr):
    def prepare(video):
        video.codec_context.options = {"auto-alt-ref": "0"} if "vpx" in codec else {}

    rgba = np.dstack([PICTURE, np.uint8(255) * (np.indices((16, 24))[1] >= 12)])
    frames = [av.VideoFrame.from_ndarray(rgba, "rgba") for _ in range(3)]
    made = restored(
        facesr, write(name, codec=codec, pix_fmt=layout, frames=frames, prepare=prepare)
    )
    assert made[:, :, :10].min() > 240
    np.testing.assert_allclose(made[:, 3, 19], [PATCHES[0, 1]] * 3, atol=20)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
@pytest.mark.parametrize(
    ("width", "aspect", "rows", "columns"),
    [(32, 1, 48, 32), (128, 1, 24, 64), (64, Fraction(4, 3), 36, 64)],
    ids=["narrower", "wider", "wider pixels"],
)
def test_frames_of_a_new_shape_keep_their_proportions(codec, width, aspect, rows, columns, facesr):
    first = write("1.ts", codec=codec, frames=white(64, 48), sample_aspect_ratio=Fraction(1))
    second = write(
        "2.ts", codec=codec, frames=white(width, 48), sample_aspect_ratio=Fraction(aspect)
    )
    expected = np.pad(np.ones((rows, columns)), [[(48 - rows) // 2] * 2, [(64 - columns) // 2] * 2])
    made = restored(facesr, joined("a.ts", first, second))[..., 1] / 255
    np.testing.assert_allclose(made, [np.ones((48, 64))] * 3 + [expected] * 3, atol=0.03)


@pytest.mark.parametrize("scale", [1, 8])
@pytest.mark.parametrize("aspect", [Fraction(4, 3), Fraction(10, 11)])
def test_wide_pixels_stay_wide_in_both_containers(aspect, scale, facesr):
    write("a.mp4", frames=white(64, 48), sample_aspect_ratio=aspect)
    for output, options in OUTPUTS.items():
        facesr("restore", "a.mp4", "--out", "o", "--scale", scale, *options)
        with av.open(output) as file:
            assert file.streams.video[0].sample_aspect_ratio == aspect
        assert pictures(output).shape == (3, 48 * scale, 64 * scale, 3)


@pytest.mark.parametrize(
    ("width", "height", "red", "blue"),
    [(1280, 544, 0.2126, 0.0722), (16, 600, 0.2126, 0.0722), (1024, 576, 0.299, 0.114)],
)
def test_an_untagged_clip_is_hd_if_it_is_wider_or_taller_than_sd(width, height, red, blue, facesr):
    write("a.mp4", frames=[flat(width, height, "yuv420p", (130, 100, 160))])
    y, u, v = 114 / 219, -28 / 224, 32 / 224
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    rgb = [r, (y - red * r - blue * b) / (1 - red - blue), b]
    np.testing.assert_allclose(restored(facesr, "a.mp4")[0, 5, 5] / 255, rgb, atol=0.008)


@pytest.mark.parametrize(("layout", "span"), [("yuv444p", 2), ("yuv420p", 1), ("yuv420p10le", 1)])
def test_ycgco_gives_the_right_colours(layout, span, facesr):
    r, g, b = rgb = np.array([200, 40, 90]) / 255
    coded = np.array([g / 2 + (r + b) / 4, g / 2 - (r + b) / 4, (r - b) / 2])
    values = coded * 255 + [0, 128, 128] if span == 2 else coded * [219, 224, 224] + [16, 128, 128]
    frame = flat(24, 16, layout, np.round(values * (4 if "10" in layout else 1)))
    frame.colorspace, frame.color_range = 8, span
    write("a.mp4", frames=[frame], pix_fmt=layout, colorspace=8, color_range=span)
    for output, options in OUTPUTS.items():
        assert facesr("restore", "a.mp4", "--out", "o", *options)[0] == 0
        np.testing.assert_allclose(pictures(output)[0, 5, 5], 255 * rgb, atol=4)


def test_a_matrix_that_cannot_be_read_is_named(facesr):
    (frame,) = white(24, 16, 1)
    frame.colorspace = 14
    err = facesr("restore", write("a.mp4", frames=[frame], colorspace=14), "--out", "o")[2]
    assert "a.mp4 codes its colours by a matrix that cannot be read" in err


@pytest.mark.parametrize(("name", "codec"), [("a.264", "libx264"), ("a.265", "libx265")])
def test_a_bare_stream_is_restored_even_if_it_begins_between_key_frames(name, codec, facesr):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = 64, 64, "yuv420p", 10
    encoder.time_base = Fraction(1, 10)
    encoder.options = {f"{codec[3:]}-params": "keyint=3:bframes=0" + ":log-level=0" * ("5" in name)}
    frames = [flat(64, 64, "yuv420p", (40 + 20 * n, 128, 128)) for n in range(9)]
    packets = [packet for frame in (*frames, None) for packet in encoder.encode(frame)]
    Path(name).write_bytes(b"".join(map(bytes, packets[1:])))
    levels = restored(facesr, name)[-6:, 9, 9, 0]
    np.testing.assert_allclose(levels, (24 + 20 * np.arange(3, 9)) * 255 / 219, atol=4)
    np.testing.assert_allclose(np.diff([x.time for x in frames_of("big.mkv")]), 0.1)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.avif", "a.gif"])
def test_an_animation_gives_every_frame_at_its_time_and_on_white(name, facesr):
    shown = np.array([np.roll(PICTURE, 12 * n, 1) for n in range(3)])
    alpha = np.uint8(255) * (np.indices((16, 24))[0] < 12)
    first, *rest = (Image.fromarray(np.dstack([pixels, alpha])) for pixels in shown)
    options = {"lossless": True, "quality": 100, "subsampling": "4:4:4", "exact": True}
    first.save(name, save_all=True, append_images=rest, duration=[100, 30, 500], **options)
    shown[:, 12:] = 255
    np.testing.assert_allclose(restored(facesr, name), shown, atol=3)
    assert [frame.time for frame in frames_of("big.mkv")] == [0, 0.1, 0.13]


def test_an_animation_follows_its_profile_and_skips_its_stand_in(facesr):
    stored = rounded(p3_light(PICTURE) ** (1 / 2))
    stand_in, *frames = map(Image.fromarray, (0 * stored, stored, stored[::-1].copy()))
    stand_in.save("a.png", append_images=frames, default_image=True, icc_profile=p3_profile(2))
    np.testing.assert_allclose(restored(facesr, "a.png"), [PICTURE, PICTURE[::-1]], atol=3)


def test_no_damage_to_a_clip_ends_the_batch_or_leaves_part_of_a_file(facesr, random):
    Path("in").mkdir()
    kinds = [("mp4", "aac"), ("mkv", "libopus"), ("avi", "pcm_s16le"), ("ts", "mp2")]
    for suffix, sound in kinds:
        whole = np.fromfile(write(f"a.{suffix}", sounds=(sound,)), np.uint8)
        for number in range(6):
            start, data = random.integers(len(whole) - 40), whole.copy()
            data[start : start + 40] = random.integers(256, size=40)
            data.tofile(f"in/{suffix}{number}.{suffix}")
    _, out, err = facesr("restore", "in", "--out", "o", "--scale", 1)
    errors = [line for line in io.StringIO(err) if line.startswith("Error: ")]
    assert all(line.startswith("Error: in/") and "; " in line for line in errors)
    assert 0 < len(errors) == 24 - len(out.splitlines()) == 24 - len(list(Path("o").iterdir()))
