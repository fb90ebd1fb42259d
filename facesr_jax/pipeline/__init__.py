"""Run an operator's fitted stages: on a batch, on tiles, on crops of any size and on frames."""

from facesr_jax.pipeline.calls import explain, export, hallucinate, hallucinate_colour, prepare
from facesr_jax.pipeline.core import Explanation, Pipeline, check_memory
from facesr_jax.pipeline.crops import hallucinate_crops, run_crops
from facesr_jax.pipeline.frames import hallucinate_frames
from facesr_jax.pipeline.sampling import Draws, sample
