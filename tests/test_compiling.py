"""Outside `jit`, a solver or an op is compiled at its first call and never again."""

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
    "laplacian": lambda x, _: ops.laplacian(x),
    "luma": lambda x, _: ops.luma(jax.device_put(x[:, :3])),
    "normalised_band": lambda x, w: ops.normalised_band(x, cutoff=w, floor=w),
    "raster_scan": lambda x, _: ops.raster_scan(as_given, x.reshape(1, 2, 2, 16), GRID),
    "resize": lambda x, _: ops.resize(x, (3, 5)),
    "warp": lambda x, _: ops.warp(x, x[:2, :2], x[2:4, :2], (3, 5)),
}


def test_the_calls_here_cover_every_public_name():
    assert CALLS.keys() == {*solvers.__all__, *ops.__all__}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_second_call_with_other_numbers_traces_nothing(call, random):
    first, second = random.random((2, 8, 8), np.float32)
    call(first, 0.3)
    with compilations() as names:
        call(second, 0.4)
    assert names == []
