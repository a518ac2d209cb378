"""Select the reader for a file.

A format's name is that of a module in `formats` with a function ``read_stacks(path)``. The names are never stored.
"""

import importlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from ..errors import InputError
from ..image.stack import Stack

DICOM_PREAMBLE_BYTES = 128
DICOM_SIGNATURE = b"DICM"
SIGNATURES = {
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "czi": (b"ZISRAWFILE",),
    "lif": (b"\x70\0\0\0",),
    "nd2": (b"\xda\xce\xbe\x0a", b"\0\0\0\x0cjP  "),
    "oir": (b"OLYMPUSRAWFORMAT",),
    "imaris": (b"\x89HDF",),
    "nrrd": (b"NRRD",),
    "metaimage": (b"ObjectType",),
}
SUFFIXES = {
    "tiff": (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".companion.ome"),
    "czi": (".czi",),
    "lif": (".lif", ".lof", ".xlef", ".xlcf", ".xlif"),
    "nd2": (".nd2",),
    "oif": (".oib", ".oif"),  # an OIB's signature is also that of Thumbs.db and of Office files
    "oir": (".oir",),
    "imaris": (".ims",),
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
    "nifti": (".nii", ".nii.gz"),
    "dicom": (".dcm", ".ima"),
    "png": (".png",),
}
# The files that may store part of their dataset in other files. Their readers have ``list_members(path)``.
CONTAINER_SUFFIXES = (".lif", ".xlef", ".xlcf", ".xlif", ".oif", ".oir", ".mhd", ".nhdr")
ZARR_FILENAMES = ("zarr.json", ".zgroup", ".zarray")
FORMAT_NAMES = "CZI, LSM, LIF, XLEF, LOF, ND2, OIB, OIF, OIR, IMS, TIFF, PNG, OME-Zarr, NIfTI, MHA, NRRD or DICOM"


def detect_format(path: Path) -> str | None:
    """Return the name of the module in `formats` that reads `path`, or None if there is none.

    The signature takes precedence, since a suffix can be wrong. The suffix is the fallback, so that a file with a
    corrupt signature is reported as corrupt.
    """
    if path.is_dir():
        is_zarr = any((path / name).exists() for name in ZARR_FILENAMES)
        return "ome_zarr" if is_zarr else None
    with path.open("rb") as file:
        leading_bytes = file.read(DICOM_PREAMBLE_BYTES + len(DICOM_SIGNATURE))
    if leading_bytes[DICOM_PREAMBLE_BYTES:] == DICOM_SIGNATURE:
        return "dicom"
    for format_name, signatures in SIGNATURES.items():
        if leading_bytes.startswith(signatures):
            return format_name
    return _detect_format_by_suffix(path)


def _detect_format_by_suffix(path: Path) -> str | None:
    filename = path.name.lower()
    return next((format_name for format_name, suffixes in SUFFIXES.items() if filename.endswith(suffixes)), None)


def _import_reader(format_name: str | None) -> ModuleType:
    """Import a format's module on first use, since each loads its own library."""
    return importlib.import_module(f".formats.{format_name}", __package__)


def is_image_directory(path: Path) -> bool:
    """Return whether `path` is a directory of images, as opposed to a file or a single OME-Zarr image."""
    return path.is_dir() and not detect_format(path)


def read_file(path: Path) -> list[Stack]:
    """Read the scenes of one file with its format's reader, without joining tiles or checking axes."""
    with translate_read_errors(path):
        if not path.stat().st_size and path.is_file():
            raise InputError(f"{path} is empty.")
        format_name = detect_format(path)
        if not format_name:
            raise InputError(f"{path} is not an image in a known format: {FORMAT_NAMES}.")
        stacks = _import_reader(format_name).read_stacks(path)
        if not stacks:
            raise InputError(f"{path} contains no images.")
        return [replace(stack, path=path) for stack in stacks]


def find_member_paths(paths: Iterable[Path]) -> set[Path]:
    """Find the files and directories that belong to the datasets at `paths`, and are not separate images.

    Returns
    -------
    set of Path
        Paths as from `get_absolute_path`. They may be in subdirectories, or not exist.
    """
    members: list[Path] = []
    for path in paths:
        if path.suffix.lower() in CONTAINER_SUFFIXES and path.is_file():
            with suppress(InputError), translate_read_errors(path):  # `read_file` reports a corrupt container
                members += _import_reader(_detect_format_by_suffix(path)).list_members(path)
    return {get_absolute_path(member) for member in members}


def get_absolute_path(path: Path) -> Path:
    """Make `path` absolute and normalize it, without resolving symbolic links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception that a library raises while reading `path` into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Can't open {error.filename}: {error.strerror}.") from error
        raise InputError(f"{path} is corrupt, truncated, or not in the format that its name says.") from error
