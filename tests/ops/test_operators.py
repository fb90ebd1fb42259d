"""What every operator must do, alone and with every stage."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import facesr_jax as fs
from facesr_jax.io.types import SHIPPED
from tests.support import (
    BICUBIC,
    KEY,
    SHAPE,
    Offset,
    Vignette,
    assert_slopes,
    doubled,
    explained,
    faces,
    model,
    probes,
    psnr,
)

AREA = fs.Degradation(4, "area")
RANDOM = np.random.default_rng(1)
KERNEL = RANDOM.dirichlet(np.ones(20)).reshape(5, 4).astype(np.float32)
MASK = RANDOM.random((8, 7)) > 0.2
SHIFTS = np.array([[0, 0], [2, 0], [0, 2], [2, 2]], np.float32)
OPERATORS = {
    "Degradation": fs.Degradation(4, "gaussian"),
    "Convolution": fs.Convolution(KERNEL),
    "Masked": fs.Masked(AREA, MASK),
    "Frames": fs.Frames(AREA, SHIFTS),
    "nested": fs.Masked(fs.Frames(Vignette(), RANDOM.normal(0, 1, (2, *SHAPE, 2))), MASK),
    "own": Vignette(),
}
every_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


def test_the_operators_here_cover_every_shipped_one():
    assert {name for name, kind in SHIPPED.items() if issubclass(kind, fs.Operator)} < set(
        OPERATORS
    )


@every_operator
def test_adjoint_and_projection_agree_with_the_dense_matrix(operator, random):
    estimate, truth = random.random((2, 2, *SHAPE), np.float32)

    @jax.jit
    def outputs(operator):
        low = operator(truth)
        basis = jnp.eye(truth[0].size).reshape(-1, *SHAPE)
        return low, operator(basis), operator.adjoint(low), operator.project(estimate, low)

    low, images, adjoint, projected = (np.reshape(x, (len(x), -1)) for x in outputs(operator))
    matrix, start = images.T.astype(float), estimate.reshape(2, -1)
    np.testing.assert_allclose(adjoint, low @ matrix, atol=1e-5)
    # Along each singular vector that is not weak, the projection goes nearly all the way.
    _, strengths, axes = np.linalg.svd(matrix, full_matrices=False)
    strong = axes[strengths > 0.4 * strengths[0]]
    np.testing.assert_allclose(projected @ strong.T, truth.reshape(2, -1) @ strong.T, atol=0.03)
    step, seen = projected - start, axes[strengths > 1e-6]
    np.testing.assert_allclose(step @ seen.T @ seen, step, atol=1e-4)


@pytest.mark.parametrize(("scale", "size"), [(4, (5, 4)), (3, (1, 9)), (1, (2, 3))])
def test_convolution_agrees_with_scipy(scale, size, random):
    image, kernel = random.random((24, 12), np.float32), random.random(size, np.float32)
    blurred = ndimage.convolve(image, kernel, mode="nearest")
    expected = blurred.reshape(24 // scale, scale, -1, scale).mean(axis=(1, 3))
    np.testing.assert_allclose(
        jax.jit(lambda x: fs.Convolution(kernel, scale)(x))(image), expected, atol=1e-5
    )


def test_frames_move_right_and_down_as_a_constant_flow_does(random):
    image, motion = random.random(SHAPE, np.float32), np.array([[3.0, -1], [0.5, 1.25]])
    flow = np.broadcast_to(motion[:, None, None], (2, *SHAPE, 2))
    shifted, flowed = jax.jit(lambda: [fs.Frames(AREA, x)(image) for x in (motion, flow)])()
    moved = ndimage.shift(image, (-1, 3), order=0, mode="nearest")
    np.testing.assert_allclose(shifted[0], AREA(moved), atol=1e-5)
    np.testing.assert_allclose(flowed, shifted, atol=1e-5)


@pytest.mark.parametrize("name", ["Degradation", "Convolution", "Frames"])
def test_a_projections_gradient_in_the_operator_matches_finite_differences(name, random):
    truth = probes()[0][0]
    operator = {"Frames": fs.Frames(AREA, SHIFTS[:2] + 0.3)}.get(name, OPERATORS[name])

    def error(arguments):
        operator, low = arguments
        return jnp.sum((operator.project(truth.mean() + 0 * truth, low) - truth) ** 2), None

    low = random.random(operator.input_shape(SHAPE))
    with jax.enable_x64():
        truth = truth.astype(float)
        both = jax.jit(jax.value_and_grad(error, has_aux=True))
        assert_slopes(both, doubled((with_noise(operator), low)), random, within=1e-3)


def with_noise(operator):
    return fs.Config(operator, ()).replace(noise=20.0).degradation


def test_every_stage_fits_and_saves_with_a_nested_operator(tmp_path):
    operator, truth = fs.Masked(fs.Frames(Vignette(), SHIFTS[::3]), MASK), probes()[0][:4]
    steps = [
        fs.PatchMRF(radius=0, candidates=2, iterations=0),
        Offset(),
        fs.NMFSubspace(rank=4, iterations=3, strength=0.2),
        fs.Projection(),
        fs.PatchVoting(radius=1, sizes=1),
    ]
    (images, labels), low = faces(people=4), jax.jit(lambda x: operator(x))(truth)
    fs.save(fs.fit(KEY, steps, images, labels=labels, degradation=operator), tmp_path / "m")
    loaded = fs.load(tmp_path / "m", stages=[Offset], operators=[Vignette])
    first, *_, last = fs.explain(loaded, low).images
    assert (psnr(last, truth) - psnr(first, truth)).min() > 2
    assert fs.recognize(loaded, low).scores.argmax(axis=1).tolist() == [0, 1, 2, 3]


def test_told_of_a_mask_a_model_ignores_the_holes_and_loses_little():
    (truth, low, labels), operator = probes(), fs.Masked(BICUBIC, MASK)
    fitted = model("mrf")
    zeros, others = (
        fs.evaluate(
            fitted, truth, low=np.where(MASK, low, fill), labels=labels, degradation=operator
        )
        for fill in (0.0, np.nan)
    )
    assert zeros.summary() == others.summary()
    assert zeros.psnr > psnr(explained("mrf").image, truth).mean() - 2.5
    assert zeros.summary()["recognition"]["rank1"] > 0.8


def test_frames_add_real_detail():
    truth, operator = probes()[0], OPERATORS["Frames"]
    one, four = (
        psnr(fs.hallucinate(model("backprojection"), x(truth), degradation=x), truth).mean()
        for x in (AREA, operator)
    )
    assert four > one + 1.5


def test_told_its_own_operator_a_model_gives_its_usual_result():
    told = fs.explain(model("mrf"), probes()[1], degradation=fs.Degradation(4))
    np.testing.assert_array_equal(told.image, explained("mrf").image)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (fs.Masked(AREA, MASK.T), "the mask has the shape"),
        (fs.Masked(MASK, AREA), "takes an operator first"),
        (fs.Frames(AREA, SHIFTS), "6x8x7, but the model takes 4x8x7"),
        (fs.Frames(AREA, SHIFTS.T), r"\[frames, 2\]"),
        (fs.Convolution(np.ones(3)), r"\[rows, columns\]"),
        (fs.Convolution([[np.nan]]), "finite"),
        ("area", "must be an Operator"),
    ],
)
def test_a_wrong_operator_is_named(operator, message):
    with pytest.raises(ValueError, match=message):
        fs.hallucinate(model("bicubic"), probes()[1], degradation=operator)


@fs.pytree
class Reordered(fs.Operator):
    order: jax.Array
    scale: "int" = fs.fixed(4)

    def __call__(self, high):
        return AREA(high)[..., self.order]


def test_an_operators_arrays_keep_their_type():
    operator, truth = Reordered(np.array([1, 0, 2, 3, 4, 6, 5])), probes()[0]
    told = fs.hallucinate(model("backprojection"), operator(truth), degradation=operator)
    np.testing.assert_allclose(AREA(told), AREA(truth), atol=0.01)
    with pytest.raises(ValueError, match="whole number"):
        fs.fit(KEY, [], truth, degradation=Reordered(np.arange(7), 2.5))
