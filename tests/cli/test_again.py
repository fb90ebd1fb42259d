"""Commands that meet an earlier run's files, and systems that are not this one."""

import io
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.cli import main
from facesr_jax.cli.stopping import stoppable
from tests.support import faces, few, model, probes, write_grey, write_people

RECOGNIZE = ("recognize", "--model", "m", "--out", "who", "--resume")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, low in zip("ab", probes()[1], strict=False):
        write_grey(tmp_path / f"{name}.png", low)
    fs.save(few(fs.WholeFace()), "m")


def files_in(path):
    return [json.loads(line)["file"] for line in Path(path).read_text("utf-8").splitlines()]


@pytest.mark.parametrize("change", ["file", "model"])
def test_results_hold_no_line_of_another_run(change, facesr):
    facesr(*RECOGNIZE, "a.png", "b.png")
    if change == "file":
        Path("b.png").unlink()
    else:
        fs.save(fs.load("m").replace(noise=1.0), "m")
    assert facesr(*RECOGNIZE, "a.png")[0] == 0
    assert files_in("who") == ["a.png"]


def test_results_that_still_hold_are_dropped_only_by_force(facesr):
    facesr(*RECOGNIZE, "a.png")
    assert "holds results for a.png, which is no input" in facesr(*RECOGNIZE, "b.png")[2]
    assert files_in("who") == ["a.png"]
    facesr(*RECOGNIZE, "b.png", "--force")
    assert files_in("who") == ["b.png"]


def test_a_report_keeps_no_chart_of_another_run(facesr, tmp_path):
    fs.save(model("backprojection"), "m")
    write_people(tmp_path / "test", *probes()[::2])
    write_grey(tmp_path / "r/matches.png", np.zeros((8, 8)))
    assert facesr("evaluate", "test", "--model", "m", "--report", "r", "--force")[0] == 0
    assert sorted(os.listdir("r")) == ["comparison.png", "protocol.json", "scores.csv"]


def test_a_map_goes_when_its_picture_is_made_anew(facesr):
    fs.save(model("backprojection"), "m")
    facesr("hallucinate", "a.png", "--model", "m", "--out", "o", "--uncertainty")
    Path("o/a.png").unlink()
    shutil.copy("b.png", "a.png")
    facesr("hallucinate", "a.png", "--model", "m", "--out", "o", "--resume")
    assert os.listdir("o") == ["a.png"]


def test_a_sheet_of_faces_goes_when_its_picture_is_replaced_by_name(facesr):
    facesr("restore", "a.png", "--out", "o", "--eyes", "2,3,5,3")
    assert sorted(os.listdir("o")) == ["a.faces.png", "a.png"]
    facesr("restore", "b.png", "--out", "o/a.png", "--eyes", "2,3,5,3", "--force")
    assert os.listdir("o") == ["a.png"]


@pytest.mark.parametrize("force", [(), ("--force",)])
def test_resuming_a_finished_fit_says_so_and_changes_nothing(force, facesr, tmp_path):
    write_people(tmp_path / "train", *faces(people=4))
    fit = ("fit", "train", "--out", "new", "--config", "bicubic", "--resume", *force)
    assert "Wrote new" in facesr(*fit)[2]
    before = os.stat("new")
    status, _, err = facesr(*fit)
    assert (status, "has finished already" in err) == (0, True)
    assert (os.stat("new").st_ino, os.stat("new").st_mtime_ns) == (
        before.st_ino,
        before.st_mtime_ns,
    )
    assert ("Wrote new" if force else "exists already") in facesr(*fit, "--seed", 1)[2]


def test_a_fitted_model_counts_a_photograph_once(facesr, tmp_path):
    images, labels = faces(people=4)
    write_people(tmp_path / "new", images[[0, 1, 3]], [labels[0], labels[0], labels[3]])
    status, _, err = facesr("enroll", "new", "--model", "m", "--out", "m")
    assert (status, "enrolled already" in err, len(fs.load("m").recogniser.gallery)) == (
        0,
        True,
        12,
    )


def test_names_beyond_cp1252_reach_a_redirected_output(monkeypatch):
    Path("a.png").rename("Иван 李.png")
    out, err = (io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True) for _ in range(2))
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", err)
    with pytest.raises(SystemExit):
        main(["recognize", "Иван 李.png", "Łódź.png", "--model", "m"])
    assert out.buffer.getvalue().decode().startswith("Иван 李.png\t")
    assert "Łódź.png: No such file or directory; check the path" in err.buffer.getvalue().decode()


def test_stopping_needs_no_signal_to_be_sent_as_windows_sends_none(monkeypatch):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        with stoppable():
            Garbage()  # What this raises is dropped, so the stop has to be made again.
            for _ in range(200):
                time.sleep(0.01)

    monkeypatch.delattr(signal, "pthread_kill")
    monkeypatch.delattr(os, "kill")
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SystemExit, match="143"):
        work()
