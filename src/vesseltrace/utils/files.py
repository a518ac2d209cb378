"""Atomic writes and portable file names."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError

MAX_FILENAME_BYTES = 200  # reserves bytes for a suffix within the usual limit of 255
INVALID_FILENAME_PATTERN = re.compile(r'[\\/:*?"<>|\x00-\x1f]|^\.')


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary file path that replaces `path` when the block exits without an exception.

    Raises
    ------
    InputError
        Instead of any `OSError`, including one from the block.
    """
    path = Path(path)
    temporary_path = _make_hidden_sibling(path, "partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def atomic_write_directory(path: Path) -> Iterator[Path]:
    """Yield an empty temporary directory that replaces `path` when the block exits without an exception.

    An existing directory is deleted only after the new one is renamed to `path`, so `path` never has partial contents.

    Raises
    ------
    InputError
        If `path` is a file or a symbolic link, and instead of any `OSError`, including one from the block.
    """
    if path.is_file() or path.is_symlink():
        raise InputError(f"Can't write {path}: it is a file or a link, not a directory. Choose another name.")
    temporary_directory = _make_hidden_sibling(path, "partial")
    try:
        temporary_directory.mkdir(parents=True)
        yield temporary_directory
        _replace_directory(temporary_directory, path)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _replace_directory(source: Path, destination: Path) -> None:
    """Rename `source` to `destination`, and restore the previous `destination` if that fails."""
    if not destination.exists():
        source.rename(destination)
        return
    # No portable call renames a directory onto one that is not empty.
    backup_directory = _make_hidden_sibling(destination, "replaced")
    destination.rename(backup_directory)
    try:
        source.rename(destination)
    except BaseException:
        backup_directory.rename(destination)
        raise
    shutil.rmtree(backup_directory, ignore_errors=True)


def _make_hidden_sibling(path: Path, extension: str) -> Path:
    """Return a random hidden path in `path.parent`: a rename is atomic only within one file system."""
    return path.parent / f".{secrets.token_hex(6)}.{extension}"


def sanitize_filename(text: str) -> str:
    """Replace reserved characters and a leading dot in `text` by "_", and truncate it to `MAX_FILENAME_BYTES`."""
    encoded_name = INVALID_FILENAME_PATTERN.sub("_", text).encode(errors="replace")
    return encoded_name[:MAX_FILENAME_BYTES].decode(errors="ignore")


def check_writable(directory: Path) -> None:
    """Create `directory` and raise `InputError` if it is not writable, so that a long job fails at its start."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"Can't write to the directory {directory}: {error.strerror or error}.") from error
