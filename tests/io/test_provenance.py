"""Each date and credit comes out as what it was, and a location never does."""

from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from facesr_jax.io import Picture, load_faces, read_picture, write_picture
from tests.pictures import GREY, RGB, p3_profile

NAMES = ["a.jpg", "a.png", "a.tif", "a.webp"]
CAPTION, RIGHTS = "Zoë & Иван <at home>", "© 2011 Ann Lee"
XMP = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/" photoshop:City="Leeds"
 photoshop:DateCreated="1998-07-04T10:20:30">
<dc:description><rdf:Alt><rdf:li>Zoë &amp; Иван &lt;at home&gt;</rdf:li></rdf:Alt></dc:description>
<dc:rights><rdf:Alt><rdf:li>{RIGHTS}</rdf:li></rdf:Alt></dc:rights>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tags_after(source, target="b.png"):
    """Return the EXIF tags and the XMP of a file's copy."""
    write_picture(target, read_picture(source))
    with Image.open(target) as image:
        image.load()
        exif = image.getexif()
        return dict(exif) | exif.get_ifd(0x8769), image.info.get("xmp", b"")


@pytest.mark.parametrize("target", NAMES)
@pytest.mark.parametrize("source", NAMES)
def test_dates_and_credits_are_the_only_tags_kept(source, target):
    main = {0x132: "2020:01:01 00:00:00", 0x10E: "Elm Street", 0x13B: "Ann", 0x8298: "Ann, 1998"}
    dates = {0x9003: "1998:07:04 10:20:30", 0x9011: "+02:00", 0x9004: "2019:02:03 04:05:06"}
    exif = Image.Exif()
    exif.update(main | {0x110: "Camera", 0x8769: dates | {0xA431: "77"}})
    exif[0x8825] = {1: "N", 2: (51.0, 30.0, 0.0)}
    Image.fromarray(RGB).save(source, exif=exif.tobytes())
    tags = tags_after(source, f"b{target}")[0]
    assert {tag: text for tag, text in tags.items() if isinstance(text, str)} == main | dates
    assert 0x8825 not in tags


@pytest.mark.parametrize("source", NAMES)
@pytest.mark.parametrize("tag", [0x132, 0x9004], ids=["changed", "scanned"])
def test_a_scans_date_does_not_become_the_date_taken(tag, source):
    date, exif = {tag: "2020:01:01 00:00:00"}, Image.Exif()
    exif.update(date if tag == 0x132 else {0x8769: date})
    Image.fromarray(RGB).save(source, exif=exif.tobytes())
    tags = tags_after(source)[0]
    assert (read_picture(source).taken, 0x9003 in tags, tags[tag]) == (None, False, date[tag])


def in_iptc():
    texts = {120: CAPTION, 116: RIGHTS, 90: "Leeds"}.items()
    data = b"".join(bytes([28, 2, n, 0, len(x.encode())]) + x.encode() for n, x in texts)
    block = b"Photoshop 3.0\x008BIM\4\4\0\0" + len(data).to_bytes(4)
    segment = b"\xff\xed" + (len(block + data) + 2).to_bytes(2) + block + data
    Image.fromarray(RGB).save("a", "JPEG", extra=segment)


def in_png_text():
    notes = PngImagePlugin.PngInfo()
    for keyword, text in {"Description": CAPTION, "Copyright": RIGHTS, "Source": "Leeds"}.items():
        notes.add_text(keyword, text)
    Image.fromarray(RGB).save("a", "PNG", pnginfo=notes)


def in_exif():
    exif = Image.Exif()
    exif.update({0x10E: CAPTION.encode(), 0x8298: RIGHTS.encode("latin-1")})
    Image.fromarray(RGB).save("a", "JPEG", exif=exif)


def in_xmp():
    Image.fromarray(RGB).save("a", "WEBP", xmp=XMP.encode())


@pytest.mark.parametrize("target", NAMES)
@pytest.mark.parametrize("save", [in_exif, in_xmp, in_iptc, in_png_text])
def test_a_caption_and_a_copyright_stay_text_wherever_they_were(save, target, tmp_path):
    save()
    tags, packet = tags_after("a", target)
    assert [tags[n].encode("latin-1").decode() for n in (0x10E, 0x8298)] == [CAPTION, RIGHTS]
    texts = (ElementTree.fromstring(packet).find(f".//{{*}}{n}") for n in ("description", "rights"))
    assert ["".join(entry.itertext()) for entry in texts] == [CAPTION, RIGHTS]
    assert b"Leeds" not in (tmp_path / target).read_bytes()


