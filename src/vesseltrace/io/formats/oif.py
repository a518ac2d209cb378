"""Olympus FluoView OIB and OIF files: a settings file and a TIFF for each plane, in one file or a directory."""

import math
import re
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import tifffile
from oiffile import OibFileSystem, SettingsFile

from ...errors import InputError
from ...image.grid import Region
from ...image.stack import Stack
from ..lazy_arrays import PagedArray, build_stacks, make_truncation_error
from ..units import to_micrometers

PLANE_AXES = "TCLZ"  # L is the wavelength
# Reference images, such as s_C001-R001.tif, don't match.
PLANE_NAME = re.compile(rf"s_((?:[{PLANE_AXES}]\d+)+)\.tif", re.IGNORECASE)


def read_stacks(path: Path) -> list[Stack]:
    """Read the image of an OIB or OIF file."""
    has_directory = path.suffix.lower() == ".oif"
    settings, plane_names, read_tiff = _open_directory(path) if has_directory else _open_archive(path)
    axis_settings = {section["AxisCode"]: section for section in settings.values() if "AxisCode" in section}
    if "Y" not in settings["Axis Parameter Common"]["AxisOrder"]:
        raise InputError(f"{path} is a line or point scan, not an image with X and Y axes.")
    names_by_numbers = {numbers: name for name in plane_names if (numbers := _parse_plane_numbers(name))}
    if not names_by_numbers:
        raise make_truncation_error(path)
    axis_numbers = [sorted(set(numbers)) for numbers in zip(*names_by_numbers, strict=True)]
    axis_sizes = dict(zip(PLANE_AXES, map(len, axis_numbers), strict=True))
    has_fewer_than_planned = any(axis_sizes[axis] < int(axis_settings.get(axis, {}).get("MaxSize", 0)) for axis in "CZ")
    # An OIB is a single file, so fewer planes than planned indicate an aborted scan and not missing files.
    if (has_directory and has_fewer_than_planned) or len(names_by_numbers) < math.prod(axis_sizes.values()):
        raise make_truncation_error(path)

    def read_plane(index: tuple[int, ...], key: Region) -> np.ndarray:
        plane_numbers = tuple(numbers[axis_index] for numbers, axis_index in zip(axis_numbers, index, strict=True))
        return read_tiff(names_by_numbers[plane_numbers])[key]

    first_plane = read_tiff(names_by_numbers[min(names_by_numbers)])
    pixels = PagedArray((*axis_sizes.values(), *first_plane.shape), first_plane.dtype, len(PLANE_AXES), read_plane)
    reference = settings.get("Reference Image Parameter", {})
    y_step, x_step = (
        to_micrometers(reference.get(f"{side}ConvertValue"), reference.get(f"{side}Unit"))
        for side in ("Height", "Width")
    )
    z_step = _get_z_step(axis_settings["Z"], axis_sizes["Z"]) if axis_sizes["Z"] > 1 else None
    channel_names = [_get_channel_name(settings.get(f"Channel {number} Parameters", {})) for number in axis_numbers[1]]
    return build_stacks(path, pixels, "TCCZYX", (z_step, y_step, x_step), channel_names)


def list_members(path: Path) -> list[Path]:
    """List the directory in which an OIF file stores its planes."""
    return [path.with_name(f"{path.name}.files")]


def _open_directory(path: Path) -> tuple[SettingsFile, list[str], Callable[[str], np.ndarray]]:
    """Return an OIF's settings, the names of its files, and a function that decodes one."""
    settings = SettingsFile(path)
    (directory,) = list_members(path)
    if not directory.is_dir():
        raise InputError(f"{path} needs its directory of planes, {directory.name}, in the same parent directory.")
    return settings, [file.name for file in directory.iterdir()], lambda name: tifffile.imread(directory / name)


def _open_archive(path: Path) -> tuple[SettingsFile, list[str], Callable[[str], np.ndarray]]:
    """Return an OIB's settings, the names of its streams, and a function that decodes one."""
    archive = OibFileSystem(path)
    lock = threading.Lock()

    def read_tiff(name: str) -> np.ndarray:
        with lock:
            stream = archive.open_file(name)
        return tifffile.imread(stream)

    weakref.finalize(read_tiff, archive.close)
    return archive.settings, list(archive.files()), read_tiff


def _parse_plane_numbers(name: str) -> tuple[int, ...] | None:
    """Parse a name such as s_C002Z014.tif into a number for each of `PLANE_AXES`."""
    match = PLANE_NAME.fullmatch(PurePath(name).name)
    if not match:
        return None
    numbers = dict(re.findall(r"(\D)(\d+)", match[1].upper()))
    return tuple(int(numbers.get(axis, 1)) for axis in PLANE_AXES)


def _get_z_step(axis_settings: Mapping[str, Any], plane_count: int) -> float | None:
    extent = float(axis_settings.get("EndPosition", 0)) - float(axis_settings.get("StartPosition", 0))
    return to_micrometers(axis_settings.get("Interval") or extent / (plane_count - 1), axis_settings.get("PixUnit"))


def _get_channel_name(channel_settings: Mapping[str, Any]) -> str | None:
    dye_name = channel_settings.get("DyeName")
    return channel_settings.get("CH Name") if dye_name in (None, "", "None", "(null)") else dye_name
