import sys
import warnings

import numpy as np
import pytest
import tifffile
from PIL import Image

import facesr_jax as fs
from facesr_jax.cli import hallucinate, main
from facesr_jax.io.images import read_origin
from facesr_jax.pipeline.crops import Sharpened
from tests import pictures
from tests.pictures import GREY, LUMA, RGB, p3_light, rounded, viewed
from tests.support import SHARED, levels, needs_shared, write_grey

COMMANDS = {
    "hallucinate": (4, ()),
    "restore": (4, ("--eyes", "8,14,19,14")),
    "degrade": (1 / 4, ()),
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


@pytest.mark.parametrize("command", COMMANDS)
def test_print_size_date_and_tones_are_kept(command, facesr):
    zoom, options = COMMANDS[command]
    exif, muted = Image.Exif(), RGB // 2 + 60
    exif.update({0x8769: {0x9003: "1998:07:04 10:20:30"}, 0x8825: {1: "N"}})
    Image.fromarray(muted).save("in/plain.png", dpi=(600, 400), exif=exif)
    stored = rounded(p3_light(muted) ** (1 / 1.5))
    Image.fromarray(stored).save("in/wide.png", icc_profile=pictures.p3_profile(1.5))
    assert facesr(command, "in", "--out", "o", *options)[0] == 0
    with Image.open("o/plain.png") as image:
        assert image.info["dpi"] == pytest.approx((600 * zoom, 400 * zoom), 1e-3)
        assert list(image.getexif()) == [0x8769]
        assert image.getexif().get_ifd(0x8769) == exif[0x8769]
    assert np.abs(viewed("o/wide.png") - viewed("o/plain.png")).mean() < 1


def test_degrade_keeps_the_print_size_of_what_it_crops(facesr):
    Image.fromarray(GREY).save("in/a.png", dpi=(280, 280))
    facesr("degrade", "in", "--out", "o", "--size", "16x56")
    with Image.open("o/a.png") as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(28 / 280, 1e-3)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_cut_out_has_no_fringe_on_any_background(command, facesr):
    inside = np.hypot(*(np.indices(GREY.shape) - 14))[..., None] < 9
    for name, hidden in {"green": (0, 255, 0, 0), "black": (0, 0, 0, 0)}.items():
        cut_out = np.where(inside, (150, 60, 40, 255), hidden)
        Image.fromarray(np.uint8(cut_out)).save(f"in/{name}.png")
        assert facesr(command, f"in/{name}.png", "--out", "o", *COMMANDS[command][1])[0] == 0
    result = levels("o/green.png")
    np.testing.assert_array_equal(result, levels("o/black.png"))
    fringe = np.abs(result[..., :3] - (150, 60, 40)) * result[..., 3:] / 255
    assert fringe.max() < 12


def test_models_see_a_cut_out_on_white():
    alpha = GREY[::-1, :, None]
    Image.fromarray(np.dstack([RGB, alpha])).save("in/a.png")
    shown = (RGB / 255 * alpha + 255 - alpha) @ LUMA
    np.testing.assert_allclose(255 * fs.io.load_faces("in").images[0], shown, atol=1e-3)


def test_degrade_leaves_an_opaque_picture_opaque(facesr):
    Image.fromarray(RGB).save("in/a.png")
    Image.fromarray(RGB).convert("RGBA").save("in/b.png")
    facesr("degrade", "in", "--out", "o", "--degradation", "mean-bicubic")
    np.testing.assert_allclose(levels("o/b.png")[..., :3], levels("o/a.png"), atol=1)
    assert levels("o/b.png")[..., 3].min() == 255


@pytest.mark.parametrize(
    ("shape", "options"), [((1, 1), ()), ((5, 3), ()), ((2, 4), ["--uncertainty"])]
)
def test_the_narrowest_crops_are_enlarged(shape, options, facesr, tmp_path):
    write_grey(tmp_path / "in/a.png", np.full(shape, 0.4))
    assert facesr("hallucinate", "in", "--out", "o", *options)[0] == 0
    assert levels("o/a.png").shape == (4 * shape[0], 4 * shape[1])
    assert levels("o/a.png").mean() == pytest.approx(102, abs=5)


def test_files_that_cannot_be_computed_do_not_stop_the_rest(facesr, tmp_path, monkeypatch):
    def compute(model, crops, **_):
        yield 1, Sharpened(crops[1], None, None)
        raise ValueError("it is too odd")

    monkeypatch.setattr(hallucinate, "run_crops", compute)
    write_grey(tmp_path / "in/a.png", np.ones((5, 5)))
    write_grey(tmp_path / "in/b.png", np.ones((6, 6)))
    status, _, err = facesr("hallucinate", "in", "--out", "o")
    assert (status, err) == (1, "Error: in/a.png: it is too odd\n1 of 2 files failed.\n")
    assert [path.name for path in (tmp_path / "o").iterdir()] == ["b.png"]


@pytest.mark.parametrize("name", ["a.jpg", "A.JPEG", "a.webp", "a.png", "a.tif"])
def test_one_picture_goes_to_a_file_of_the_format_that_its_name_says(name, facesr, tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0x9003: "1998:07:04 10:20:30"}
    profile = pictures.p3_profile(1.5)
    Image.fromarray(RGB).save("in/a.png", dpi=(600, 400), exif=exif, icc_profile=profile)
    assert facesr("restore", "in", "--out", name, "--strength", 0, *COMMANDS["restore"][1])[0] == 0
    assert {path.name for path in tmp_path.iterdir()} == {"in", name}
    with Image.open(name) as image:
        assert image.format == Image.registered_extensions()[name[1:].lower()]
    made, plain = fs.io.read_picture(name), fs.io.read_picture("in/a.png")
    assert (made.profile, made.taken) == (profile, plain.taken)
    assert made.dpi == pytest.approx((2400, 1600), 1e-3)
    assert np.abs(made.pixels - plain.resized(made.shape).pixels.clip(0, 1)).mean() < 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--out", "a.jpg"), "2 inputs"),
        (("--out", "a.bmp"), "only .png, .jpg, .webp and .tif"),
        (("--out", "o", "--strength", "nan"), "strength must"),
        (("--out", "o", "--confidence", 75), "confidence must"),
        (("--out", "o", "--detector", "in/a.png"), "not a YuNet"),
    ],
)
def test_restore_refuses_senseless_options(options, cause, facesr, tmp_path):
    for name in "ab":
        Image.fromarray(RGB).save(f"in/{name}.png")
    status, _, err = facesr("restore", "in", *options)
    assert (status, cause in err, len(list(tmp_path.iterdir()))) == (1, True, 1)


