"""Passes over many files: streaming, resuming, safe outputs and several hosts."""

from facesr_jax.jobs.hosts import Hosts, joined
from facesr_jax.jobs.outputs import check_apart, plan_outputs, protect, sole_writer
from facesr_jax.jobs.resume import Journal, Resumption
from facesr_jax.jobs.stream import FILE_ERRORS, Job
