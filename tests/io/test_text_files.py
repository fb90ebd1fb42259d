import csv
from pathlib import Path

import numpy as np
import pytest

import facesr_jax as fs
from facesr_jax.io.folders import read_path_list
from facesr_jax.io.tables import read_eyes, write_csv

CONFIG = '[degradation]\nscale = 2\n[[stages]]\ntype = "PatchMRF"\ndamping = 0.25\n'
EYES = "file,left_x,left_y,right_x,right_y\né/a b.jpg,1.5,2,30,4\n"


def test_a_config_as_windows_saves_it(tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG, encoding="utf-8-sig", newline="\r\n")
    degradation, (stage,) = fs.load_config(tmp_path / "c.toml")
    assert (degradation.scale, degradation.kind, stage.damping) == (2, "unknown", 0.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFIG.replace("damping", "dumping").encode(), "PatchMRF setting 'dumping'"),
        (CONFIG.replace("PatchMRF", "os.system").encode(), "stage type 'os.system'"),
        (CONFIG.replace("stages", "stage").encode(), "key 'stage'"),
        (CONFIG.replace("0.25", "0,25").encode(), "not valid TOML.*line 5"),
        (CONFIG.replace("= 2", "= 17").encode(), "from 2 to 16"),
        (CONFIG.replace("0.25", "[1, [2]]").encode(), "damping must be a number"),
        (CONFIG.encode("utf-16"), "save it as UTF-8"),
        (b"", r"\[\[stages\]\]"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(text, message, tmp_path):
    (tmp_path / "c.toml").write_bytes(text)
    with pytest.raises(ValueError, match=rf"c\.toml.*{message}"):
        fs.load_config(tmp_path / "c.toml")


@pytest.mark.parametrize(
    "text",
    [
        EYES,
        "\ufeff" + EYES.replace("\n", "\r\n"),
        EYES.replace(",", ";").replace("1.5", "1,5"),
        EYES.replace(",", "\t"),
        "sep=;\n" + EYES.replace(",", ";") + ";;;;\n",
        EYES.replace(",", " , ").replace("/", "\\").replace("left_x", "Left X"),
        EYES.replace("é", "e\u0301"),
        'note,right_x,right_y,left_x,left_y,file\n"a, b",30,4,1.5,2,"./é/a b.jpg"',
    ],
)
def test_eyes_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "eyes.csv").write_bytes(text.encode())
    ((name, eyes),) = read_eyes(tmp_path / "eyes.csv").items()
    assert name == "é/a b.jpg"
    np.testing.assert_array_equal(eyes, [[1.5, 2], [30, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EYES.encode("cp1252"), "UTF-8"),
        (EYES.replace("1.5", "1,5").encode(), "line 2 has 6 cells"),
        (EYES.replace("1.5", '"1,500"').encode(), "line 2: cannot read '1,500'"),
        (EYES.replace("1.5", "").encode(), "line 2: cannot read ''"),
        (EYES.replace("left_x", "x").encode(), "no header"),
        pytest.param((EYES + '"' + "x" * 200_000).encode(), "line 3 is not CSV", id="open quote"),
        ((EYES + "é/a b.jpg,9,9,30,4").encode(), "line 3 lists .* again"),
    ],
)
def test_an_unclear_eyes_file_names_the_cause(text, message, tmp_path):
    (tmp_path / "eyes.csv").write_bytes(text)
    with pytest.raises(ValueError, match=message):
        read_eyes(tmp_path / "eyes.csv")


def test_names_stay_text_in_a_csv(tmp_path):
    write_csv(tmp_path / "a.csv", {"file": ["=1+1", "@x", 'a,"b"', "007"], "score": [-1.5] * 4})
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows[1:] == [[name, -1.5] for name in ("'=1+1", "'@x", 'a,"b"', "007")]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("a b.png  ", "a b.png"),
        ("\ta b.png\t\u00a0", "a b.png"),
        ('"a b.png" ', "a b.png"),
        ("ends ", "ends "),
        ('"ends " ', "ends "),
        (" starts ", " starts"),
        ('"quoted"', '"quoted"'),
        ("missing.png ", "missing.png"),
    ],
)
def test_a_listed_path_loses_spaces_and_quotes_that_are_not_its_own(
    line, name, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for present in ("a b.png", "ends", "ends ", " starts", '"quoted"'):
        Path(present).touch()
    Path("list").write_text(f"{line}\n", encoding="utf-8", newline="\r\n")
    assert read_path_list("list") == [Path(name)]