def test_force_removes_an_old_uncertainty_map_and_nothing_else(facesr, tmp_path):
    def run(*arguments):
        assert facesr("hallucinate", *arguments, "--out", "o", "--force")[0] == 0

    for number, name in enumerate(["old", "foreign", "input", "twin", "twin.uncertainty"]):
        write_grey(tmp_path / f"in/{name}.png", np.full((2, 4), number / 5))
    run("in/old.png", "in/foreign.png", "in/input.png", "--uncertainty")
    run("in/twin.png", "in/twin.uncertainty.png")
    write_grey(tmp_path / "o/foreign.uncertainty.png", np.ones((2, 2)))
    (tmp_path / "link.png").symlink_to("o/input.uncertainty.png")
    run("in/old.png", "in/foreign.png", "in/input.png", "in/twin.png", "link.png")
    left = sorted(path.name.split(".")[0] for path in tmp_path.glob("o/*.uncertainty.png"))
    assert left == ["foreign", "input", "twin"]


def test_force_removes_an_old_sheet_of_faces_and_nothing_else(facesr, tmp_path, monkeypatch):
    for name in "ab":
        Image.fromarray(RGB).save(f"in/{name}.png")
    facesr("restore", "in", "--out", "o", *COMMANDS["restore"][1])
    write_grey(tmp_path / "o/b.faces.png", np.ones((2, 2)))
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert facesr("restore", "in", "--out", "o", "--force")[0] == 0
    assert [path.name for path in tmp_path.glob("o/*.faces.png")] == ["b.faces.png"]


def test_reading_leaves_the_warning_filters_alone(monkeypatch):
    fs.io.write_picture("a.png", fs.io.Picture(GREY / 255), origin="abc")
    with monkeypatch.context() as patch:
        # It swaps the whole process's filters, and files are read in threads.
        patch.delattr(warnings, "catch_warnings")
        assert (read_origin("a.png"), fs.io.read_picture("a.png").shape) == ("abc", GREY.shape)


def test_odd_metadata_makes_no_noise(tmp_path, capfd, caplog):
    Image.fromarray(GREY).save("in/a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12\x01")
    pictures.write_png(tmp_path / "in/b.png", GREY, 16, sRGB=b"\x09")
    tifffile.imwrite("in/c.tif", GREY, extratags=[(274, "H", 1, 77)])
    with pytest.raises(SystemExit, match="0"):  # Any warning would be an error.
        main(["degrade", "in", "--out", "o"])
    assert (capfd.readouterr().err, caplog.messages) == ("Wrote 3 to o.\n", [])


@needs_shared
def test_ten_ordinary_files_come_out_as_they_are_shown(facesr):
    assert facesr("hallucinate", SHARED / "cases/files", "--out", "o")[0] == 0
    paths = sorted(SHARED.glob("cases/shown/*.png"))
    assert len(paths) == 10
    for path in paths:
        shown = viewed(path)
        result = Image.fromarray(np.uint8(viewed(f"o/{path.name}").round()))
        small = np.asarray(result.resize(shown.shape[1::-1], Image.BICUBIC))
        assert np.abs(small - shown).mean() < 3, path.name
