"""What every matcher, and both recognisers, must do."""

from functools import cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.io.types import SHIPPED
from tests.support import (
    Blocks,
    NearestPixels,
    assert_slopes,
    compilations,
    doubled,
    faces,
    few,
    is_finite,
    probes,
)

MATCHERS = {
    "PatchVoting": fs.PatchVoting(radius=1, sizes=1),
    "WholeFace": fs.WholeFace(),
    "Embedding": fs.Embedding(Blocks(), eye_distance=0.35, eye_height=0.35),
    "a stage": fs.PatchMRF(radius=1, candidates=2, iterations=0, density=1),
    "own": NearestPixels(),
}
every_matcher = pytest.mark.parametrize("matcher", MATCHERS.values(), ids=MATCHERS)


@jax.jit
@partial(jax.value_and_grad, has_aux=True)
def own_scores(arguments):
    scores = fs.recognize(*arguments).scores
    return jnp.trace(scores), scores


def test_the_matchers_here_cover_every_shipped_one():
    assert {name for name, kind in SHIPPED.items() if issubclass(kind, fs.Matcher)} < set(MATCHERS)


@every_matcher
def test_it_ranks_the_right_person_first_with_true_gradients(matcher, random):
    fitted, low = few(matcher), probes()[1][:4]
    with jax.enable_x64():
        scores = np.asarray(own_scores(doubled((fitted, low)))[0][1])
        assert_slopes(own_scores, doubled((fitted, low)), random)
        assert all(is_finite(own_scores(doubled((fitted, 0 * low + x)))) for x in (0, 0.4, 1))
    assert scores.argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert 0 <= scores.min() < scores.sum(axis=1).max() < 1 + 1e-6


@pytest.mark.parametrize("name", ["PatchVoting", "WholeFace"])
def test_gradients_are_finite_on_flat_images_in_single_precision(name):
    fitted, low = few(MATCHERS[name]), probes()[1][:4]
    assert all(is_finite(own_scores((fitted, 0 * low + level))) for level in (0, 0.4, 1))


@every_matcher
def test_it_is_saved_whole(matcher, tmp_path):
    fs.save(few(matcher), tmp_path / "m")
    loaded = fs.load(tmp_path / "m", stages=[Blocks, NearestPixels])
    chex.assert_trees_all_equal(*jax.device_get((loaded, few(matcher))))


@cache
def recogniser(kind):
    if kind == "roster":
        truth, _, labels = seen = probes((48, 40), 3)
        return fs.enroll(fs.empty_roster(Blocks()), truth, labels), seen
    return fs.remove(few(fs.Projection(), NearestPixels()), faces(people=4)[1][-1]), probes(
        people=3
    )


@pytest.mark.parametrize("kind", ["patch gallery", "roster"])
def test_enrolling_compiles_no_hallucination_and_removing_undoes_it(kind):
    before, (truth, low, _) = recogniser(kind)
    expected = fs.hallucinate(before, low)
    after = fs.enroll(before, truth[:1], ["Zoe\u0308"])
    with compilations() as names:
        np.testing.assert_array_equal(fs.hallucinate(after, low), expected)
    assert "sharpened" not in names
    assert after.identities == (*before.identities, "Zo\u00eb")
    again = fs.remove(after, "Zoe\u0308")
    chex.assert_trees_all_close(*jax.device_get((again.recogniser, before.recogniser)), atol=1e-6)


@pytest.mark.parametrize("kind", ["patch gallery", "roster"])
def test_evaluate_scores_its_recognition(kind):
    fitted, (truth, low, labels) = recogniser(kind)
    labels = [*labels[:2], "stranger"]
    found = fs.evaluate(fitted, truth, labels=labels, low=low).summary()["recognition"]
    assert (found["known_probes"], found["strangers"], found["rank1"]) == (2, 1, 1)
