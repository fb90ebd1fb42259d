"""Faces in photographs: find them, align them, and blend them back in sharp."""

from facesr_jax.photo.alignment import aligned_face, refine_eyes
from facesr_jax.photo.detection import Detector
from facesr_jax.photo.folders import load_aligned_faces
from facesr_jax.photo.restoration import Restoration, restore

__all__ = [
    "Detector",
    "Restoration",
    "aligned_face",
    "load_aligned_faces",
    "refine_eyes",
    "restore",
]
