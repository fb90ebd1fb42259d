"""The identity network, embeddings and rosters."""

import dataclasses
import json
import sys
from importlib import metadata
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from skimage import data

import facesr_jax as fs
from facesr_jax.io import identity
from facesr_jax.photo import enrolment
from facesr_jax.recognition import roster
from tests.support import (
    BICUBIC,
    KEY,
    SHARED,
    Blocks,
    blocks,
    faces,
    few,
    made_once,
    model,
    needs_shared,
    probes,
    write_grey,
)

DETECTOR = SHARED / "models/face_detection_yunet_2023mar.onnx"
CHIP = data.astronaut()[46:196, 150:300]
# What dlib 20 gives for those pixels, at every sixteenth place.
DLIBS = [-0.07397, -0.12848, -0.13769, 0.1213, 0.17524, -0.01237, -0.1117, 0.16323]


@made_once
def small_roster():
    images, labels = faces((24, 20), 8, 2)
    return fs.enroll(fs.empty_roster(Blocks()), images, labels)


def test_the_network_gives_dlibs_vector_and_a_gradient():
    def first(network, chip):
        vector = network(chip[None])[0]
        return vector[0], vector

    both = jax.jit(jax.grad(first, 1, has_aux=True))
    slope, vector = both(fs.identity_network(), CHIP / np.float32(255))
    np.testing.assert_allclose(vector[::16], DLIBS, atol=1e-4)
    step = 0.05 * slope / np.linalg.norm(slope)
    moved = both(fs.identity_network(), CHIP / np.float32(255) + step)[1]
    assert moved[0] - vector[0] == pytest.approx(np.vdot(slope, step), rel=0.2)
    assert "face_recognition_models" not in sys.modules


def test_without_the_extra_a_request_says_what_to_install(facesr, tmp_path, monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    identity._weights.cache_clear()
    monkeypatch.setattr(metadata, "distribution", absent)
    Image.fromarray(CHIP).save(tmp_path / "ann.png")
    status, _, err = facesr("enroll", tmp_path, "--align", "--out", tmp_path / "people.npz")
    assert (status, 'pip install ".[identity]"' in err) == (1, True)


def test_any_function_is_a_matcher_but_cannot_be_saved(tmp_path):
    low = probes()[1][:4]
    fitted = few(fs.Projection(), fs.Embedding(blocks, eye_distance=0.35, eye_height=0.35))
    assert fs.recognize(fitted, low).scores.argmax(axis=1).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="subclass Embedder"):
        fs.save(fitted, tmp_path / "m")


def test_a_roster_keeps_no_pixels_and_recognises_with_a_gradient(tmp_path):
    fs.save(small_roster(), tmp_path / "m")
    loaded, (truth, _, labels) = fs.load(tmp_path / "m", stages=[Blocks]), probes((24, 20), 8)
    assert loaded.recogniser.gallery.faces.size == 0

    def own_scores(model, low):
        found = fs.recognize(model, low)
        return jnp.trace(found.scores), found

    slope, found = jax.jit(jax.grad(own_scores, 1, has_aux=True))(loaded, truth)
    assert np.sum(found.scores.argmax(axis=1) == np.arange(8)) >= 5
    assert found.identities == tuple(labels)
    assert 0 < np.abs(slope).max() < np.inf


def test_enrolling_one_more_embeds_no_one_else(monkeypatch):
    before, calls, original = small_roster(), [], roster.Roster.vector_of
    monkeypatch.setattr(roster.Roster, "vector_of", lambda *x: calls.append(1) or original(*x))
    fs.enroll(before, faces((48, 40), 1, 1, 9)[0], ["new"])
    assert len(calls) == len(roster.WIDTHS)


def test_a_roster_refuses_a_change_that_its_vectors_would_not_follow():
    with pytest.raises(ValueError, match="and then enroll"):
        small_roster().replace(strength=0.5)
    assert fs.empty_roster(Blocks()).replace(strength=0.5).stages[0].strength == 0.5


def crowd(random, people, each):
    """Return profiles of made-up people, who grow alike as their faces shrink, and their names."""
    detail = np.array([1, 0.9, 0.8, 0.7, 0.6])[:, None]
    middles = random.normal(size=(people, 1, 1, 32))
    vectors = detail * (middles + 0.4 * random.normal(size=(people, each, 1, 32))) / 32**0.5
    return vectors.reshape(-1, 5, 32).astype("f"), np.arange(people).repeat(each).astype(str)


