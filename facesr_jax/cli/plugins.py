"""Stages, matchers and operators of the user's own, from Python files that the user names."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from facesr_jax.io.models import builtin_model, load
from facesr_jax.io.types import declared_types, is_shipped
from facesr_jax.kernels import stop_keeping_programs
from facesr_jax.model import Model


def plugin_types(plugins: list[str] | None) -> list[type]:
    """Return the types that some files or modules declare or import."""
    types: list[type] = []
    for name in plugins or []:
        stop_keeping_programs()  # A plugin's code may have changed since they were traced.
        found = declared_types(vars(_imported(name)).values()).values()
        if not (own := [kind for kind in found if not is_shipped(kind)]):
            raise ValueError(f"{name} has no stage, matcher or operator under @fs.pytree; add one")
        types += own
    return types


def load_model(path: Path | None, types: list[type]) -> Model:
    """Return the model in a file, which may use these types, or else the built-in one."""
    return load(path, stages=types) if path else builtin_model()


def _imported(name: str) -> ModuleType:
    is_file = name.endswith(".py")
    path = Path(name).resolve(strict=is_file)
    # As for `python FILE` and `python -m MODULE`, but behind the packages that are installed.
    sys.path.append(str(path.parent if is_file else Path.cwd()))
    try:
        if not is_file:
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(f"facesr_plugin_{path.stem}", path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"cannot run the plugin {name}: {error}; check the name, or install it"
        ) from None
    return module
