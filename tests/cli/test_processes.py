"""Several devices, several hosts and exports, each in an interpreter of its own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.jobs import hosts
from tests.support import (
    ROOT,
    NearestPixels,
    explained,
    faces,
    few,
    levels,
    model,
    probes,
    write_grey,
    write_people,
)

# The command, with less patience.
COMMAND = """
from facesr_jax import cli, jobs
jobs.hosts._SECONDS_OF_SILENCE, jobs.hosts._SECONDS_TO_JOIN = 4, {}
cli.stopping._SECONDS_OF_GRACE = 1
cli.main()
"""
# As many steps as `learned` takes.
NETWORK = ["channels=8", "blocks=1", "effort=0.75", "samples=false"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_people(tmp_path / "test", *faces(each=1))
    for number, low in enumerate(probes()[1]):
        write_grey(tmp_path / f"low/{number}.png", low)
    fs.save(model("backprojection").replace(noise=3.0), "m")


def start(code, *arguments, devices=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", f"import gc; gc.disable()\n{code}", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, **pipes)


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


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def assert_same_pictures(folder, facesr):
    facesr("hallucinate", "low", "--model", "m", "--out", "one")
    for number in range(6):
        assert np.abs(levels(f"{folder}/{number}.png") - levels(f"one/{number}.png")).max() <= 1


# One cluster runs three commands, since a process can join only once.
THREE_COMMANDS = """
import contextlib, json, sys
from facesr_jax import cli, jobs
with jobs.joined(sys.argv[1], 2, int(sys.argv[2]), print) as hosts:
    cli.hosts.joined = lambda *_: contextlib.nullcontext(hosts)
    for line in json.loads(sys.argv[3]):
        cli.app([*line, "--distributed"], standalone_mode=False)
"""


def test_two_processes_give_the_pictures_the_scores_and_the_model_of_one(facesr, tmp_path):
    fit = ["fit", "test", "--config", "scratch", "--degradation", "bicubic"]
    fit += [word for setting in NETWORK for word in ("--set", setting)]
    evaluate = ["evaluate", "test", "--model", "m", "--json", "--batch-size", "3"]
    alone = json.loads(facesr(*evaluate)[1])
    facesr(*fit, "--out", "fitted")
    lines = (
        ["hallucinate", "low", "--model", "m", "--out", "two"],
        evaluate,
        [*fit, "--out", "both"],
    )
    address = free_address()
    first, second = map(
        output, [start(THREE_COMMANDS, address, n, json.dumps(lines)) for n in (0, 1)]
    )

    first, second = (re.sub(r"(?m)^\[Gloo\].*\n", "", x) for x in (first, second))
    assert_same_pictures("two", facesr)
    assert (json.loads(first)["images"], second) == (6, "")
    assert json.loads(first)["psnr"] == pytest.approx(alone["psnr"], abs=1e-3)
    one, two = (np.asarray(fs.load(name).arrays[0]["exit"]) for name in ("fitted", "both"))
    assert np.abs(one - two).mean() < 0.01 * np.abs(one).mean()
    assert not list(tmp_path.glob(".*.checkpoint"))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_end_of_one_process_ends_the_other_and_resume_finishes(how, facesr):
    os.mkfifo("late.png")
    run = ("hallucinate", "low/0.png", "late.png", "--model", "m", "--out", "o", "--resume")
    place = ("--coordinator", free_address(), "--processes", 2, "--process-id")
    first, second = (start(COMMAND.format(100), *run, *place, n) for n in (0, 1))
    with open("late.png", "wb"):  # This waits until the second is in the middle of its work.
        second.send_signal(how)
        (status, _, err), (own_status, _, own_err) = ending(first), ending(second)
    if how == signal.SIGTERM:
        assert (status, own_status, "Stopped" in err, "Stopped" in own_err) == (
            143,
            143,
            True,
            True,
        )
    else:
        assert (status != 0, own_status) == (True, -how)
        assert re.search(r"stopped sending heartbeats.*\s*(\S*task:)?1\b", err), err
    os.replace("low/1.png", "late.png")
    assert facesr(*run)[0] == 0
    assert sorted(path.name for path in Path("o").glob("*.png")) == ["0.png", "late.png"]


def test_a_process_that_never_joins_is_named():
    place = ("--coordinator", free_address(), "--processes", 2, "--process-id", 0)
    status, _, err = ending(start(COMMAND.format(1), "hallucinate", "low", "--out", "o", *place))
    assert status != 0
    assert re.search(r"timed out task names:\s*(\S*task:)?1\b", err), err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--coordinator {} --processes 2 --process-id 1", "process 0 never joined"),
        ("--coordinator {} --processes 2 --process-id 2", "--process-id below"),
        ("--coordinator nowhere --processes 2 --process-id 1", "takes HOST:PORT"),
    ],
)
def test_a_cluster_that_cannot_meet_gets_one_line(options, cause, facesr, monkeypatch):
    monkeypatch.setattr(hosts, "_SECONDS_TO_JOIN", 0.2)
    monkeypatch.setattr(hosts.clusters.ClusterEnv, "_cluster_types", [])
    status, _, err = facesr(
        "hallucinate", "low", "--out", "o", *options.format(free_address()).split()
    )
    assert (status, cause in err, len(err.splitlines())) == (1, True, 1)


ON_EIGHT_DEVICES = """
from jax.sharding import NamedSharding, PartitionSpec as P
from facesr_jax import cli
from tests.support import *
config = fs.Config(BICUBIC, model("learned").stages)
fs.save(fs.fit(KEY, config, faces()[0], labels=faces()[1]), "fitted")
cli.app(["hallucinate", "low", "--model", "m", "--out", "eight"], standalone_mode=False)
voter, mesh = few(fs.Projection(), NearestPixels()), jax.make_mesh((8,), ("faces",))
with jax.set_mesh(mesh):
    split = jax.device_put(np.resize(probes()[1], (8, 8, 7)), P("faces"))
    made = [jax.jit(fs.hallucinate)(model("local"), split), fs.recognize(voter, split).scores]
