"""`prepare` saves time, and never changes a result."""

import dataclasses
from functools import cache

import jax
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.io.models import fingerprint
from facesr_jax.pipeline import prepared
from tests.support import explained, few, model, probes


@fs.pytree
class Lift(fs.Stage):
    """Its prepared arrays give themselves away, by a thousandth."""

    def fit(self, key, training):
        return {"lift": np.float32(0.1)}

    def prepare(self, arrays, degradation):
        return {"lift": arrays["lift"] + 1e-3}

    def apply(self, arrays, degradation, low, estimate):
        return 0 * estimate + arrays["lift"], {}


@cache
def ready():
    return fs.prepare(few(Lift()))


def lift(model):
    return fs.hallucinate(model, probes()[1]).mean()


@pytest.mark.parametrize("name", ["huang", "mrf"])
def test_prepared_exemplars_give_the_same_pictures(name):
    quick = fs.prepare(model(name))
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(quick))
    made = fs.hallucinate(quick, probes()[1])
    np.testing.assert_allclose(made, explained(name).image, atol=1e-4)


@pytest.mark.parametrize("run", [lift, jax.jit(lift)], ids=["plain", "jit"])
def test_prepared_arrays_serve_until_the_stages_own_change(run):
    def doubled_own(path, leaf):
        return 2 * leaf if jax.tree_util.keystr(path).startswith(".arrays") else leaf

    assert run(ready()) == pytest.approx(0.101, abs=1e-5)
    assert run(jax.tree.map(np.asarray, ready())) == pytest.approx(0.101, abs=1e-5)
    assert run(jax.tree.map_with_path(doubled_own, ready())) == pytest.approx(0.2, abs=1e-5)
    assert run(jax.tree.map(lambda x: 3 * x, ready())) == pytest.approx(0.3, abs=1e-5)


def test_the_checksum_sees_one_changed_entry_and_any_reordering(random):
    values, checksum = random.random((5, 21), np.float32), jax.jit(prepared._checksum)
    nudged = [values + np.float32(1e-6) * x.reshape(5, 21) for x in np.eye(105, dtype="f")]
    versions = [values, values[::-1], values[:, ::-1], -values, 2 * values, *nudged]
    assert len({tuple(checksum([x]).tolist()) for x in versions}) == len(versions)


def test_the_checksum_sees_leaves_that_are_no_floats():
    leaves = [np.int32([2**30, 1]), np.array([True, False]), jax.random.key(0)]
    others = [np.int32([2**30 + 1, 1]), np.array([True, True]), jax.random.key(1)]
    versions = [leaves, *([*leaves[:n], others[n], *leaves[n + 1 :]] for n in range(3))]
    assert len({tuple(jax.jit(prepared._checksum)(x).tolist()) for x in versions}) == 4


def test_crops_use_prepared_arrays_too():
    assert fs.hallucinate_crops(ready(), probes()[1])[0].mean() == pytest.approx(0.101, abs=1e-5)


def test_what_is_trained_into_a_prepared_model_is_used_and_saved(tmp_path):
    slopes = jax.jit(jax.grad(lift))(ready())
    trained = jax.tree.map(lambda x, slope: x + 0.5 * slope, ready(), slopes)
    fs.save(trained, tmp_path / "m")
    for result in (trained, fs.load(tmp_path / "m", stages=[Lift])):
        assert lift(result) == pytest.approx(0.6, abs=1e-5)


def test_no_change_to_a_prepared_model_leaves_old_exemplars_in_use():
    quick = fs.prepare(model("huang"))
    assert fingerprint(quick) == fingerprint(model("huang"))
    for changed in (
        quick.replace(candidates=2),
        dataclasses.replace(quick, arrays=quick.arrays),
        fs.remove(quick, *quick.identities[:2]),
    ):
        assert changed.prepared is None
