"""The one trainer: streams, pairs, starts, logs, checkpoints, and networks from other libraries."""

import json
import os
import signal

import chex
import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from flax import nnx

import facesr_jax as fs
from facesr_jax.training.supervision import Recorder
from facesr_jax.training.trainer import Objective, Trainer
from tests.support import (
    BICUBIC,
    KEY,
    NETWORK_FOR_A_DOZEN,
    Offset,
    faces,
    levels,
    model,
    probes,
    psnr,
    write_people,
)

PLUGIN = """
import os, signal
import jax.numpy as jnp
import facesr_jax as fs
from tests.support import Vignette

@fs.pytree
class Affine(fs.Stage):
    def fit(self, key, training):
        return training.train(key, self, {"gain": jnp.ones(28), "offset": 0.0}, steps=50)

    def apply(self, arrays, degradation, low, estimate):
        return estimate * arrays["gain"] + arrays["offset"], {}
"""


class Lazy:
    """A data set that has only `len` and whole-number indices, and notes what is read."""

    def __init__(self, images):
        self.images, self.read = images, []

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        assert type(index) is int
        self.read.append(index)
        return self.images[index]


def test_a_sequence_is_streamed_and_gives_the_arrays_model():
    lazy, read_by_step = Lazy(faces()[0]), []

    def progress(task, done, total):
        if task == "Training Offset":
            read_by_step.append(len(lazy.read) - 19 - 8 * done)

    streamed = fs.fit(KEY, [Offset()], lazy, degradation=BICUBIC, progress=progress)
    assert 0 <= min(read_by_step) <= max(read_by_step) <= 8
    assert len(set(lazy.read[19 : 19 + 8 * 40])) == 17
    chex.assert_trees_all_equal(streamed, fs.fit(KEY, [Offset()], faces()[0], degradation=BICUBIC))


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([(np.zeros((8, 8)), "ann")], "the image alone"),
        ([np.zeros((3, 8, 8))], r"\[height, width, 3\]"),
        ([np.zeros((8, 8)), np.zeros((8, 12))], r"faces\[1\] is 8x12"),
        ([np.zeros((8, 8), np.uint8)], "divide by 255"),
        ([], "at least one image"),
        ("faces/", "FaceFiles"),
    ],
)
def test_a_bad_data_set_is_named(items, message):
    with pytest.raises(ValueError, match=message):
        fs.fit(KEY, "bicubic", items)


def test_real_pairs_teach_what_the_operator_does_not_know():
    def camera(images):
        return 0.6 * BICUBIC(np.roll(images, 2, axis=-1))

    (images, _), truth = faces(people=12, each=1), probes(first=14)[0]
    paired = fs.fit(
        KEY,
        [NETWORK_FOR_A_DOZEN],
        images,
        low=Lazy(np.asarray(camera(images))),
        degradation=BICUBIC,
    )
    scores = [
        psnr(fs.hallucinate(x, camera(truth)), truth).mean() for x in (paired, model("learned"))
    ]
    assert scores[0] > scores[1] + 5


def test_training_begins_from_another_models_weights():
    start, images = model("learned"), faces(each=2)[0]
    brief = fs.LearnedPrior(channels=8, blocks=1, effort=1e-4, samples=False)
    begun = fs.fit(KEY, [brief], images, start=start, degradation=BICUBIC)
    truth, low, _ = probes()
    before, after = (psnr(fs.hallucinate(x, low), truth).mean() for x in (start, begun))
    assert after > before - 0.05
    assert np.corrcoef(*(x.arrays[0]["exit"].ravel() for x in (start, begun)))[0, 1] > 0.99
    assert begun.learned_from == start.learned_from
    with pytest.raises(ValueError, match="same sizes"):
        fs.fit(KEY, [fs.LearnedPrior(channels=4, blocks=1)], images, start=start)
    with pytest.raises(ValueError, match="shares no network"):
        fs.fit(KEY, [brief], images, start=model("backprojection"))


@pytest.mark.parametrize("task", ["fit", "tune"])
def test_a_stopped_run_resumes_to_the_same_model_and_logs_no_step_twice(task, tmp_path):
    options = {"log": tmp_path / "log", "checkpoint": tmp_path / "state", "resume": True}
    images, plain = faces()[0], fs.fit(KEY, [Offset()], faces()[0][:6], degradation=BICUBIC)

    def run(**options):
        if task == "tune":
            return fs.tune(KEY, plain, images, steps=40, **options)
        return fs.fit(KEY, [Offset()], images, degradation=BICUBIC, **options)

    def terminate(task, done, total):
        if (done, total) == (13, 40):
            os.kill(os.getpid(), signal.SIGTERM)

    def crash(task, done, total):
        if (done, total) == (27, 40):
            raise MemoryError

    with pytest.raises(SystemExit, match="143"):
        run(**options, progress=terminate)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with pytest.raises(MemoryError):
        run(**options, progress=crash)
    steps = []
    resumed = run(**options, progress=lambda *x: steps.append(x[1]) if x[2] == 40 else None)
    assert steps == list(range(25, 41))
    chex.assert_trees_all_equal(resumed, run())
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [line["step"] for line in lines] == list(range(2, 41, 2))
    assert all(15 < line["psnr"] < 30 and np.isfinite(line["loss"]) for line in lines)
    images = images[::-1]
    with pytest.raises(ValueError, match="other faces, settings or seed"):
        run(**options)


