"""Find faces with YuNet (Wu, Peng and Yu), through OpenCV."""

import hashlib
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image

from facesr_jax.io.files import PathLike
from facesr_jax.io.picture import Picture

_REPOSITORY, _WEIGHTS = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
_NEEDS_EXTRA = 'finding faces needs the photo extra; run pip install ".[photo]" in the checkout'
_CONFIDENCE = 0.75
_TILE, _TILE_OVERLAP = 1536, 256
_MOST_SEARCHED_PIXELS = 50_000_000


class Detector:
    """A face detector. Without `weights`, it downloads them from Hugging Face, once."""

    def __init__(self, weights: PathLike | None = None) -> None:
        try:
            import cv2
        except ImportError:
            raise ValueError(f"{_NEEDS_EXTRA}, or give the eyes' positions") from None
        path = Path(weights or _download())
        data = np.frombuffer(path.read_bytes(), np.uint8)
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            self._network = cv2.FaceDetectorYN.create(
                "onnx", data, data[:0], (320, 320), _CONFIDENCE
            )
            self._network.detect(np.zeros((320, 320, 3), np.uint8))
        except cv2.error:
            raise ValueError(f"{path} is not a YuNet model; pass {_WEIGHTS}") from None

    def __call__(self, picture: Picture) -> Float[np.ndarray, "faces 2 2"]:
        """Return each face's eyes as [[x, y], [x, y]], from left to right across the picture."""
        rgb = np.broadcast_to(np.atleast_3d(picture.shown), (*picture.shape, 3))
        image = Image.fromarray((rgb.clip(0, 1) * 255 + 0.5).astype(np.uint8))
        # YuNet finds faces of about 20 to 300 pixels, so each size gets a zoom that suits it.
        zooms = [z for z in (4, 2) if z**2 * image.width * image.height <= _MOST_SEARCHED_PIXELS]
        zooms += [1 / 2**n for n in range(max(math.ceil(math.log2(min(image.size) / 128)), 1))]
        found = [face for zoom in zooms for face in self._search(image, zoom)]
        kept: list[np.ndarray] = []
        for face in sorted(found, key=lambda face: -face[-1]):
            if all(_overlap(face, other) < 0.4 for other in kept):
                kept.append(face)
        return np.array([_eyes(face) for face in sorted(kept, key=lambda f: f[0])]).reshape(
            -1, 2, 2
        )

    def _search(self, image: Image.Image, zoom: float) -> Iterator[np.ndarray]:
        """Yield box, five landmarks and confidence, in the picture's pixels, a tile at a time."""
        size = tuple(max(round(side * zoom), 1) for side in image.size)
        pixels = np.asarray(image.resize((size[0], size[1]), Image.Resampling.BICUBIC))[..., ::-1]
        tops, lefts = (
            range(0, max(n - _TILE_OVERLAP, 1), _TILE - _TILE_OVERLAP) for n in size[::-1]
        )
        for top, left in ((top, left) for top in tops for left in lefts):
            tile = pixels[top : top + _TILE, left : left + _TILE]
            tile = np.pad(tile, [(0, max(64 - n, 0)) for n in tile.shape[:2]] + [(0, 0)])
            self._network.setInputSize(tile.shape[1::-1])
            faces = self._network.detect(np.ascontiguousarray(tile))[1]
            for face in [] if faces is None else faces:
                corner = np.array([left, top, 0, 0, *[left, top] * 5])
                yield np.append((face[:-1] + corner) / zoom, face[-1])


def _download() -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ValueError(f"{_NEEDS_EXTRA}, or pass its weights as `detector=`") from None
    by_hand = f"get {_WEIGHTS} from huggingface.co/{_REPOSITORY} and pass it as `detector=`"
    try:
        # The second try replaces a damaged copy in the hub's cache.
        for download in (hf_hub_download, partial(hf_hub_download, force_download=True)):
            path = Path(download(_REPOSITORY, _WEIGHTS))
            if hashlib.sha256(path.read_bytes()).hexdigest() == _SHA256:
                return path
    except Exception as error:  # The hub's client and its transports share no error type.
        raise ValueError(
            f"could not download the face detector ({type(error).__name__}); {by_hand}"
        ) from None
    raise ValueError(f"the downloaded face detector does not have the SHA-256 {_SHA256}; {by_hand}")


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Return the share of the smaller box that lies in the other."""
    ends = np.minimum(first[:2] + first[2:4], second[:2] + second[2:4])
    shared = (ends - np.maximum(first[:2], second[:2])).clip(0).prod()
    return float(shared / (min(first[2:4].prod(), second[2:4].prod()) + 1e-9))


def _eyes(face: np.ndarray) -> np.ndarray:
    """Return the eyes, moved apart if a turned head makes the face seem smaller than its box."""
    eyes = face[4:8].reshape(2, 2)
    span = eyes[1] - eyes[0] + [1e-3, 0]
    span *= max(0.3 * face[3] / np.linalg.norm(span), 1)
    return eyes.mean(axis=0) + np.outer([-0.5, 0.5], span)
