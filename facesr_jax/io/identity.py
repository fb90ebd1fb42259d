"""Read the identity network's weights from dlib's file, without dlib."""

import hashlib
import math
import re
from functools import cache
from importlib import metadata
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from facesr_jax.networks.identity import IdentityNetwork, convolution_shapes

_PACKAGE = "face_recognition_models"
_FILE = f"{_PACKAGE}/models/dlib_face_recognition_resnet_model_v1.dat"
_SHA256 = "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30"
# A layer's name and its tensor's version, then four sizes that each begin with their own length.
_TENSOR = re.compile(
    rb"(?:\x05con_4|\x07affine_|\x04fc_2.{5})\x01\x02(?:\x01.|\x02..|\x03...){4}", re.S
)


def identity_network() -> IdentityNetwork:
    """Return dlib's face recognition network (Davis King, public domain)."""
    weights = _weights()
    with jax.ensure_compile_time_eval():
        return IdentityNetwork(jnp.asarray(weights))


@cache
def _weights() -> np.ndarray:
    try:
        # Importing the package would need pkg_resources, which setuptools no longer has.
        path = Path(str(metadata.distribution(_PACKAGE).locate_file(_FILE)))
    except metadata.PackageNotFoundError:
        raise ValueError(
            'this needs the identity extra; run pip install ".[identity]" in the checkout'
        ) from None
    if hashlib.sha256(data := path.read_bytes()).hexdigest() != _SHA256:
        raise ValueError(f"{path} is damaged; install {_PACKAGE} again")
    starts = (found.end() for found in _TENSOR.finditer(data))
    parts = []
    for rows, columns, inputs, outputs in convolution_shapes():
        count = math.prod((rows, columns, inputs, outputs))
        taps, bias = np.split(np.frombuffer(data, "<f4", count + outputs, next(starts)), [count])
        # An affine layer follows each convolution, and is folded into it.
        gain, offset = np.frombuffer(data, "<f4", 2 * outputs, next(starts)).reshape(2, -1)
        taps = taps.reshape(outputs, inputs, rows, columns).transpose(2, 3, 1, 0)
        parts += [(taps * gain).ravel(), bias * gain + offset]
    return np.concatenate([*parts, np.frombuffer(data, "<f4", 256 * 128, next(starts))])
