"""Operators from arrays to arrays, for building pipelines of your own."""

from facesr_jax.ops.colour import luma
from facesr_jax.ops.exemplars import Bank
from facesr_jax.ops.filters import bilateral, derivatives, gaussian_blur, laplacian, normalised_band
from facesr_jax.ops.operators import Degradation
from facesr_jax.ops.patches import Grid, assemble, crop_to_multiple, extract
from facesr_jax.ops.resizing import enlarge, resize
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
    "laplacian",
    "luma",
    "normalised_band",
    "raster_scan",
    "resize",
    "warp",
]
