"""The built-in model on crops of many sizes, and in tiles."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

import facesr_jax as fs
from facesr_jax.pipeline import crops, tiles
from tests.support import explained, model, probes

pytestmark = pytest.mark.real_canvases

PHOTO = data.astronaut()[::2, ::2] / np.float32(255)


def test_the_built_in_model_is_small_enough_for_every_frame():
    builtin = fs.builtin_model()
    assert builtin.colour
    # Each weight is a product and a sum for each pixel. Coarse blocks see a quarter of them.
    sizes = builtin.arrays[0].items()
    assert 2 * sum(x.size / (4 if name.startswith("coarse") else 1) for name, x in sizes) < 4e6


def test_crops_on_one_canvas_give_what_each_gives_alone():
    builtin, odd = fs.builtin_model(), PHOTO[40:63, 95:120]
    neighbours = [1 - PHOTO[:23, :13], PHOTO[:30, :30, 0], PHOTO[:1, :1], PHOTO[:21, :30]]
    results = dict(crops.run_crops(builtin, [*neighbours, odd]))
    assert [results[n].image.shape for n in (1, 2)] == [(120, 120), (4, 4, 3)]
    alone = fs.explain(builtin, odd)
    np.testing.assert_allclose(results[4].image, alone.image, atol=2e-4)
    np.testing.assert_allclose(results[4].uncertainty, alone.uncertainty, rtol=2e-3)


def test_tiles_leave_no_seam_on_the_host_or_in_one_program(monkeypatch):
    builtin, strip = fs.builtin_model(), PHOTO[30:66, 60:191]
    (whole,) = fs.hallucinate_crops(builtin, [strip])
    monkeypatch.setattr(crops, "_SIDES", (80, 80))
    monkeypatch.setattr(tiles, "TILE_SIDE", 80)
    assert len(tiles.tiles_of(strip.shape, 80)) == 2
    for tiled in (fs.hallucinate_crops(builtin, [strip])[0], fs.explain(builtin, strip).image):
        assert 0 < np.abs(np.asarray(tiled) - whole).max() < 3 / 255


@pytest.mark.parametrize("call", [fs.hallucinate_colour, fs.explain, fs.hallucinate_frames])
def test_no_call_gives_the_network_more_than_a_tile(call, monkeypatch):
    sides, apply = [], fs.LearnedPrior.apply

    def watched(stage, arrays, degradation, low, estimate):
        sides.extend(low.shape[-2:])
        return apply(stage, arrays, degradation, low, estimate)

    monkeypatch.setattr(fs.LearnedPrior, "apply", watched)
    low = jax.ShapeDtypeStruct((2, 300 + len(call.__name__), 520, 3), np.float32)
    jax.eval_shape(call, fs.builtin_model(), low)
    assert 0 < max(sides) <= tiles.TILE_SIDE + 1


@given(st.integers(1, 3000), st.integers(1, 600), st.booleans())
def test_tiles_fit_a_canvas_and_keep_each_pixel_once(height, width, equal):
    counts, shapes = np.zeros((height, width), int), set()
    for tile in tiles.tiles_of((height, width), 256, equal=equal):
        shapes.add(counts[tile.window].shape)
        counts[tile.window][tile.inner(1)] += 1
    assert (counts == 1).all()
    assert len(shapes) == 1 if equal else max(map(max, shapes)) <= 256


@given(st.lists(st.tuples(st.integers(1, 80), st.integers(1, 80)), min_size=1, max_size=30))
def test_packed_crops_never_touch_even_at_half_the_resolution(shapes):
    canvases = crops._packed(shapes, 80)
    assert sorted(itertools.chain(*canvases)) == list(range(len(shapes)))
    for canvas in canvases:
        counts = np.zeros((41, 41), int)
        for number, (rows, columns) in canvas.items():
            assert np.zeros((80, 80))[rows, columns].shape == shapes[number]
            counts[tuple(slice(x.start // 2, (x.stop + 3) // 2) for x in (rows, columns))] += 1
        assert counts.max() == 1


def test_any_other_model_takes_crops_of_the_sizes_that_it_takes():
    fitted, low = model("backprojection"), probes()[1]
    for other in (fitted, dataclasses.replace(fitted, shape=None)):
        made = fs.hallucinate_crops(other, list(low))
        np.testing.assert_allclose(made, explained("backprojection").image, atol=1e-5)
    with pytest.raises(ValueError, match="the model takes 8x7"):
        fs.hallucinate_crops(fitted, [PHOTO[:9, :7]])
