import dataclasses
from types import SimpleNamespace

import pytest

from facesr_jax.photo import clips


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def quickly(monkeypatch):
    """Repeat pixels in place of the network, for tests that are about the file."""

    def pasted(picture, shots, results, finish):
        pixels = picture.pixels.repeat(finish.scale, 0).repeat(finish.scale, 1)
        return dataclasses.replace(picture, pixels=pixels)

    monkeypatch.setattr(
        clips, "Shots", lambda *_: SimpleNamespace(scale=4, results=lambda *_: None)
    )
    monkeypatch.setattr(clips, "draws_for", lambda *_: None)
    monkeypatch.setattr(clips, "pasted", pasted)
