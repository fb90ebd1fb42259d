"""What holds for every public solver and op: one compilation, and its type of float."""

import jax
import numpy as np
import pytest

from facesr_jax import ops, solvers
from tests.support import BICUBIC, KEY, compilations

GRID = ops.Grid(4, 3)


def halved(x):
    return x / 2


def as_given(patches, earlier, known):
    return patches, ()


def matches(found, offsets, is_hidden):
    return found


def searched(x, _):
    bank = ops.Bank(x[None], x[None], GRID, BICUBIC, radius=0, mirror=False)
    return bank.details(bank.search(x[None], 1, matches))


# Each takes an 8x8 array and a weight.
CALLS = {
    "belief_propagation": lambda x, w: solvers.belief_propagation(
        x[:1, :2, None], x[:1, :1, None, None], x[:0, :2, None, None], iterations=2, damping=w
    ),
    "fista": lambda x, _: solvers.fista(halved, x, steps=2),
    "lasso": lambda x, w: solvers.lasso(x, x, w, ridge=w, working_set=2).combine(x),
    "SparseCodes": lambda x, _: solvers.SparseCodes(np.int32(x), x, x[0]).dense(9),
    "nearest": lambda x, _: solvers.nearest(x, x, 2),
    "Index": lambda x, _: solvers.Index.of(x).nearest(x, 2),
    "nmf": lambda x, _: solvers.nmf(KEY, x, rank=2, iterations=2, updates="multiplicative"),
    "nonnegative_quadratic": lambda x, _: solvers.nonnegative_quadratic(x @ x.T, x, steps=2),
    "soft_threshold": solvers.soft_threshold,
    "top_k": lambda x, _: solvers.top_k(x, 2),
    "Bank": searched,
    "Degradation": lambda x, w: ops.Degradation(4, "gaussian", w)(x),
    "Grid": lambda x, _: GRID.pad(x),
    "assemble": lambda x, _: ops.assemble(x.reshape(2, 2, 4, 4), GRID, (7, 7)),
    "bilateral": lambda x, w: ops.bilateral(x, spatial=0.5, tonal=w),
    "crop_to_multiple": lambda x, _: ops.crop_to_multiple(jax.device_put(x), 3),
    "derivatives": lambda x, _: ops.derivatives(x),
    "enlarge": lambda x, _: ops.enlarge(x, 2),
    "extract": lambda x, _: ops.extract(x, GRID),
    "gaussian_blur": ops.gaussian_blur,
    "gradient_features": lambda x, _: ops.gradient_features(x, GRID),
    "log_compatibility": lambda x, w: ops.log_compatibility(x.reshape(2, 2, 1, 4, 4), GRID, w),
    "log_evidence": lambda x, w: ops.log_evidence(x, GRID, w),
    "patch_votes": lambda x, _: ops.patch_votes(np.int32(x[None]), x[None], x),
    "sample_patches": lambda x, _: ops.sample_patches(KEY, x[None], x[None], GRID, 2),
    "subspace_map": lambda x, w: ops.subspace_map(x[None], x[:2, :2], BICUBIC, smoothness=w),
    "unit_features": ops.unit_features,
    "laplacian": lambda x, _: ops.laplacian(x),
    "luma": lambda x, _: ops.luma(jax.device_put(x[:, :3])),
    "normalised_band": lambda x, w: ops.normalised_band(x, cutoff=w, floor=w),
    "raster_scan": lambda x, _: ops.raster_scan(as_given, x.reshape(1, 2, 2, 16), GRID),
    "resize": lambda x, _: ops.resize(x, (3, 5)),
    "warp": lambda x, _: ops.warp(x, x[:2, :2], x[2:4, :2], (3, 5)),
}


def test_the_calls_here_cover_every_public_name():
    assert CALLS.keys() == {*solvers.__all__, *ops.__all__} - {"Solution", "Statistics"}


@pytest.mark.parametrize(
    "name",
    [
        "assemble",
        "bilateral",
        "derivatives",
        "enlarge",
        "extract",
        "gaussian_blur",
        "gradient_features",
        "laplacian",
        "log_compatibility",
        "log_evidence",
        "normalised_band",
        "resize",
        "soft_threshold",
        "Degradation",
        "luma",
        "warp",
    ],
)
@pytest.mark.parametrize("given", [jax.numpy.bfloat16, np.float64])
def test_an_op_keeps_the_type_of_float_unless_it_needs_more(name, given):
    with jax.enable_x64(given == np.float64):
        made = jax.eval_shape(lambda x: CALLS[name](x, 0.3), jax.numpy.ones((8, 8), given))
    expected = np.promote_types(given, np.float32) if name in ("luma", "warp") else given
    assert {x.dtype for x in jax.tree.leaves(made)} == {np.dtype(expected)}


@pytest.mark.parametrize("name", ["bilateral", "derivatives", "extract", "laplacian"])
def test_a_nan_spoils_only_its_surroundings_in_a_local_op(name):
    x = np.ones((8, 8), np.float32)
    x[0, 0] = np.nan
    assert 0 < np.isnan(CALLS[name](x, 0.3)).mean() < 0.3


def test_a_nan_spoils_no_other_image_in_a_product_of_matrices():
    x = np.ones((2, 8, 8), np.float32)
    x[0, 0, 0] = np.nan
    for name in ("resize", "enlarge", "gaussian_blur", "Degradation"):
        assert np.isnan(CALLS[name](x, 0.3)).any(axis=(1, 2)).tolist() == [True, False]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_second_call_with_other_numbers_traces_nothing(call, random):
    first, second = random.random((2, 8, 8), np.float32)
    call(first, 0.3)
    with compilations() as names:
        call(second, 0.4)
    assert names == []
