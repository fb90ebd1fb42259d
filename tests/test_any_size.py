"""The built-in model on crops of many sizes, and in tiles."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

import facesr_jax as fs
from facesr_jax import tiles
from facesr_jax.networks import restorer
from tests.support import model

PHOTO = data.astronaut()[::2, ::2] / np.float32(255)


def test_the_built_in_model_is_small_enough_for_every_frame():
    builtin = fs.builtin_model()
    assert builtin.colour
    assert restorer.operations(builtin.arrays[0]) < 4e6


def test_crops_on_one_canvas_give_what_each_gives_alone():
    builtin, odd = fs.builtin_model(), PHOTO[40:63, 95:120]
    neighbours = [1 - PHOTO[:23, :13], PHOTO[:30, :30, 0], PHOTO[:1, :1], PHOTO[:21, :30]]
    results = dict(tiles.sharpened_crops(builtin, [*neighbours, odd]))
    assert [results[n].image.shape for n in (1, 2)] == [(120, 120), (4, 4, 3)]
    alone = fs.explain(builtin, odd)
    np.testing.assert_allclose(results[4].image, alone.image, atol=2e-4)
    np.testing.assert_allclose(results[4].uncertainty, alone.uncertainty, rtol=2e-3)


def test_tiles_leave_no_seam(monkeypatch):
    strip = PHOTO[30:66, 60:190]
    (whole,) = fs.hallucinate_crops(fs.builtin_model(), [strip])
    monkeypatch.setattr(tiles, "_SIDES", (80, 80))
    assert len(tiles.tiles_of(strip.shape)) == 2
    (tiled,) = fs.hallucinate_crops(fs.builtin_model(), [strip])
    assert np.abs(tiled - whole).max() < 3 / 255


@given(st.integers(1, 3000), st.integers(1, 600))
def test_tiles_fit_a_canvas_and_keep_each_pixel_once(height, width):
    counts = np.zeros((height, width), int)
    for tile in tiles.tiles_of((height, width)):
        assert max(counts[tile.window].shape) <= 256
        counts[tile.window][tile.inner(1)] += 1
    assert (counts == 1).all()


@given(st.lists(st.tuples(st.integers(1, 80), st.integers(1, 80)), min_size=1, max_size=30))
def test_packed_crops_never_touch_even_at_half_the_resolution(shapes):
    canvases = tiles._packed(shapes, 80)
    assert sorted(itertools.chain(*canvases)) == list(range(len(shapes)))
    for canvas in canvases:
        counts = np.zeros((41, 41), int)
        for number, (rows, columns) in canvas.items():
            assert np.zeros((80, 80))[rows, columns].shape == shapes[number]
            counts[tuple(slice(x.start // 2, (x.stop + 3) // 2) for x in (rows, columns))] += 1
        assert counts.max() == 1


def test_any_other_model_of_no_fixed_size_takes_crops_too():
    other, crop = dataclasses.replace(model("learned"), shape=None), PHOTO[:8, :7, 1]
    np.testing.assert_allclose(
        fs.hallucinate_crops(other, [crop])[0], fs.hallucinate(other, crop), atol=1e-5
    )
    with pytest.raises(ValueError, match="one size alone"):
        fs.hallucinate_crops(model("learned"), [crop])
