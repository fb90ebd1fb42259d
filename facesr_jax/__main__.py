"""`python -m facesr_jax` is the `facesr` command."""

from facesr_jax.cli import run

run()
