"""Find faces with YuNet (Wu, Peng and Yu), through OpenCV."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from facesr_jax.io.downloads import Download
from facesr_jax.io.files import PathLike
from facesr_jax.io.picture import Picture, as_image
from facesr_jax.photo.alignment import Eyes, face_middle, face_width

YUNET = Download(
    "the face detector",
    "opencv/face_detection_yunet",
    "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
_NEEDS_EXTRA = 'finding faces needs the photo extra; run pip install ".[photo]" in the checkout'
CONFIDENCE = 0.75
"""The least score of a face, by default."""

# Anything this likely at first sight gets a second look, alone and at the size that suits YuNet.
_WORTH_A_LOOK = 0.45
_LOOK_SIDE, _LOOK_IN_BOXES = 96, 2.0
# Most faces are upright, so a turned one has to score this much more.
_UPRIGHT_BONUS = 0.04
# Eyes, tip of the nose and corners of the mouth, as x + iy, in dlib's mean face.
_LANDMARKS = np.array(
    [0.318 + 0.314j, 0.669 + 0.314j, 0.493 + 0.51j, 0.336 + 0.687j, 0.651 + 0.687j]
)
_TILE, _TILE_OVERLAP = 1536, 256
_MOST_SEARCHED_PIXELS, _MOST_TURNED_PIXELS = 50_000_000, 3_000_000


class Face(NamedTuple):
    """A face that was found, in pixels from the picture's top left corner.

    Attributes:
        box: x, y, width and height.
        eyes: As [[x, y], [x, y]]; first the one that would be on the left if the face were upright.
        score: The detector's confidence, from 0 to 1.
        frontal_eyes: The eyes of the frontal face that best fits eyes, nose and mouth. They frame a
            tiny or turned face more steadily.
    """

    box: Float[np.ndarray, " 4"]
    eyes: Float[np.ndarray, "2 2"]
    score: float
    frontal_eyes: Float[np.ndarray, "2 2"]


def face_at(eyes: Eyes) -> Face:
    """Return the face whose eyes are known."""
    width = face_width(eyes)
    return Face(np.array([*face_middle(eyes) - width / 2, width, width]), eyes, 1.0, eyes)


def check_confidence(confidence: float) -> None:
    """Refuse a confidence that no face, or anything, would have."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")


