"""Read and write clips through PyAV, which is imported only when one is opened."""

from facesr_jax.io.clips.animations import is_animated, open_clip
from facesr_jax.io.clips.reading import Clip, Frame
from facesr_jax.io.clips.writing import clip_writer
