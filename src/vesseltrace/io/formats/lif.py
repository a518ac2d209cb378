"""Leica files: LIF, and XLEF projects with their XLCF, XLIF and LOF files."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from liffile import LifFile

from ...errors import InputError
from ...image.grid import Region
from ...image.stack import Stack
from ...registration.tile_layout import group_by_stage_position
from ..lazy_arrays import PagedArray, build_stacks, get_image_stem, make_truncation_error
from ..units import to_micrometers

AXES_BY_DIMENSION_ID = {"1": "X", "2": "Y", "3": "Z"}
LUT_COLORS = {
    "red": "#ff0000",
    "green": "#00ff00",
    "blue": "#0000ff",
    "cyan": "#00ffff",
    "magenta": "#ff00ff",
    "yellow": "#ffff00",
    "gray": "#ffffff",
}

_read_lock = threading.Lock()  # a file handle has one position


def read_stacks(path: Path) -> list[Stack]:
    """Read all series except FLIM series."""
    file = LifFile(path)  # it stays open for the lifetime of its stacks
    return [stack for image in file.images if not image.is_flim for stack in _read_series(path, file, image)]


def list_members(path: Path) -> list[Path]:
    """List the files that an XLEF, XLCF or XLIF refers to, or a LIF's file of pyramids and histograms."""
    if path.suffix.lower() == ".lif":
        return [path.with_suffix(".lifext")]
    with LifFile(path) as file:
        return list(_iterate_references(file))


def _iterate_references(file: LifFile) -> Iterator[Path]:
    for block in file.memory_blocks.values():
        yield from _list_frame_paths(block)
    for child in file.children:
        yield Path(child.filepath)
        yield from _iterate_references(child)


def _list_frame_paths(block: Any) -> list[Path]:
    """List the files that store an XLIF's pixels. Its references come from Windows, which ignores letter case."""
    paths = [Path(block.parent.dirname, frame.file) for frame in block.frames]
    return [_match_case(path) for path in paths]


def _match_case(path: Path) -> Path:
    """Return the existing path that matches `path` case-insensitively, or `path` if there is none."""
    if path.exists():
        return path
    directory = _match_case(path.parent)
    if not directory.is_dir():
        return path
    matches = (entry for entry in directory.iterdir() if entry.name.casefold() == path.name.casefold())
    return next(matches, directory / path.name)


def _validate_storage(path: Path, image: Any) -> None:
    block = image.memory_block
    for frame_path in _list_frame_paths(block):
        if not frame_path.is_file():
            raise InputError(f"{path} needs its data file, {frame_path.resolve()}. Copy the project's whole directory.")
    is_truncated = not block.frames and block.offset + block.size > Path(image.parent.filepath).stat().st_size
    if is_truncated or block.size < image.nbytes:
        raise make_truncation_error(path)


def _read_series(path: Path, file: LifFile, image: Any) -> list[Stack]:
    _validate_storage(path, image)
    metadata = image.xml_element.find("Data/Image")

    def read_frame(index: tuple[int, ...], key: Region) -> np.ndarray:
        with _read_lock:
            return image.frame(**dict(zip(image.dims, index, strict=False)))[key]

    dimensions = {
        AXES_BY_DIMENSION_ID.get(element.get("DimID")): element
        for element in metadata.iterfind("ImageDescription/Dimensions/DimensionDescription")
    }
    spacing = [_get_voxel_size(dimensions.get(axis)) for axis in "ZYX"]
    channels = metadata.iterfind("ImageDescription/Channels/ChannelDescription")
    lut_names = [channel.get("LUTName", "") for channel in channels]
    dyes = [value.findtext("Value") or "" for value in metadata.iterfind(".//ChannelProperty[Key='DyeName']")]
    channel_names = [dye.rpartition("/")[2] for dye in dyes] if len(dyes) == len(lut_names) else lut_names
    colors = [LUT_COLORS.get(name.lower()) for name in lut_names]
    # Wavelength and other unrecognized dimensions are mapped to the channel axis.
    axes = "".join(name if name in "MTCSZYX" else "C" for name in image.dims)
    frame_ndim = 3 if "S" in image.dims else 2
    pixels = PagedArray(image.shape, image.dtype, len(image.dims) - frame_ndim, read_frame)
    stacks = build_stacks(path, pixels, axes, spacing, channel_names, colors)

    series_name = f"{get_image_stem(path)} {image.name}" if len(file.images) > 1 else get_image_stem(path)
    stack_names = (
        [f"{series_name} position {index}" for index in range(len(stacks))] if len(stacks) > 1 else [series_name]
    )
    stacks = [replace(stack, name=name) for stack, name in zip(stacks, stack_names, strict=True)]
    if image.tilescan is not None and len(image.tilescan.tiles) == len(stacks):
        positions = _get_stage_positions(image.tilescan, dimensions.get("Z"))
        stacks = [replace(stack, stage=tuple(stage)) for stack, stage in zip(stacks, positions, strict=True)]
    return group_by_stage_position(series_name, stacks)


def _get_voxel_size(dimension: Element | None) -> float | None:
    """Return the voxel size in µm along `dimension`. Its Length is measured between the outermost voxel centers."""
    if dimension is None:
        return None
    element_count = int(dimension.attrib["NumberOfElements"])
    if element_count < 2:
        return None
    return to_micrometers(float(dimension.get("Length") or 0) / (element_count - 1), dimension.get("Unit"))


def _get_stage_positions(scan: Any, z_dimension: Element | None) -> list[list[float]]:
    """Return the z, y, x of each tile's first plane in µm, with z increasing along the plane index."""
    z, y, x = (scan.tiles[f"pos_{axis}"] for axis in "zyx")
    if z_dimension is not None:
        start, length = (float(z_dimension.get(name) or 0) for name in ("Origin", "Length"))
        # The scan's range is either on the stage's own drive, or on a galvo that is mounted on it.
        is_stage_range = len(z) == 1 and start and abs(z[0] - start) <= abs(length)
        z = np.copysign(1, length) * (np.array([start]) if is_stage_range else z + start)
    y = -y if scan.flip_y else y
    x = -x if scan.flip_x else x
    positions_m = np.column_stack([z, x, y] if scan.swap_xy else [z, y, x])
    return (1e6 * positions_m).tolist()
