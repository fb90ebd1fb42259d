"""Batch jobs on one host: failures, batches, resuming and stopping."""

import json
import signal
import time

import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.cli.stopping import stoppable
from facesr_jax.io.folders import find_sources
from facesr_jax.jobs import Job, Journal
from tests.support import BICUBIC, compilations, faces, few, levels, model, write_grey

HALLUCINATE = ("hallucinate", "low", "--model", "m", "--out")
RECOGNIZE = ("recognize", "low", "--model", "m", "--out", "who.jsonl")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, low in enumerate(np.asarray(BICUBIC(faces(people=7, each=1, first=3)[0]))):
        write_grey(tmp_path / f"low/{number}.png", low)
    fs.save(model("backprojection"), "m")


def test_one_bad_file_does_not_stop_the_rest(facesr, tmp_path):
    (tmp_path / "low/3.png").write_text("damaged")
    (tmp_path / "list").write_text("low\n\nmissing.png\n", encoding="utf-8-sig", newline="\r\n")
    status, _, err = facesr(
        "hallucinate", "--files-from", "list", "--model", "m", "--out", "o", "--failures", "f"
    )
    assert (status, len(list(tmp_path.glob("o/*")))) == (1, 6)
    assert "2 of 8 files failed" in err
    listed = [json.loads(line)["file"] for line in (tmp_path / "f").read_text().splitlines()]
    assert listed == ["low/3.png", "missing.png"]
    (tmp_path / "results").write_text('{"file": "a.png", "identity": null}\n')
    for other in ("list", "results"):
        assert "no list of failures" in facesr(*HALLUCINATE, "p", "--failures", other)[2]
    assert (
        facesr("hallucinate", "low/1.png", "--model", "m", "--out", "p", "--failures", "f")[0] == 0
    )
    assert not (tmp_path / "f").read_text()


def test_the_last_batch_does_not_recompile(facesr):
    with compilations() as names:
        assert facesr(*HALLUCINATE, "o", "--batch-size", 3)[0] == 0
    assert names.count("_on_stack") == 1


def test_reading_runs_only_a_little_ahead():
    read = []
    with Job(find_sources(["low"]) * 100, 4, print, lambda: None) as job:
        for done, _ in enumerate(job.batches(lambda source: read.append(source) or 1), 1):
            assert len(read) <= 4 * done + 8
    assert len(read) == 700


def test_resume_redoes_only_what_is_missing_or_changed(facesr, tmp_path):
    facesr(*HALLUCINATE, "o")
    (tmp_path / "o/2.png").unlink()
    assert "Wrote 1 to o. 6 were done" in facesr(*HALLUCINATE, "o", "--resume")[2]
    write_grey(tmp_path / "low/4.png", np.zeros((8, 7)))
    assert "4.png came from another model or input" in facesr(*HALLUCINATE, "o", "--resume")[2]
    assert "Wrote 1 to o" in facesr(*HALLUCINATE, "o", "--resume", "--force")[2]
    assert levels("o/4.png").mean() < 2
    fs.save(model("backprojection").replace(noise=5.0), "m")
    assert "Wrote 7 to o" in facesr(*HALLUCINATE, "o", "--resume", "--force")[2]


def test_recognize_resumes_from_a_killed_jobs_journal(facesr, tmp_path):
    fs.save(few(fs.WholeFace()), "m")
    facesr(*RECOGNIZE)
    whole = (tmp_path / "who.jsonl").read_text()
    assert "--force" in facesr(*RECOGNIZE)[2]
    (tmp_path / "who.jsonl").unlink()
    Journal(tmp_path / "who.jsonl", 0).add([json.loads(line) for line in whole.splitlines()[:4]])
    (journal,) = tmp_path.glob(".who*journal*")
    journal.write_bytes(journal.read_bytes()[:-20])
    assert "Recognised 4 into who.jsonl; 3 were done" in facesr(*RECOGNIZE, "--resume")[2]

    # A face's place in its batch can change the last digit of a score.
    def parsed(text, number):
        return [json.loads(line, parse_float=number) for line in text.splitlines()]

    expected = parsed(whole, lambda digits: pytest.approx(float(digits), abs=1e-5))
    assert parsed((tmp_path / "who.jsonl").read_text(), float) == expected
    assert not journal.exists()


def test_a_sigterm_during_garbage_collection_is_not_lost(capsys):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        with stoppable():
            Garbage()
            time.sleep(30)

    with pytest.raises(SystemExit, match="143"):
        work()
    assert capsys.readouterr().err.count("Stopped") == 1
