"""The printed output and the exit status of a command."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from ..errors import InputError
from ..project.outcomes import Outcome, format_error
from ..utils.progress import ProgressCallback

Command = Callable[..., Iterable[Outcome] | None]


def report_outcomes(command: Command) -> Callable[..., None]:
    """Wrap `command` so that its outcomes are printed, and any error among them makes the exit status 1.

    Parameters
    ----------
    command : callable
        Yields a result line or an `InputError` for each input. An `AmbiguousInputError` is printed with the
        option that resolves it if `command` has a parameter with the name in `error.parameter`.

    Returns
    -------
    callable
        A Typer callback with the signature and the docstring of `command`.
    """
    parameter_names = tuple(inspect.signature(command).parameters)

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        success_count = 0
        error_count = 0
        try:
            for outcome in command(**arguments) or ():
                if isinstance(outcome, InputError):
                    error_count += 1
                    print(f"Error: {format_error(outcome, parameter_names)}", file=sys.stderr)
                else:
                    success_count += 1
                    print(outcome)
        except InputError as error:
            sys.exit(f"Error: {format_error(error, parameter_names)}")
        except MemoryError:
            sys.exit("Error: The input does not fit in memory. Check its voxel size and its tile positions.")
        if error_count and success_count:
            print(f"{success_count} done; {error_count} failed.")
        raise typer.Exit(1 if error_count else 0)

    return run_command


@contextmanager
def show_progress_bar(title: str) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the completed fraction. The bar is drawn only if stdout is a terminal."""
    import rich.progress

    with rich.progress.Progress(transient=True, disable=not sys.stdout.isatty()) as progress_bar:
        task_id = progress_bar.add_task(title, total=1)
        yield lambda fraction: progress_bar.update(task_id, completed=fraction)
