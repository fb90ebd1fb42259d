import json
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.io import models
from tests.support import KEY, ROOT, Blocks, explained, faces, model, probes


def rewritten(path, change, source=None):
    fs.save(source or model("huang"), path)
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, a: h.update(format=3), "newer.*upgrade"),
        (lambda h, a: a.pop("1.mid"), "damaged"),
        (lambda h, a: a.update({"1.mid": a["1.mid"][:, :5]}), "damaged"),
        (lambda h, a: a.update({"1.mid": np.array([object()])}), "damaged"),
        (lambda h, a: h["gallery"].update(people=[0]), "damaged"),
        (lambda h, a: h.update(shape=[10**6, 10**6]), "GiB"),
        (lambda h, a: h["stages"][0][0].update(type="Mine"), r"'Mine'.*stages="),
        (lambda h, a: h["stages"][0][0]["settings"].update(candidates=10**9), "candidates"),
    ],
)
def test_a_bad_model_file_is_named(change, message, tmp_path):
    with pytest.raises(ValueError, match=rf"m\.npz.*{message}"):
        fs.load(rewritten(tmp_path / "m.npz", change))


def test_a_damaged_sampler_is_noticed_on_loading(tmp_path):
    def change(_, arrays):
        arrays["sampler.exit"] = arrays["sampler.exit"][:, :5]

    with pytest.raises(ValueError, match="damaged"):
        fs.load(rewritten(tmp_path / "m.npz", change, fs.builtin_model()))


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
    assert (len(loaded.parts), loaded.identities) == (9, tuple("abcde"))
    with np.load(path) as file:
        for entry in filter(lambda name: "." in name, file):
            position, name = entry.split(".", 1)
            arrays = (*loaded.arrays, *loaded.recogniser.descriptions)[int(position) - 1]
            np.testing.assert_array_equal(arrays[name.replace("doubt", "error")], file[entry])
    with np.load(path.with_stem("format1_results")) as was:
        np.testing.assert_allclose(fs.hallucinate(loaded, was["low"]), was["image"], atol=1e-3)
        np.testing.assert_allclose(
            fs.recognize(loaded, was["low"]).scores, was["scores"], atol=1e-3
        )


def test_a_file_of_format_2_gives_what_its_release_gave():
    # It holds colour stages, a matcher and nested operators, fitted on blurred noise.
    loaded = fs.load(path := ROOT / "tests/io/released/format2.npz")
    assert (loaded.colour, loaded.recogniser.gallery.files[5]) == (True, "5.png")
    with np.load(path.with_stem("format2_results")) as was:
        np.testing.assert_allclose(
            fs.hallucinate_colour(loaded, was["low"]), was["image"], atol=1e-3
        )
        np.testing.assert_allclose(
            fs.recognize(loaded, was["low"]).scores, was["scores"], atol=1e-3
        )


def test_a_roster_of_format_2_gives_what_its_release_gave():
    # It holds six people of blurred noise, and a small network with random weights.
    loaded = fs.load(path := ROOT / "tests/io/released/roster2.npz", stages=[Blocks])
    with np.load(path.with_stem("roster2_results")) as was:
        found = fs.recognize(loaded, was["low"])
        np.testing.assert_allclose(found.scores, was["scores"], atol=1e-3)
        assert found.identity == [*"abcdef", None, None]


def test_the_built_in_model_is_small_and_holds_no_face():
    assert models.BUILT_IN.stat().st_size < 10e6
    assert [type(stage) for stage in fs.builtin_model().stages] == [fs.LearnedPrior]
    assert fs.builtin_model().recogniser.gallery.faces.size == 0


def test_the_embedded_faces_are_200_of_22_people():
    train, test = fs.io.embedded_faces()
    assert (train.images.shape, test.images.shape) == ((178, 112, 92), (22, 112, 92))
    assert set(train.labels) == set(test.labels)
    assert len(np.unique(np.concatenate([train.images, test.images]), axis=0)) == 200


@fs.pytree
class Dim(fs.Degradation):
    def __call__(self, high):
        return 0.5 * super().__call__(high)


@fs.pytree
class Mixed(fs.Stage):
    sizes: tuple = fs.fixed((1, (2, "three")))

    def fit(self, key, training):
        offsets = [jnp.full((), 0.1, jnp.bfloat16), np.arange(3, dtype=np.int32)]
        return {"a.b": offsets, "a": {"b": (key, None, 0.5), "count": len(training)}}

    def apply(self, arrays, degradation, low, estimate):
        return estimate + arrays["a.b"][0] * arrays["a.b"][1][2], {}


def test_a_subclass_and_arrays_of_any_type_load_as_they_were(tmp_path):
    fitted = fs.fit(KEY, [fs.Projection(), Mixed()], faces(each=2)[0], degradation=Dim())
    fs.save(fitted, path := tmp_path / "m")
    with pytest.raises(ValueError, match=r"'Dim'.*operators="):
        fs.load(path, stages=[Mixed])
    loaded = fs.load(path, stages=[Mixed], operators=[Dim])
    assert jax.tree.structure(loaded) == jax.tree.structure(fitted)
    assert loaded.arrays[1]["a"]["b"][0] == fitted.arrays[1]["a"]["b"][0]
    chex.assert_trees_all_equal(loaded.arrays[1]["a.b"], fitted.arrays[1]["a.b"], strict=True)
    truth = probes()[0]
    assert fs.metrics.psnr(fs.hallucinate(loaded, Dim()(truth)) - 0.2, truth).mean() > 20


def test_what_would_not_load_is_not_saved(tmp_path):
    fitted = fs.fit(KEY, [Mixed(sizes=frozenset())], faces(each=2)[0])
    with pytest.raises(ValueError, match="sizes is a frozenset"):
        fs.save(fitted, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_files_load_and_give_the_same_pictures_in_double_precision(tmp_path):
    fs.save(model("learned"), tmp_path / "m")
    low, expected = probes()[1], explained("learned").image
    with jax.enable_x64():
        assert fs.builtin_model().shape is None
        assert len(fs.load(ROOT / "tests/io/released/format1.npz").stages) == 7
        made = fs.hallucinate(fs.load(tmp_path / "m"), low)
    assert made.dtype == np.float64
    np.testing.assert_allclose(made, expected, atol=1e-3)


def test_arrays_that_came_from_another_process_can_be_saved(tmp_path):
    leaves, structure = jax.tree.flatten(jax.device_get(model("learned")))
    fs.save(structure.unflatten(pickle.loads(pickle.dumps(leaves))), tmp_path / "m.npz")
    chex.assert_trees_all_equal(fs.load(tmp_path / "m.npz").arrays, model("learned").arrays)
