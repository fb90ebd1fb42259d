"""Configs: a degradation and a list of stages, as TOML."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax

from facesr_jax.io.files import PathLike
from facesr_jax.io.trees import build
from facesr_jax.io.types import OPERATORS, SHIPPED, STEPS, Types, own_types
from facesr_jax.ops.operators import Operator
from facesr_jax.recognition import Matcher
from facesr_jax.settings import apply_settings, is_part, setting_values, unknown_name
from facesr_jax.stages import Stage

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# Larger arrays are weights, which no one reads or types.
_MOST_LISTED = 2**20


class Config(NamedTuple):
    """What to fit. Matchers are listed among the stages."""

    degradation: Operator
    stages: tuple[Stage | Matcher, ...]

    def replace(self, **changes: Any) -> "Config":
        """Return the config with any settings changed, fixed ones too."""
        degradation, *stages = apply_settings((self.degradation, *self.stages), changes)
        return Config(degradation, tuple(stages))

    def as_table(self) -> dict[str, Any]:
        """Return every setting, in the schema of a config file."""
        return {"degradation": _table(self.degradation), "stages": list(map(_table, self.stages))}


def config_names() -> list[str]:
    """Return the names of the configs that come with the package."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_config(
    name: PathLike, *, stages: Sequence[type] = (), operators: Sequence[type] = ()
) -> Config:
    """Read a shipped config by name, or a TOML file. The lists add types of your own."""
    types, tables = SHIPPED | own_types(stages, operators), read_tables(name)
    if is_recipe(tables):
        raise ValueError(f"{name} is a recipe for whole photographs; give it to facesr fit")
    with errors_naming(name):
        return _config(tables, types)


def read_tables(name: PathLike) -> dict[str, Any]:
    """Return what a shipped config or recipe holds, or a TOML file."""
    shipped = {path.stem: path for path in sorted(_FOLDER.rglob("*.toml"))}
    path = shipped[name] if isinstance(name, str) and name in shipped else Path(name)
    if not path.is_file():
        raise ValueError(
            f"no config {str(name)!r}; name a TOML file or one of {', '.join(shipped)}"
        )
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{name} is not valid TOML: {error}") from None


def is_recipe(tables: Mapping[str, Any]) -> bool:
    """Return whether a config trains a restorer on photographs, and not stages on faces."""
    return "photographs" in tables


@contextmanager
def errors_naming(name: PathLike) -> Iterator[None]:
    """Say which config any refusal is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _config(table: Mapping[str, Any], types: Types) -> Config:
    for key in table.keys() - {"degradation", "stages"}:
        raise unknown_name("key", key, ["degradation", "stages"])
    degradation, entries = table.get("degradation", {}), table.get("stages")
    if not isinstance(degradation, dict):
        raise ValueError("degradation must be a [degradation] table")
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError("list the stages as [[stages]] tables, or write stages = [] for none")
    if not all(entry.get("type") for entry in entries):
        raise ValueError('each [[stages]] table needs a type, such as type = "PatchMRF"')
    stages = tuple(_part(entry, "stage type", STEPS, types) for entry in entries)
    return Config(_operator(degradation, "Degradation", (Operator,), types), stages)


def _operator(table: dict[str, Any], usual: str, bases: tuple[type, ...], types: Types) -> Any:
    defaults = {"kind": "unknown"} if table.get("type", usual) == "Degradation" else {}
    return _part({"type": usual} | defaults | table, "operator type", bases, types)


def _part(table: dict[str, Any], what: str, bases: tuple[type, ...], types: Types) -> Any:
    offered = {name: kind for name, kind in types.items() if issubclass(kind, bases)}
    settings = dict(table)
    if (name := str(settings.pop("type"))) not in offered:
        error = unknown_name(what, name, offered)
        raise ValueError(f"{error}, or pass your own in `stages=` or `operators=`")
    for key, value in settings.items():
        if isinstance(value, dict):
            usual = "RandomDamage" if key == "damage" else "Degradation"
            settings[key] = _operator(value, usual, OPERATORS, types)
    return build(offered[name], settings)


def _table(part: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if is_part(value):
            return _table(value)
        if isinstance(value, jax.Array) and value.size > _MOST_LISTED:
            return {"shape": list(value.shape)}
        return value.tolist() if isinstance(value, jax.Array) else value

    return {"type": type(part).__name__} | {n: plain(x) for n, x in setting_values(part).items()}
