import struct
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms
from skimage.color import xyz2lab

from facesr_jax.io import read_picture, write_picture
from tests import pictures
from tests.pictures import GREY, LUMA, RGB, p3_light, rounded, to_light, to_srgb, viewed, write_png

ALPHA = GREY[::-1] // 2 + 100
TURNS = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def assert_shows(path, levels, within=0.6):
    """Check the tones that models get, and those of the file that is written back."""
    picture, colour = read_picture(path), np.atleast_3d(levels) * np.ones(3)
    np.testing.assert_allclose(255 * picture.grey, colour @ LUMA, atol=within)
    write_picture(path.with_name("out.png"), picture)
    # The viewer has 8 bits, so allow for its rounding, which is coarse in the darkest channels.
    assert np.abs(viewed(path.with_name("out.png")) - colour).mean() < max(within / 2, 0.8)


def written_back(path):
    write_picture(path.with_name("out.png"), read_picture(path))
    with Image.open(path.with_name("out.png")) as image:
        image.load()
        return image


def on_white(levels):
    return np.atleast_3d(levels) * (ALPHA / 255)[..., None] + (255 - ALPHA)[..., None]


def write_heic(path, planes, mode="RGB", **options):
    heif = pillow_heif.from_bytes(mode, planes.shape[1::-1], planes.tobytes())
    heif.save(path, quality=-1, **{"chroma": 444, "matrix_coefficients": 0} | options)


