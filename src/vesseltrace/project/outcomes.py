"""The result lines and errors of a command that processes several inputs independently."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from ..errors import AmbiguousInputError, Cancelled, InputError

Outcome = str | InputError
T = TypeVar("T")


def run_isolated(input_name: str | Path, action: Callable[[], T]) -> T | InputError:
    """Return the result of `action`, or its exception as an `InputError` whose message includes `input_name`."""
    try:
        return action()
    except InputError as error:
        if not re.search(rf"(?<!\w){re.escape(Path(input_name).stem)}(?!\w)", str(error)):
            error.args = (f"{input_name}: {error}",)
        return error
    except Cancelled:
        raise
    except MemoryError:
        return InputError(f"{input_name} does not fit in memory. Check its voxel size and its tile positions.")
    except Exception as error:  # file format libraries raise different exception types
        return InputError(f"{input_name} failed with {error!r}.")


def format_error(error: InputError, parameters: Collection[str]) -> str:
    """Return the message of `error`, followed by the option that resolves it if that is among `parameters`."""
    if not isinstance(error, AmbiguousInputError) or error.parameter not in parameters:
        return str(error)
    flag = "--" + error.parameter.replace("_", "-")
    if flag in str(error):
        return str(error)
    if error.parameter == "spacing":  # three arguments
        return f"{error} Add {flag} {' or '.join(error.suggestions) or 'Z Y X'}, in µm."
    quoted_suggestions = [value if re.fullmatch(r"[\w.,+-]+", value) else f'"{value}"' for value in error.suggestions]
    options = [f"{flag} {value}" for value in quoted_suggestions] or [flag]
    return f"{error} Add {' or '.join(options)}."
