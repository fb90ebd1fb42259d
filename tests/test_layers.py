"""The layout that docs/architecture.md describes."""

import ast
import graphlib
import re

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "facesr_jax"
LAYERS = """
    __main__ cli __init__ photo jobs evaluation training io people model recognition pipeline
    stages networks metrics checks ops solvers kernels progress settings
""".split()  # noqa: SIM905
MODULES = {
    path.relative_to(PACKAGE).with_suffix("").parts: path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}


def imports(text):
    """Yield each of our modules that one imports: at the top, in a function or for types alone."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            for top, *path in (start + name.name.split(".") for name in node.names):
                readings = (path, [*path, "__init__"], path[:-1], [*path[:-1], "__init__"])
                if top == "facesr_jax":
                    yield next(x for x in map(tuple, readings) if x in MODULES)


def circle_in(modules):
    try:
        graphlib.TopologicalSorter({name: set(imports(x)) for name, x in modules.items()}).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return None


def test_imports_go_down():
    upward = [
        (module, other)
        for module, text in MODULES.items()
        for other in imports(text)
        if LAYERS.index(other[0]) < LAYERS.index(module[0])
    ]
    assert upward == []


def test_no_imports_form_a_circle_and_one_for_types_would_be_seen():
    assert circle_in(MODULES) is None
    hidden = "if TYPE_CHECKING:\n    from facesr_jax.stages.base import Stage"
    pair = {("stages", "base"), ("stages", "training")}
    assert circle_in(MODULES | {("stages", "training"): hidden}) == pair


def test_at_most_two_places_ask_which_recogniser_they_hold():
    question = r"is_roster|(isinstance|issubclass|type)\(.*\b(Roster|PatchGallery)\b"
    assert len(re.findall(question, "".join(MODULES.values()))) <= 2


def unnamed_encodings(text):
    """Yield the line of each call that would read or write text in the system's own encoding."""
    for call in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)):
        is_text = re.fullmatch(r"open|.*\.(read|write)_text", ast.unparse(call.func))
        if is_text and not re.search(r"encoding=|'utf-8'|, '[rwxa]\+?b'", ast.unparse(call)):
            yield call.lineno


def test_text_is_opened_with_its_encoding_named():
    assert list(unnamed_encodings("open(a)\na.read_text()\nopen(a, 'rb')")) == [1, 2]
    paths = [*PACKAGE.rglob("*.py"), *ROOT.glob("scripts/*.py")]
    assert [(x.name, n) for x in paths for n in unnamed_encodings(x.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("pattern", "highest", "lowest"),
    [
        (r"default_backend|chunk_size", "__main__", "solvers"),
        (r"\bopen\(|\bprint\(|jax\.config|pathlib", "people", "settings"),
        (r"[ (\"]--[a-z]", "__init__", "settings"),
        (r"\.kind\b", "people", "networks"),
    ],
)
def test_layers_keep_to_their_own_business(pattern, highest, lowest):
    layers = LAYERS[LAYERS.index(highest) : LAYERS.index(lowest) + 1]
    assert [x for x, text in MODULES.items() if x[0] in layers and re.search(pattern, text)] == []
