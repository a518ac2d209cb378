"""Choose the directory of a new project, and save a draft there once it has user data."""

import hashlib
import math
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from ..errors import InputError
from ..io.tile_configuration import is_configuration
from ..utils.files import sanitize_filename
from .sources.identity import MAX_ARRAY_BYTES
from .sources.paths import with_source_path
from .specimen import Specimen
from .storage.database import LOCK_FILE, Database

PROJECT_SUFFIX = ".vesseltrace"
IMAGE_DIRECTORY_NAME = "images"
PATH_DIGEST_LENGTH = 8  # hexadecimal digits that distinguish images of the same name in the fallback directory


def get_fallback_directory() -> Path:
    """Return the parent directory of the projects that cannot be saved in their images' directory."""
    return Path.home() / "vesseltrace"


def list_project_directories(image_path: Path, is_beside_images: bool) -> list[Path]:
    """Return the candidate project directories for `image_path`, in order of preference."""
    if is_configuration(image_path):
        image_path = image_path.parent
    path_digest = hashlib.sha256(bytes(image_path)).hexdigest()[:PATH_DIGEST_LENGTH]
    directories = [get_fallback_directory() / f"{image_path.name} {path_digest}{PROJECT_SUFFIX}"]
    if is_beside_images:
        directories.insert(0, image_path.parent / f"{image_path.name}{PROJECT_SUFFIX}")
    return directories


def save_draft(database: Database, specimens: Sequence[Specimen], destinations: Sequence[Path]) -> None:
    """Copy a temporary project to the first writable of `destinations`, and reconnect `database` there.

    An existing destination gets a numeric suffix. Images that have no file are copied into the project.

    Raises
    ------
    InputError
        If no destination is writable.
    """
    embedded_paths = _write_embedded_images(specimens, database.directory)
    for destination in destinations:
        directory = _find_unused_directory(destination)
        with database.transaction():
            for specimen in specimens:
                source = specimen.record.source
                image_path = directory / embedded_paths[specimen] if specimen in embedded_paths else source.path
                if image_path:
                    specimen.store.update_record(source=with_source_path(source, Path(image_path), directory))
        if _copy_project(database.directory, directory):
            database.close()
            database.connect(directory)
            return
    raise InputError(f"Nothing was changed: can't save a project as {' or '.join(map(str, destinations))}.")


def _write_embedded_images(specimens: Sequence[Specimen], project_directory: Path) -> dict[Specimen, Path]:
    """Write each image that has no file, up to `MAX_ARRAY_BYTES`, and return their relative paths."""
    from ..io.formats.tiff import write_ome_tiff

    relative_paths = {}
    for specimen in specimens:
        if specimen.record.source.path is not None:
            continue
        stack = replace(specimen.stack, partial_spacing=specimen.spacing)
        if math.prod(stack.shape) * stack.dtype.itemsize <= MAX_ARRAY_BYTES:
            relative_paths[specimen] = Path(IMAGE_DIRECTORY_NAME, f"{sanitize_filename(specimen.name)}.ome.tif")
            write_ome_tiff(stack, project_directory / relative_paths[specimen])
    return relative_paths


def _find_unused_directory(destination: Path) -> Path:
    directory = destination
    copy_numbers = count(2)
    while directory.exists():
        directory = destination.with_stem(f"{destination.stem} ({next(copy_numbers)})")
    return directory


def _copy_project(source_directory: Path, target_directory: Path) -> bool:
    """Copy a project atomically, and return whether that succeeded."""
    # Unlike `atomic_write_directory`, this never replaces a project that another process has saved concurrently.
    partial_directory = target_directory.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        shutil.copytree(source_directory, partial_directory, ignore=shutil.ignore_patterns(LOCK_FILE, "*.partial"))
        partial_directory.chmod(partial_directory.parent.stat().st_mode)  # `mkdtemp` sets mode 0o700
        partial_directory.rename(target_directory)
    except OSError:
        shutil.rmtree(partial_directory, ignore_errors=True)
        return False
    return True
