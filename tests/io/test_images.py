import numpy as np
import pytest
from PIL import Image, ImageCms

from facesr_jax.io import read_picture, write_picture
from tests.pictures import GREY, RGB
from tests.support import SHARED, levels, needs_shared


@pytest.mark.parametrize(
    ("name", "kind", "mode", "options", "error"),
    [
        ("a.png", "PNG", "RGB", {}, 0),
        ("a.PNG", "PNG", "L", {}, 0),
        ("a.pgm", "PPM", "L", {}, 0),
        ("a.ppm", "PPM", "RGB", {}, 0),
        ("a.Bmp", "BMP", "RGB", {}, 0),
        ("a.tif", "TIFF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.webp", "WEBP", "RGB", {"lossless": True}, 0),
        ("subject01.happy", "GIF", "L", {}, 0),
        ("no extension", "PNG", "L", {}, 0),
        ("wrong.jpg", "PNG", "RGB", {}, 0),
        ("a.JPG", "JPEG", "RGB", {"progressive": True, "quality": 98, "subsampling": 0}, 2),
        ("cmyk.jpg", "JPEG", "CMYK", {"quality": 98}, 2),
    ],
)
def test_formats_give_the_clean_pixels(name, kind, mode, options, error, tmp_path):
    clean = GREY if mode == "L" else RGB
    Image.fromarray(clean).convert(mode).save(tmp_path / name, kind, **options)
    assert np.abs(255 * read_picture(tmp_path / name).pixels - clean).mean() <= error + 1e-4


def test_a_palette_gives_its_colours(tmp_path):
    image = Image.fromarray(RGB).quantize(64)
    image.save(tmp_path / "a.png")
    np.testing.assert_allclose(
        255 * read_picture(tmp_path / "a.png").pixels, image.convert("RGB"), atol=1e-4
    )


@pytest.mark.parametrize("pixels", [GREY, RGB])
def test_alpha_is_kept(pixels, tmp_path):
    original = np.dstack([pixels, GREY[::-1]])
    Image.fromarray(original).save(tmp_path / "a.png")
    write_picture(tmp_path / "b.png", read_picture(tmp_path / "a.png"))
    np.testing.assert_array_equal(levels(tmp_path / "b.png"), original)


@pytest.mark.parametrize(
    ("name", "order"), [("a.png", "<"), ("a.pgm", "<"), ("a.tif", "<"), ("big.tif", ">")]
)
def test_sixteen_bits_are_scaled_by_their_range_and_written_back(name, order, tmp_path):
    deep = (GREY.astype(np.uint16) * 100 + 7).astype(f"{order}u2")
    Image.fromarray(deep).save(tmp_path / name)
    picture = read_picture(tmp_path / name)
    np.testing.assert_allclose(picture.pixels, deep / 65535, atol=1e-7)
    write_picture(tmp_path / "out.png", picture)
    np.testing.assert_array_equal(levels(tmp_path / "out.png"), deep)


def test_orientation_and_profile_are_used_and_location_is_dropped(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x8825] = 6, {1: "N", 2: (51.0, 30.0, 0.0)}
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif, icc_profile=profile)
    write_picture(tmp_path / "b.png", read_picture(tmp_path / "a.png"))
    with Image.open(tmp_path / "b.png") as written:
        np.testing.assert_array_equal(written, RGB)
        assert written.info["icc_profile"] == profile
        assert not written.getexif()


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 255\n")
    (tmp_path / "large.pgm").write_bytes(b"P5 11000 11000 255\n")
    for name in ("huge.pgm", "large.pgm"):
        with pytest.raises(ValueError, match="more than 120 megapixels"):
            read_picture(tmp_path / name)


@needs_shared
def test_every_sample_format_is_read_and_written(tmp_path):
    paths = [p for p in SHARED.glob("formats/*/*") if p.name not in ("LICENSE", "PngSuite.README")]
    assert len(paths) > 50
    for path in paths:
        picture = read_picture(path)
        write_picture(tmp_path / "a.png", picture)
        np.testing.assert_allclose(
            read_picture(tmp_path / "a.png").pixels,
            picture.pixels,
            atol=0.51 / (2**picture.bits - 1),
        )
    upright, *turned = (
        read_picture(path).grey for path in sorted(SHARED.glob("formats/exif/*.jpg"))
    )
    assert all(np.abs(other - upright).mean() < 0.02 for other in turned)
    deep, plain = (
        read_picture(SHARED / f"formats/mixed/hopper_{n}.pgm").grey for n in ("16bit", "8bit_plain")
    )
    assert np.abs(deep - plain).mean() < 0.01
