import dataclasses
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import facesr_jax as fs
from tests.support import BICUBIC, KEY, faces, few, model, probes, psnr


def test_tuning_improves_new_faces_and_keeps_the_constraints():
    (images, labels), truth, steps = faces(people=20), probes()[0], []
    fitted = fs.fit(KEY, [fs.NMFSubspace(rank=6, smoothness=1.0)], images, degradation=BICUBIC)
    tuned = fs.tune(
        KEY,
        fitted,
        images,
        labels=labels,
        steps=60,
        progress=lambda *x: steps.append(x[1]) if x[0] == "Tuning" else None,
    )
    before, after = (psnr(fs.hallucinate(x, probes()[1]), truth).mean() for x in (fitted, tuned))
    assert after > before + 0.1
    assert tuned.arrays[0]["basis"].min() >= 0
    assert not np.array_equal(tuned.arrays[0]["basis"], fitted.arrays[0]["basis"])
    assert tuned.stages[0].smoothness > 0
    assert steps == list(range(1, 61))
    assert set(tuned.learned_from) == set(labels)


def test_only_the_named_setting_moves():
    fitted = few(fs.NMFSubspace(rank=6)).replace(smoothness=1.0)
    options = {"train": ["smoothness"], "steps": 10, "optimiser": optax.adam(0.4)}
    tuned = fs.tune(KEY, fitted, faces()[0], **options)
    assert (tuned.stages[0].smoothness < 0.1, tuned.stages[0].strength) == (True, 1)
    chex.assert_trees_all_equal(tuned.arrays, fitted.arrays)


def test_the_best_model_is_kept_when_steps_only_do_harm():
    fitted = model("backprojection")
    uphill = optax.chain(optax.adam(1.0), optax.scale(-1.0))
    tuned = fs.tune(
        KEY,
        fitted.replace(noise=1.0),
        faces()[0],
        train=["noise"],
        steps=5,
        optimiser=uphill,
        loss=lambda a, b: abs(a - b).mean(),
    )
    assert tuned.degradation.noise == 1.0


def test_a_gallery_face_is_tuned_without_its_persons_exemplars(tmp_path):
    # With its own patches to copy, it rebuilds a training face exactly.
    images, log = faces(people=4)[0], tmp_path / "log"
    low = fs.metrics.quantise(BICUBIC(images))
    copier = few(fs.PatchMRF(readout="map", candidates=1, radius=0, iterations=0))
    fs.tune(KEY, copier, images, low=low, train=["damping"], steps=1, log=log)
    assert (
        json.loads(log.read_text())["psnr"] < 30 < psnr(fs.hallucinate(copier, low), images).min()
    )


def test_the_best_step_is_chosen_on_people_whom_the_model_never_saw(tmp_path):
    (images, labels), log = faces(people=7), tmp_path / "log"
    fitted = dataclasses.replace(model("backprojection"), learned_from=tuple(labels[:18]))
    low, still = BICUBIC(images), optax.set_to_zero()
    fs.tune(
        KEY,
        fitted,
        images,
        labels=labels,
        low=low,
        train=["noise"],
        steps=1,
        optimiser=still,
        log=log,
        validation=0.5,
    )
    expected = fs.metrics.psnr(fs.hallucinate(fitted, low[18:]).clip(0, 1), images[18:]).mean()
    assert json.loads(log.read_text())["psnr"] == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize(
    "loss", [lambda a, b: jnp.log(-1 - abs(a - b).mean()), lambda a, b: jnp.sqrt(0 * a.sum())]
)
def test_a_loss_or_a_gradient_that_is_nan_is_an_error(loss):
    with pytest.raises(ValueError, match="not finite"):
        fs.tune(KEY, model("backprojection"), faces()[0], train=["noise"], steps=2, loss=loss)


@pytest.mark.parametrize(
    ("train", "message"),
    [(None, "nothing to tune"), (["steps"], "no gradient"), (["eta"], "unknown")],
)
def test_bad_choices_are_named(train, message):
    with pytest.raises(ValueError, match=message):
        fs.tune(KEY, model("backprojection"), faces()[0], train=train)


def test_constraints_keep_a_loop_of_ones_own_to_what_tune_would_allow(tmp_path):
    fitted = few(fs.NMFSubspace(rank=6))
    optimiser = optax.chain(optax.sgd(1e3), fs.constraints(fitted, ["basis", "smoothness"]))

    @jax.jit
    def step(model, sign):
        slopes = jax.tree.map(lambda x: sign * jnp.ones_like(x), model)
        return optax.apply_updates(model, optimiser.update(slopes, optimiser.init(model), model)[0])

    lowered, raised = step(fitted, 1), step(fitted, -1)
    assert np.abs(lowered.arrays[0]["basis"]).max() == 0
    assert (
        0 < lowered.stages[0].smoothness < fitted.stages[0].smoothness < raised.stages[0].smoothness
    )
    assert lowered.stages[0].strength == raised.stages[0].strength == fitted.stages[0].strength
    chex.assert_trees_all_close(raised.recogniser, fitted.recogniser)
    fs.save(raised, tmp_path / "model")
    assert fs.load(tmp_path / "model").stages[0].smoothness == raised.stages[0].smoothness
