import re
from functools import cache

import jax
import numpy as np
import pytest
from skimage import data

import facesr_jax as fs
from facesr_jax.io.picture import fit_to
from tests.support import BICUBIC, KEY, SHARED, faces, model, needs_shared, probes, write_people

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
        model("mrf").recogniser.matchers,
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
    assert (
        fs.calibrate(gallery(), false_accepts=0.5).recogniser.calibration.thresholds[0]
        < gallery().recogniser.calibration.thresholds[0]
    )
    with pytest.raises(ValueError, match="between 0 and 1"):
        fs.calibrate(gallery(), false_accepts=5)


def test_removing_and_enrolling_again_gives_the_fitted_model():
    fitted, (images, labels), low = model("mrf"), faces(), probes()[1]
    smaller = fs.remove(fitted, labels[-1])
    assert labels[-1] not in smaller.identities
    assert {
        len(array) for array in jax.tree.leaves((smaller.arrays, smaller.recogniser.gallery.faces))
    } == {15}
    again = fs.enroll(smaller, images[-3:], labels[-3:])
    assert again.recogniser.gallery.names == labels
    np.testing.assert_allclose(
        again.recogniser.calibration.thresholds, fitted.recogniser.calibration.thresholds, atol=1e-5
    )
    np.testing.assert_allclose(fs.hallucinate(again, low), fs.hallucinate(fitted, low), atol=1e-4)


def test_recognition_needs_labels_and_a_voter():
    with pytest.raises(ValueError, match="no stage of this model votes"):
        fs.recognize(model("backprojection"), probes()[1])
    with pytest.raises(ValueError, match="no labels"):
        fs.recognize(fs.fit(KEY, [fs.PatchVoting()], faces()[0]), probes()[1])


@needs_shared
def test_one_person_from_another_camera_does_not_lend_strangers_a_name():
    studio = np.stack([fit_to(x, FULL) for x in fs.io.load_faces(SHARED / "faces/fei/test").images])
    enrolled = fs.enroll(gallery(), studio[:1], ["newcomer"])
    found = fs.recognize(enrolled, BICUBIC(studio[1:23]))
    assert found.identity[0] == "newcomer"
    assert found.identity[1:].count(None) >= 20


def test_a_name_needs_likeness_however_clear_the_vote():
    # Against negatives, the one person in positives wins every stranger.
    images, labels = faces(FULL, 14, 4)
    negated = np.where(np.arange(56)[:, None, None] // 4 == 1, images, 1 - images)
    fitted = fs.fit(KEY, gallery().recogniser.matchers, negated, labels=labels, degradation=BICUBIC)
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
    files = [f"{row}.png" for row in range(56)]
    options = {"labels": labels, "files": files, "degradation": BICUBIC}
    fitted = fs.fit(KEY, gallery().recogniser.matchers, images, **options)
    _, low, names = probes(FULL, 22)
    clean, found = (np.array(fs.recognize(x, low).identity) == names for x in (gallery(), fitted))
    assert found[2:].sum() >= clean[2:].sum() - 1 >= 9
    (message,) = caplog.messages
    assert sorted(int(row) // 4 for row in re.findall(r"(\d+)\.png", message)) == [0, 1]


def test_the_commands_name_both_files_of_a_repeated_photograph(facesr, tmp_path):
    images, labels = faces()
    fs.save(
        fs.fit(
            KEY,
            [fs.PatchVoting(radius=2)],
            images,
            labels=labels,
            degradation=BICUBIC,
            files=[f"old/{n}.png" for n in range(18)],
        ),
        path := tmp_path / "m",
    )
    write_people(tmp_path / "new", images[7:8], ["ann"])
    status, _, err = facesr("enroll", tmp_path / "new", "--model", path, "--out", path)
    assert status == 0
    assert f"old/7.png (of {labels[7]}) and ann/0.png (of ann)" in err


@pytest.mark.parametrize("step", [fs.PatchVoting(radius=2), fs.PatchMRF(radius=1, candidates=2)])
def test_a_new_blur_gives_the_gallery_of_a_fit_with_that_blur(step):
    (images, labels), camera = faces(people=4), fs.Degradation(4, "gaussian", 3.0)
    right, wrong = (
        fs.fit(KEY, [step], images, labels=labels, degradation=fs.Degradation(4, "gaussian", blur))
        for blur in (3.0, 1.0)
    )
    low = camera(probes()[0])
    scores = [fs.recognize(x, low).scores for x in (right, wrong.replace(blur=3.0), wrong)]
    np.testing.assert_allclose(scores[1], scores[0], atol=1e-4)
    assert np.abs(scores[2] - scores[0]).max() > 0.02


def test_a_name_is_the_same_however_its_accents_are_saved():
    images, labels = faces()
    fitted = fs.enroll(model("mrf"), images[:1] * 0.8, ["Zoe\u0308"])
    assert fitted.identities[-1] == "Zo\u00eb"
    assert fs.remove(fitted, "Zoe\u0308").identities == tuple(dict.fromkeys(labels))


@fs.pytree
class NearestPixels(fs.Matcher):
    def describe(self, faces, previews):
        return {"pixels": previews}

    def vote(self, description, probes, members):
        apart = ((probes.previews[:, None] - description["pixels"]) ** 2).sum(axis=(2, 3))
        return (jax.nn.one_hot(apart.argmin(axis=1), len(members)) @ members)[:, None, None]


def test_matchers_of_your_own_share_the_score_and_are_saved(tmp_path):
    (images, labels), low = faces(people=4), probes()[1]
    fitted = fs.fit(
        KEY, [fs.PatchVoting(radius=2), NearestPixels()], images, labels=labels, degradation=BICUBIC
    )
    fs.save(fitted, tmp_path / "m")
    loaded = fs.load(tmp_path / "m", stages=[NearestPixels])
    alone = fs.fit(KEY, [fs.PatchVoting(radius=2)], images, labels=labels, degradation=BICUBIC)
    nearest = ((low[:, None] - BICUBIC(images)) ** 2).sum(axis=(2, 3)).argmin(axis=1) // 3
    expected = (fs.recognize(alone, low).scores + np.eye(4)[nearest]) / 2
    np.testing.assert_allclose(fs.recognize(loaded, low).scores, expected, atol=1e-5)
