"""Imaris IMS files, at full resolution."""

import importlib
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ...image.grid import Region
from ...image.stack import Stack
from ..lazy_arrays import PagedArray, build_stacks, format_color
from ..units import convert_stage_position, to_micrometers

FULL_RESOLUTION_GROUP = "DataSet/ResolutionLevel 0"


def read_stacks(path: Path) -> list[Stack]:
    """Read the metadata. The file is reopened for each read of pixels."""
    with h5py.File(path, "r", locking=False) as file:
        if FULL_RESOLUTION_GROUP not in file:
            raise InputError(f"{path} is an HDF5 file, but not one from Imaris.")
        resolution_group = file[FULL_RESOLUTION_GROUP]
        first_channel = resolution_group["TimePoint 0/Channel 0"]
        image_attributes = _read_attributes(file.get("DataSetInfo/Image"))
        _load_filters(first_channel["Data"], path)
        # The stored array is padded to a multiple of the chunk shape.
        stated_sizes = _read_attributes(first_channel)
        sizes = [int(stated_sizes.get(f"ImageSize{axis}") or image_attributes[axis]) for axis in "ZYX"]
        time_count = len(resolution_group)
        channel_count = len(resolution_group["TimePoint 0"])
        channel_attributes = [
            _read_attributes(file.get(f"DataSetInfo/Channel {index}")) for index in range(channel_count)
        ]
        dtype = first_channel["Data"].dtype

    def read_volume(index: tuple[int, ...], key: Region) -> np.ndarray:
        time, channel = index
        with h5py.File(path, "r", locking=False) as file:
            return file[f"{FULL_RESOLUTION_GROUP}/TimePoint {time}/Channel {channel}/Data"][key]

    starts = [float(image_attributes.get(f"ExtMin{axis}", 0)) for axis in (2, 1, 0)]
    stops = [float(image_attributes.get(f"ExtMax{axis}", 0)) for axis in (2, 1, 0)]
    extents = [stop - start for start, stop in zip(starts, stops, strict=True)]
    is_calibrated = extents != sizes  # Imaris gives an uncalibrated image 1 µm per voxel
    unit = image_attributes.get("Unit", "um") if is_calibrated else None
    spacing = [to_micrometers(extent / size, unit) for extent, size in zip(extents, sizes, strict=True)]
    channel_names = [channel.get("Name", "").replace("(name not specified)", "") for channel in channel_attributes]
    colors = [_parse_color(channel.get("Color")) for channel in channel_attributes]
    pixels = PagedArray((time_count, channel_count, *sizes), dtype, 2, read_volume)
    (stack,) = build_stacks(path, pixels, "TCZYX", spacing, channel_names, colors)
    if not unit:
        return [stack]
    stage = tuple(
        math.copysign(1, extent) * (convert_stage_position(start, unit) or 0.0)
        for start, extent in zip(starts, extents, strict=True)
    )
    return [replace(stack, stage=stage)]


def _parse_color(text: str | None) -> str | None:
    """Convert three components from 0 to 1 to "#rrggbb"."""
    if not text:
        return None
    return format_color(*(255 * float(component) for component in text.split()))


def _read_attributes(group: Any) -> dict[str, str]:
    """Decode a group's attributes, each of which Imaris stores as an array of single bytes."""
    if group is None:
        return {}
    encoded_values = {key: np.asarray(value, "S").tobytes() for key, value in group.attrs.items()}
    return {key: value.decode(errors="replace").strip("\0 ") for key, value in encoded_values.items()}


def _load_filters(dataset: h5py.Dataset, path: Path) -> None:
    """Import hdf5plugin if `dataset` needs a compression filter that h5py lacks."""
    filters = dataset.id.get_create_plist()
    if not all(h5py.h5z.filter_avail(filters.get_filter(index)[0]) for index in range(filters.get_nfilters())):
        try:
            importlib.import_module("hdf5plugin")
        except ImportError as error:
            raise InputError(f"{path} is compressed with LZ4. To read it, run: pip install hdf5plugin") from error
