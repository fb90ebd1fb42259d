import warnings

import numpy as np

from facesr_jax.evaluation import figures
from tests.support import levels


def test_any_name_is_drawn_without_touching_the_warning_filters(tmp_path, monkeypatch):
    def draw(*names):
        sheet = figures.evidence_sheet(
            names[0], np.zeros((4, 4)), np.ones((2, 2, 2)), names, np.zeros((2, 4, 4))
        )
        with monkeypatch.context() as patch:
            patch.setattr(warnings, "filterwarnings", None)
            figures.write_figure(tmp_path / "a.png", sheet)
        return [label.get_text() for label in sheet.axes[2].get_yticklabels()]

    assert draw("Jose\u0301 张\t", "W" * 250) == ["José \\u5f20\\t", f"{'W' * 20}...{'W' * 17}"]
    assert levels(tmp_path / "a.png").std() > 10
