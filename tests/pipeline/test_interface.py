import jax
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax import ops
from tests.support import BICUBIC, KEY, SHAPE, explained, faces, model, probes, psnr


@pytest.mark.parametrize(
    ("low", "message"),
    [
        (np.zeros((8, 7), np.uint8), "divide by 255"),
        (np.full((8, 7), 200.0), r"must lie in \[0, 1\]"),
        (np.full((8, 7), np.nan), r"must lie in \[0, 1\]"),
        (np.zeros((8, 7, 3)), "hallucinate_colour"),
        (np.zeros((7, 8)), "7x8, but the model takes 8x7"),
        (np.zeros(8), "shape"),
    ],
)
def test_bad_inputs_are_named(low, message):
    with pytest.raises(ValueError, match=message):
        fs.hallucinate(model("bicubic"), low)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sparsty": 1}, "unknown setting 'sparsty'"),
        ({"atoms": 9}, "fixed by the fit"),
        ({"steps": 9}, "NMFSubspace.steps or SparseCoding.steps"),
        ({"sparsity": -1}, "at least"),
        ({"sparsity": float("nan")}, "a number"),
        ({"rounds": 2.5}, "whole number"),
        ({"rounds": True}, "whole number"),
        ({"schedule": "spiral"}, "independent, raster"),
        ({"stride": 40}, "gaps"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        model("sparse").replace(**changes)


def test_a_qualified_name_changes_one_stage():
    changed = model("sparse").replace(**{"SparseCoding.steps": 7, "2.steps": 9})
    assert (changed.stages[1].steps, changed.stages[3].steps) == (9, 7)


def test_absurd_settings_are_refused_before_any_work():
    with pytest.raises(ValueError, match="GiB"):
        fs.fit(KEY, [fs.SparseCoding(patch=64, density=8, samples=5_000_000)], faces()[0])


def test_leading_axes_and_empty_batches_pass_through():
    low = probes()[1]
    made = fs.hallucinate(model("backprojection"), low.reshape(2, 3, 8, 7))
    expected = explained("backprojection").image.reshape(2, 3, *SHAPE)
    np.testing.assert_allclose(made, expected, atol=1e-5)
    assert fs.hallucinate(model("mrf"), low[:0]).shape == (0, *SHAPE)


def test_a_batch_larger_than_one_chunk_keeps_its_order(random):
    low = random.random((1201, 8, 7), np.float32)
    np.testing.assert_allclose(
        fs.hallucinate(model("bicubic"), low), ops.enlarge(low, 4), atol=1e-6
    )


def test_results_are_not_clipped():
    assert fs.hallucinate(model("bicubic"), np.eye(8, 7)).min() < 0


def test_colour_takes_luma_from_the_model_and_interpolates_chroma(random):
    fitted, rgb = model("backprojection"), random.random((8, 7, 3), np.float32)
    result = fs.hallucinate_colour(fitted, rgb)
    np.testing.assert_allclose(ops.luma(result), fs.hallucinate(fitted, ops.luma(rgb)), atol=1e-5)
    chroma = ops.enlarge(rgb[..., 0] - rgb[..., 2], 4)
    np.testing.assert_allclose(result[..., 0] - result[..., 2], chroma, atol=1e-5)


def test_faces_are_cropped_to_a_multiple_with_a_message(caplog):
    fitted = fs.fit(KEY, "backprojection", faces()[0], degradation=fs.Degradation(scale=3))
    assert fs.hallucinate(fitted, np.zeros((10, 9))).shape == (30, 27)
    assert "32x28 to 30x27" in caplog.text


def test_only_the_papers_configs_assume_a_kernel():
    kinds = {name: fs.load_config(name).degradation.kind for name in fs.io.config_names()}
    assert {name for name in kinds if kinds[name] != "unknown"} == {"huang", "yang"}


def test_vmap_runs_over_a_setting():
    fitted, low = model("backprojection"), probes()[1]
    sweep = jax.jit(jax.vmap(lambda x: fs.hallucinate(fitted.replace(noise=x), low)))
    quiet, noisy = np.asarray(sweep(np.array([0, 9], np.float32)))
    np.testing.assert_allclose(noisy, fs.explain(fitted.replace(noise=9.0), low).image, atol=1e-4)
    assert np.abs(noisy - quiet).max() > 0.01


def test_evaluate_scores_eight_bit_results_beside_the_baselines():
    truth, low, labels = probes()
    scored = fs.evaluate(model("mrf"), truth, low=low, labels=[*labels[:-1], "stranger"])
    result = fs.metrics.quantise(explained("mrf").image)
    assert scored.psnr == pytest.approx(float(fs.metrics.psnr(result, truth).mean()), abs=1e-3)
    summary = scored.summary()
    assert (
        summary["baselines"]["nearest"]["psnr"]
        < summary["baselines"]["bicubic"]["psnr"]
        < scored.psnr
    )
    best = fs.recognize(model("mrf"), low).scores.argmax(axis=1)
    assert summary["recognition"]["rank1"] == pytest.approx(np.mean(best[:5] == np.arange(5)))
    assert (summary["recognition"]["strangers"], summary["in_gallery"]) == (1, 0)
    gallery = BICUBIC(faces()[0])
    nearest = ((low[:5, None] - gallery) ** 2).sum(axis=(2, 3)).argmin(axis=1) // 3
    assert summary["recognition"]["baselines"]["nearest_pixels"]["rank1"] == pytest.approx(
        np.mean(nearest == np.arange(5))
    )


def test_classes_with_the_same_fields_keep_their_own_code():
    def stage(number):
        @fs.pytree
        class Add(fs.Stage):
            strength: float = 1.0

            def added(self):
                return self.strength * number

        return Add()

    stages, run = [stage(number) for number in range(60)], jax.jit(lambda x: x.added())
    assert jax.tree.structure(stages[0]) != jax.tree.structure(stages[1])
    assert [run(x) for x in stages] == list(range(60))


def test_under_jit_a_nan_spoils_its_own_face_alone():
    fitted, low = model("backprojection"), probes()[1].copy()
    low[0, 2, 2] = np.nan
    made = np.asarray(jax.jit(fs.hallucinate)(fitted, low))
    assert np.isnan(made[0]).any()
    np.testing.assert_allclose(made[1:], explained("backprojection").image[1:], atol=1e-6)


def test_bfloat16_inputs_give_float32_results():
    low = jax.ShapeDtypeStruct((8, 7), "bfloat16")
    assert jax.eval_shape(fs.hallucinate, model("backprojection"), low).dtype == np.float32


def test_a_scale_of_sixteen_is_fitted_and_beats_bicubic():
    (images, labels), operator = faces((64, 48), people=4), fs.Degradation(16)
    truth = probes((64, 48), people=4)[0]
    stages = [fs.NMFSubspace(rank=6), fs.Projection()]
    fitted = fs.fit(KEY, stages, images, labels=labels, degradation=operator)
    made, plain = fs.hallucinate(fitted, operator(truth)), fs.ops.enlarge(operator(truth), 16)
    assert psnr(made, truth).mean() > psnr(plain, truth).mean() + 1
