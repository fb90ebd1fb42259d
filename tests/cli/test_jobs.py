"""Batch jobs: failures, resuming, several devices and several processes."""

import json
import os
import socket
import subprocess
import sys

import chex
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.cli import hallucinate
from facesr_jax.io.folders import find_sources
from facesr_jax.jobs.resume import Journal
from facesr_jax.jobs.stream import Job
from tests.support import BICUBIC, ROOT, faces, levels, model, write_grey, write_people

HALLUCINATE = ("hallucinate", "low", "--model", "m", "--out")
RECOGNIZE = ("recognize", "low", "--model", "m", "--out", "who.jsonl")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, labels = faces(people=7, each=1, first=3)
    write_people(tmp_path / "test", truth, labels)
    for number, low in enumerate(BICUBIC(truth)):
        write_grey(tmp_path / f"low/{number}.png", low)
    fs.save(model("mrf"), "m")


def start(*arguments, devices=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT)}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    try:
        text = process.communicate(timeout=280)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return text


def in_two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    common = (
        "-m",
        "facesr_jax",
        *arguments,
        "--coordinator",
        address,
        "--processes",
        2,
        "--process-id",
    )
    return [output(process) for process in [start(*common, index) for index in (0, 1)]]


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


def test_the_last_batch_does_not_recompile(facesr, monkeypatch):
    fs.save(model("backprojection"), "m")
    chex.clear_trace_counter()
    monkeypatch.setattr(hallucinate, "_plain", chex.assert_max_traces(hallucinate._plain, 1))
    assert facesr(*HALLUCINATE, "o", "--batch-size", 3)[0] == 0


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
    fs.save(model("mrf").replace(overlap_sigma=0.5), "m")
    assert "Wrote 7 to o" in facesr(*HALLUCINATE, "o", "--resume", "--force")[2]


def test_recognize_resumes_from_a_killed_jobs_journal(facesr, tmp_path):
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


def test_one_device_four_devices_and_two_processes_agree(facesr):
    facesr(*HALLUCINATE, "one")
    output(start("-m", "facesr_jax", *HALLUCINATE, "four", devices=4))
    in_two_processes(*HALLUCINATE, "two")
    for number in range(7):
        for folder in ("four", "two"):
            assert np.abs(levels(f"{folder}/{number}.png") - levels(f"one/{number}.png")).max() <= 1


def test_two_processes_give_one_evaluation(facesr):
    fs.save(model("backprojection").replace(noise=3.0), "m")
    alone = json.loads(facesr("evaluate", "test", "--model", "m", "--json")[1])
    first, second = in_two_processes("evaluate", "test", "--model", "m", "--json")
    assert (json.loads(first)["images"], second) == (7, "")
    assert json.loads(first)["psnr"] == pytest.approx(alone["psnr"], abs=1e-3)


def test_training_on_four_devices_gives_the_same_model():
    code = (
        "from tests.support import *\n"
        "fs.save(fs.tune(KEY, model('learned'), faces()[0], steps=2, train='strength'), 'four')"
    )
    process = start("-c", code, devices=4)
    expected = model("learned")
    output(process)
    np.testing.assert_allclose(
        fs.load("four").arrays[0]["exit"], expected.arrays[0]["exit"], atol=2e-3
    )


@pytest.mark.parametrize("name", ["mrf", "local"])
def test_an_export_runs_without_this_package(name, facesr):
    fs.save(model(name), "m")
    assert facesr("export", "m", "--out", "program")[0] == 0
    np.save("low.npy", low := BICUBIC(faces()[0][:3] * 0.9))
    code = (
        "import sys, jax, numpy as np; sys.modules['facesr_jax'] = None\n"
        "program = jax.export.deserialize(bytearray(open('program', 'rb').read()))\n"
        "np.save('high.npy', program.call(np.load('low.npy')))"
    )
    output(start("-c", code))
    np.testing.assert_allclose(np.load("high.npy"), fs.hallucinate(model(name), low), atol=1e-3)
