"""Compare the identity network with dlib itself, on the same pixels and the same cores.

micromamba create -p dlib -c conda-forge "dlib=*=cpu*" numpy
python scripts/dlib_peer.py DATA --peer dlib/bin/python
"""

import subprocess
import tempfile
import time
from importlib import metadata
from pathlib import Path

import jax
import numpy as np
import typer
from PIL import Image

import facesr_jax as fs

WEIGHTS = "face_recognition_models/models/dlib_face_recognition_resnet_model_v1.dat"
PEER = """
import sys, time, dlib, numpy as np
network, chips = dlib.face_recognition_model_v1(sys.argv[1]), list(np.load(sys.argv[2]))
times = []
for _ in range(3):
    start = time.perf_counter()
    vectors = network.compute_face_descriptor(chips)
    times.append(time.perf_counter() - start)
np.save(sys.argv[2], np.array(vectors))
print(np.median(times))
"""


def main(data: Path, peer: Path = Path("dlib/bin/python"), faces: int = 32) -> None:
    """Print the largest difference between the vectors, and the time for each face of a batch."""
    paths = sorted(data.glob("faces/fairface/train/*.jpg"))[:faces]
    chips = np.stack([Image.open(path).convert("RGB").resize((150, 150)) for path in paths])
    network, run, times = fs.identity_network(), jax.jit(lambda network, x: network(x)), []
    for _ in range(4):
        start = time.perf_counter()
        ours = np.asarray(run(network, chips / np.float32(255)))
        times.append(time.perf_counter() - start)
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "chips.npy", chips)
        weights = str(metadata.distribution("face_recognition_models").locate_file(WEIGHTS))
        theirs = float(subprocess.check_output([peer, "-c", PEER, weights, file]))
        difference = np.abs(ours - np.load(file)).max()
    each = 1e3 * np.array([np.median(times[1:]), theirs]) / faces
    print(
        f"Largest difference {difference:.1e}; {each[0]:.1f} ms a face, and dlib {each[1]:.1f} ms"
    )


if __name__ == "__main__":
    typer.run(main)
