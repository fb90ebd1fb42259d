"""Pictures that were enlarged before they came to us."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from skimage import data

import facesr_jax as fs
from facesr_jax.photo.enlargement import original_of
from tests.support import psnr

HEAD = Image.fromarray(data.astronaut()[20:212, 130:322])
EYES = np.array([[74.0, 81.5], [117.0, 84.0]])


def floats(image):
    return np.asarray(image, np.float32) / 255


def jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def restored(image, *faces, **options):
    picture = fs.io.Picture(floats(image))
    return fs.photo.restore(fs.builtin_model(), picture, faces, **options).picture.pixels


@pytest.mark.parametrize("kernel", [Image.BILINEAR, Image.BICUBIC, Image.LANCZOS])
@pytest.mark.parametrize("size", [(120, 80), (163, 109), (360, 240)])
@pytest.mark.parametrize("source", [data.coffee, data.camera])
def test_the_small_picture_comes_back_to_within_rounding(source, size, kernel):
    small = Image.fromarray(source()).resize((60, 40))
    original = original_of(floats(small.resize(size, kernel)))
    np.testing.assert_allclose(original.box, [(0, 0), size], atol=1e-6)
    assert np.abs(original.pixels - floats(small)).mean() < 0.6 / 255


def test_the_grid_is_found_after_a_crop_and_another_jpeg():
    wide = HEAD.resize((64, 64)).resize((224, 224)).crop((9, 5, 220, 210))
    original = original_of(floats(jpeg(wide, 92)))
    np.testing.assert_allclose(original.steps, 3.5, atol=0.02)
    np.testing.assert_allclose(original.box[0], [10.5 - 9 - 3.5, 3.5 - 5], atol=0.5)


def captioned(image):
    image = image.resize((48, 48)).resize(image.size)
    ImageDraw.Draw(image).text((5, 170), "June 1998", "yellow")
    return image


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: x.filter(ImageFilter.GaussianBlur(3)),
        lambda x: jpeg(x.filter(ImageFilter.GaussianBlur(2)), 40),
        lambda x: x.point(lambda level: 90),
        lambda x: x.resize((1, 300)),
        captioned,
    ],
)
def test_other_pictures_keep_all_of_their_pixels(change):
    assert original_of(floats(change(HEAD))) is None


def test_an_enlarged_jpeg_gains_about_what_the_small_one_would():
    small = jpeg(HEAD.resize((48, 48)), 60)
    large = small.resize(HEAD.size)
    made = floats(large), restored(small, EYES / 4, detail=0)
    plain, direct, ours = psnr(
        [*made, restored(large, EYES, detail=0, scale=1)], [floats(HEAD)] * 3
    )
    assert ours - plain > 0.95 * (direct - plain) > 0.7


def test_tiles_and_crops_keep_an_enlarged_picture_in_its_place(monkeypatch):
    strip = Image.fromarray(data.astronaut()[60:140]).resize((110, 18)).resize((407, 67))
    whole = restored(strip, detail=0, scale=1)
    cropped = restored(strip.crop((10, 0, 400, 67)), detail=0, scale=1)
    monkeypatch.setattr("facesr_jax.photo.shots.TILE_SIDE", 64)
    assert 0 < np.abs(restored(strip, detail=0, scale=1) - whole).max() < 3 / 255
    scores = psnr([cropped] * 3, [whole[:, 10 + n : 400 + n] for n in (0, -1, 1)])
    assert scores[0] > scores[1:].max() + 3
    plain = fs.io.Picture(floats(strip)).resized((134, 814)).pixels
    np.testing.assert_allclose(restored(strip, scale=2, strength=0), plain, atol=1e-6)
