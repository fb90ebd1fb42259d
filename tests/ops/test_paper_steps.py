"""The papers' equations, against sums written out in NumPy."""

import numpy as np
import pytest
from scipy.optimize import nnls

import facesr_jax as fs
from facesr_jax import ops
from tests.support import KEY, Vignette

GRID = ops.Grid(4, 3)


def test_evidence_is_a_gaussian_in_the_mean_square_difference(random):
    offsets = random.standard_normal((2, 3, 5, 16))
    expected = -np.mean(offsets**2, axis=-1) / (2 * 0.3**2)
    np.testing.assert_allclose(ops.log_evidence(offsets, GRID, 0.3), expected, rtol=1e-5)


def test_compatibility_compares_the_pixels_that_two_candidates_share(random):
    patches = random.random((2, 3, 2, 4, 4))
    across, down = map(np.asarray, ops.log_compatibility(patches, GRID, 0.3))

    def laid(row, column, state):
        image = np.full((7, 10), np.nan)
        image[3 * row :, 3 * column :][:4, :4] = patches[row, column, state]
        return image

    for made, (below, beside) in ((across, (0, 1)), (down, (1, 0))):
        for row, column, own, other in np.ndindex(made.shape):
            apart = laid(row, column, own) - laid(row + below, column + beside, other)
            expected = -np.nanmean(apart**2) / (2 * 0.3**2)
            assert made[row, column, own, other] == pytest.approx(expected, abs=1e-4)


def test_a_candidate_votes_for_whoever_supplied_it(random):
    people = np.array([0, 0, 1, 2, 1])
    sources, weights = random.integers(5, size=(2, 3, 4)), random.dirichlet(np.ones(4), (2, 3))
    expected = [(weights * (people[sources] == n)).sum(-1) / 6 for n in range(3)]
    made = ops.patch_votes(sources, weights, np.eye(3)[people])
    np.testing.assert_allclose(made, np.stack(expected, -1), atol=1e-6)


@pytest.mark.parametrize("holes", [False, True])
def test_the_subspace_map_agrees_with_scipy_for_any_operator(holes, random):
    basis, low = random.random((5, 12, 16), np.float32) ** 4, random.random((3, 4), np.float32)
    seen = random.random(low.shape) > 0.3 * holes
    operator = fs.Masked(Vignette(), seen) if holes else Vignette()
    rows = [np.reshape(x, (5, -1)) for x in (operator(basis), 0.2 * ops.laplacian(basis))]
    expected = nnls(np.hstack(rows).T, np.append(low * seen, np.zeros(12 * 16)))[0]
    made = ops.subspace_map(basis, np.where(seen, low, np.nan), operator, smoothness=0.04)
    np.testing.assert_allclose(made, expected, atol=1e-4)


def test_sampled_patches_are_those_of_the_images(random):
    estimates, faces = random.random((2, 3, 9, 8), np.float32)
    sampled = map(np.asarray, ops.sample_patches(KEY, estimates, faces, GRID, 20))
    dense = GRID._replace(stride=1)
    every = (
        ops.gradient_features(estimates, dense),
        *(ops.extract(x, dense) for x in (estimates, faces)),
    )
    every = np.hstack([np.reshape(x, (3 * 6 * 5, -1)) for x in every])
    apart = np.abs(np.hstack(list(sampled))[:, None] - every).max(axis=-1)
    assert apart.min(axis=1).max() < 1e-6
    assert len(set(apart.argmin(axis=1))) == 20
