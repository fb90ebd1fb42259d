import json

import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.io import models
from tests.support import ROOT, model


def rewritten(path, change):
    fs.save(model("huang"), path)
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, a: h.update(format=2), "newer.*upgrade"),
        (lambda h, a: a.pop("1.mid"), "damaged"),
        (lambda h, a: a.update({"1.mid": a["1.mid"][:, :5]}), "damaged"),
        (lambda h, a: a.update({"1.mid": np.array([object()])}), "damaged"),
        (lambda h, a: h.update(people=[0]), "damaged"),
        (lambda h, a: h.update(shape=[10**6, 10**6]), "GiB"),
        (lambda h, a: h["config"]["stages"][0].update(type="Mine"), r"'Mine'.*load\(stages="),
        (lambda h, a: h["config"]["stages"][0].update(candidates=10**9), "candidates"),
    ],
)
def test_a_bad_model_file_is_named(change, message, tmp_path):
    with pytest.raises(ValueError, match=rf"m\.npz.*{message}"):
        fs.load(rewritten(tmp_path / "m.npz", change))


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-100], lambda b: b"", lambda b: b[:9000] + b"1234" + b[9004:]]
)
def test_damaged_bytes_are_noticed(damage, tmp_path):
    fs.save(model("huang"), path := tmp_path / "m.npz")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        fs.load(path)


def test_a_file_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "MOST_BYTES", 10**6)
    np.savez_compressed(tmp_path / "m.npz", header=np.zeros(10**7, np.uint8))
    with pytest.raises(ValueError, match="take more than"):
        fs.load(tmp_path / "m.npz")


def test_a_file_of_format_1_opens_whole_and_gives_what_its_release_gave():
    # It holds every type of stage, fitted on blurred noise.
    path = ROOT / "tests/io/released/format1.npz"
    loaded = fs.load(path)
    assert (len(loaded.stages), loaded.identities) == (8, tuple("abcde"))
    with np.load(path) as file:
        for entry in filter(lambda name: "." in name, file):
            position, name = entry.split(".", 1)
            np.testing.assert_array_equal(loaded.arrays[int(position) - 1][name], file[entry])
    with np.load(path.with_stem("format1_results")) as was:
        np.testing.assert_allclose(fs.hallucinate(loaded, was["low"]), was["image"], atol=1e-3)
        np.testing.assert_allclose(
            fs.recognize(loaded, was["low"]).scores, was["scores"], atol=1e-3
        )


def test_the_built_in_model_is_small_and_holds_no_face():
    assert models.BUILT_IN.stat().st_size < 5e6
    assert [type(stage) for stage in fs.builtin_model().stages] == [fs.LearnedPrior]
    assert fs.builtin_model().gallery.size == 0


def test_the_embedded_faces_are_200_of_22_people():
    train, test = fs.io.embedded_faces()
    assert (train.images.shape, test.images.shape) == ((178, 112, 92), (22, 112, 92))
    assert set(train.labels) == set(test.labels)
    assert len(np.unique(np.concatenate([train.images, test.images]), axis=0)) == 200
