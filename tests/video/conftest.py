import dataclasses

import pytest

from facesr_jax.photo import clips


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def quickly(monkeypatch):
    """Repeat pixels in place of the network, for tests that are about the file."""

    def pasted(picture, shots, looks, scale, strength):
        return dataclasses.replace(picture, pixels=picture.pixels.repeat(scale, 0).repeat(scale, 1))

    monkeypatch.setattr(clips, "Shots", lambda *_: None)
    monkeypatch.setattr(clips, "pasted", pasted)
