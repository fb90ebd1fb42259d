import re
from functools import cache
from unittest import mock

import jax
import numpy as np
import pytest
from scipy.special import softmax
from skimage import data

import facesr_jax as fs
from facesr_jax.io.picture import fit_to
from facesr_jax.kernels import devices
from tests.support import (
    BICUBIC,
    KEY,
    SHARED,
    NearestPixels,
    explained,
    faces,
    few,
    made_once,
    model,
    needs_shared,
    probes,
    write_people,
)

FULL = (112, 92)


@cache
def optimised(function):
    """Calibrating at full size runs long enough to repay the optimising that is off elsewhere."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 1})


def voting(images, labels):
    """Return a gallery of 14 people's 56 faces. All such share their compiled code."""
    options = {"labels": labels, "files": [f"{row}.png" for row in range(56)]}
    with mock.patch.object(devices, "_jitted", optimised):
        return fs.fit(KEY, [fs.PatchVoting(radius=3)], images, **options, degradation=BICUBIC)


@made_once
def gallery():
    return voting(*faces(FULL, 14, 4))


def test_known_people_are_named_and_strangers_are_not():
    _, low, labels = probes(FULL, 22)
    found = fs.recognize(gallery(), low)
    assert sum(a == b for a, b in zip(found.identity[:14], labels, strict=False)) >= 12
    assert found.identity[14:].count(None) >= 7


def test_side_light_a_shift_and_a_covered_mouth_leave_the_best_match():
    truth = probes(FULL, 22)[0]
    covered = truth.copy()
    covered[:, 80:] = 0.8
    for changed in (truth * np.linspace(0.15, 1, 92), np.roll(truth, (4, -4), (1, 2)), covered):
        best = fs.recognize(gallery(), BICUBIC(changed)).scores.argmax(axis=1)
        assert np.sum(best[:14] == np.arange(14)) >= 12


