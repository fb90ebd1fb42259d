"""The `facesr` command."""

import gc
import sys
from collections.abc import Sequence

import typer

from facesr_jax.cli import (
    degrade,
    demo,
    enroll,
    evaluate,
    hallucinate,
    models,
    recognize,
    restore,
    training,
)
from facesr_jax.cli.cache import compilation_cache, is_cache_on, stored_program
from facesr_jax.cli.console import print_any_name, say, saying_the_librarys_remarks, with_flags
from facesr_jax.cli.stopping import stoppable
from facesr_jax.io.files import in_plain_words
from facesr_jax.io.images import quieten_decoders
from facesr_jax.jobs import FILE_ERRORS
from facesr_jax.kernels import keeping_programs

app = typer.Typer(
    help="Turn tiny faces into sharp ones, and recognise who they show.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    restore.restore,
    training.fit,
    hallucinate.hallucinate,
    recognize.recognize,
    evaluate.evaluate,
    degrade.degrade,
    training.tune,
    enroll.enroll,
    models.info,
    models.export,
):
    app.command()(command)


def run() -> None:
    """Run the command line in a process of its own."""
    # Tracing makes millions of objects, and few of them are garbage. At the end none matters.
    gc.freeze()
    gc.set_threshold(100_000)
    try:
        with keeping_programs(stored_program if is_cache_on() else None):
            main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends it with one line and no traceback."""
    quieten_decoders()
    print_any_name()
    try:
        with stoppable(), compilation_cache(), saying_the_librarys_remarks():
            app(arguments, prog_name="facesr")
    except FILE_ERRORS as error:
        say(f"Error: {with_flags(in_plain_words(error))}")
        sys.exit(1)
