import json
import sys

import huggingface_hub
import numpy as np
import pytest
from PIL import Image, ImageFilter
from skimage import data

import facesr_jax as fs
from facesr_jax.io import Picture
from facesr_jax.photo.alignment import frame_eyes, locate_eyes
from facesr_jax.photo.resolution import blur_factor, find_blocks
from tests.support import SHARED, levels, needs_shared, psnr

ASTRONAUT = Image.fromarray(data.astronaut()[:256, 96:352])
EYES = np.array([[108.0, 101.5], [151.0, 104.0]])
FACE = np.s_[70:172, 84:176]
DETECTOR = SHARED / "models/face_detection_yunet_2023mar.onnx"


def picture(image):
    return Picture(np.asarray(image, np.float32) / 255)


def shrunk(image=ASTRONAUT, by=4):
    return image.resize((image.width // by, image.height // by), Image.BICUBIC)


def gain(restored, plain, truth=ASTRONAUT):
    before, after = (
        psnr([x.grey[FACE]], [picture(truth).grey[FACE]])[0] for x in (plain, restored)
    )
    return after - before


def restored(image, *faces, **options):
    """Return the faithful estimate."""
    return fs.photo.restore(fs.builtin_model(), picture(image), faces, detail=0, **options)


def cleaned(image, *faces):
    """Restore the head at its own size, on a canvas of 160, and put it back in its place."""
    result = restored(image.crop((50, 30, 210, 190)), *(x - [50, 30] for x in faces), scale=1)
    placed = Picture(np.pad(result.picture.pixels, ((30, 66), (50, 46), (0, 0))))
    return result._replace(picture=placed)


def test_the_whole_picture_gains_in_every_colour_and_the_face_most_with_its_close_up():
    plain, truth = picture(shrunk()).resized((256, 256)), picture(ASTRONAUT).pixels
    alone, helped = (restored(shrunk(), *faces).picture for faces in ([], [EYES / 4]))
    before, after = (np.mean((x.pixels - truth)[190:] ** 2, axis=(0, 1)) for x in (plain, helped))
    assert (after < 0.8 * before).all()
    assert gain(helped, plain) > gain(alone, plain) > 1
    mirrored = restored(shrunk().transpose(Image.Transpose.FLIP_LEFT_RIGHT)).picture
    looks = [gain(x, plain) for x in (alone, Picture(mirrored.pixels[:, ::-1]))]
    assert gain(helped, plain) > np.mean(looks) + 0.02
    assert min(looks) > 1
    change = helped.pixels - alone.pixels
    rows, columns = np.nonzero(change[..., 0])
    assert np.abs(change[[rows.min(), rows.max()]]).max() < 1 / 255
    assert np.abs(change[:, [columns.min(), columns.max()]]).max() < 1 / 255


def test_the_network_draws_no_checkerboard_where_it_is_unsure_of_texture():
    blurry = shrunk(ASTRONAUT.filter(ImageFilter.GaussianBlur(3)))
    grey = restored(blurry).picture.grey
    finest = np.diff(np.diff(grey, 2, axis=0), 2, axis=1) / 16
    assert finest.std() < 0.25 / 255


def test_strength_scales_the_change():
    plain = picture(shrunk()).resized((192, 192)).pixels
    half, whole = (restored(shrunk(), scale=3, strength=x).picture.pixels for x in (0.5, 1))
    np.testing.assert_allclose(2 * (half - plain), whole - plain, atol=1e-5)


def test_a_sideways_face_gains_as_an_upright_one_does():
    eyes = np.stack([EYES[:, 1], 256 - EYES[:, 0]], axis=1) / 4
    upright = restored(shrunk(), EYES / 4).picture
    turned = Picture(np.rot90(restored(np.rot90(shrunk()), eyes).picture.pixels, -1))
    assert abs(gain(turned, upright)) < 0.1


@pytest.mark.parametrize("blocks", [64, 41])
def test_a_pixelated_face_is_restored_from_its_blocks(blocks):
    coarse = ASTRONAUT.resize((blocks, blocks), Image.BOX).resize((256, 256), Image.NEAREST)
    grid = find_blocks(picture(coarse).grey, EYES)
    assert grid.side == pytest.approx(256 / blocks, rel=0.01)
    assert abs(grid.corner - np.round(grid.corner * blocks / 256) * 256 / blocks).max() < 0.6
    result = cleaned(coarse, EYES)
    assert result.treatments == ["unpixelated"]
    assert gain(result.picture, picture(coarse)) > 2


def test_a_mosaic_over_the_face_leaves_its_sharp_surroundings_sharp():
    box, masked = (80, 64, 184, 176), ASTRONAUT.crop((0, 0, 220, 220))
    masked.paste(masked.crop(box).reduce(8).resize((104, 112), Image.NEAREST), box)
    helped, alone = (cleaned(masked, *faces) for faces in ([EYES], []))
    assert helped.treatments == ["unpixelated"]
    assert gain(helped.picture, alone.picture) > 0.5
    hair, truth = np.s_[36:60, 80:184], picture(ASTRONAUT).grey
    after, before = (psnr([x.picture.grey[hair]], [truth[hair]])[0] for x in (helped, alone))
    assert after > before - 1


@pytest.mark.parametrize("width", range(1, 9))
def test_the_tiniest_faces_count_as_sharp(width):
    eyes = np.array([[30, 25], [30 + width / 2.2, 25]])
    assert blur_factor(picture(shrunk()).grey, eyes) == 1


def test_jpegs_blocks_are_not_taken_for_pixelation(tmp_path):
    ASTRONAUT.filter(ImageFilter.GaussianBlur(3)).save(tmp_path / "a.jpg", quality=30)
    assert find_blocks(fs.io.read_picture(tmp_path / "a.jpg").grey, EYES) is None


def test_a_face_found_twice_is_not_sharpened_twice():
    small = picture(shrunk())
    once, twice = (
        fs.photo.restore(fs.builtin_model(), small, [EYES / 4] * n).picture for n in (1, 2)
    )
    np.testing.assert_allclose(twice.pixels, once.pixels, atol=1e-3)


def test_a_tilted_face_gains_too():
    truth, turn = ASTRONAUT.rotate(-35, Image.BICUBIC), np.exp(1j * np.radians(35))
    eyes = ((EYES - 128) @ [1, 1j] * turn).view(float).reshape(2, 2) + 128
    small = picture(shrunk(truth))
    assert (
        gain(
            fs.photo.restore(fs.builtin_model(), small, [eyes / 4], 0).picture,
            small.resized((256, 256)),
            truth,
        )
        > 0.5
    )


def test_a_large_blurry_face_is_restored_at_its_true_resolution():
    enlarged = shrunk().resize((256, 256), Image.BICUBIC)
    blurry = picture(enlarged)
    assert 3 < blur_factor(blurry.grey, EYES) < 5.5
    assert gain(cleaned(enlarged, EYES).picture, blurry) > 0.5
    assert blur_factor(picture(ASTRONAUT.filter(ImageFilter.GaussianBlur(2))).grey, EYES) > 2


@pytest.mark.parametrize("sigma", [2, 4, 5, 7])
def test_a_close_up_of_a_small_blurry_face_loses_nothing_that_the_whole_picture_found(sigma):
    blurry = shrunk(ASTRONAUT.filter(ImageFilter.GaussianBlur(sigma)))
    helped, alone = (restored(blurry, *faces).picture for faces in ([EYES / 4], []))
    assert gain(helped, alone) > -0.15


def test_a_sharp_face_is_not_made_worse():
    sharp = picture(shrunk(by=2))
    assert blur_factor(sharp.grey, EYES / 2) == 1
    assert (
        gain(
            fs.photo.restore(fs.builtin_model(), sharp, [EYES / 2], 0, scale=2).picture,
            sharp.resized((256, 256)),
        )
        > 0
    )


def test_refinement_brings_rough_eyes_together():
    grey = picture(shrunk()).grey
    first, second = (
        fs.photo.refine_eyes(grey, EYES / 4 + error) for error in ([1.5, 1], [-1, -1.5])
    )
    assert np.abs(first - second).max() < 0.5
    assert np.abs(first - EYES / 4).mean() < 0.8


def test_the_eyes_of_a_tighter_frame_are_located():
    eyes = np.array([[28.0, 45.0], [72.0, 45.0]])
    face = fs.photo.aligned_face(
        np.asarray(fs.builtin_model().mean_face), frame_eyes((120, 100)), (120, 100), eyes
    )
    np.testing.assert_allclose(locate_eyes(face), eyes, atol=1.5)


def test_without_the_extra_it_restores_all_the_same(facesr, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    shrunk().save(tmp_path / "a b.jpg")
    run = ("restore", tmp_path / "a b.jpg", "--out", tmp_path / "o")
    status, out, err = facesr(*run, "--format", "webp")
    assert (status, "photo extra" in err, "faces not looked for" in out) == (0, True, True)
    assert levels(tmp_path / "o/a b.webp").shape == (256, 256, 3)
    out = facesr(*run, "--eyes", "37.7,26,27,25.4", "--scale", 3, "--json")[1]
    (face,) = json.loads(out)["faces"]
    assert face["done"] == "sharpened"
    np.testing.assert_allclose(face["box"], [20, 18, 24, 24], atol=1)
    assert levels(tmp_path / "o/a b.png").shape == (192, 192, 3)
    assert (tmp_path / "o/a b.faces.png").exists()


def test_a_failed_download_says_how_to_pass_a_file(monkeypatch):
    def refuse(*arguments):
        assert arguments == ("opencv/face_detection_yunet", DETECTOR.name)
        raise OSError

    monkeypatch.delenv("FACESR_MODELS", raising=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(ValueError, match="`detector=`"):
        fs.photo.Detector()


def test_a_model_fitted_from_an_eyes_file_restores(facesr, tmp_path):
    (tmp_path / "photos").mkdir()
    rows = ["file;left_x;left_y;right_x;right_y"]
    for number in (0, 1, 2):
        ASTRONAUT.crop((9 * number, 0, 256, 256)).save(tmp_path / f"photos/{number}.png")
        rows += [";".join(map(str, [f"{number}.png", *(EYES - [9 * number, 0]).ravel()]))] * (
            number > 0
        )
    (tmp_path / "eyes.csv").write_text("\n".join(rows))
    options = (
        "--eyes-file",
        tmp_path / "eyes.csv",
        "--config",
        "local",
        "--degradation",
        "bicubic",
        "--set",
        "neighbours=4",
    )
    status, _, err = facesr(
        "fit",
        tmp_path / "photos",
        "--align",
        *options,
        "--size",
        "180x152",
        "--out",
        tmp_path / "m",
    )
    assert status == 0
    assert "0.png: not in" in err
    fitted, small = fs.load(tmp_path / "m"), picture(shrunk())
    assert (
        np.abs(fitted.recogniser.gallery.faces[0] - fitted.recogniser.gallery.faces[1]).mean()
        < 0.01
    )
    assert gain(fs.photo.restore(fitted, small, [EYES / 4]).picture, small.resized((256, 256))) > 1


@needs_shared
def test_small_faces_are_found_and_no_face_is_said(facesr, tmp_path):
    shrunk(by=8).save(tmp_path / "tiny.png")
    Image.fromarray(data.coins()[:90, :90]).save(tmp_path / "coins.png")
    status, out, _ = facesr("restore", tmp_path, "--out", tmp_path / "o", "--detector", DETECTOR)
    assert status == 0
    assert "coins.png: no face found" in out
    assert "tiny.png: 1 face restored" in out


@needs_shared
@pytest.mark.parametrize("turns", range(4))
def test_a_face_is_found_however_the_picture_is_turned(turns):
    (face,) = fs.photo.Detector(DETECTOR).find(picture(np.rot90(shrunk(), turns)))
    eyes = ((EYES / 4 - 32) @ [1, 1j] * (-1j) ** turns).view(float).reshape(2, 2) + 32
    np.testing.assert_allclose(face.eyes, eyes, atol=1.5)
    assert ((face.box[:2] < eyes) & (eyes < face.box[:2] + face.box[2:])).all()


@needs_shared
def test_all_of_solvay_is_found():
    assert (
        len(fs.photo.Detector(DETECTOR)(fs.io.read_picture(SHARED / "photos/solvay_1927.jpg")))
        == 29
    )


@needs_shared
def test_fit_aligns_with_the_detector(tmp_path):
    ASTRONAUT.save(tmp_path / "a.png")
    ASTRONAUT.rotate(12, Image.BICUBIC).resize((200, 200)).save(tmp_path / "b.png")
    first, second = fs.photo.load_aligned_faces(tmp_path, detector=DETECTOR).images[:, 30:95, 28:72]
    assert np.abs(first - second).mean() < 0.03
