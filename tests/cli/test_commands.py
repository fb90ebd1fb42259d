import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import facesr_jax as fs
from tests.support import (
    SHARED,
    faces,
    levels,
    model,
    needs_shared,
    probes,
    write_grey,
    write_people,
)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """A folder with training faces, test faces, their inputs and two models."""
    monkeypatch.chdir(tmp_path)
    truth, low, labels = probes()
    write_people(tmp_path / "train", *faces())
    write_people(tmp_path / "test", truth, labels)
    write_people(tmp_path / "low", low, labels)
    for name in ("backprojection", "mrf"):
        fs.save(model(name), f"{name}.npz")
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.npz").write_text("?")
    write_grey(tmp_path / "mixed/a.png", np.zeros((8, 8)))
    write_grey(tmp_path / "mixed/b.png", np.zeros((9, 8)))


def test_fit_degrade_hallucinate_evaluate_agree(facesr, tmp_path):
    status, out, err = facesr(
        "fit",
        "train",
        "--out",
        "m",
        "--config",
        "backprojection",
        "--degradation",
        "bicubic",
        "--set",
        "steps=5",
    )
    assert (status, out) == (0, "")
    assert "6 identities: s1 (3)" in err
    assert fs.load("m").stages[0].steps == 5
    assert facesr("degrade", "test", "--out", "small")[0] == 0
    assert np.abs(levels("small/s1/0.png") - levels("low/s1/0.png")).max() <= 1
    assert facesr("hallucinate", "small", "--model", "m", "--out", "big", "--uncertainty")[0] == 0
    assert levels("big/s1/0.uncertainty.png").shape == (32, 28)

    names = [path.relative_to(tmp_path / "test") for path in tmp_path.glob("test/*/*")]
    errors = [np.mean((levels("big" / name) - levels("test" / name)) ** 2) for name in names]
    for extra in ([], ["--low", "small", "--batch-size", 4]):
        summary = json.loads(facesr("evaluate", "test", "--model", "m", "--json", *extra)[1])
        assert summary["psnr"] == pytest.approx(
            np.mean(10 * np.log10(255**2 / np.array(errors))), abs=0.01
        )
    assert "BackProjection" in facesr("info", "m")[1]


