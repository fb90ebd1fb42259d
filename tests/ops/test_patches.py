import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facesr_jax import ops


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 9), st.integers(0, 8))
def test_assembly_undoes_extraction(height, width, patch, overlap):
    grid = ops.Grid(patch, max(patch - overlap, 1))
    image = np.random.default_rng(0).random((2, height, width), np.float32)
    rebuilt = jax.jit(lambda x: ops.assemble(ops.extract(x, grid), grid, (height, width)))(image)
    np.testing.assert_allclose(rebuilt, image, atol=1e-5)


def test_context_is_read_around_the_patch(random):
    image = random.random((20, 20), np.float32)
    patches = ops.extract(image, ops.Grid(patch=3, stride=3, margin=2, spacing=2))
    np.testing.assert_array_equal(patches[2, 1], image[4:11:2, 1:8:2])


def test_crop_is_central():
    image = np.arange(11 * 14).reshape(11, 14)
    np.testing.assert_array_equal(ops.crop_to_multiple(image, 4), image[1:9, 1:13])


@pytest.mark.parametrize(
    ("patch", "stride", "rows", "columns"),
    [(5, 4, 4, 6), (5, 2, 5, 4), (3, 3, 2, 2), (4, 3, 1, 3), (4, 3, 3, 1)],
)
def test_wavefronts_give_the_raster_scans_answer(patch, stride, rows, columns, random):
    grid = ops.Grid(patch, stride)
    inputs = random.random((2, rows, columns, patch**2), np.float32)

    def solve(own, earlier, known):
        return own + jnp.sin(jnp.sum(earlier * known, axis=-1, keepdims=True)), None

    made = np.asarray(jax.jit(lambda x: ops.raster_scan(solve, x, grid)[0])(inputs))
    total, count = np.zeros((2, 40, 40)), np.zeros((40, 40))
    for i, j in np.ndindex(rows, columns):
        here = np.s_[..., i * stride : i * stride + patch, j * stride : j * stride + patch]
        assert set(np.flatnonzero(count[here])) <= set(grid.leading_overlap)
        earlier = (total[here] / np.maximum(count[here], 1)).reshape(2, -1)
        expected = inputs[:, i, j] + np.sin(earlier.sum(axis=-1, keepdims=True))
        np.testing.assert_allclose(made[:, i, j], expected, atol=1e-3)
        total[here] += np.asarray(made[:, i, j]).reshape(2, patch, patch)
        count[here] += 1


def test_warp_turns_an_image_exactly(random):
    image = random.random((6, 6), np.float32)
    corners = np.array([[0.0, 0.0], [6.0, 0.0]]), np.array([[0.0, 6.0], [0.0, 0.0]])
    np.testing.assert_allclose(
        jax.jit(ops.warp, static_argnums=3)(image, *corners, (6, 6)), np.rot90(image), atol=1e-5
    )
