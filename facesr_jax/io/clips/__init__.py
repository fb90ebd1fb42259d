"""Read and write clips through PyAV, which is imported only when one is opened."""

from facesr_jax.io.clips.reading import Clip, Frame, is_animated
from facesr_jax.io.clips.writing import clip_writer
