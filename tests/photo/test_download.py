"""The detector's download, against a mock of the hub."""

import huggingface_hub
import pytest

import facesr_jax as fs
from tests.support import SHARED, needs_shared

pytestmark = pytest.mark.oldest

RIGHT = SHARED / "models/face_detection_yunet_2023mar.onnx"


def test_a_download_with_another_digest_is_refused(tmp_path, monkeypatch):
    (tmp_path / "other").write_bytes(b"other")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: tmp_path / "other")
    with pytest.raises(ValueError, match=r"SHA-256 8f2383e4.*`detector=`"):
        fs.photo.Detector()


@needs_shared
def test_a_damaged_copy_is_downloaded_again(tmp_path, monkeypatch):
    (tmp_path / "cut").write_bytes(RIGHT.read_bytes()[:1000])
    forced = []

    def download(*_, force_download=False):
        forced.append(force_download)
        return RIGHT if force_download else tmp_path / "cut"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    fs.photo.Detector()
    assert forced == [False, True]
