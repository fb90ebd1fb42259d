"""Configs: a degradation and a list of stages, as TOML."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from facesr_jax.io.files import PathLike
from facesr_jax.model import apply_settings
from facesr_jax.ops.degradation import Degradation
from facesr_jax.settings import setting_values, unknown_name, with_settings
from facesr_jax.stages import STAGES
from facesr_jax.stages.base import Stage

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class Config(NamedTuple):
    """What to fit."""

    degradation: Degradation
    stages: tuple[Stage, ...]

    def replace(self, **changes: Any) -> "Config":
        """Return the config with any settings changed, fixed ones too."""
        degradation, *stages = apply_settings((self.degradation, *self.stages), changes)
        return Config(degradation, tuple(stages))

    def as_table(self) -> dict[str, Any]:
        """Return every setting, in the schema of a config file."""
        stages = [{"type": type(stage).__name__, **setting_values(stage)} for stage in self.stages]
        return {"degradation": setting_values(self.degradation), "stages": stages}


def config_names() -> list[str]:
    """Return the names of the configs that come with the package."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_config(name: PathLike, *, stages: Sequence[type[Stage]] = ()) -> Config:
    """Read a shipped config by name, or a TOML file. `stages` adds types of your own."""
    path = _FOLDER / f"{name}.toml" if name in config_names() else Path(name)
    if not path.is_file():
        raise ValueError(
            f"no config {str(name)!r}; name a TOML file or one of {', '.join(config_names())}"
        )
    try:
        return parse_config(tomllib.loads(path.read_text(encoding="utf-8-sig")), stages)
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{name} is not valid TOML: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def parse_config(table: Mapping[str, Any], extra: Sequence[type[Stage]] = ()) -> Config:
    """Build a config from the table of a config file or of a model file's header."""
    for key in table.keys() - {"degradation", "stages"}:
        raise unknown_name("key", key, ["degradation", "stages"])
    degradation, entries = table.get("degradation", {}), table.get("stages")
    if not isinstance(degradation, dict):
        raise ValueError("degradation must be a [degradation] table")
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError("list the stages as [[stages]] tables, or write stages = [] for none")
    types = STAGES | {stage.__name__: stage for stage in extra}
    stages = []
    for entry in entries:
        settings = dict(entry)
        name = str(settings.pop("type", ""))
        if not name:
            raise ValueError('each [[stages]] table needs a type, such as type = "PatchMRF"')
        if name not in types:
            raise unknown_name("stage type", name, types)
        stages.append(with_settings(types[name](), **settings))
    return Config(with_settings(Degradation(kind="unknown"), **degradation), tuple(stages))


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Turn KEY=VALUE texts into settings. A value that is no number or boolean is a word."""
    changes = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, not {assignment!r}")
        changes[key] = _parse_value(text)
    return changes


def _parse_value(text: str) -> Any:
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text.strip("\"'"))
