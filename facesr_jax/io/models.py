"""Model files: one `.npz` with a versioned JSON header and the arrays."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from facesr_jax.io.configs import Config, parse_config
from facesr_jax.io.files import PathLike, whole_file
from facesr_jax.model import Model, check_memory
from facesr_jax.pipeline import run_stages
from facesr_jax.stages.base import Stage

FORMAT = 1
MOST_BYTES = 16 * 2**30
"""Files whose arrays would take more memory than this are refused before any is read."""

BUILT_IN = Path(__file__).parents[1] / "data" / "builtin.npz"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, IndexError)


class _RefusalError(ValueError):
    """The file is sound, but cannot be used here."""


def save(model: Model, path: PathLike) -> None:
    """Write a model to exactly `path`, whole or not at all."""
    header, arrays = _contents(model)
    with whole_file(path) as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(header, np.uint8), **arrays)


def load(path: PathLike, *, stages: Sequence[type[Stage]] = ()) -> Model:
    """Read a model. `stages` lists the types of any stages from outside this package."""
    if not Path(path).is_file():
        raise ValueError(f"there is no model file {path}; make one with facesr fit")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                raise _RefusalError(f"its arrays take more than {MOST_BYTES // 2**30} GiB")
        with np.load(path, allow_pickle=False) as file:
            return _read(file, stages)
    except _RefusalError as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from None
    except (*_DAMAGE, AttributeError, MemoryError, NotImplementedError):
        raise ValueError(f"{path} is damaged or is no model file; copy or fit it again") from None


def builtin_model() -> Model:
    """Return the model that comes with the package, which takes face crops of any size."""
    return load(BUILT_IN)


def fingerprint(model: Model) -> str:
    """Return a digest that changes with any setting or array."""
    header, arrays = _contents(model)
    digest = hashlib.sha256(header)
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def _contents(model: Model) -> tuple[bytes, dict[str, np.ndarray]]:
    header = {
        "format": FORMAT,
        "config": Config(model.degradation, model.stages).as_table(),
        "arrays": [sorted(arrays) for arrays in model.arrays],
        "shape": model.shape,
        "identities": model.identities,
        "people": model.people,
        "learned_from": model.learned_from,
        "false_accepts": model.false_accepts,
    }
    arrays = {
        "gallery": model.gallery,
        "mean_face": model.mean_face,
        "thresholds": model.thresholds,
    }
    for index, owned in enumerate(model.arrays, 1):
        arrays |= {f"{index}.{name}": array for name, array in owned.items()}
    return json.dumps(header).encode(), jax.device_get(arrays)


def _read(file: Any, extra: Sequence[type[Stage]]) -> Model:
    header = json.loads(file["header"].tobytes())
    if header["format"] > FORMAT:
        raise _RefusalError(
            f"it has format {header['format']}, newer than this release's {FORMAT}; "
            "upgrade facesr_jax"
        )
    shape = None if header["shape"] is None else (int(header["shape"][0]), int(header["shape"][1]))
    gallery = jnp.asarray(file["gallery"])
    try:
        config = parse_config(header["config"], extra)
        check_memory(*config, shape or (128, 128), max(len(gallery), 1))
    except ValueError as error:
        hint = ", or pass your own type to load(stages=...)" if "stage type" in str(error) else ""
        raise _RefusalError(f"{error}{hint}") from None
    arrays = tuple(
        {name: jnp.asarray(file[f"{index}.{name}"]) for name in names}
        for index, (names, _) in enumerate(zip(header["arrays"], config.stages, strict=True), 1)
    )
    model = Model(
        *config,
        arrays,
        gallery,
        jnp.asarray(file["mean_face"]),
        jnp.asarray(file["thresholds"]).reshape(2),
        shape,
        tuple(map(str, header["identities"])),
        tuple(map(int, header["people"])),
        tuple(map(str, header["learned_from"])),
        float(header["false_accepts"]),
    )
    if model.people and (
        len(model.people) != len(gallery) or set(model.people) != set(range(len(model.identities)))
    ):
        raise ValueError("the gallery and its labels disagree")
    # Tracing finds arrays that do not fit their settings now, not in the middle of a job.
    low = jax.ShapeDtypeStruct((1, *(model.input_shape or (8, 8))), gallery.dtype)
    jax.eval_shape(run_stages, model, low)
    return model
