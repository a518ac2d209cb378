"""The paths of a project's images, and signatures that indicate when their files may have changed."""

import hashlib
import math
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path, PureWindowsPath

from ...errors import InputError
from ...image.stack import Stack
from ...io.format_detection import is_image_directory
from ...io.lazy_arrays import get_image_stem
from ...io.tile_configuration import is_configuration
from ...settings import PROJECT_FILENAME
from ..storage.records import ImageSource
from .identity import DIGEST_LENGTH

OUTPUT_SUFFIXES = (".swc", ".graphml", ".csv", ".xlsx", ".html", ".sqlite", ".sqlite-journal")
INDEX_SUFFIXES = (".xlef", ".xlif", ".xlcf", ".xml")  # files that refer to images anywhere below their directory
# Files that contain all of their pixels, unless `Stack.source_files` names others.
SELF_CONTAINED_SUFFIXES = (".tif", ".tiff", ".lsm", ".png", ".nii", ".nii.gz", ".nrrd", ".mha", ".nd2", ".lif")
MAX_DIRECTORY_DEPTH = 10
RELEASE = version("vesseltrace")


class SourceNotFoundError(InputError):
    """A stack's images are not at their stored path. `Project.relocate` sets a new path."""


def get_scene_path(path: Path, scene: str) -> Path:
    """Return the address of a scene, which is the same whether `path` is its file or a directory that contains it."""
    if is_configuration(path):
        path = path.parent
    if is_image_directory(path) and scene != get_image_stem(path):
        return path / scene
    return path.parent / scene


def with_source_path(source: ImageSource, path: Path, project_directory: Path) -> ImageSource:
    """Return `source` with `path` stored both absolute and relative to `project_directory`."""
    path = path.resolve()
    relative_path = None
    with suppress(ValueError):  # there is no relative path between Windows drives
        relative_path = Path(os.path.relpath(path, project_directory.resolve())).as_posix()
    return source.with_fields(path=str(path), relative=relative_path)


def was_loaded_from(source: ImageSource, path: Path, project_directory: Path) -> bool:
    """Check whether the images were loaded from `path`, or from a file within it that no longer exists."""
    existing_paths = list_candidate_paths(source, project_directory)
    if existing_paths:
        return existing_paths[0] == path
    return Path(source.path or "").is_relative_to(path)


def list_candidate_paths(source: ImageSource, project_directory: Path) -> list[Path]:
    """Return the existing paths that may contain the images, in descending order of likelihood."""
    if not source.path:
        return []
    name = PureWindowsPath(source.path).name
    paths = (
        project_directory / (source.relative or name),
        Path(source.path),
        project_directory.parent / name,
        project_directory / name,
    )
    return list(dict.fromkeys(path.resolve() for path in paths if path.exists()))


def compute_file_signature(stack: Stack) -> str | None:
    """Digest the names, sizes and times of the files that may contain `stack`; None if it has no file.

    Equal signatures imply equal pixels. If the signatures differ, the pixels must be compared.
    """
    if stack.path is None:
        return None
    # Another release may read the same file differently.
    digest = hashlib.sha256(RELEASE.encode())
    for path in _list_stack_files(stack, stack.path):
        with suppress(OSError):  # a deleted file is skipped, which changes the signature
            status = Path(path).stat()
            digest.update(ascii((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()[:DIGEST_LENGTH]


def _list_stack_files(stack: Stack, path: Path) -> list[str]:
    """List the files that may contain the pixels of `stack`, which was opened from `path`."""
    if stack.source_files and len(stack.tiles) == 1:
        return sorted(map(str, stack.source_files | {path}))
    if not path.is_file():
        return _list_files(path, MAX_DIRECTORY_DEPTH)
    if path.suffix.lower() in INDEX_SUFFIXES:
        return _list_files(path.parent, MAX_DIRECTORY_DEPTH)
    if path.name.lower().endswith(SELF_CONTAINED_SUFFIXES):
        return sorted(map(str, stack.source_files | {path}))
    voxel_count = sum(math.prod(tile.shape) for tile in stack.tiles) * len(stack.channels) * stack.times
    if path.stat().st_size >= voxel_count * stack.dtype.itemsize:
        return [str(path)]
    # The file is compressed, or its pixels are in companion files: in `path.parent`, or in a subdirectory whose
    # name starts with `path.stem`.
    return [str(path), *_list_files(path.parent, MAX_DIRECTORY_DEPTH, directory_prefix=path.stem)]


def _list_files(directory: str | Path, max_depth: int, directory_prefix: str = "") -> list[str]:
    """List the files below `directory`, without projects, outputs and hidden files."""
    paths = []
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower().endswith(OUTPUT_SUFFIXES):
                continue
            if not entry.is_dir():
                paths.append(entry.path)
            elif max_depth and entry.name.startswith(directory_prefix) and not Path(entry, PROJECT_FILENAME).exists():
                paths += _list_files(entry.path, max_depth - 1)
    return sorted(paths)
