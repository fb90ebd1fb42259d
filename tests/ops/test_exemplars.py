from functools import partial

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
    """Return each match's owner, detail and squared distance. `bank` makes the bank."""

    def search(images):
        made = bank()

        def read(found, offsets, _):
            return made.owners(found), made.details(found), (offsets**2).sum(axis=2)

        return made.search(images, k, read, **options)

    return jax.device_get(jax.jit(search)(images))


def windows(images, top, left, taps):
    """Return flat windows of images whose edge pixels repeat."""
    padded = np.pad(images, ((0, 0), (20, 20), (20, 20)), mode="edge")
    return padded[:, 20 + top + taps][..., 20 + left + taps].reshape(len(images), -1)


@pytest.mark.parametrize(
    ("radius", "stride", "faces", "described", "platform"),
    [
        (None, 2, 2, False, "cpu"),
        (None, 3, 2, True, "cuda"),
        (1, 2, 9, False, "cpu"),
        (1, 2, 2, True, "cpu"),
        (1, 3, 2, False, "cpu"),
        (1, 3, 9, True, "cuda"),
        (0, 4, 2, False, "cuda"),
    ],
    indirect=["platform"],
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

    def bank():
        made = ops.Bank(images, details, grid, ops.Degradation(2), radius=radius, mirror=True)
        return made.described() if described else made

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


@pytest.mark.parametrize("radius", [0, None])
def test_groups_offer_only_their_nearest_patch(radius, random):
    images, grid = random.random((13, 8, 8), np.float32), ops.Grid(8, 8)
    images[[1, 4]] = images[0] + 0.01 * images[[1, 4]]  # The two nearest are of one group.
    options = {"radius": radius, "mirror": False}
    bank = partial(ops.Bank, images[1:], images[1:], grid, ops.Degradation(4), **options)
    owners = searched(bank, images[:1], 3, groups=3)[0]
    distances = ((images[1:] - images[0]) ** 2).sum(axis=(1, 2))
    winners = distances.reshape(4, 3).argmin(axis=0) * 3 + np.arange(3)
    assert set(owners.ravel()) == set(winners) != set(distances.argsort()[:3])


def test_smooth_patterns_keep_nearly_all_of_the_distance_between_smooth_images(random):
    images = ndimage.gaussian_filter(random.standard_normal((7, 24, 24), np.float32), (0, 3, 3))
    grid = ops.Grid(8, 8, margin=4, spacing=2)

    def distances(dimensions):
        options = {"radius": 0, "mirror": False, "focus": 2.0, "dimensions": dimensions}
        bank = partial(ops.Bank, images[1:], images[1:], grid, ops.Degradation(4), **options)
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
    corners, nodes = np.asarray(tiling.corners), np.asarray(tiling.nodes)
    tiled = corners[:, None, None] + nodes[:, None]
    for joined in jax.jit(lambda x, y: [tiling.join(tiling.split(x)), tiling.join(y)])(
        positions, tiled
    ):
        np.testing.assert_array_equal(joined, positions)

    down, across = np.divmod(np.asarray(tiling.slots), len(tiling.lefts))
    np.testing.assert_array_equal(tiling.tops[down], nodes[:, :1] + moves.repeat(3))
    np.testing.assert_array_equal(tiling.lefts[across], nodes[:, 1:] + np.tile(moves, 3))
    assert max(len(tiling.tops), len(tiling.lefts)) <= most