def enroll_profiles(empty, vectors, names):
    recogniser = empty.recogniser.with_profiles(vectors, names, ())
    return fs.calibrate(dataclasses.replace(empty, recogniser=recogniser))


def test_among_a_thousand_people_each_size_names_few_strangers_and_the_tiniest_no_one(random):
    # With fewer strangers, chance alone would move their share by a whole percent.
    vectors, names = crowd(random, 6000, 2)
    people = enroll_profiles(fs.empty_roster(Blocks()), vectors[:2000:2], list(names[:2000:2]))

    def scored(rung, width):
        return jax.device_get(people.recogniser.score(vectors[1::2, rung], np.full(6000, width)))

    for rung, width in enumerate([200, 28, 19, 14, 10]):
        found = scored(rung, width)
        is_right = found.scores[:1000].argmax(axis=1) == np.arange(1000)
        assert np.mean(found.known[:1000] & is_right) > 0.9
        assert 0.01 < found.known[1000:].mean() < (0.07 if width > 14 else 0.05)
    assert not scored(4, 9).known.any()


def test_one_person_under_two_names_is_reported_and_leaves_the_limits(random, caplog):
    (vectors, names), empty = crowd(random, 12, 4), fs.empty_roster(Blocks())
    clean = enroll_profiles(empty, vectors, list(names))
    split = enroll_profiles(empty, vectors, ["twin"] * 2 + list(names[2:]))
    (message,) = caplog.messages
    assert "(of twin)" in message
    assert "(of 0)" in message
    limits = (x.recogniser.calibration.thresholds for x in (split, clean))
    np.testing.assert_allclose(*limits, rtol=0.15)


def test_identity_is_a_metric_and_a_loss():
    (truth, low, _), loss = probes(), fs.identity_loss(30.0, blocks)
    scored = fs.evaluate(model("backprojection"), truth, low=low, metrics={"who": loss.distance})
    assert 0 < scored.means("model")["who"] < scored.means("bicubic")["who"]
    assert loss(truth[1], truth[0]) > fs.identity_loss(0.0, blocks)(truth[1], truth[0]) + 1


