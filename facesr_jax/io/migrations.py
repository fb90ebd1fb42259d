"""Open the model files of earlier releases. Their arrays are used as they are."""

import dataclasses
from functools import cache
from typing import Any

from facesr_jax.io.names import composed
from facesr_jax.io.types import SHIPPED, STEPS, Types
from facesr_jax.kernels import prime_at_most
from facesr_jax.model import Model
from facesr_jax.recognition import Matcher, similarity
from facesr_jax.settings import fixed, pytree
from facesr_jax.stages import SparseCoding, Voter
from facesr_jax.stages.patch_search import PatchSearch

_RENAMED_WEIGHTS = {"doubt": "error", "doubt_exit": "error_exit"}


def from_format_1(old: dict[str, Any], own: Types) -> dict[str, Any]:
    """Return the format-2 header of the same model."""
    stages, matchers = list[Any](), list[Any]()
    entries = zip(old["config"]["stages"], old["arrays"], strict=True)
    for position, (settings, names) in enumerate(entries, 1):
        name = settings.pop("type")
        kind = own.get(name) or SHIPPED.get(name) or STEPS[0]
        part = {"type": name, "settings": settings, "own": kind is not SHIPPED.get(name)}
        renamed = {} if part["own"] or name != "LearnedPrior" else _RENAMED_WEIGHTS
        arrays = {renamed.get(n, n): {"array": f"{position}.{n}"} for n in names}
        if name in ("PatchMRF", "LocalRegression") and not part["own"]:
            _keep_groups(settings)
        if issubclass(kind, Matcher | Voter):
            matchers = []  # Only the last stage that could vote was ever asked.
        (matchers if issubclass(kind, Matcher) else stages).append([part, {"dict": arrays}])

    # Names that differ only in how their accents were saved are one person's.
    names = [composed(name) for name in old["identities"]]
    if old["people"] and set(old["people"]) != set(range(len(names))):
        raise ValueError("the gallery and its labels disagree")
    identities = list(dict.fromkeys(names))
    return {
        "degradation": {"type": "Degradation", "settings": old["config"]["degradation"]},
        "stages": stages,
        "matchers": matchers,
        "gallery": {
            "faces": {"array": "gallery"},
            "identities": identities,
            "people": [identities.index(names[person]) for person in old["people"]],
            "files": [],
            "lows": None,
        },
        "calibration": {
            "thresholds": {"array": "thresholds"},
            "isolation": [],
            "false_accepts": old["false_accepts"],
            "conflicts": [],
        },
        "mean_face": {"array": "mean_face"},
        "shape": old["shape"],
        "colour": False,
        "learned_from": [composed(name) for name in old["learned_from"]],
    }


def with_isolation(model: Model) -> Model:
    """Return the model with the part of its calibration that format 1 lacks."""
    old = model.recogniser
    if not old.calibration.can_name:
        return model
    isolation = similarity.isolation(old.gallery, model.degradation)
    calibration = dataclasses.replace(old.calibration, isolation=isolation)
    return dataclasses.replace(model, recogniser=dataclasses.replace(old, calibration=calibration))


def behaving_as_saved(kind: type, settings: dict[str, Any]) -> type:
    """Return the type for a part's settings, and fill in or take out what has changed since.

    A patch stage lowers its number of groups to a prime. Files can hold ones that did not.
    """
    if issubclass(kind, SparseCoding) and "solver" not in settings:
        # FISTA gave the pictures, and only a tight tolerance makes them the exact solver's too.
        settings["solver"] = "auto" if settings.get("tolerance", 1) <= 1e-4 else "fista"
    is_plain = issubclass(kind, PatchSearch) and not settings.pop("prime_groups", True)
    return _with_plain_groups(kind) if is_plain else kind


@cache
def _with_plain_groups(kind: type) -> type:
    members = {"prime_groups": fixed(False), "group_count": lambda _, most: most}
    about = {"__annotations__": {"prime_groups": bool}, "__module__": kind.__module__}
    return pytree(type(kind.__name__, (kind,), members | about))


def _keep_groups(settings: dict[str, Any]) -> None:
    """Format 1 took a number of groups as it stood, and a search of all patches took none."""
    if settings.get("search") == "all":
        settings["groups"] = 0
    groups = settings.get("groups", settings.get("neighbours", 0))
    settings["prime_groups"] = prime_at_most(groups) == groups
