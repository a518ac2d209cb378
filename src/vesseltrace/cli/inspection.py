"""The `view` and `info` commands."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

from ..errors import InputError
from ..project.outcomes import Outcome, run_isolated
from .options import AxesOption

DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def open_viewer(
    path: Annotated[
        Path | None, Argument(help="Images or a project. By default, the sample is opened and traced.")
    ] = None,
) -> None:
    """Open napari with the docks."""
    if path and not path.exists():
        raise InputError(f"There is no file or directory {path}.")
    has_display = sys.platform != "linux" or any(name in os.environ for name in DISPLAY_VARIABLES)
    if not has_display:
        raise InputError("napari needs a screen, and DISPLAY is not set. Instead, use: vesseltrace extract")
    from ..gui.window import run_application

    run_application(path)


def describe_paths(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, models or projects.")],
    axes: AxesOption = None,
) -> Iterator[Outcome]:
    """Describe images, a model, or the contents of a project."""
    from ..project.description import describe_path

    for path in paths:
        outcomes = run_isolated(path, partial(describe_path, path, axes))
        if isinstance(outcomes, InputError):
            yield outcomes
        else:
            yield from outcomes
