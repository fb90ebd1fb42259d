"""Operators from arrays to arrays, for building pipelines of your own."""

from facesr_jax.ops.colour import luma
from facesr_jax.ops.exemplars import Bank
from facesr_jax.ops.features import gradient_features, sample_patches, unit_features
from facesr_jax.ops.filters import bilateral, derivatives, gaussian_blur, laplacian, normalised_band
from facesr_jax.ops.operators import Degradation
from facesr_jax.ops.patches import Grid, assemble, crop_to_multiple, extract
from facesr_jax.ops.potentials import log_compatibility, log_evidence, patch_votes
from facesr_jax.ops.resizing import enlarge, resize
from facesr_jax.ops.subspace import subspace_map
from facesr_jax.ops.warping import warp
from facesr_jax.ops.wavefront import raster_scan

__all__ = [
    "Bank",
    "Degradation",
    "Grid",
    "assemble",
    "bilateral",
    "crop_to_multiple",
    "derivatives",
    "enlarge",
    "extract",
    "gaussian_blur",
    "gradient_features",
    "laplacian",
    "log_compatibility",
    "log_evidence",
    "luma",
    "normalised_band",
    "patch_votes",
    "raster_scan",
    "resize",
    "sample_patches",
    "subspace_map",
    "unit_features",
    "warp",
]
