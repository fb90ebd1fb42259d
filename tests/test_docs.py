import doctest
import re
import runpy

import pytest

import facesr_jax as fs
from tests.support import ROOT


def test_the_gradient_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testfile(
        str(ROOT / "docs/gradients.md"), module_relative=False, encoding="utf-8"
    )
    assert outcome.attempted > 20
    assert outcome.failed == 0


@pytest.mark.parametrize("paper", ["huang", "yang"])
def test_a_tutorial_runs_in_forty_lines_of_public_names(paper):
    page = ROOT / f"docs/tutorial-{paper}.md"
    code = re.findall(r"^(?:>>>|\.\.\.) (.*)", page.read_text(encoding="utf-8"), re.M)
    assert 20 < len(code) <= 40
    for module, name in re.findall(r"\b(fs|ops|solvers)\.(\w+)", "\n".join(code)):
        assert name in getattr(fs, module, fs).__all__
    assert not re.search(r"\._|facesr_jax\.", "".join(code))
    assert doctest.testfile(str(page), module_relative=False, encoding="utf-8").failed == 0


def test_the_reference_is_up_to_date_with_the_docstrings():
    script = runpy.run_path(str(ROOT / "scripts/reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), (
        "run scripts/reference.py"
    )


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
