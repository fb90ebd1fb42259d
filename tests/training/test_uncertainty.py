import jax
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.networks import restorer
from facesr_jax.training.starts import starting_arrays
from tests.support import BICUBIC, KEY, faces, probes, psnr

FULL = (112, 92)


@fs.pytree
class Rote(fs.Stage):
    """Gives the training face that is nearest, and claims a tiny error."""

    learns_faces_by_heart = True

    def fit(self, key, training):
        return {"faces": training.faces}

    def apply(self, arrays, degradation, low, estimate):
        distances = ((estimate[:, None] - arrays["faces"]) ** 2).sum(axis=(2, 3))
        return arrays["faces"][distances.argmin(axis=1)], {"spread": 0 * estimate + 1e-4}


@pytest.mark.parametrize("stage", [Rote(), fs.Projection(), fs.LocalRegression(neighbours=24)])
def test_nine_tenths_of_strangers_errors_lie_within_the_laplace_bound(stage):
    images, labels = faces(people=16, each=2)
    truth, low, _ = probes(first=16)
    found = fs.explain(fs.fit(KEY, [stage], images, labels=labels, degradation=BICUBIC), low)
    share = np.mean(np.abs(found.image.clip(0, 1) - truth) < 2.3 * found.uncertainty)
    assert 0.84 < share < 0.96


def shares_within(found, truth, mask):
    is_within = np.abs(np.clip(found.image, 0, 1) - truth) < 2.3 * np.asarray(found.uncertainty)
    seen = np.kron(mask, np.ones((4, 4))) > 0
    return is_within[:, ~seen].mean(), is_within[:, seen].mean()


def test_nine_tenths_lie_within_the_bound_in_holes_too_whatever_the_holes_hold(random):
    (images, labels), (truth, low, _) = faces(FULL, 14, 2), probes(FULL, 8, 14)
    scattered, block = random.random((28, 23)) > 0.3, np.ones((28, 23), bool)
    block[10:18, 8:15] = False
    options = {"labels": labels, "degradation": BICUBIC}
    fitted = fs.fit(KEY, [fs.Projection()], images, **options)

    def told(mask, fill):
        found = fs.explain(fitted, np.where(mask, low, fill), degradation=fs.Masked(BICUBIC, mask))
        return shares_within(found, truth, mask)

    assert told(scattered, np.nan) == pytest.approx((0.9, 0.9), abs=0.04)
    # What one hole hides is known only to a model that was fitted for it.
    anywhere = [
        told(np.roll(block, move, (0, 1)), -999) for move in random.integers(-8, 9, (12, 2))
    ]
    np.testing.assert_allclose(np.mean(anywhere, axis=0), 0.9, atol=0.04)

    options["degradation"] = masked = fs.Masked(BICUBIC, block)
    pairs = np.where(block, np.asarray(BICUBIC(images)), np.nan)
    found = fs.explain(fs.fit(KEY, [], images, low=pairs, **options), masked(truth))
    assert shares_within(found, truth, block) == pytest.approx((0.9, 0.9), abs=0.04)


@pytest.mark.parametrize("scale", [3, 8])
def test_the_built_in_network_helps_at_once_at_any_scale_and_in_grey(scale):
    truth = probes((12 * scale, 12 * scale))[0]
    plain = fs.ops.enlarge(fs.Degradation(scale)(truth), scale)
    weights = restorer.adapted(fs.builtin_model().arrays[0], planes=1, scale=scale, places=True)
    detail = jax.jit(restorer.predict, static_argnums=2)(weights, plain[:, None], scale)[0]
    made = np.asarray(plain) + np.asarray(detail)[:, 0]
    assert psnr(made, truth).mean() > psnr(plain, truth).mean() + 0.2


def test_a_pretrained_network_starts_from_the_built_in_one_if_it_has_its_sizes():
    best = fs.load_config("best")
    assert starting_arrays(best.stages[:1], None)[0] is fs.builtin_model().arrays[0]
    for config in (
        best.replace(channels=8),
        best.replace(pretrained=False),
        fs.load_config("scratch"),
    ):
        assert starting_arrays(config.stages[:1], None) == [None]
