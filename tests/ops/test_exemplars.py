import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from facesr_jax import ops
from facesr_jax.kernels import pieces
from facesr_jax.ops.tiling import Tiling


def searched(bank, images, k, **options):
    """Return each match's owner, detail and squared distance."""

    def read(found, offsets, barred):
        return bank.owners(found), bank.details(found), (offsets**2).sum(axis=2)

    return jax.jit(lambda x: bank.search(x, k, read, **options))(images)


def windows(images, top, left, taps):
    """Return flat windows of images whose edge pixels repeat."""
    padded = np.pad(images, ((0, 0), (20, 20), (20, 20)), mode="edge")
    return padded[:, 20 + top + taps][..., 20 + left + taps].reshape(len(images), -1)


@pytest.mark.parametrize(
    ("radius", "stride", "faces", "described"),
    [
        (None, 2, 2, False),
        (None, 3, 2, True),
        (1, 2, 9, False),
        (1, 2, 2, True),
        (1, 3, 2, False),
        (1, 3, 9, True),
        (0, 4, 2, False),
    ],
)
def test_every_patch_gets_its_nearest_visible_exemplars(
    radius, stride, faces, described, random, monkeypatch, platform
):
    monkeypatch.setattr(pieces, "CPU_CHUNK_FLOATS", 500)  # several tiles, some overhanging
    images, details, queries = (random.random((n, 26, 22), np.float32) for n in (4, 4, faces))
    grid, hidden = (
        ops.Grid(4, stride, margin=1, spacing=2),
        np.eye(4, dtype=bool)[np.arange(faces) % 4],
    )
    bank = ops.Bank(images, details, grid, ops.Degradation(2), radius=radius, mirror=True)
    bank = jax.jit(ops.Bank.described)(bank) if described else bank
    owners, patches, distances = searched(bank, queries, 3, hidden=hidden)

    images, details = (np.concatenate([x, x[..., ::-1]]) for x in (images, details))
    nodes = stride * np.array(list(np.ndindex(owners.shape[1:3])))
    side = 2 * (radius or 0) + 1
    moves = 2 * (np.array(list(np.ndindex(side, side))) - side // 2)
    for node in nodes:
        places = nodes if radius is None else node + moves
        pool = np.concatenate([windows(images, *place - 1, grid.taps) for place in places])
        for face, query in enumerate(windows(queries, *node - 1, grid.taps)):
            whose, here = np.arange(len(pool)) % 4, (face, *node // stride)
            expected = ((pool - query) ** 2).sum(axis=1) + 1e3 * hidden[face, whose]
            order = expected.argsort()[:3]
            np.testing.assert_allclose(distances[here], expected[order], atol=1e-5)
            assert not hidden[face, np.asarray(owners[here])].any()
            if expected[order[1]] - expected[order[0]] > 1e-4:
                source = windows(details, *places[order[0] // 8], np.arange(4))[order[0] % 8]
                np.testing.assert_array_equal(patches[here][0].ravel(), source)


def test_smooth_patterns_keep_nearly_all_of_the_distance_between_smooth_images(random):
    images = ndimage.gaussian_filter(random.standard_normal((7, 24, 24), np.float32), (0, 3, 3))
    grid = ops.Grid(8, 8, margin=4, spacing=2)

    def distances(dimensions):
        options = {"radius": 0, "mirror": False, "focus": 2.0, "dimensions": dimensions}
        bank = ops.Bank(images[1:], images[1:], grid, ops.Degradation(4), **options)
        return searched(bank, images[:1], 6)[2]

    whole = distances(0)
    np.testing.assert_array_less(0.97 * whole, distances(30))
    np.testing.assert_array_less(distances(30), 1.0001 * whole)
    assert distances(2).sum() < 0.9 * whole.sum()


@given(st.integers(1, 15), st.integers(1, 15), st.integers(1, 5), st.integers(3, 12))
def test_tiles_cover_each_node_and_its_places(rows, columns, stride, most):
    moves = np.array([0, 2, 4])
    tiling = Tiling((rows, columns), stride, moves, most)
    positions = stride * np.moveaxis(np.indices((rows, columns)), 0, -1)[None]
    np.testing.assert_array_equal(tiling.join(tiling.split(positions)), positions)
    tiled = tiling.corners[:, None, None] + tiling.nodes[:, None]
    np.testing.assert_array_equal(tiling.join(tiled), positions)

    down, across = np.divmod(np.asarray(tiling.slots), len(tiling.lefts))
    np.testing.assert_array_equal(tiling.tops[down], tiling.nodes[:, :1] + moves.repeat(3))
    np.testing.assert_array_equal(tiling.lefts[across], tiling.nodes[:, 1:] + np.tile(moves, 3))
    assert max(len(tiling.tops), len(tiling.lefts)) <= most
