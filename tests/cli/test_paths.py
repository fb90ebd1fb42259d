"""Outputs that collide, commands that race, and names that are long or oddly spelled."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.cli import enroll, training, training_runs
from facesr_jax.jobs.resume import Journal
from tests.support import BICUBIC, faces, levels, model, write_grey, write_people

COMPOSED, DECOMPOSED = "José", "Jose\u0301"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_grey(tmp_path / "low/a.png", np.zeros((8, 7)))
    write_grey(tmp_path / "sharp/a.png", np.zeros((32, 28)))
    fs.save(model("bicubic"), "m")


@pytest.fixture
def voter(monkeypatch):
    """A model with people in it, which is not calibrated again, since that compiles."""
    fs.save(model("mrf"), "voter")
    monkeypatch.setattr(fs.people, "calibrate", lambda model, **_: model)


def overlap(monkeypatch, first, second):
    """Run `second` as far as it gets while `first` is about to save. Return both outcomes."""
    about_to_save, second_stopped, told = threading.Event(), threading.Event(), []

    def save(*arguments, **options):
        if not about_to_save.is_set():
            about_to_save.set()
            second_stopped.wait()
        fs.save(*arguments, **options)

    def say(message):
        told.append(message)
        if message.startswith("Waiting"):
            second_stopped.set()

    monkeypatch.setattr("facesr_jax.cli.faces.save", save)
    for command in (enroll, training_runs):
        monkeypatch.setattr(command, "say", say)
    with ThreadPoolExecutor(2) as threads:
        earlier = threads.submit(first)
        earlier.add_done_callback(lambda _: about_to_save.set())
        about_to_save.wait()
        later = threads.submit(second)
        later.add_done_callback(lambda _: second_stopped.set())
    return earlier.exception(), later.exception(), told


def test_two_updates_of_one_model_both_count(voter, tmp_path, monkeypatch):
    for name in ("ann", "bo"):
        write_people(tmp_path / name, faces()[0][:1], [name])
    Path("link").symlink_to("voter")
    *errors, told = overlap(
        monkeypatch,
        lambda: enroll.enroll(Path("voter"), Path("ann"), Path("voter")),
        lambda: enroll.enroll(Path("link"), Path("bo"), Path("link")),
    )
    assert errors == [None, None]
    assert fs.load("voter").identities[-2:] == ("ann", "bo")
    assert "Waiting for another command to finish with link." in told


def test_two_tunings_in_place_both_count(monkeypatch):
    def tune(key, model, *_, **__):
        return model.replace(noise=model.degradation.noise + 1)

    monkeypatch.setattr(fs.training, "tune", tune)
    overlap(monkeypatch, *[lambda: training.tune(Path("sharp"), Path("m"), Path("m"))] * 2)
    assert fs.load("m").degradation.noise == BICUBIC.noise + 2


def test_the_second_of_two_fits_to_a_new_file_is_refused(monkeypatch):
    fit = partial(
        training.fit, context=None, faces=Path("sharp"), out=Path("new"), config="bicubic"
    )
    first, second, _ = overlap(monkeypatch, partial(fit, noise=1.0), partial(fit, noise=2.0))
    assert (first, fs.load("new").degradation.noise) == (None, 1)
    assert "exists already" in str(second)


def test_a_picture_that_another_job_wrote_meanwhile_stays(facesr, monkeypatch):
    def read(source, notify, read=fs.io.folders.Source.read):
        write_grey(Path("o/a.png"), np.ones((2, 2)))
        return read(source, notify)

    monkeypatch.setattr(fs.io.folders.Source, "read", read)
    status, _, err = facesr("hallucinate", "low", "--model", "m", "--out", "o")
    assert (status, levels("o/a.png").shape) == (1, (2, 2))
    assert "another command" in err


def test_removal_through_a_link_reaches_the_private_file(voter, facesr):
    Path("voter").chmod(0o600)
    Path("link").symlink_to("voter")
    assert facesr("enroll", "--model", "link", "--out", "link", "--remove", "s1")[0] == 0
    assert "s1" not in fs.load("voter").identities
    assert Path("link").stat().st_mode & 0o777 == 0o600


def test_another_hard_link_is_another_file(voter, facesr):
    os.link("voter", "backup")
    remove = ("enroll", "--model", "voter", "--remove", "s1", "--out")
    assert "--force" in facesr(*remove, "backup")[2]
    assert "other hard links to voter keep the old model" in facesr(*remove, "voter")[2]
    assert ["s1" in fs.load(name).identities for name in ("voter", "backup")] == [False, True]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("recognize low --model voter --out o --failures o", "would be one file"),
        ("recognize low --model voter --out o --failures to-o", "would be one file"),
        ("recognize low --model voter --out o --failures low/../o", "would be one file"),
        ("recognize low --model voter --out o/a.png --report o", "would be one file"),
        ("recognize low --model voter --out o --report o", "both a file and a folder"),
        ("recognize low --model voter --report o --failures o/a.png", "would be one file"),
        ("evaluate sharp --model m --report o --failures o/scores.csv", "would be one file"),
        ("evaluate sharp --model m --report o --failures o", "both a file and a folder"),
        ("hallucinate low --model m --out o --failures o", "both a file and a folder"),
        ("hallucinate low --model m --out o --failures to-o/a.png", "would be one file"),
        ("hallucinate low --model m --out o.JPG", "o.JPG is a picture's name"),
        ("restore low --out o.bmp", "o.bmp is a picture's name"),
        ("degrade sharp --out o.png", "o.png is a picture's name"),
        ("evaluate sharp --model m --report o.png", "o.png is a picture's name"),
        ("recognize low --model voter --report o.png", "o.png is a picture's name"),
        ("demo --out o.png", "o.png is a picture's name"),
        ("hallucinate low --model m --out loop", "loop: Too many levels"),
        ("hallucinate low --model m --out o --failures loop", "loop: Too many levels"),
        ("evaluate sharp --model m --report loop/o", "loop/o: Too many levels"),
        ("fit sharp --config bicubic --out loop", "loop: Too many levels"),
    ],
)
def test_unusable_outputs_are_refused_before_any_work(line, words, voter, facesr, tmp_path):
    Path("to-o").symlink_to("o")
    Path("loop").symlink_to("loop")
    before = set(tmp_path.rglob("*"))
    status, out, err = facesr(*line.split())
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert words in err
    assert set(tmp_path.rglob("*")) == before


def test_long_names_are_cut_to_fit_and_stay_apart(facesr, tmp_path):
    for end, grey in (("1", 0.2), ("2", 0.4)):
        write_grey(tmp_path / f"low/{'é' * 124}{end}.png", np.full((8, 7), grey))
    run = ("hallucinate", "low", "--model", "m", "--out", "o", "--uncertainty")
    Path("o").mkdir()
    assert facesr(*run)[0] == 0
    pictures = set(tmp_path.glob("o/*")) - set(tmp_path.glob("o/*.uncertainty.png"))
    assert sorted(levels(path).mean() for path in pictures) == [0, 51, 102]
    assert "3 were done already" in facesr(*run, "--resume")[2]


def test_an_impossible_input_name_fails_alone(facesr):
    status, _, err = facesr("hallucinate", "x" * 300, "low", "--model", "m", "--out", "o")
    assert (status, os.listdir("o")) == (1, ["a.png"])
    assert "1 of 2 files failed" in err


def test_long_results_files_have_their_own_journals_and_locks(facesr):
    first, second = (Journal(Path("x" * 250 + end), 12) for end in "ab")
    first.add([{"file": "a.png", "origin": "0"}])
    assert (list(first.earlier()), second.earlier()) == (["a.png"], {})
    assert facesr("fit", "sharp", "--config", "bicubic", "--out", "m" * 255)[0] == 0


def test_a_decomposed_name_is_removed_by_typing_it_either_way(facesr, tmp_path):
    write_people(tmp_path / "train", faces()[0][:4], [DECOMPOSED, *"xyz"])
    assert facesr("fit", "train", "--out", "all", "--config", "huang")[0] == 0
    for name in (COMPOSED, DECOMPOSED):
        assert facesr("enroll", "--model", "all", "--out", "m", "--force", "--remove", name)[0] == 0
        assert fs.load("m").identities == tuple("xyz")


def test_names_pair_up_however_their_accents_are_saved(facesr):
    for folder, name in (("sharp", COMPOSED), ("low", DECOMPOSED)):
        shutil.move(f"{folder}/a.png", f"{folder}/{name}.png")
    status, out, _ = facesr("evaluate", "sharp", "--low", "low", "--model", "m", "--json")
    assert (status, json.loads(out)["images"]) == (0, 1)
    assert facesr("hallucinate", f"low/{COMPOSED}.png", "--model", "m", "--out", "o")[0] == 0
