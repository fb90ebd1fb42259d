"""Batch jobs: failures, resuming, several devices and several processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import chex
import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.cli import devices, hallucinate
from facesr_jax.cli.stopping import stoppable
from facesr_jax.io.folders import find_sources
from facesr_jax.jobs.cluster import Place, find_place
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
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **pipes)


def ending(process):
    try:
        out, err = process.communicate(timeout=280)
    finally:
        process.kill()
    return process.returncode, out, err


def output(process):
    status, out, err = ending(process)
    assert status == 0, err
    return out


def two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        place = ("--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2)
    return [start("-m", "facesr_jax", *arguments, *place, "--process-id", n) for n in (0, 1)]


def in_two_processes(*arguments):
    return [output(process) for process in two_processes(*arguments)]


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


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_end_of_one_process_ends_the_other_and_resume_finishes(how, facesr, tmp_path):
    fs.save(model("bicubic"), "m")
    os.mkfifo("late.png")
    run = ("hallucinate", "low/0.png", "late.png", "--model", "m", "--out", "o", "--resume")
    first, second = two_processes(*run)
    with open(
        "late.png", "wb"
    ):  # This waits until the second process is in the middle of its work.
        second.send_signal(how)
        (status, _, err), (own_status, _, own_err) = ending(first), ending(second)
    assert (status, "process 1 has failed or was stopped" in err) == (1, True)
    assert (own_status, "Stopped" in own_err) == ((143, True) if how == 15 else (-how, False))
    os.replace("low/1.png", "late.png")
    assert facesr(*run)[0] == 0
    assert sorted(path.name for path in tmp_path.glob("o/*.png")) == ["0.png", "late.png"]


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


def test_a_cluster_manager_gives_one_address_to_listen_on():
    slurm = {"STEP_NODELIST": "gpu[03-05,09]-ib,cpu7", "JOB_ID": 4097, "PROCID": 9, "NTASKS": 32}
    slurm = {f"SLURM_{name}": str(x) for name, x in (slurm | {"LOCALID": 1}).items()}
    assert find_place(None, None, None, slurm) == Place("gpu03-ib", 61441, 9, 32, 1)
    assert find_place("[::1]:7000", None, None, slurm) == Place("::1", 7000, 9, 32, 1)
    mpi = {f"OMPI_COMM_WORLD_{x}": str(n) for n, x in enumerate(["LOCAL_RANK", "RANK", "SIZE"])}
    mpi["OMPI_MCA_orte_hnp_uri"] = "8192.0;tcp://192.0.2.1,192.0.2.2:34911"
    assert find_place(None, None, None, mpi) == Place("192.0.2.1", 61442, 1, 2, 0)
    with pytest.raises(ValueError, match="outside Slurm"):
        find_place("node:1", 2, 2, {})


def assert_trained_alike(weights, expected):
    """SOAP's eigenvectors magnify rounding to a few percent. Other batches differ by far more."""
    assert np.abs(weights - expected).mean() < 0.1 * np.abs(expected).mean()


def test_two_processes_fit_the_model_that_one_does(facesr, tmp_path):
    small = ("channels=4", "blocks=1", "effort=0.01", "mirror=false")
    run = ("fit", "test", "--config", "scratch", "--degradation", "bicubic")
    run += tuple(word for setting in small for word in ("--set", setting))
    processes = two_processes(*run, "--out", "two")
    facesr(*run, "--out", "one")
    list(map(output, processes))
    one, two = (fs.load(name).arrays[0]["exit"] for name in ("one", "two"))
    assert_trained_alike(two, one)
    assert not list(tmp_path.glob(".*.checkpoint"))


ON_EIGHT_DEVICES = """
from jax.sharding import NamedSharding, PartitionSpec as P
from tests.support import *
fs.save(fs.tune(KEY, model("learned"), faces()[0], steps=2, train="strength"), "eight")
mrf, low, mesh = fs.load("m"), np.load("low.npy"), jax.make_mesh((8,), ("faces",))
with jax.set_mesh(mesh):
    split = jax.device_put(low, P("faces"))
    made = [jax.jit(fs.hallucinate)(mrf, split), fs.recognize(mrf, split).scores]
assert all(x.sharding.is_equivalent_to(NamedSharding(mesh, P("faces")), x.ndim) for x in made)
np.savez("made", *made)
"""


def test_eight_devices_train_alike_and_keep_an_inputs_sharding():
    np.save("low.npy", low := BICUBIC(faces(people=8, each=1, first=3)[0] * 0.9))
    process = start("-c", ON_EIGHT_DEVICES, devices=8)
    expected = [fs.hallucinate(model("mrf"), low), fs.recognize(model("mrf"), low).scores]
    weights = model("learned").arrays[0]["exit"]
    output(process)
    assert_trained_alike(fs.load("eight").arrays[0]["exit"], weights)
    with np.load("made.npz") as made:
        for ours, theirs in zip(made.values(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_command_says_when_it_leaves_a_gpu_idle(facesr, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_DRIVERS", {str(tmp_path): "cuda"})
    assert facesr("info", "m")[2] == ""
    monkeypatch.delenv("JAX_PLATFORMS")
    _, out, err = facesr("info", "m")
    assert ("Devices: 1 x cpu" in out, 'pip install ".[cuda]"' in err) == (True, True)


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
