"""Invented detail: where it goes, where it does not, and how files say so."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data

import facesr_jax as fs
from facesr_jax.io.provenance import Provenance
from facesr_jax.ops import grain
from tests.photo.test_restore import ASTRONAUT, EYES, FACE, picture, shrunk
from tests.support import levels

INVENTED = b"http://cv.iptc.org/newscodes/digitalsourcetype/compositeWithTrainedAlgorithmicMedia"


def restored(image, *faces, **options):
    return fs.photo.restore(fs.builtin_model(), picture(image), faces, **options).picture


def added(image, *faces, **options):
    """Return what detail adds, in grey levels."""
    with_it, without = (restored(image, *faces, detail=x, **options).pixels for x in (1, 0))
    return 255 * (with_it - without)


def fineness(grey):
    return np.std((grey - gaussian_filter(grey, 1))[FACE])


@pytest.mark.parametrize("turns", [0, 1])
def test_a_face_gets_most_of_the_truths_fine_detail_and_keeps_its_tone(turns):
    eyes = ((EYES / 4 - 32) @ [1, 1j] * (-1j) ** turns).view(float).reshape(2, 2) + 32
    drawn, plain = (
        np.rot90(restored(np.rot90(shrunk(), turns), eyes, detail=x).grey, -turns) for x in (1, 0)
    )
    truth = fineness(picture(ASTRONAUT).grey)
    assert fineness(plain) + 0.1 * truth < fineness(drawn) < 1.1 * truth
    assert abs(np.mean((drawn - plain)[FACE])) < 1 / 255
    assert np.std((drawn - plain).reshape(64, 4, 64, 4).mean(axis=(0, 2))) < 0.15 / 255


def test_flat_areas_and_print_get_none():
    assert not added(Image.new("RGB", (40, 40), (90, 140, 200))).any()
    on_print = added(shrunk(Image.fromarray(data.page()[:160, :320]), 2).crop((0, 0, 80, 80)))
    assert on_print.std() < added(shrunk())[FACE].std() / 10


def test_a_large_sharp_face_gets_none():
    head = ASTRONAUT.crop((50, 30, 210, 190))
    eyes = np.array([[56.0, 71.5], [104.0, 74.0]])
    assert not added(head, eyes, scale=1)[40:130, 35:125].any()
    assert added(head, scale=1)[40:130, 35:125].any()


def test_background_scales_the_change_of_all_but_the_faces():
    plain = picture(shrunk()).resized((256, 256)).pixels
    none, half, whole = (restored(shrunk(), EYES / 4, background=x).pixels for x in (0, 0.5, 1))
    np.testing.assert_allclose(none[235:], plain[235:], atol=1e-6)
    np.testing.assert_allclose(none[FACE], whole[FACE], atol=1e-6)
    np.testing.assert_allclose(half, (none + whole) / 2, atol=1e-5)


@pytest.mark.parametrize("name", ["detail", "background"])
@pytest.mark.parametrize("value", [-0.1, 1.5, np.nan])
def test_a_share_out_of_range_is_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must be from 0 to 1"):
        restored(shrunk(), **{name: value})


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_a_file_with_invented_detail_says_so_and_goes_on_saying_so(tmp_path, suffix):
    for name, detail in (("plain", 0), ("drawn", 0.3)):
        fs.io.write_picture(tmp_path / f"{name}{suffix}", restored(shrunk(by=32), detail=detail))
    again = fs.photo.restore(
        fs.builtin_model(), fs.io.read_picture(tmp_path / f"drawn{suffix}"), (), 0
    )
    fs.io.write_picture(tmp_path / f"again{suffix}", again.picture)
    packets = [packet(tmp_path / f"{name}{suffix}") for name in ("plain", "drawn", "again")]
    assert [INVENTED in x for x in packets] == [False, True, True]


def packet(path):
    with Image.open(path) as image:
        return image.info.get("xmp", b"")


def test_a_wholly_generated_picture_stays_one():
    kind = "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"
    given = fs.io.Picture(np.ones((4, 4), np.float32), provenance=Provenance(source_type=kind))
    assert fs.photo.restore(fs.builtin_model(), given).picture.provenance.source_type == kind


def test_grain_follows_a_pan():
    scene = picture(shrunk(by=3)).grey
    offsets = np.zeros((2, 48, 48), np.float32)
    for step in range(6):
        earlier, frame = (scene[n : n + 48, 2 * n : 2 * n + 48] for n in (step, step + 1))
        offsets = grain.carried(offsets, earlier, frame, 4)
    errors = np.abs(np.asarray(offsets).T - [24, 48])
    assert np.median(errors) < 1  # In flat parts the motion cannot be seen.


def test_hallucinate_writes_draws_and_a_sheet_and_later_runs_leave_none_behind(facesr, tmp_path):
    shrunk(by=16).save(tmp_path / "a.png")
    out = tmp_path / "o"
    run = "hallucinate", tmp_path / "a.png", "--out", out
    assert facesr(*run, "--samples", 3, "--seed", 2)[0] == 0
    names = ["a.png", "a.sample1.png", "a.sample2.png", "a.sample3.png", "a.samples.png"]
    assert [INVENTED in packet(out / name) for name in names] == [False] + [True] * 4
    *pictures, sheet = (levels(out / name) for name in names)
    assert len(np.unique(pictures, axis=0)) == 4
    np.testing.assert_array_equal(sheet[76:140, 4:68], pictures[2])
    assert "1 were done" in facesr(*run, "--samples", 3, "--seed", 2, "--resume")[2]
    assert facesr(*run, "--samples", 3, "--seed", 3, "--resume")[0] == 1
    assert facesr(*run, "--samples", 1, "--seed", 2, "--detail", 1, "--force")[0] == 0
    assert sorted(x.name for x in out.iterdir()) == [*names[:2], names[-1]]
    np.testing.assert_array_equal(levels(out / names[1]), pictures[1])
    assert INVENTED in packet(out / "a.png")
    assert facesr(*run, "--force")[0] == 0
    assert [x.name for x in out.iterdir()] == ["a.png"]
    np.testing.assert_array_equal(levels(out / "a.png"), pictures[0])