def test_the_commands_use_a_plugin_and_keep_a_stopped_run(facesr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (images, labels), plugin = faces(), ("--plugin", "mine.py")
    write_people(tmp_path / "train", images, labels)
    write_people(tmp_path / "low", 0.5 * BICUBIC(images), labels)
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "c.toml").write_text(
        '[degradation]\ntype = "Vignette"\n[[stages]]\ntype = "Affine"'
    )
    fit = ("fit", "train", "--low", "low", "--config", "c.toml", "--set", "depth=0", "--out", "m")
    assert "--plugin" in facesr(*fit)[2]

    with monkeypatch.context() as patch:
        stop = "facesr_jax.training.supervision.append_json_line"
        patch.setattr(stop, lambda *_: os.kill(os.getpid(), signal.SIGTERM))
        status, _, err = facesr(*fit, *plugin, "--log", "log")
    assert (status, "--resume" in err, (tmp_path / "m").exists()) == (143, True, False)
    assert "--force to start anew" in facesr(*fit, *plugin)[2]
    assert "never replaced" in facesr(*fit, *plugin, "--resume", "--log", "c.toml")[2]
    assert facesr(*fit, *plugin, "--resume")[0] == 0
    assert not list(tmp_path.glob(".*.checkpoint"))

    enlarge = ("hallucinate", "low/s1/0.png", "--model", "m", "--out", "big")
    assert "'Vignette'" in facesr(*enlarge)[2]
    assert facesr(*enlarge, *plugin)[0] == 0
    assert levels("big/0.png").mean() > 1.2 * levels("low/s1/0.png").mean()


@fs.pytree
class EquinoxTone(fs.Stage):
    def fit(self, key, training):
        network = eqx.nn.MLP("scalar", "scalar", 4, 1, activation=lambda x: x * x, key=key)
        return training.train(key, self, network, steps=3)

    def apply(self, network, degradation, low, estimate):
        return estimate + jax.numpy.vectorize(network)(estimate), {}


@fs.pytree
class FlaxTone(fs.Stage):
    def fit(self, key, training):
        return training.train(key, self, nnx.Linear(1, 1, rngs=nnx.Rngs(key)), steps=3)

    def apply(self, network, degradation, low, estimate):
        return estimate + network(estimate[..., None])[..., 0], {}


@pytest.mark.parametrize("kind", [EquinoxTone, FlaxTone])
def test_another_librarys_network_fits_tunes_and_saves(kind, tmp_path):
    images, (truth, low, _) = faces(each=2)[0], probes()
    fitted = fs.fit(KEY, [kind()], images, degradation=BICUBIC)
    tuned = fs.tune(KEY, fitted, images, steps=30)
    fs.save(tuned, tmp_path / "m")
    loaded = fs.load(tmp_path / "m", stages=[kind])
    before, after, again = (fs.hallucinate(x, low) for x in (fitted, tuned, loaded))
    assert psnr(after, truth).mean() > psnr(before, truth).mean() + 1
    np.testing.assert_array_equal(again, after)


def test_with_unexplained_pairs_nothing_falls_back_on_the_operator(tmp_path):
    (images, labels), (truth, low, _) = faces(people=4), probes(people=4)
    steps = [
        fs.PatchMRF(radius=1, candidates=2),
        fs.Projection(),
        fs.WholeFace(),
    ]
    pairs = {"low": 1 - BICUBIC(images), "degradation": fs.Degradation(4, "gaussian")}
    fs.save(fs.fit(KEY, steps, images, labels=labels, **pairs), tmp_path / "m")
    fitted = fs.remove(fs.load(tmp_path / "m"), labels[-1]).replace(blur=2.0)
    assert psnr(fs.hallucinate(fitted, 1 - low), truth).mean() > psnr(1 - truth, truth).mean() + 4
    assert fs.recognize(fitted, 1 - low[:3]).scores.argmax(axis=1).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="real inputs"):
        fs.enroll(fitted, images[:1], ["ann"])


@fs.pytree
class Centred(fs.Stage):
    def fit(self, key, training):
        mean = training.faces.mean()
        return eqx.nn.Lambda(lambda x: x - mean)

    def apply(self, network, degradation, low, estimate):
        return network(estimate), {}


def test_a_network_with_a_value_hidden_in_a_closure_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="not among its arrays"):
        fs.save(fs.fit(KEY, [Centred()], faces(each=2)[0], degradation=BICUBIC), tmp_path / "m")


@fs.pytree
class TwoPhases(Offset):
    def fit(self, key, training):
        first = super().fit(key, training)
        return training.train(key, self, {"offset": first["offset"] + 1}, steps=1)


def test_only_a_first_phase_begins_from_the_start():
    start = fs.fit(KEY, [TwoPhases()], faces(each=2)[0], degradation=BICUBIC)
    again = fs.fit(KEY, [TwoPhases()], faces(each=2)[0], degradation=BICUBIC, start=start)
    assert again.arrays[0]["offset"].mean() > 1.8


def test_a_batch_in_pieces_has_the_gradient_of_the_whole(random):
    @fs.pytree
    class LeastSquares(Objective):
        def loss(self, parameters, batch):
            return ((batch.examples @ parameters - 1) ** 2).mean()

    rows, alone = random.random((12, 3), np.float32), Recorder((), None, None, resume=False)
    trainer = Trainer(LeastSquares(), optax.sgd(0.5), alone, piece=2, shuffles=False)
    split, options = (np.arange(12), np.arange(0)), {"steps": 1, "batch_size": 6}
    moved = trainer.run(KEY, np.zeros(3, "f"), rows.__getitem__, split, progress=min, **options)
    np.testing.assert_allclose(moved, rows[:6].mean(axis=0), rtol=1e-5)
