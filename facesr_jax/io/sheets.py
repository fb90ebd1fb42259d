"""Lay pictures side by side, pixel for pixel."""

from collections.abc import Sequence

import numpy as np

from facesr_jax.io.picture import Picture
from facesr_jax.io.provenance import Provenance

_MARGIN = 4


def contact_sheet(images: Sequence[np.ndarray], most_across: int, *, like: Picture) -> Picture:
    """Return images in rows on white, with the colour profile and the source type of `like`."""
    height, width = (max(x.shape[axis] for x in images) + 2 * _MARGIN for axis in (0, 1))
    across = min(len(images), most_across)
    down = -(-len(images) // across)
    pixels = np.ones((down * height, across * width, *images[0].shape[2:]), np.float32)
    for number, image in enumerate(images):
        top, left = number // across * height + _MARGIN, number % across * width + _MARGIN
        pixels[top : top + image.shape[0], left : left + image.shape[1]] = image
    provenance = Provenance(source_type=like.provenance.source_type)
    return Picture(pixels, profile=like.profile, provenance=provenance)
