import dataclasses
from functools import cache

import jax
import numpy as np
import pytest
from skimage import data

import facesr_jax as fs
from facesr_jax.io.images import fit_to
from tests.support import BICUBIC, KEY, faces, model, probes

FULL = (112, 92)


@cache
def gallery(people=14, each=4, first=0):
    images, labels = faces(FULL, people, each, first)
    return fs.fit(KEY, [fs.PatchVoting(radius=3)], images, labels=labels, degradation=BICUBIC)


def test_known_people_are_named_and_strangers_are_not():
    _, low, labels = probes(FULL, 22)
    found = jax.jit(fs.recognize)(gallery(), low)
    assert sum(a == b for a, b in zip(found.identity[:14], labels, strict=False)) >= 12
    assert found.identity[14:].count(None) >= 7
    np.testing.assert_allclose(
        fs.vote_map(gallery(), low).sum(axis=(1, 2)), found.scores, atol=1e-5
    )


def test_side_light_a_shift_and_a_covered_mouth_leave_the_best_match():
    truth = probes(FULL, 22)[0]
    covered = truth.copy()
    covered[:, 80:] = 0.8
    for changed in (truth * np.linspace(0.15, 1, 92), np.roll(truth, (4, -4), (1, 2)), covered):
        best = fs.recognize(gallery(), BICUBIC(changed)).scores.argmax(axis=1)
        assert np.sum(best[:14] == np.arange(14)) >= 12


def test_what_is_no_face_is_unknown(random):
    for fitted in (gallery(), model("mrf"), model("huang")):
        shape = fitted.input_shape
        scenes = [
            fit_to(image / np.float32(255), shape)
            for image in (data.text(), data.coins(), data.moon())
        ]
        images = [
            *(np.full(shape, level) for level in (0, 0.5, 1)),
            *random.random((16, *shape)),
            *scenes,
        ]
        assert fs.recognize(fitted, np.stack(images)).identity == [None] * 22


def test_an_unknown_result_indexes_no_name():
    found = fs.recognize(model("mrf"), np.zeros((8, 7)))
    assert found.identity is None
    for names in (model("mrf").identities, np.array(model("mrf").identities)):
        with pytest.raises(IndexError):
            names[found.index]


def test_more_copies_of_a_photograph_win_no_votes():
    images, labels = faces()
    rows = [*range(18), *[0, 1, 2] * 4]
    crowded = fs.fit(
        KEY,
        model("mrf").stages[-1:],
        images[rows],
        labels=[labels[r] for r in rows],
        degradation=BICUBIC,
    )
    low = probes()[1]
    np.testing.assert_allclose(
        fs.recognize(crowded, low).scores, fs.recognize(model("mrf"), low).scores, atol=1e-4
    )


def test_huang_counts_the_chosen_patches():
    fitted, low = model("huang"), probes()[1][0]
    notes = fs.explain(fitted, low).diagnostics[0]
    chosen = np.asarray(notes["sources"])[np.asarray(notes["weights"]) == 1] // 3
    np.testing.assert_allclose(
        fs.recognize(fitted, low).scores, np.bincount(chosen, minlength=6) / len(chosen), atol=1e-6
    )


def test_one_photograph_a_person_works_and_few_people_name_no_one():
    images, labels = faces(people=4, each=1)
    found = fs.recognize(
        fs.fit(KEY, [fs.PatchVoting(radius=2)], images, labels=labels), BICUBIC(images)
    )
    assert found.scores.argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert found.identity == [None] * 4


def test_replace_never_leaves_a_stale_threshold():
    fitted = model("mrf")
    np.testing.assert_array_equal(fitted.replace(overlap_sigma=0.2).thresholds, fitted.thresholds)
    for changed in (
        fitted.replace(sharpness=2.0),
        fitted.replace(noise=3.0),
        model("huang").replace(damping=0.1),
    ):
        assert np.isinf(changed.thresholds).all()
    recalibrated = fs.calibrate(fitted.replace(sharpness=2.0)).thresholds[0]
    assert 0 < recalibrated < fitted.thresholds[0]


def test_a_higher_false_accept_rate_lowers_the_threshold():
    assert fs.calibrate(gallery(), false_accepts=0.5).thresholds[0] < gallery().thresholds[0]
    with pytest.raises(ValueError, match="between 0 and 1"):
        fs.calibrate(gallery(), false_accepts=5)


def test_removing_and_enrolling_again_gives_the_fitted_model():
    fitted, (images, labels), low = model("mrf"), faces(), probes()[1]
    smaller = fs.remove(fitted, labels[-1])
    assert labels[-1] not in smaller.identities
    assert {len(array) for array in jax.tree.leaves((smaller.arrays, smaller.gallery))} == {15}
    again = fs.enroll(smaller, images[-3:], labels[-3:])
    assert (again.identities, again.people) == (fitted.identities, fitted.people)
    np.testing.assert_allclose(again.thresholds, fitted.thresholds, atol=1e-5)
    np.testing.assert_allclose(fs.hallucinate(again, low), fs.hallucinate(fitted, low), atol=1e-4)


def test_recognition_needs_labels_and_a_voter():
    with pytest.raises(ValueError, match="no stage of this model votes"):
        fs.recognize(model("backprojection"), probes()[1])
    with pytest.raises(ValueError, match="no labels"):
        fs.recognize(dataclasses.replace(model("huang"), identities=(), people=()), probes()[1])
