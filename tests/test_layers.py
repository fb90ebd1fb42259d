"""The layout that docs/architecture.md describes."""

import ast
import re

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "facesr_jax"
LAYERS = [
    *(
        "__main__",
        "cli",
        "__init__",
        "photo",
        "jobs",
        "evaluation",
        "training",
        "io",
        "recognition",
    ),
    *(
        "frames",
        "tiles",
        "pipeline",
        "model",
        "stages",
        "networks",
        "metrics",
        "checks",
        "ops",
        "solvers",
        "kernels",
    ),
    "settings",
]
MODULES = {
    path.relative_to(PACKAGE).with_suffix(""): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}


def imports(text):
    """Yield what a module imports from the package as it runs, as the parts below `facesr_jax`."""
    tree = ast.parse(re.sub(r"if TYPE_CHECKING:\n(    .*\n)+", "", text))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("facesr_jax"):
            yield from ([*node.module.split(".")[1:], name.name] for name in node.names)


def test_imports_go_down():
    upward = [
        (str(module), name)
        for module, text in MODULES.items()
        for name in imports(text)
        if LAYERS.index(name[0]) < LAYERS.index(module.parts[0])
    ]
    assert upward == []


@pytest.mark.parametrize(
    ("pattern", "highest", "lowest"),
    [
        (r"default_backend|chunk_size", "__main__", "solvers"),
        (r"\bopen\(|\bprint\(|jax\.config|pathlib", "recognition", "settings"),
        (r"[ (\"]--[a-z]", "__init__", "settings"),
        (r"\.kind\b", "recognition", "networks"),
    ],
)
def test_layers_keep_to_their_own_business(pattern, highest, lowest):
    layers = LAYERS[LAYERS.index(highest) : LAYERS.index(lowest) + 1]
    found = [
        str(m) for m, text in MODULES.items() if m.parts[0] in layers and re.search(pattern, text)
    ]
    assert found == []
