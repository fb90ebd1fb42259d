"""Model files: one `.npz` with a versioned JSON header and the arrays."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from facesr_jax.io import migrations
from facesr_jax.io.files import PathLike, whole_file
from facesr_jax.io.trees import RefusalError, decode, encode, encode_arrays
from facesr_jax.io.types import Types, is_shipped, own_types
from facesr_jax.kernels import kept
from facesr_jax.model import Model
from facesr_jax.ops.operators import Operator
from facesr_jax.pipeline import Pipeline, check_memory, hallucinate, sample
from facesr_jax.recognition import Calibration, Gallery, Matcher, PatchGallery, Roster, check_rate
from facesr_jax.recognition.roster import WIDTHS
from facesr_jax.settings import inner_parts
from facesr_jax.stages import Arrays, Stage, Training, frozen

FORMAT = 2
MOST_BYTES = 16 * 2**30
"""Files whose arrays would take more memory than this are refused before any is read."""

BUILT_IN = Path(__file__).parents[1] / "data" / "builtin.npz"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)
Entries = dict[str, np.ndarray]


def save(model: Model, path: PathLike, *, origin: str | None = None) -> None:
    """Write a model to exactly `path`, whole or not at all. One that would not load is refused.

    `origin` is kept in the file, by which a command knows the result of its own run.
    """
    header, entries = _contents(model)
    kinds = {type(inner) for part in model.parts for _, inner in inner_parts(part)}
    own = own_types(kind for kind in kinds if not is_shipped(kind))
    try:
        again = _model(json.loads(json.dumps(header)), entries, own)
    except (*_DAMAGE, AttributeError) as error:
        raise ValueError(f"this model would not load again: {error}") from error
    for stage, ours, theirs in zip(model.stages, model.arrays, again.arrays, strict=True):
        if _structure_text(ours) != _structure_text(theirs):
            raise ValueError(
                f"{type(stage).__name__}'s arrays would load in another structure; "
                "give it a `skeleton` method that returns the same as its `fit`"
            )
    if any("leaves" in node for _, node in header["stages"] if isinstance(node, dict)):
        _check_same_results(model, again)
    write_archive(path, header | ({"origin": origin} if origin else {}), entries)


def model_origin(path: PathLike) -> str | None:
    """Return the `origin` that a model file was saved with, or None."""
    with suppress(*_DAMAGE, OSError, AttributeError), np.load(path, allow_pickle=False) as file:
        return json.loads(file["header"].tobytes()).get("origin")
    return None


def load(path: PathLike, *, stages: Sequence[type] = (), operators: Sequence[type] = ()) -> Model:
    """Read a model. The lists hold any stages, matchers, operators and damage of your own."""
    own = own_types(stages, operators)
    if not Path(path).is_file():
        raise ValueError(f"there is no model file {path}; fit a model first")
    try:
        header, entries = read_archive(path)
        if header["format"] > FORMAT:
            raise RefusalError(
                f"it has format {header['format']}, newer than this release's {FORMAT}; "
                "upgrade facesr_jax"
            )
        if header["format"] == 1:
            header = migrations.from_format_1(header, own)
            model = migrations.with_isolation(_model(header, entries, own))
        else:
            model = _model(header, entries, own)
        # Tracing finds arrays that do not fit their settings now, not in the middle of a job.
        shape = model.degradation.input_shape(model.sample_shape)
        jax.eval_shape(_tried, model.pipeline, np.zeros(shape, np.float32))
    except RefusalError as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from None
    except (*_DAMAGE, AttributeError, MemoryError, NotImplementedError, RecursionError):
        raise ValueError(f"{path} is damaged or is no model file; copy or fit it again") from None
    return model


@kept
def _tried(pipeline: Pipeline, low: jax.Array) -> tuple[jax.Array]:
    if pipeline.sampler:
        jax.eval_shape(partial(sample, count=1), jax.random.key(0), pipeline, low)
    return (hallucinate(pipeline, low),)


def builtin_model() -> Model:
    """Return the model that comes with the package, which takes pictures of any size."""
    return _builtin_model(jnp.result_type(float))


@cache
def _builtin_model(_precision: np.dtype) -> Model:
    with jax.ensure_compile_time_eval():
        return load(BUILT_IN)


def fingerprint(model: Model) -> str:
    """Return a digest that changes with any setting or array."""
    header, entries = _contents(model)
    digest = hashlib.sha256(json.dumps(header).encode())
    for name in sorted(entries):
        digest.update(np.ascontiguousarray(entries[name]).data)
    return digest.hexdigest()


def write_archive(path: PathLike, header: dict[str, Any], entries: Entries) -> None:
    """Write a header and arrays as one whole file."""
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with whole_file(path) as file:
        np.savez(file, allow_pickle=False, header=text, **entries)


def read_archive(path: PathLike) -> tuple[dict[str, Any], Entries]:
    """Undo `write_archive`."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
            raise RefusalError(f"its arrays take more than {MOST_BYTES // 2**30} GiB")
    with np.load(path, allow_pickle=False) as file:
        entries = dict(file)
    return json.loads(entries.pop("header").tobytes()), entries


