from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from facesr_jax.io import load_faces
from facesr_jax.io.files import whole_file
from facesr_jax.io.folders import Source, output_names
from tests.support import write_grey


def folder_of(root, *names):
    for name in names:
        write_grey(root / name, np.zeros((8, 8)), format="PNG")
    return root


@pytest.mark.parametrize(
    ("names", "rule", "labels"),
    [
        (["ann/x/1.png", "bo/2.png"], "auto", ("ann", "bo")),
        (["s1.happy", "s1.sad", "s2.happy", "s2.sad"], "auto", ("s1", "s1", "s2", "s2")),
        (["a.1.png", "a.2.png", "b.png"], "auto", None),
        (["a.1.png", "a.2.png", "b.1.png", "b.2.png"], "auto", ("a", "a", "b", "b")),
        (["a.x.png", "a.y.png", "b.x.png", "b.y.png"], "auto", None),
        (
            ["a.x.1.png", "a.x.2.png", "a.y.1.png", "a.y.2.png"],
            "auto",
            ("a.x", "a.x", "a.y", "a.y"),
        ),
        (["1.png", "2.png"], "auto", None),
        (["a.1.png", "b.png"], "prefix", ("a", "b")),
        (["10.png", "9.png", "a.b.png"], "stem", ("9", "10", "a.b")),
        (["ann/1.png", "bo/2.png"], "none", None),
        (["e\u0301/1.png", "é/2.png"], "folders", ("é", "é")),
        (["e\u0301.1.png", "é.2.png"], "prefix", ("é", "é")),
        (["e\u0301.png"], "stem", ("é",)),
    ],
)
def test_label_rules(names, rule, labels, tmp_path):
    assert load_faces(folder_of(tmp_path, *names), labels=rule).labels == labels


def test_a_face_outside_the_sub_folders_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"loose\.png is in no person's sub-folder"):
        load_faces(folder_of(tmp_path, "ann/1.png", "loose.png"))


@pytest.mark.parametrize(
    "folder", ["@eaDir", "#recycle", "#snapshot", "@Recycle", "$RECYCLE.BIN", "__MACOSX"]
)
def test_a_systems_own_folders_are_no_people_and_hold_no_ones_photographs(folder, tmp_path):
    folder_of(tmp_path, "@ann/1.png", f"{folder}/2.png", f"@ann/{folder}/1.png/thumb.png")
    assert load_faces(tmp_path).files == ["@ann/1.png"]


def test_clutter_is_passed_over_and_listed(tmp_path):
    folder_of(tmp_path, "ann/1.png", ".thumbnails/1.png")
    for name in ("ann/._1.jpg", ".DS_Store", "ann/Thumbs.db", "README", "ann/1.pts"):
        (tmp_path / name).write_bytes(b"version: 1\nn_points: 68\n")
    (tmp_path / "ann/loop").symlink_to(tmp_path)
    told = []
    assert load_faces(tmp_path, notify=told.append).labels == ("ann",)
    assert [Path(line.split(": ")[0]).name for line in told] == ["1.pts", "Thumbs.db", "README"]


@pytest.mark.parametrize(
    "text", ["P1 is the first person", "BMI of each subject, by row and column", "(1, 2)", ""]
)
def test_text_that_starts_like_an_image_is_passed_over(text, tmp_path):
    (folder_of(tmp_path, "a.png") / "notes.txt").write_text(text)
    assert len(load_faces(tmp_path).images) == 1


@pytest.mark.parametrize(
    ("name", "keep"), [("a.png", 0), ("a.JPG", 5), ("a.png", 200), ("s1.happy", 200)]
)
def test_a_damaged_image_is_an_error(name, keep, tmp_path, random):
    path = write_grey(tmp_path / name, random.random((30, 30)), format="PNG")
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match=f"{name}.*replace or remove"):
        load_faces(tmp_path)


def test_the_first_frame_is_used_with_a_message(tmp_path):
    Image.new("L", (8, 8), 51).save(
        tmp_path / "a.tif", append_images=[Image.new("L", (8, 8), 255)], save_all=True
    )
    told = []
    np.testing.assert_allclose(load_faces(tmp_path, notify=told.append).images, 0.2)
    assert "2 frames" in told[0]


def test_size_crops_centrally_to_the_aspect_ratio(tmp_path):
    write_grey(tmp_path / "a.png", np.pad(np.ones((20, 28)), ((0, 0), (16, 16))))
    np.testing.assert_allclose(
        load_faces(tmp_path, size=(10, 10)).images, np.ones((1, 10, 10)), atol=1e-6
    )


def sources(*pairs):
    return [Source(Path(root, name), Path(name), True) for root, name in pairs]


def test_clashing_names_are_told_apart_and_others_are_left():
    names = output_names(
        sources(
            ("x", "a.jpg"),
            ("x", "a.png"),
            ("x", "b.png"),
            ("y", "b.png"),
            ("x", "c.png"),
            ("x", "s.sad"),
        )
    )
    assert list(map(str, names)) == ["a.jpg", "a.png", "x/b", "y/b", "c", "s.sad"]


def test_an_output_does_not_take_the_name_of_another_ones_folder():
    names = output_names(sources(("x", "a.jpg"), ("x", "a.png/b.png")))
    assert list(map(str, names)) == ["a-2", "a.png/b"]


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["x", "y", "z/x"]),
            st.sampled_from(
                ["a", "A.png", "a.png", "a.jpg", "a.jpg.png", "a.faces.png", "x/a.png", "a-2.png"]
            ),
        ),
        unique=True,
    )
)
def test_no_two_outputs_share_a_name(pairs):
    endings = (".png", ".faces.png")
    paths = [
        f"{name}{ending}".lower()
        for name in output_names(sources(*pairs), endings)
        for ending in endings
    ]
    assert len(set(paths)) == 2 * len(pairs)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail_midway():
        with whole_file(tmp_path / "a") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        fail_midway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
