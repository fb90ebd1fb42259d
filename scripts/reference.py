"""Write docs/reference.md from the docstrings. A test checks that it is up to date.

python scripts/reference.py
"""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import facesr_jax as fs

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
INTRODUCTION = """# Reference

Every public name, after `import facesr_jax as fs`. `python scripts/reference.py` makes this page
from the docstrings. The [glossary](glossary.md) explains the terms."""


def call(name: str, value: Any) -> str:
    """Return a name with its parameters and their defaults."""
    if inspect.isclass(value) and value.__init__ is object.__init__ and not hasattr(value, "_make"):
        return name
    words = []
    for parameter in inspect.signature(value).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(x[0] == "*" for x in words):
            words.append("*")
        word = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if (default := parameter.default) is not parameter.empty:
            is_part = dataclasses.is_dataclass(default)
            shown = f"{type(default).__name__}()" if is_part else getattr(default, "__name__", None)
            word += f"={shown or repr(default)}"
        words += [word] * (word != "self")
    return f"{name}({', '.join(words)})"


def prose(value: Any) -> str:
    """Return a docstring as Markdown, with its arguments or attributes as a list."""
    text = re.sub(r"\n {8}", " ", inspect.cleandoc(value.__doc__))
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.M)
    return re.sub(r"^ {4}(\w+): ", r"- `\1`: ", text, flags=re.M)


def members(kind: type) -> Iterator[str]:
    """Yield a line for each public method and property that a class adds to its bases."""
    for name, member in vars(kind).items():
        is_new = not any(hasattr(base, name) for base in kind.__bases__)
        if name[0] == "_" or name.startswith("tree_") or not is_new:
            continue
        if isinstance(member, property):
            yield f"- `.{name}`: {member.__doc__}"
        elif inspect.isfunction(member) or isinstance(member, staticmethod):
            text = prose(getattr(kind, name)).replace("\n", "\n  ").replace("\n  \n", "\n\n")
            yield f"- `.{call(name, getattr(kind, name))}`: {text}"


def page() -> str:
    """Return the whole reference."""
    blocks, seen = [INTRODUCTION], dict[int, str]()
    modules = {"fs": fs} | {f"fs.{n}": x for n in fs.__all__ if inspect.ismodule(x := vars(fs)[n])}
    for prefix, module in modules.items():
        blocks += [f"## `{prefix}`", prose(module)]
        for name in module.__all__:
            if inspect.ismodule(value := getattr(module, name)):
                continue
            blocks.append(f"### `{prefix}.{name}`")
            if (first := seen.setdefault(id(value), f"{prefix}.{name}")) != f"{prefix}.{name}":
                blocks.append(f"The same as `{first}`.")
                continue
            blocks += [f"`{call(name, value)}`", prose(value)]
            if inspect.isclass(value):
                ours = [x for x in value.__mro__[1:] if x.__module__.startswith("facesr_jax")]
                public = [x.__name__ for x in ours if x.__name__ in fs.__all__]
                hidden = [x for x in ours if x.__name__ not in public]
                blocks += [prose(x) for x in hidden if dataclasses.is_dataclass(x)]
                blocks += [f"It is a kind of `{public[0]}`."] if public else []
                blocks.append("\n".join(members(value)))
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
