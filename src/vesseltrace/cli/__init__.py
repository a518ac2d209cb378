"""The command line. Each command imports its heavy dependencies when it runs, so that --help is fast.

A command's docstring is its help text, and its parameters are documented by their `help`.
"""

import atexit
import gc
import logging
import sys

import typer

from .evaluation import evaluate_pairs
from .extraction import extract_stacks
from .inspection import describe_paths, open_viewer
from .output import Command, report_outcomes
from .results import export_project, measure_project
from .training import synthesize_tumour, train_model

COMMANDS: dict[str, Command] = {
    "view": open_viewer,
    "info": describe_paths,
    "extract": extract_stacks,
    "export": export_project,
    "measure": measure_project,
    "train": train_model,
    "evaluate": evaluate_pairs,
    "synthesize": synthesize_tumour,
}
READER_LOGGER_NAMES = ("tifffile", "liffile", "nibabel.global")

app = typer.Typer(
    help="Trace 3D vessel networks.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command_name, command in COMMANDS.items():
    app.command(command_name)(report_outcomes(command))


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    for logger_name in READER_LOGGER_NAMES:  # a corrupt file is reported once, as an InputError
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # the final collection of torch's objects would take a second
    app()