class Detector:
    """A face detector. Without `weights`, it finds them in `FACESR_MODELS` or downloads them."""

    def __init__(self, weights: PathLike | None = None, *, confidence: float = CONFIDENCE) -> None:
        check_confidence(confidence)
        try:
            import cv2
        except ImportError:
            raise ValueError(_NEEDS_EXTRA) from None
        path, self._confidence = Path(weights or _download()), confidence
        data = np.frombuffer(path.read_bytes(), np.uint8)
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            self._network = cv2.FaceDetectorYN.create(
                "onnx", data, data[:0], (320, 320), min(confidence, _WORTH_A_LOOK)
            )
            self._network.detect(np.zeros((320, 320, 3), np.uint8))
        except cv2.error:
            raise ValueError(f"{path} is not a YuNet model; pass {YUNET.name}") from None

    def __call__(self, picture: Picture) -> Float[np.ndarray, "faces 2 2"]:
        """Return the eyes of each face that `find` finds."""
        return np.array([face.eyes for face in self.find(picture)]).reshape(-1, 2, 2)

    def find(self, picture: Picture) -> list[Face]:
        """Return the faces, upright or not, from left to right across the picture."""
        image = as_image(Picture(picture.shown)).convert("RGB")
        pixels = image.width * image.height
        # YuNet finds faces of about 20 to 300 pixels, so each size gets a zoom that suits it.
        zooms = [z for z in (4, 2) if z**2 * pixels <= _MOST_SEARCHED_PIXELS]
        zooms += [1 / 2**n for n in range(max(math.ceil(math.log2(min(image.size) / 128)), 1))]
        hints = [
            face
            for zoom in zooms
            for turns in range(4 if zoom**2 * pixels <= _MOST_TURNED_PIXELS else 1)
            for face in self._search(image, zoom, turns)
        ]
        looks = [self._second_look(image, hint) for hint in _distinct(hints)]
        faces = [face for face in looks if face and face.score >= self._confidence]
        return sorted(_distinct(faces), key=lambda face: face.box[0])

    def _search(self, image: Image.Image, zoom: float, turns: int) -> Iterator[Face]:
        """Yield what may be faces at one zoom, a tile at a time."""
        size = max(round(image.width * zoom), 1), max(round(image.height * zoom), 1)
        pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC))
        tops, lefts = (
            range(0, max(n - _TILE_OVERLAP, 1), _TILE - _TILE_OVERLAP) for n in size[::-1]
        )
        for top, left in itertools.product(tops, lefts):
            for face in self._detect(pixels[top : top + _TILE, left : left + _TILE], turns):
                yield _moved(face, np.array([left, top]) / zoom, 1 / zoom)

    def _second_look(self, image: Image.Image, hint: Face) -> Face | None:
        """Return the face as it is seen close up, turned the best way, and also in a mirror.

        What only happens to look like a face at one zoom, such as a hand, fails here.
        """
        side = max(round(_LOOK_IN_BOXES * hint.box[2:].max()), 4)
        corner = np.round(hint.box[:2] + hint.box[2:] / 2 - side / 2).astype(int)
        near = image.crop((*corner.tolist(), *(corner + side).tolist()))
        pixels = np.asarray(near.resize((_LOOK_SIDE, _LOOK_SIDE), Image.Resampling.BICUBIC))

        def look(turns: int, mirrored: bool) -> Face | None:
            faces = self._detect(pixels, turns, mirrored=mirrored)
            placed = (_moved(face, corner, side / _LOOK_SIDE) for face in faces)
            same = [face for face in placed if _overlap(face.box, hint.box) > 0.5]
            return max(same, key=lambda face: face.score, default=None)

        ways = [(look(turns, False), look(turns, True)) for turns in range(4)]
        scores = [sum(face.score for face in way if face) / 2 for way in ways]
        best = int(np.argmax(np.add(scores, [_UPRIGHT_BONUS, 0, 0, 0])))
        if not (seen := [face for face in ways[best] if face]):
            return None
        middle: list[Any] = [np.mean(part, axis=0) for part in zip(*seen, strict=True)]
        return Face(*middle)._replace(score=scores[best])

    def _detect(self, rgb: np.ndarray, turns: int, *, mirrored: bool = False) -> Iterator[Face]:
        """Yield the faces that are about upright once the pixels are turned, in unturned pixels."""
        turned = np.rot90(rgb, turns)[:, :: -1 if mirrored else 1, ::-1]
        padded = np.pad(turned, [(0, max(64 - n, 0)) for n in turned.shape[:2]] + [(0, 0)])
        self._network.setInputSize(padded.shape[1::-1])
        rows = self._network.detect(np.ascontiguousarray(padded))[1]
        for row in [] if rows is None else rows.astype(float):
            points = np.array([row[:2], row[:2] + row[2:4], *_eyes(row)]) @ [1, 1j]
            points = np.append(points, _frontal_eyes(row))
            points -= complex(*turned.shape[1::-1]) / 2
            points = (-points.conj()[[0, 1, 3, 2, 5, 4]] if mirrored else points) * 1j**turns
            places = (points + complex(*rgb.shape[1::-1]) / 2).view(float).reshape(6, 2)
            box = np.concatenate([places[:2].min(axis=0), np.ptp(places[:2], axis=0)])
            yield Face(box, places[2:4], float(row[-1]), places[4:])


def _moved(face: Face, corner: np.ndarray, zoom: float) -> Face:
    eyes, frontal_eyes = (points * zoom + corner for points in (face.eyes, face.frontal_eyes))
    return Face(face.box * zoom + [*corner, 0, 0], eyes, face.score, frontal_eyes)


def _distinct(faces: list[Face]) -> list[Face]:
    """Return the best of each group of faces that overlap."""
    kept: list[Face] = []
    for face in sorted(faces, key=lambda face: -face.score):
        if all(_overlap(face.box, other.box) < 0.4 for other in kept):
            kept.append(face)
    return kept


def _download() -> Path:
    try:
        return YUNET.path()
    except ValueError as error:
        raise ValueError(f"{error}, or pass it as `detector=`") from None


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Return the share of the smaller box that lies in the other."""
    (x, y, width, height), (u, v, across, down) = first.tolist(), second.tolist()
    shared = min(x + width, u + across) - max(x, u), min(y + height, v + down) - max(y, v)
    return max(shared[0], 0) * max(shared[1], 0) / (min(width * height, across * down) + 1e-9)


def _eyes(face: np.ndarray) -> np.ndarray:
    """Return the eyes, moved apart if a turned head makes the face seem smaller than its box."""
    eyes = face[4:8].reshape(2, 2)
    span = eyes[1] - eyes[0] + [1e-3, 0]
    span *= max(0.3 * face[3] / np.linalg.norm(span), 1)
    return eyes.mean(axis=0) + np.outer([-0.5, 0.5], span)


def _frontal_eyes(face: np.ndarray) -> np.ndarray:
    """Return the mean face's eyes, as x + iy, under the similarity that fits five landmarks."""
    found, usual = face[4:14].reshape(5, 2) @ [1, 1j], _LANDMARKS - _LANDMARKS.mean()
    return found.mean() + usual[:2] * np.vdot(usual, found) / np.vdot(usual, usual)