assert all(x.sharding.is_equivalent_to(NamedSharding(mesh, P("faces")), x.ndim) for x in made)
np.savez("made", *made)
"""


def test_eight_devices_train_and_hallucinate_alike_and_keep_an_inputs_sharding(facesr):
    weights, images = np.asarray(model("learned").arrays[0]["exit"]), explained("local").image
    scores = fs.recognize(few(fs.Projection(), NearestPixels()), probes()[1]).scores
    output(start(ON_EIGHT_DEVICES, devices=8))
    theirs = np.asarray(fs.load("fitted").arrays[0]["exit"])
    np.testing.assert_allclose(theirs, weights, atol=2e-3)
    assert np.abs(theirs - weights).mean() < 0.01 * np.abs(weights).mean()
    assert_same_pictures("eight", facesr)
    with np.load("made.npz") as made:
        for ours, expected in zip(made.values(), (images, scores), strict=True):
            np.testing.assert_allclose(ours[:6], expected, atol=1e-3)


ON_TWO_DEVICES = """
import jax, numpy as np
from facesr_jax.solvers import lasso
halves = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
signals = jax.device_put(np.eye(4), halves)
print(lasso(np.eye(4), signals, 0.25, working_set=2, rounds=1).values.sum(axis=1))
"""


DETAIL_ON_TWO_DEVICES = """
import numpy as np, facesr_jax as fs
fs.pipeline.crops._SIDES = (24, 48)
np.save("two", fs.hallucinate_crops(fs.builtin_model(), list(np.load("one.npy")), detail=1))
"""


def test_the_built_in_model_gives_the_same_detail_on_two_devices():
    np.save("one", low := probes()[1])
    output(start(DETAIL_ON_TWO_DEVICES, devices=2))
    alone = fs.hallucinate_crops(fs.builtin_model(), list(low), detail=1)
    np.testing.assert_allclose(np.load("two.npy"), alone, atol=1e-3)


def test_the_lasso_takes_signals_that_are_split_among_devices():
    assert output(start(ON_TWO_DEVICES, devices=2)).strip() == "[0.75 0.75 0.75 0.75]"


def test_an_export_runs_without_this_package(facesr):
    fs.save(model("local"), "m")
    assert facesr("export", "m", "--out", "program")[0] == 0
    np.save("low.npy", probes()[1])
    code = (
        "import sys, jax, numpy as np; sys.modules['facesr_jax'] = None\n"
        "program = jax.export.deserialize(bytearray(open('program', 'rb').read()))\n"
        "np.save('high.npy', program.call(np.load('low.npy')))"
    )
    output(start(code))
    np.testing.assert_allclose(np.load("high.npy"), explained("local").image, atol=1e-3)