@pytest.mark.parametrize(
    ("key", "text"), [("Creation Time", "Sat, 04 Jul 1998 10:20:30"), ("XML:com.adobe.xmp", XMP)]
)
def test_a_capture_date_in_text(key, text):
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt(key, text)
    Image.fromarray(RGB).save("a.png", pnginfo=notes)
    assert tags_after("a.png")[0][0x9003] == "1998:07:04 10:20:30"


@pytest.mark.parametrize("text", ["Home, 47.3782 8.5411", '{"shape": [32, 28]}'])
def test_a_caption_with_a_location_or_a_programs_notes_is_dropped(text):
    tifffile.imwrite("a.tif", GREY, description=text, metadata=None)
    assert tags_after("a.tif") == ({}, b"")


@pytest.mark.parametrize(
    "text", ["(c) 2010,2011 Ann Lee, CC BY 4.0", "flickr.com/photos/12345678@N00/987654321"]
)
def test_the_numbers_of_a_credit_are_not_taken_for_a_location(text):
    tifffile.imwrite("a.tif", GREY, description=text, metadata=None)
    assert tags_after("a.tif")[0][0x10E] == text


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("planes", [1, 2, 3, 4])
def test_a_tiff_holds_the_depth_the_alpha_the_profile_and_the_print_size(planes, bits, random):
    levels = random.integers(2**bits, size=(5, 3, planes))
    values, profile = np.float32(levels / (2**bits - 1)), p3_profile(2) if planes > 2 else None
    colour = values[..., :3] if planes > 2 else values[..., 0]
    alpha = None if planes % 2 else values[..., -1]
    write_picture("a.TIFF", Picture(colour, alpha, bits, profile, dpi=(300, 150)))
    with tifffile.TiffFile("a.TIFF") as file:
        page = file.pages.first
        np.testing.assert_array_equal(np.atleast_3d(page.asarray()), levels)
        assert (page.iccprofile, page.resolution) == (profile, (300, 150))
        assert page.extrasamples == (() if alpha is None else (2,))


def with_thumbnail(path, pixels, extratags=(), **options):
    with tifffile.TiffWriter(path) as file:
        file.write(RGB[::4, ::4], subfiletype=1, subifds=1, extratags=extratags)
        file.write(pixels, **options)


RAW = {
    "a.dng": lambda x: with_thumbnail(x, RGB, [(50706, "B", 4, b"\1\4\0\0", True)]),
    "a.NEF": lambda x: with_thumbnail(x, GREY, photometric="cfa"),
    "renamed.tif": lambda x: with_thumbnail(x, GREY, photometric="cfa"),
    "a.cr2": lambda x: x.write_bytes(b"II*\0\x10\0\0\0CR\2\0" + bytes(99)),
    "a.cr3": lambda x: x.write_bytes(b"\0\0\0\x18ftypcrx " + bytes(99)),
    "a.raf": lambda x: x.write_bytes(b"FUJIFILMCCD-RAW " + bytes(99)),
    "a.orf": lambda x: x.write_bytes(b"IIRO" + bytes(99)),
}


@pytest.mark.parametrize("name", RAW)
def test_a_raw_file_is_to_be_developed_first(name, facesr, tmp_path):
    RAW[name](tmp_path / name)
    status, _, err = facesr("hallucinate", name, "--out", "o")
    assert (status, f"{name} is a camera's raw file; develop it first" in err) == (1, True)


def test_beside_its_jpeg_a_raw_file_is_passed_over_with_that_advice(tmp_path):
    RAW["a.dng"](tmp_path / "a.dng")
    Image.fromarray(RGB).save("a.jpg")
    told = []
    assert load_faces(".", notify=told.append).files == ["a.jpg"]
    assert "develop it first" in told[0]


def test_a_tiffs_thumbnail_is_not_taken_for_the_picture():
    with_thumbnail("a.tif", RGB)
    np.testing.assert_allclose(255 * read_picture("a.tif").pixels, RGB, atol=1e-3)
