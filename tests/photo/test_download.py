"""The detector's download, against a mock of the hub."""

import shutil

import huggingface_hub
import pytest

import facesr_jax as fs
from tests.support import SHARED, needs_shared

RIGHT = SHARED / "models/face_detection_yunet_2023mar.onnx"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve a damaged file unless told to download again, and return the requests."""
    requests = []

    def download(*_, **options):
        requests.append(options)
        return tmp_path / ("again" if options.get("force_download") else "cut")

    for name in ("cut", "again"):
        (tmp_path / name).write_bytes(b"other")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setenv("FACESR_MODELS", str(tmp_path))
    return requests


def test_one_revision_is_asked_for_and_another_digest_is_refused(hub):
    with pytest.raises(ValueError, match=r"SHA-256 8f2383e4.*FACESR_MODELS.*`detector=`"):
        fs.photo.Detector()
    assert {x["revision"] for x in hub} == {"3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"}


@needs_shared
def test_a_damaged_copy_is_downloaded_again(hub, tmp_path):
    shutil.copyfile(RIGHT, tmp_path / "again")
    fs.photo.Detector()
    assert [x["force_download"] for x in hub] == [False, True]


@needs_shared
def test_the_folder_of_models_comes_first_and_is_checked_too(hub, tmp_path):
    shutil.copyfile(RIGHT, tmp_path / RIGHT.name)
    fs.photo.Detector()
    (tmp_path / RIGHT.name).write_bytes(RIGHT.read_bytes()[:-1])
    with pytest.raises(ValueError, match="onnx is damaged, or is not the face detector"):
        fs.photo.Detector()
    assert hub == []
