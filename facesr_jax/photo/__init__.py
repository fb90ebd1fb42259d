"""Faces in photographs: find them, align them, restore them and name them."""

from facesr_jax.photo.alignment import aligned_face, refine_eyes
from facesr_jax.photo.clips import restore_clip
from facesr_jax.photo.detection import Detector, Face
from facesr_jax.photo.enrolment import enroll
from facesr_jax.photo.folders import load_aligned_faces
from facesr_jax.photo.people import Sighting, recognize
from facesr_jax.photo.restoration import Restoration, restore

__all__ = [
    "Detector",
    "Face",
    "Restoration",
    "Sighting",
    "aligned_face",
    "enroll",
    "load_aligned_faces",
    "recognize",
    "refine_eyes",
    "restore",
    "restore_clip",
]
