"""Olympus and Evident FluoView OIR files."""

import glob
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

import numpy as np

from ...errors import InputError
from ...image.grid import Region
from ...image.stack import Stack
from ..lazy_arrays import PagedArray, build_stacks
from ..units import to_micrometers

MAX_IN_MEMORY_BYTES = 2**29  # larger images are decoded to a temporary file
MIN_CONTINUED_FILE_BYTES = 10**9  # FluoView starts a new file at about 1 GiB
SCAN_AXES = {"ZSTACK": "Z", "TIMELAPSE": "T"}
CACHED_FILE_COUNT = 4  # the tiles that meet at a corner


def read_stacks(path: Path) -> list[Stack]:
    """Read the image of an OIR file and its continuation files."""
    with _open_file(path) as file:
        if not file.sizes:
            return []
        if file.is_linescan:
            raise InputError(f"{path} is a line scan, not an image with X and Y axes.")
        _validate_continuation(path, file)
        axes = "".join(file.dims).replace("L", "C")  # wavelengths are mapped to the channel axis
        spacing = [to_micrometers(file.coord_scales.get(axis), file.coord_units.get(axis)) for axis in "ZYX"]
        channel_names = list(file.coords.get("C", ()))
        shape = file.shape
        dtype = file.dtype

    def read_region(_: tuple[int, ...], key: Region) -> np.ndarray:
        return _decode_pixels(path.absolute(), path.stat().st_mtime_ns)[key]

    return build_stacks(path, PagedArray(shape, dtype, 0, read_region), axes, spacing, channel_names)


def list_members(path: Path) -> list[Path]:
    """List the continuation files of a large acquisition: NAME_00001, NAME_00002 and so on."""
    return list(path.parent.glob(f"{glob.escape(path.stem)}_{'[0-9]' * 5}"))


def _validate_continuation(path: Path, file: Any) -> None:
    """Raise InputError if planes are missing and the last file has at least `MIN_CONTINUED_FILE_BYTES`.

    A smaller last file indicates an aborted scan and not a missing continuation file.
    """
    part_paths = [path, *map(Path, file.companion_files)]
    if part_paths[-1].stat().st_size < MIN_CONTINUED_FILE_BYTES:
        return
    for document in (text for texts in file.xml_metadata.values() for text in texts if "maxSize" in text):
        for axis in fromstring(document).iterfind(".//{*}axis[@enable='true']"):
            axis_name = SCAN_AXES.get(axis.findtext("{*}axis") or "")
            planned_count = int(axis.findtext("{*}maxSize") or 0)
            if axis_name and axis.get("paramEnable") != "false" and file.sizes.get(axis_name, 1) < planned_count:
                raise InputError(
                    f"{path} needs its continuation file, {path.stem}_{len(part_paths):05}, in its directory."
                )


def _open_file(path: Path) -> Any:
    try:
        from oirfile import OirFile
    except ImportError as error:
        raise InputError(
            f"{path} is an Olympus OIR file, which needs the oirfile package and Python 3.12 or later."
            " Install vesseltrace in Python 3.12, or save the image from Fiji as OME-TIFF."
        ) from error
    return OirFile(path, squeeze=False)


@lru_cache(CACHED_FILE_COUNT)
def _decode_pixels(path: Path, modified_ns: int) -> np.ndarray:
    """Decode the entire image, since oirfile can't read a part. `modified_ns` invalidates the cache."""
    with _open_file(path) as file:
        return file.asarray(out="memmap" if file.nbytes > MAX_IN_MEMORY_BYTES else None)
