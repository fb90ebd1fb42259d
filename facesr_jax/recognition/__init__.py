"""Say whom an input shows: the two recognisers, their matchers and their calibration."""

from facesr_jax.networks.identity import Embedder, IdentityNetwork
from facesr_jax.recognition.embedding import Embedding
from facesr_jax.recognition.gallery import Gallery
from facesr_jax.recognition.matcher import Matcher, Probes
from facesr_jax.recognition.patch_gallery import PatchGallery
from facesr_jax.recognition.patch_voting import PatchVoting
from facesr_jax.recognition.recogniser import Calibration, Recogniser, Recognition, check_rate
from facesr_jax.recognition.roster import Roster
from facesr_jax.recognition.whole_face import WholeFace