LAB = xyz2lab(to_light(RGB / 255) @ pictures.SRGB_TO_XYZ.T, "D50")
DEEP = RGB.astype(np.uint16) * 257
PREMULTIPLIED = np.dstack(
    [rounded(RGB / 255 * ALPHA[..., None] / 255, 65535), ALPHA * np.uint16(257)]
)
TIFFS = {
    "white is zero": (65535 - DEEP[..., 0], {"photometric": "miniswhite"}, GREY),
    "white is zero, floats": (np.float32(1 - GREY / 255), {"photometric": "miniswhite"}, GREY),
    "12 bits": (rounded(GREY / 255, 4095), {"bitspersample": 12}, GREY),
    "10-bit colour": (rounded(RGB / 255, 1023), {"bitspersample": 10}, RGB),
    "32 bits": (GREY.astype(np.uint32) * 0x01010101, {}, GREY),
    "32 bits, signed": (np.int32(GREY / 255 * (2**31 - 1)), {}, GREY),
    "8-bit levels in 32": (GREY.astype(np.int32), {}, GREY),
    "16 bits, signed": (np.int16(DEEP[..., 0].astype(int) - 32768), {}, GREY),
    "floats": (np.float32(RGB / 255), {"compression": "zlib", "predictor": True}, RGB),
    "half floats": (np.float16(RGB / 255), {}, RGB),
    "doubles": (GREY / 255, {"byteorder": ">", "bigtiff": True}, GREY),
    "8-bit levels in floats": (np.float32(GREY), {}, GREY),
    "planar": (np.moveaxis(DEEP, -1, 0), {"planarconfig": "separate", "tile": (16, 16)}, RGB),
    "associated alpha": (PREMULTIPLIED, {"extrasamples": [1]}, on_white(RGB)),
    "grey and alpha": (
        np.dstack([GREY, ALPHA]) * np.uint16(257),
        {"extrasamples": [2], "photometric": "minisblack"},
        on_white(GREY),
    ),
    "a spare plane": (
        np.dstack([GREY, ALPHA]),
        {"extrasamples": [0], "photometric": "minisblack"},
        GREY,
    ),
    "Lab": (
        np.round(LAB * [655.35, 256, 256]).astype(int).astype(np.uint16),
        {"photometric": "cielab"},
        RGB,
    ),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_tiff_samples(kind, tmp_path):
    stored, options, levels = TIFFS[kind]
    colour = {"photometric": "rgb"} if stored.ndim == 3 else {}
    tifffile.imwrite(tmp_path / "a.tif", stored, **colour | options)
    assert_shows(tmp_path / "a.tif", levels)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *(("1", name) for name in ("raw", "group3", "group4", "tiff_ccitt")),
        *((mode, "tiff_lzw") for mode in ("L", "LA", "P", "RGBA", "CMYK")),
        *((mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")),
        ("RGB", "packbits"),
    ],
)
def test_plain_tiff_is_what_libtiff_gives(mode, compression, tmp_path):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as image:
        expected = np.asarray(image.convert("RGB")) / np.float32(255)
    assert (np.atleast_3d(read_picture(tmp_path / "a.tif").pixels) == expected).all()


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("kind", ["tif", "fax.tif", "png", "webp", "avif"])
def test_every_orientation_comes_upright_with_its_print_size(kind, turn, tmp_path):
    path, levels = tmp_path / f"a.{kind}", (GREY > 128) * np.uint8(255)
    exif = Image.Exif()
    exif.update({0x112: turn, 0x11A: 100, 0x11B: 200, 0x128: 2})
    image = Image.fromarray(TURNS[turn](levels))
    if kind == "fax.tif":
        image.convert("1").save(path, exif=exif, compression="group4")
    else:
        image.save(path, exif=exif, lossless=True, **{"quality": 100} if kind == "avif" else {})
    assert_shows(path, levels)
    assert written_back(path).info["dpi"] == pytest.approx((200, 100)[:: 1 - 2 * (turn < 5)], 1e-3)


def test_a_mistyped_tag_does_not_hide_the_orientation(tmp_path):
    tags = struct.pack("<HHIHxxHHI4s", 0x112, 3, 1, 6, 0x11A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert_shows(tmp_path / "a.jpg", GREY, 2)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_png_keeps_all_sixteen_bits(count, tmp_path, random):
    planes = random.integers(0, 65536, (5, 3, count))
    picture = read_picture(write_png(tmp_path / "a.png", planes, 16))
    found = np.dstack([picture.pixels, *([] if picture.alpha is None else [picture.alpha])])
    np.testing.assert_allclose(found, planes / 65535, atol=1e-7)
    write_picture(tmp_path / "b.png", picture)
    written = cv2.imread(str(tmp_path / "b.png"), cv2.IMREAD_UNCHANGED)
    order = [2, 3] if count == 2 else [2, 1, 0, 3][:count]
    np.testing.assert_array_equal(written[..., order], planes)


@pytest.mark.parametrize(("depth", "count"), [(2, 1), (4, 1), (16, 1), (16, 3)])
def test_a_colour_key_is_transparent(depth, count, tmp_path):
    planes, key = np.arange(4).reshape(2, 2, 1).repeat(count, -1), b"\0\2" * count
    picture = read_picture(write_png(tmp_path / "a.png", planes, depth, tRNS=key))
    np.testing.assert_array_equal(picture.alpha, [[1, 1], [0, 1]])
    assert picture.grey[1, 1] == pytest.approx(3 / (2**depth - 1))


def hundred_thousandths(*numbers):
    return np.round(np.array(numbers) * 1e5).astype(">u4").tobytes()


P3_CORNERS = hundred_thousandths(0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
LINEAR = hundred_thousandths(1)
PNGS = {
    "gAMA": ((RGB / 255) ** 2.2, {"gAMA": LINEAR}),
    "cHRM": (to_srgb(p3_light(RGB)), {"gAMA": hundred_thousandths(0.45455), "cHRM": P3_CORNERS}),
    "cICP, linear": (to_light(RGB / 255), {"cICP": bytes([1, 8, 0, 1])}),
    "cICP, P3": (to_srgb(p3_light(RGB)), {"cICP": bytes([12, 13, 0, 1]), "gAMA": LINEAR}),
    "cICP, narrow": ((16 + RGB / 255 * 219) / 256, {"cICP": bytes([1, 13, 0, 0])}),
    "iCCP": (
        p3_light(RGB) ** (1 / 1.5),
        {"iCCP": b"p\0\0" + zlib.compress(pictures.p3_profile(1.5)), "gAMA": LINEAR},
    ),
    "sRGB": (RGB / 255, {"sRGB": b"\0", "gAMA": LINEAR}),
}


@pytest.mark.parametrize("kind", PNGS)
def test_png_colour_chunks(kind, tmp_path):
    stored, chunks = PNGS[kind]
    assert_shows(write_png(tmp_path / "a.png", rounded(stored, 65535), 16, **chunks), RGB)


@pytest.mark.parametrize(("transfer", "signal"), [(16, 0.3801), (18, 0.3782)])
def test_an_hdr_grey_card_is_mid_grey(transfer, signal, tmp_path):
    # Signals of 26 nits, against a paper white of 203.
    stored = np.full((2, 2, 3), round(signal * 65535))
    path = write_png(tmp_path / "a.png", stored, 16, cICP=bytes([9, transfer, 0, 1]))
    assert_shows(path, np.full((2, 2), 255 * to_srgb(26 / 203)), 1.5)


@pytest.mark.parametrize("kind", ["gAMA", "sRGB profile", "broken profile"])
def test_files_that_are_srgb_in_all_but_name_keep_their_levels(kind, tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    corners = hundred_thousandths(0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
    chunks = {
        "gAMA": {"gAMA": hundred_thousandths(0.45455), "cHRM": corners},
        "sRGB profile": {"iCCP": b"p\0\0" + zlib.compress(srgb)},
        "broken profile": {"iCCP": b"p\0\0" + zlib.compress(srgb[:140])},
    }[kind]
    picture = read_picture(write_png(tmp_path / "a.png", RGB, **chunks))
    np.testing.assert_array_equal(picture.grey, RGB / np.float32(255) @ np.float32(LUMA))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_a_grey_profile(name, tmp_path):
    Image.fromarray(GREY).save(tmp_path / name, icc_profile=pictures.grey_profile(1.5))
    with Image.open(tmp_path / name) as image:
        stored = np.asarray(image) / 255
    assert_shows(tmp_path / name, 255 * to_srgb(stored**1.5))


@pytest.mark.parametrize(("name", "within"), [("a.tif", 0.6), ("a.jpg", 3)])
def test_cmyk_follows_its_profile(name, within, tmp_path):
    def light(ink):
        return 1 - 0.5 * ink[..., :3] - 0.5 * ink[..., 3:]

    ink, profile = np.dstack([RGB, ALPHA]), pictures.table_profile(b"CMYK", light)
    image = Image.frombytes("CMYK", GREY.shape[::-1], ink.tobytes())
    image.save(tmp_path / name, icc_profile=profile, **{"quality": 100} if "jpg" in name else {})
    assert_shows(tmp_path / name, 255 * to_srgb(light(ink / 255)), within)


@pytest.mark.parametrize("shape", [(1, 1), (3, 4), (4, 3), (5, 1), (1, 2)])
@pytest.mark.parametrize("count", [1, 3])
def test_a_short_side_is_not_taken_for_channels(shape, count, tmp_path):
    stored = np.dstack([GREY[: shape[0], : shape[1]] / 255] * count)
    profile = pictures.grey_profile(1.5) if count == 1 else pictures.p3_profile(1.5)
    chunk = b"p\0\0" + zlib.compress(profile)
    path = write_png(tmp_path / "a.png", rounded(stored, 65535), 16, iCCP=chunk)
    assert_shows(path, 255 * to_srgb(stored**1.5))


def test_a_scanner_profile_is_applied(tmp_path):
    profile = pictures.table_profile(b"RGB ", lambda rgb: rgb)
    Image.fromarray(RGB).save(tmp_path / "a.png", icc_profile=profile)
    assert_shows(tmp_path / "a.png", 255 * to_srgb(RGB / 255))


def test_a_new_luma_keeps_colours_beyond_srgb(tmp_path):
    stored = np.full((4, 4, 3), (40, 200, 40), np.uint8)
    Image.fromarray(stored).save(tmp_path / "a.png", icc_profile=pictures.p3_profile(1.5))
    picture = read_picture(tmp_path / "a.png")
    np.testing.assert_allclose(255 * picture.with_luma(picture.grey).pixels, stored, atol=0.1)
    Image.fromarray(RGB // 4 + 80).save(tmp_path / "a.png", icc_profile=pictures.p3_profile(1.5))
    write_picture(
        tmp_path / "b.png", read_picture(tmp_path / "a.png").with_luma(np.full((8, 8), 0.6))
    )
    np.testing.assert_allclose(viewed(tmp_path / "b.png") @ LUMA, 153, atol=1)


HEICS = {
    "colour": (RGB, {}, RGB),
    "grey, 10 bits": (rounded(GREY / 255, 1023) << 6, {"mode": "I;16"}, GREY),
    "10 bits": (rounded(RGB / 255, 1023) << 6, {"mode": "RGB;16"}, RGB),
    "alpha": (np.dstack([RGB, ALPHA]), {"mode": "RGBA"}, on_white(RGB)),
    "premultiplied": (rounded(PREMULTIPLIED / 65535), {"mode": "RGBa"}, on_white(RGB)),
    "P3": (
        rounded(to_srgb(p3_light(RGB))),
        {"color_primaries": 12, "transfer_characteristics": 13},
        RGB,
    ),
    "profile": (rounded(p3_light(RGB) ** 0.5), {"icc_profile": pictures.p3_profile(2)}, RGB),
}


@pytest.mark.parametrize("kind", HEICS)
def test_heic(kind, tmp_path):
    stored, options, levels = HEICS[kind]
    write_heic(tmp_path / "a.heic", stored, **options)
    assert_shows(tmp_path / "a.heic", levels, 2)


def test_without_the_extra_heic_says_what_to_install(tmp_path, monkeypatch):
    write_heic(tmp_path / "a.heic", RGB)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r'a.heic is HEIC; run pip install "\.\[heic\]"'):
        read_picture(tmp_path / "a.heic")


def test_heic_is_turned_once(tmp_path):
    exif = Image.Exif()
    exif.update({0x112: 6, 0x8769: {0x9003: "2019:07:04 10:20:30"}})
    write_heic(tmp_path / "a.heic", np.rot90(RGB), exif=exif.tobytes())
    assert_shows(tmp_path / "a.heic", RGB)
    assert written_back(tmp_path / "a.heic").getexif().get_ifd(0x8769) == exif[0x8769]


def test_avif_follows_its_code_points(tmp_path):
    stored = rounded(p3_light(RGB) ** (1 / 2.8))
    data = imagecodecs.avif_encode(stored, 100, speed=10, primaries=12, transfer=5)
    (tmp_path / "a.avif").write_bytes(data)
    assert_shows(tmp_path / "a.avif", RGB, 3)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp"])
def test_the_print_size_survives_resizing(name, tmp_path):
    Image.fromarray(RGB).save(tmp_path / name, dpi=(300, 150))
    write_picture(tmp_path / "b.png", read_picture(tmp_path / name).resized((64, 84)))
    with Image.open(tmp_path / "b.png") as image:
        assert image.info["dpi"] == pytest.approx((900, 300), 1e-3)


@pytest.mark.parametrize(
    ("tags", "dpi"),
    [
        ({0x11A: 100, 0x11B: 50, 0x128: 3}, pytest.approx((254, 127))),
        ({0x11A: 300, 0x11B: 300}, pytest.approx((300, 300), 1e-3)),
        ({0x11A: 300, 0x11B: 300, 0x128: 1}, None),
        ({0x112: 1}, None),
    ],
)
def test_the_print_size_in_exif(tags, dpi, tmp_path):
    exif = Image.Exif()
    exif.update(tags)
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=exif)
    assert written_back(tmp_path / "a.jpg").info.get("dpi") == dpi


SOUND = {
    "jxl": lambda path: path.write_bytes(imagecodecs.jpegxl_encode(RGB, effort=1)),
    "12.jpg": lambda path: path.write_bytes(
        imagecodecs.jpeg8_encode(GREY * np.uint16(16), bitspersample=12)
    ),
    "eps": lambda path: Image.fromarray(RGB).save(path),
    "svg": lambda path: path.write_text('<svg xmlns="http://www.w3.org/2000/svg"/>'),
    "complex.tif": lambda path: tifffile.imwrite(path, GREY.astype(np.complex64)),
}


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_file_is_never_called_damaged(kind, tmp_path):
    SOUND[kind](tmp_path / f"a.{kind}")
    with pytest.raises(ValueError, match=r"convert it to PNG$") as error:
        read_picture(tmp_path / f"a.{kind}")
    assert "remove" not in str(error.value)


@pytest.mark.parametrize("keep", [40, -200])
@pytest.mark.parametrize("kind", ["png", "jpg", "tif", "heic"])
def test_a_file_cut_short_is_called_damaged(kind, keep, tmp_path):
    path = tmp_path / f"a.{kind}"
    write_heic(path, RGB) if kind == "heic" else Image.fromarray(RGB).save(path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match=r"damaged image .*replace or remove"):
        read_picture(path)


def test_huge_tiff_and_png_are_refused_from_their_headers(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.float32(RGB), photometric="rgb")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[name].overwrite(20_000)
    write_png(tmp_path / "a.png", GREY, IHDR=struct.pack(">IIB4x", 20_000, 20_000, 16))
    for name in ("a.tif", "a.png"):
        with pytest.raises(ValueError, match="more than 120 megapixels"):
            read_picture(tmp_path / name)