def test_evaluate_reports_and_warns_of_gallery_faces(facesr, tmp_path):
    shutil.copy("train/s1/0.png", "test/s1/0.png")
    shutil.move("test/s5", "test/@someone")
    status, out, err = facesr("evaluate", "test", "--model", "mrf.npz", "--report", "report")
    assert status == 0
    assert all(
        word in out for word in ("backprojection", "nearest pixels", "hallucinate then match")
    )
    assert "1 test images are also in the model's gallery" in err
    with (tmp_path / "report/scores.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["label"], rows[0]["rank"]) == (6, "'@someone", "0")
    assert (
        json.loads((tmp_path / "report/protocol.json").read_text())["degradation"]["kind"]
        == "bicubic"
    )
    assert min(levels(f"report/{name}.png").std() for name in ("comparison", "matches")) > 10


def test_recognize_prints_candidates_best_first_and_draws_evidence(facesr, tmp_path):
    shutil.rmtree("low/s5")
    write_grey(tmp_path / "low/[red]blank $é_$.png", np.zeros((8, 7)))
    status, out, _ = facesr("recognize", "low", "--model", "mrf.npz", "--json", "--report", "why")
    blank, first, *_ = map(json.loads, out.splitlines())
    assert (status, blank["identity"], len(blank["candidates"])) == (0, None, 5)
    scores = np.asarray(fs.recognize(model("mrf"), [levels(first["file"]) / 255] * 6).scores)[0]
    assert [c["identity"] for c in first["candidates"]] == [
        model("mrf").identities[i] for i in np.argsort(-scores)[:5]
    ]
    assert len(list(tmp_path.glob("why/**/*.png"))) == 6
    assert "[red]blank $é_$.png\t(unknown)" in facesr("recognize", "low", "--model", "mrf.npz")[1]


def test_colour_and_alpha_come_back(facesr):
    Image.new("RGBA", (7, 8), (200, 100, 50, 128)).save("c.png")
    assert facesr("hallucinate", "c.png", "--model", "backprojection.npz", "--out", "big")[0] == 0
    np.testing.assert_array_equal(levels("big/c.png"), np.full((32, 28, 4), (200, 100, 50, 128)))


def test_the_built_in_model_takes_crops_of_any_size(facesr):
    assert facesr("hallucinate", "mixed", "--out", "big")[0] == 0
    assert [levels(f"big/{name}.png").shape for name in "ab"] == [(32, 32), (36, 32)]


def test_nothing_is_replaced_without_force_and_inputs_never_are(facesr, tmp_path):
    run = ("hallucinate", "low", "--model", "backprojection.npz", "--out")
    before = (tmp_path / "low/s1/0.png").read_bytes()
    assert facesr(*run, "low/big")[0] == 0
    assert "--force" in facesr(*run, "low/big")[2]
    assert facesr(*run, "low/big", "--force")[0] == 0
    assert len(list(tmp_path.glob("low/big/**/*.png"))) == 6
    (tmp_path / "link").symlink_to("low")
    for arguments in (
        (*run, "low"),
        (*run, "link"),
        ("fit", "low/s1", "--config", "bicubic", "--out", "low/s1/0.png"),
    ):
        assert "never replaced" in facesr(*arguments, "--force")[2]
    assert (tmp_path / "low/s1/0.png").read_bytes() == before


def test_enroll_updates_in_place_and_says_what_removal_leaves(facesr, tmp_path):
    update = ("--model", "mrf.npz", "--out", "mrf.npz")
    status, _, err = facesr("enroll", *update, "--remove", "s1", "--remove", "s5")
    assert (status, len(fs.load("mrf.npz").identities)) == (0, 4)
    assert "never saw them" in err
    assert "no calibration" in err
    for name in ("s1", "s5"):
        shutil.move(f"train/{name}", f"new/{name}")
    assert facesr("enroll", "new", *update)[0] == 0
    assert np.isfinite(fs.load("mrf.npz").recogniser.calibration.thresholds).all()
    fs.save(dataclasses.replace(model("mrf"), learned_from=("s1",)), "best.npz")
    assert (
        "were trained on them"
        in facesr(
            "enroll", "--model", "best.npz", "--out", "b", "--remove", "s1", "--remove", "s5"
        )[2]
    )


def test_the_demo_prints_its_table_and_replaces_its_own_pictures(facesr, tmp_path, monkeypatch):
    truth, low, labels = probes()
    small = fs.io.Faces(*faces(), ()), fs.io.Faces(truth, tuple(labels), ())
    monkeypatch.setattr(fs.io, "embedded_faces", lambda: small)
    monkeypatch.setattr(fs, "fit", lambda key, name, *_, **__: model("mrf"))
    write_grey(tmp_path / "facesr-demo/votes.png", np.zeros((2, 2)))
    status, out, _ = facesr("demo")
    assert status == 0
    assert (
        f"{fs.evaluate(model('mrf'), truth, low=fs.metrics.quantise(low), labels=labels).psnr:.2f}"
        in out
    )
    assert min(levels(f"facesr-demo/{name}.png").std() for name in ("comparison", "votes")) > 10


def test_tune_trains_the_named_setting(facesr):
    fs.save(model("backprojection").replace(noise=20.0), "m")
    assert (
        facesr("tune", "train", "--model", "m", "--out", "m", "--train", "noise", "--steps", 5)[0]
        == 0
    )
    assert fs.load("m").degradation.noise != 20


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit empty --out m", ["empty", "no images"]),
        ("fit nowhere --out m", ["nowhere"]),
        ("fit mixed --out m", ["b.png is 9x8", "8x8", "--size"]),
        ("fit train --out mrf.npz", ["mrf.npz", "--force"]),
        ("fit train --out mrf.npz/m", ["mrf.npz is not a folder"]),
        ("fit train --out m --config fancy", ["fancy", "huang"]),
        ("fit train --out m --set efort=2", ["efort", "effort"]),
        ("fit train --out m --scale 17", ["scale", "2 to 16"]),
        ("fit train --out m --degradation blurry", ["blurry", "gaussian"]),
        ("fit train --out m --labels names", ["names", "prefix"]),
        ("fit train --out m --size 100", ["--size", "112x92"]),
        ("fit train --out m --size 99999x99999", ["out of range"]),
        ("hallucinate mixed/b.png --model mrf.npz --out o", ["b.png is 9x8", "8x7"]),
        ("hallucinate broken.npz --model mrf.npz --out o", ["broken.npz is not a readable image"]),
        ("hallucinate low --model broken.npz --out o", ["broken.npz is damaged"]),
        ("recognize low --model backprojection.npz", ["no stage of this model votes"]),
        ("evaluate mixed/a.png --model mrf.npz", ["8x8", "32x28"]),
        ("enroll --model mrf.npz --out m --remove ann", ["ann", "s1"]),
        ("restore mixed/a.png --out o --eyes 1,2,3", ["--eyes", "four numbers"]),
        ("restore mixed/a.png --out o --eyes 1,2,30,2", ["a.png", "outside"]),
        ("restore mixed/a.png --out o --detector broken.npz", ["broken.npz is not a YuNet"]),
    ],
)
def test_bad_input_gets_one_line(line, words, facesr, tmp_path):
    status, out, err = facesr(*line.split())
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert all(word in err for word in words), err
    assert not any((tmp_path / name).exists() for name in "mo")


@needs_shared
def test_yale_is_read_as_distributed(facesr):
    err = facesr(
        "fit", SHARED / "faces/yale", "--size", "112x92", "--config", "bicubic", "--out", "m"
    )[2]
    assert "15 identities" in err
    assert "Readme.txt: not an image" in err