def test_whole_faces_are_told_apart_under_light_from_a_new_side(random):
    images, labels = faces(people=4, each=1)
    down, across = np.meshgrid(np.linspace(-1, 1, 32), np.linspace(-1, 1, 28), indexing="ij")

    def lit(angles):
        lamps = [(0.3 + np.cos(x) * across + np.sin(x) * down).clip(0.02, 1) for x in angles]
        return (images[:, None] * lamps).reshape(-1, 32, 28)

    gallery, names = lit(np.arange(20) * np.pi / 10), np.repeat(labels, 20)
    matchers = [fs.PatchVoting(), fs.WholeFace()]
    fitted = fs.fit(KEY, matchers, gallery, labels=names, degradation=BICUBIC)
    low = fs.metrics.quantise(BICUBIC(lit(random.uniform(0, 7, 3))))
    votes = np.asarray(fs.vote_map(fitted, low))
    assert votes.shape == (12, 1, 1, 4)
    assert votes.argmax(axis=-1).ravel().tolist() == [n // 3 for n in range(12)]


@needs_shared
def test_photographs_go_in_and_names_come_out(facesr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ann, bob = sorted(x for x in (SHARED / "faces/london").iterdir() if x.is_dir())[:2]

    def save(name, *paths, side=150, turns=0):
        row = np.hstack([Image.open(path).resize((side, side), Image.LANCZOS) for path in paths])
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(row, turns)).save(name)

    save("people/ann/sideways.png", ann / "neutral.jpg", turns=1)
    save("people/ann/with bob.png", bob / "neutral.jpg", ann / "neutral.jpg", side=120)
    save("people/cy/unclear.png", bob / "neutral.jpg", ann / "neutral.jpg")
    save("in/both.png", bob / "smiling.jpg", ann / "smiling.jpg", side=56)
    Image.fromarray(data.coins()[:90, :90]).save("in/coins.png")
    status, _, err = facesr("enroll", "people", "--align", "--out", "m", "--detector", DETECTOR)
    assert (status, "unclear.png: of its 2 faces" in err, "ann (2)" in err) == (0, True, True)
    assert "vectors of 2 faces, and no photograph" in facesr("info", "m")[1]

    run = ("recognize", "in", "--model", "m", "--align", "--detector", DETECTOR)
    out = facesr(*run, "--json", "--report", "r")[1]
    stranger, known, nobody = map(json.loads, out.splitlines())
    assert (stranger["identity"], known["identity"], nobody["note"]) == (
        None,
        "ann",
        "no face found",
    )
    assert stranger["box"][0] < 56 < known["box"][0] < known["box"][0] + known["box"][2] < 112
    assert (tmp_path / "r/both.png").exists()

    facesr(*run, "--out", "lines")
    lines = (tmp_path / "lines").read_text().splitlines()
    (tmp_path / "lines").write_text("\n".join(lines[::2]))
    assert "Recognised 1 into lines; 1 were" in facesr(*run, "--out", "lines", "--resume")[2]
    assert (tmp_path / "lines").read_text().splitlines() == lines


@pytest.fixture
def enrol(facesr, tmp_path, monkeypatch):
    """Return a function that saves faces under some names, and enrols them by their eyes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(enrolment, "empty_roster", lambda model: fs.empty_roster(Blocks()))
    monkeypatch.setattr("facesr_jax.cli.enroll.plugin_types", lambda _: [Blocks])

    def run(folder, people, *options):
        rows = [f"{name},28,50,62,50" for name in people]
        Path("eyes").write_text("\n".join(["file,left_x,left_y,right_x,right_y", *rows]), "utf-8")
        for name, person in people.items():
            path = write_grey(Path(folder, name), fs.io.embedded_faces()[1].images[person or 0])
            path.write_bytes(path.read_bytes()[: 99 if person is None else None])
        return facesr("enroll", folder, "--eyes-file", "eyes", "--out", "m", *options)

    return run


def enrolled():
    return fs.load("m", stages=[Blocks]).recogniser.gallery.names


def test_people_who_share_a_first_name_are_two(enrol):
    names = ["ann.bell", "ann.lee", "john.doe", "john.smith"]
    enrol("first", {f"{name}.jpg": person for person, name in enumerate(names)})
    assert enrolled() == names
    enrol("more", {"john.jpg": 4}, "--model", "m")
    enrol("last", {"john.king.jpg": 5, "john.smith.2.jpg": 6}, "--model", "m")
    assert enrolled() == [*names, "john", "john.king", "john.smith"]


def test_a_second_enrolment_is_told_how_to_add_and_a_photograph_counts_once(enrol):
    enrol("first", {"ann/1.png": 0, "ann/copy.png": 0, "bo/1.png": 1})
    status, _, err = enrol("more", more := {"ann/again.png": 0, "ann/2.png": 2})
    assert (status, "pass --model m" in err, "force" in err) == (1, True, False)
    assert enrolled() == ["ann", "bo"]
    assert "Enrolled 1 faces" in enrol("more", more, "--model", "m")[2]
    assert enrolled() == ["ann", "bo", "ann"]


def test_one_damaged_photograph_keeps_no_one_else_out(enrol):
    status, _, err = enrol("all", {"ann/1.png": 0, "bo/1.png": None, "cy/1.png": 1})
    assert (status, "bo/1.png is a damaged image" in err, enrolled()) == (1, True, ["ann", "cy"])


def test_numbered_photographs_are_not_taken_for_people(tmp_path):
    rows = ["file,left_x,left_y,right_x,right_y"]
    for number, name in enumerate(("img1.png", "img2.png")):
        Image.fromarray(np.roll(CHIP, 9 * number, 0)).save(tmp_path / name)
        rows.append(f"{name},54,55,97,58")
    (eyes := tmp_path / "eyes.csv").write_text("\n".join(rows))
    with pytest.raises(ValueError, match="or a photograph's number"):
        fs.photo.enroll(fs.empty_roster(Blocks()), tmp_path, eyes_file=eyes)
    named = fs.photo.enroll(fs.empty_roster(Blocks()), tmp_path, eyes_file=eyes, labels="stem")
    assert named.recogniser.gallery.names == ["img1", "img2"]


def test_a_square_crop_is_enrolled_as_it_is_probed():
    crop, empty = CHIP[None] / np.float32(255), fs.empty_roster(Blocks())
    probed = jax.jit(fs.Embedding.vectors)(empty.recogniser.matchers[0], crop, crop)
    np.testing.assert_allclose(empty.recogniser.profiles_of(empty, crop)[:, 0], probed, atol=0.01)
