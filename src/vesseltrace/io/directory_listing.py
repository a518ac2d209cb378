"""List the entries of an image directory in natural order."""

import re
from pathlib import Path

from ..errors import InputError
from ..settings import PROJECT_FILENAME

MAX_FILE_COUNT = 200_000
HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
SORT_KEY_DIGITS = 20


def make_natural_sort_key(name: str) -> list[str]:
    """Return a key that sorts tile2 before tile10."""
    return [part.zfill(SORT_KEY_DIGITS) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())]


def list_entries(directory: Path) -> list[Path]:
    """List the visible files and subdirectories, other than projects, in natural order."""
    paths = [path for path in directory.iterdir() if not path.name.startswith(HIDDEN_PREFIXES)]
    if len(paths) > MAX_FILE_COUNT:
        raise InputError(f"{directory} contains {len(paths):,} files; the maximum is {MAX_FILE_COUNT:,}.")
    paths = [path for path in paths if not (path / PROJECT_FILENAME).exists()]
    return sorted(paths, key=lambda path: make_natural_sort_key(path.name))
