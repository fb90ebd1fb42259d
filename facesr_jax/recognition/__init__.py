"""Say whom an input shows: the recogniser, its matchers, calibration and enrolment."""

from facesr_jax.networks.identity import Embedder, IdentityNetwork
from facesr_jax.recognition.calibration import calibrate
from facesr_jax.recognition.embedding import Embedding
from facesr_jax.recognition.enrolment import enroll, remove
from facesr_jax.recognition.matcher import Matcher, Probes
from facesr_jax.recognition.naming import Recognition, recognize, vote_map
from facesr_jax.recognition.patch_voting import PatchVoting
from facesr_jax.recognition.recogniser import Recogniser
from facesr_jax.recognition.whole_face import WholeFace

__all__ = [
    "Embedder",
    "Embedding",
    "IdentityNetwork",
    "Matcher",
    "PatchVoting",
    "Probes",
    "Recogniser",
    "Recognition",
    "WholeFace",
    "calibrate",
    "enroll",
    "recognize",
    "remove",
    "vote_map",
]
