import chex
import numpy as np
import optax
import pytest

import facesr_jax as fs
from facesr_jax.tuning import _own_exemplars
from tests.support import BICUBIC, KEY, faces, model, probes


def test_tuning_improves_new_faces_and_keeps_the_constraints():
    (images, labels), truth, steps = faces(people=20), probes()[0], []
    fitted = fs.fit(KEY, [fs.NMFSubspace(rank=6, smoothness=1.0)], images, degradation=BICUBIC)
    tuned = fs.tune(
        KEY, fitted, images, labels=labels, steps=60, progress=lambda *x: steps.append(x[1])
    )
    assert fs.evaluate(tuned, truth).psnr > fs.evaluate(fitted, truth).psnr + 0.1
    assert tuned.arrays[0]["basis"].min() >= 0
    assert not np.array_equal(tuned.arrays[0]["basis"], fitted.arrays[0]["basis"])
    assert tuned.stages[0].smoothness > 0
    assert steps == list(range(1, 61))
    assert set(tuned.learned_from) == set(labels)


def test_only_the_named_setting_moves():
    fitted = model("local").replace(locality=0.002)
    tuned = fs.tune(
        KEY, fitted, faces()[0], train=["locality"], steps=10, optimiser=optax.adam(0.4)
    )
    assert tuned.stages[1].locality > 0.02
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


def test_a_gallery_face_is_tuned_without_its_persons_exemplars():
    hidden, _ = _own_exemplars(model("local"), np.stack([faces()[0][4], probes()[0][0]]))
    assert [np.flatnonzero(row).tolist() for row in hidden] == [[3, 4, 5], []]


@pytest.mark.parametrize(
    ("train", "message"),
    [(None, "nothing to tune"), (["steps"], "no gradient"), (["eta"], "unknown")],
)
def test_bad_choices_are_named(train, message):
    with pytest.raises(ValueError, match=message):
        fs.tune(KEY, model("backprojection"), faces()[0], train=train)