def test_what_is_no_face_is_unknown(random):
    for fitted, batches in ((gallery(), 1), (model("mrf"), 4), (model("huang"), 4)):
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
        for batch in np.resize(images, (batches, -(-22 // batches), *shape)).astype(np.float32):
            assert set(fs.recognize(fitted, batch).identity) == {None}


def test_an_unknown_result_indexes_no_name():
    found = jax.tree.map(lambda x: x[0], fs.recognize(model("mrf"), 0 * probes()[1]))
    assert found.identity is None
    for names in (model("mrf").identities, np.array(model("mrf").identities)):
        with pytest.raises(IndexError):
            names[found.index]


def test_more_copies_of_a_photograph_win_no_votes():
    (images, labels), matcher = faces(people=4, each=1), fs.PatchVoting(radius=1, sizes=1)
    low = BICUBIC(images)

    def recognized(rows):
        options = {"labels": [labels[row] for row in rows], "degradation": BICUBIC}
        fitted = fs.fit(KEY, [matcher], images[rows], **options)
        return fitted, np.asarray(fs.vote_map(fitted, low)).sum(axis=(1, 2))

    (fitted, single), (_, crowded) = recognized([0, 1, 2, 3]), recognized([0, 1, 2, 3, 0, 0, 0, 0])
    np.testing.assert_allclose(crowded, single, atol=1e-4)
    # One photograph a person is enough to rank, and four people are too few to name anyone.
    assert single.argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert not fitted.recogniser.calibration.can_name


def test_huang_counts_the_chosen_patches():
    notes = explained("huang").diagnostics[0]
    chosen = notes["sources"][0][notes["weights"][0] == 1] // 2
    scores = np.asarray(fs.recognize(model("huang"), probes()[1]).scores)
    np.testing.assert_allclose(scores[0], np.bincount(chosen, minlength=6) / len(chosen), atol=1e-6)


def test_replace_never_leaves_a_stale_threshold():
    fitted = model("mrf")
    np.testing.assert_array_equal(
        fitted.replace(overlap_sigma=0.2).recogniser.calibration.thresholds,
        fitted.recogniser.calibration.thresholds,
    )
    for changed in (
        fitted.replace(sharpness=2.0),
        fitted.replace(noise=3.0),
        model("huang").replace(damping=0.1),
    ):
        assert np.isinf(changed.recogniser.calibration.thresholds).all()
    recalibrated = fs.calibrate(fitted.replace(sharpness=2.0)).recogniser.calibration.thresholds[0]
    assert 0 < recalibrated < fitted.recogniser.calibration.thresholds[0]


def test_a_higher_false_accept_rate_lowers_the_threshold():
    with mock.patch.object(devices, "_jitted", optimised):
        lenient = fs.calibrate(gallery(), false_accepts=0.5).recogniser.calibration
    assert lenient.thresholds[0] < gallery().recogniser.calibration.thresholds[0]
    with pytest.raises(ValueError, match="between 0 and 1"):
        fs.calibrate(gallery(), false_accepts=5)


def test_removing_and_enrolling_again_gives_the_fitted_model():
    fitted, (images, labels), low = model("mrf"), faces(), probes()[1]
    smaller = fs.remove(fitted, labels[-4], labels[-1])
    assert smaller.identities == fitted.identities[:-2]
    kept = jax.tree.leaves((smaller.arrays, smaller.recogniser.gallery.faces))
    assert set(map(len, kept)) == {12}
    again = fs.enroll(smaller, images[-6:], labels[-6:])
    assert again.recogniser.gallery.names == labels
    np.testing.assert_allclose(
        again.recogniser.calibration.thresholds, fitted.recogniser.calibration.thresholds, atol=1e-5
    )
    np.testing.assert_allclose(fs.explain(again, low).image, explained("mrf").image, atol=1e-4)


def test_recognition_needs_labels_and_a_voter():
    with pytest.raises(ValueError, match="no stage of this model votes"):
        fs.recognize(model("backprojection"), probes()[1])
    with pytest.raises(ValueError, match="no labels"):
        fs.recognize(fs.fit(KEY, [fs.PatchVoting()], faces(each=2)[0]), probes()[1])


@needs_shared
def test_one_person_from_another_camera_does_not_lend_strangers_a_name():
    studio = np.stack([fit_to(x, FULL) for x in fs.io.load_faces(SHARED / "faces/fei/test").images])
    images, labels = faces(FULL, 14, 4)
    # The last person's place goes to one photograph from another studio.
    fitted = voting(np.concatenate([images[:52], studio[[0] * 4]]), labels)
    found = fs.recognize(fitted, BICUBIC(studio[1:23]))
    assert found.identity[0] == labels[-1]
    assert found.identity[1:].count(None) >= 20


def test_a_name_needs_likeness_however_clear_the_vote():
    # Against negatives, the one person in positives wins every stranger.
    images, labels = faces(FULL, 14, 4)
    negated = np.where(np.arange(56)[:, None, None] // 4 == 1, images, 1 - images)
    fitted = voting(negated, labels)
    found = fs.recognize(fitted, probes(FULL, 22)[1])
    assert np.sum(found.scores.argmax(axis=1) == 1) > 18
    assert found.identity.count(labels[4]) <= 1


@pytest.mark.parametrize("fault", ["one photograph twice", "misfiled", "one person twice"])
def test_a_mislabelled_person_leaves_everyone_else_recognisable(fault, caplog):
    images, labels = (np.array(x) for x in faces(FULL, 14, 4))
    others = np.concatenate([faces(FULL, 1, 7, 1)[0][4:], probes(FULL, 22)[0][1:2]])
    if fault == "one person twice":
        images[:4] = others
    else:
        images[0] = images[4] if fault == "one photograph twice" else others[0]
    fitted = voting(images, labels)
    _, low, names = probes(FULL, 22)
    clean, found = (np.array(fs.recognize(x, low).identity) == names for x in (gallery(), fitted))
    assert found[2:].sum() >= clean[2:].sum() - 1 >= 9
    (message,) = caplog.messages
    assert sorted(int(row) // 4 for row in re.findall(r"(\d+)\.png", message)) == [0, 1]


def test_the_commands_name_both_files_of_a_repeated_photograph(facesr, tmp_path):
    (images, labels), path = faces(people=3), tmp_path / "m"
    files = [f"old/{n}.png" for n in range(9)]
    fs.save(fs.fit(KEY, [fs.PatchVoting()], images, labels=labels, files=files), path)
    write_people(tmp_path / "new", images[7:8], ["ann"])
    status, _, err = facesr("enroll", tmp_path / "new", "--model", path, "--out", path)
    assert status == 0
    assert f"old/7.png (of {labels[7]}) and ann/0.png (of ann)" in err


@pytest.mark.parametrize("step", [NearestPixels(), fs.PatchMRF(radius=0, candidates=2)])
def test_a_new_blur_gives_the_gallery_of_a_fit_with_that_blur(step):
    camera = fs.Degradation(4, "gaussian", 3.0)
    right, wrong = (few(step, degradation=x) for x in (camera, fs.Degradation(4, "gaussian", 1.0)))
    low = camera(probes()[0])
    votes = (fs.vote_map(x, low) for x in (right, wrong.replace(blur=3.0), wrong))
    scores = [np.asarray(x).sum(axis=(1, 2)) for x in votes]
    np.testing.assert_allclose(scores[1], scores[0], atol=1e-4)
    assert np.abs(scores[2] - scores[0]).max() > 0.02


def test_matchers_share_the_score_and_the_regions_add_up_to_it():
    (images, _), low, matcher = faces(people=4), probes()[1], fs.PatchVoting(radius=1, sizes=1)
    apart = ((low[:, None] - np.asarray(BICUBIC(images))) ** 2).sum(axis=(2, 3))
    nearest = softmax(-30 * apart, axis=1).reshape(6, 4, 3).sum(axis=2)
    alone = np.asarray(fs.vote_map(few(matcher), low)).sum(axis=(1, 2))
    both = fs.recognize(few(matcher, NearestPixels()), low)
    np.testing.assert_allclose(both.scores, (alone + nearest) / 2, atol=1e-5)
    assert both.identity == [None] * 6