def _contents(model: Model) -> tuple[dict[str, Any], Entries]:
    entries: Entries = {}
    recogniser = model.recogniser
    gallery, calibration = recogniser.gallery, recogniser.calibration
    fitted = [
        [encode(part, f"{position}:", entries), encode_arrays(arrays, str(position), entries)]
        for position, (part, arrays) in enumerate(
            zip(model.parts[1:], model.arrays + recogniser.descriptions, strict=True), 1
        )
    ]
    header = {
        "format": FORMAT,
        "degradation": encode(model.degradation, "degradation", entries),
        "stages": fitted[: len(model.stages)],
        "matchers": fitted[len(model.stages) :],
        "gallery": {
            "faces": encode(gallery.faces, "gallery", entries),
            "identities": gallery.identities,
            "people": gallery.people,
            "files": gallery.files,
            "lows": encode(gallery.lows, "gallery.lows", entries),
        },
        "calibration": {
            "thresholds": encode(calibration.thresholds, "thresholds", entries),
            "isolation": encode(calibration.isolation, "isolation", entries),
            "false_accepts": calibration.false_accepts,
            "conflicts": calibration.conflicts,
        },
        "mean_face": encode(model.mean_face, "mean_face", entries),
        "shape": model.shape,
        "colour": model.colour,
        "learned_from": model.learned_from,
        "uncertainty": encode(model.uncertainty, "uncertainty", entries),
    }
    if model.sampler:
        header["sampler"] = encode_arrays(model.sampler, "sampler", entries)
    return header, entries


def _model(header: Mapping[str, Any], entries: Entries, own: Types) -> Model:
    read = partial(decode, entries=entries, own=own)
    shape = None if header["shape"] is None else (int(header["shape"][0]), int(header["shape"][1]))
    degradation, colour = read(header["degradation"]), bool(header["colour"])
    stages, matchers = (tuple(read(x) for x, _ in header[name]) for name in ("stages", "matchers"))
    roles = (([degradation], Operator), (stages, Stage), (matchers, Matcher))
    if not all(isinstance(part, kind) for parts, kind in roles for part in parts):
        raise ValueError("a part is in the wrong place")
    gallery = _gallery(header["gallery"], *(read(header["gallery"][n]) for n in ("faces", "lows")))
    bare = Pipeline(degradation, stages, (), shape, colour)
    try:
        check_memory(stages + matchers, degradation.scale, bare.sample_shape, len(gallery))
    except ValueError as error:
        raise RefusalError(str(error)) from None

    arrays = tuple(
        frozen(read(node, skeleton=partial(_skeleton, stage, bare)))
        for stage, (_, node) in zip(stages, header["stages"], strict=True)
    )
    kind, limits = (Roster, len(WIDTHS)) if matchers and not shape else (PatchGallery, 2)
    calibration = Calibration(
        read(header["calibration"]["thresholds"]).reshape(limits),
        jnp.asarray(read(header["calibration"]["isolation"])),
        check_rate(header["calibration"]["false_accepts"]),
        tuple((int(a), int(b)) for a, b in header["calibration"]["conflicts"]),
    )
    descriptions = tuple(read(node) for _, node in header["matchers"])
    if any(len(rows) != len(gallery) for rows in jax.tree.leaves(descriptions)):
        raise ValueError("a matcher's description does not have a row for each face")
    if len(calibration.isolation) not in (0, len(gallery.identities)):
        raise ValueError("the calibration is for other people")
    sizes = read(header.get("uncertainty"))
    return Model(
        degradation,
        stages,
        arrays,
        shape,
        colour,
        None if sizes is None else sizes.reshape(3 if sizes.size > 2 else 2),
        read(header.get("sampler")),
        recogniser=kind(gallery, matchers, descriptions, calibration),
        mean_face=read(header["mean_face"]),
        learned_from=tuple(map(str, header["learned_from"])),
    )


def _gallery(table: Mapping[str, Any], faces: jax.Array, lows: jax.Array | None) -> Gallery:
    identities, files = (tuple(map(str, table[name])) for name in ("identities", "files"))
    people = tuple(map(int, table["people"]))
    is_labelled = len(people) == len(faces) and set(people) == set(range(len(identities)))
    if (people and not is_labelled) or len(files) not in (0, len(people)):
        raise ValueError("the gallery and its labels disagree")
    return Gallery(faces, identities, people, files, lows)


def _skeleton(stage: Stage, pipeline: Pipeline) -> Arrays:
    """Return the structure of a stage's arrays, from its own code and without computing any."""

    def trace() -> Arrays:
        key, planes = jax.random.key(0), (3,) * (pipeline.colour and stage.takes_colour)
        faces = jnp.zeros((2, *planes, *pipeline.sample_shape))
        blank = Training.of(key, faces, np.arange(2), pipeline.degradation)
        return frozen(getattr(stage, "skeleton", stage.fit)(key, blank))

    try:
        return jax.eval_shape(trace)
    except Exception as error:  # It is the user's code, run in a way that it may not expect.
        raise RefusalError(
            f"{type(stage).__name__}'s `fit` cannot be traced to find its arrays' structure "
            f"({type(error).__name__}); give it a `skeleton` method that returns fresh arrays"
        ) from error


def _check_same_results(model: Model, again: Model) -> None:
    """Refuse a network that holds more than its leaves, such as an array in a closure."""
    shape = model.degradation.input_shape(model.sample_shape)
    low = np.random.default_rng(0).random(shape)
    try:
        ours, theirs = (hallucinate(x, low) for x in (model, again))
        is_same = np.allclose(ours, theirs, atol=1e-4, equal_nan=True)
    except jax.errors.UnexpectedTracerError:
        is_same = False
    if not is_same:
        raise ValueError(
            "a network of this model depends on values that are not among its arrays, so it would "
            "not load as it is; make them fields of the network"
        )


def _structure_text(arrays: Arrays) -> str:
    # Two calls make two objects of a function that is written inside `fit`.
    return re.sub(" at 0x[0-9a-fA-F]+", "", str(jax.tree.structure(arrays)))
