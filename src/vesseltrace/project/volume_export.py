"""Export a region's image, mask, maps or voxel skeleton as a calibrated TIFF, or its maps as OME-Zarr."""

import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..errors import InputError
from ..image.grid import Grid, Region, Spacing, get_region_shape, intersect_regions, to_local_region
from ..utils.files import atomic_write, atomic_write_directory
from ..utils.progress import ProgressCallback
from .completeness import list_traced_channels
from .corrected_mask import build_corrected_mask, draw_centerlines, read_map
from .specimen import Specimen

MAP_COLORS = {"vessel": "0000FF", "centerline": "FFA500", "wall": "00FF00"}  # in channel order
MARKER_FILENAME = ".vesseltrace-maps"  # it identifies a directory that `write_maps` may replace
ZARR_CHUNK_SHAPE = (1, 16, 256, 256)
MAX_IMAGEJ_BYTES = 2**32 - 2**26
MAX_UINT8 = np.uint8(255)
DISK_SPACE_FACTOR = 1.01  # with the margin below, for the TIFF's headers
DISK_SPACE_MARGIN_BYTES = 2**20


def write_volume(
    specimen: Specimen,
    export_format: str,
    region: Region,
    path: str | Path,
    progress: ProgressCallback,
    metadata: Mapping[str, str],
) -> None:
    """Write a (Z, Y, X) TIFF of `region`, one tile at a time.

    Parameters
    ----------
    export_format : {"image", "mask", "skeleton", "vessel", "centerline", "wall"}
        "image" is the vessel channel. The others are uint8, from 0 to 255.
    metadata : mapping of str to str
        It is written to the file's description.
    """
    shape = get_region_shape(region)
    dtype = _select_dtype(specimen.stack.dtype, export_format)
    byte_count = math.prod(shape) * dtype.itemsize
    options = _make_tiff_options(specimen.spacing, byte_count, metadata)
    with atomic_write(path) as temporary_path:
        if shutil.disk_usage(temporary_path.parent).free < DISK_SPACE_FACTOR * byte_count + DISK_SPACE_MARGIN_BYTES:
            raise InputError(f"Can't write {path}: it needs {byte_count / 1e6:,.0f} MB, and the disk has less.")
        output: Any = tifffile.memmap(temporary_path, shape=shape, dtype=dtype, photometric="minisblack", **options)
        output = output.reshape(shape)
        for tile_index in specimen.tiles:
            progress(tile_index / len(specimen.tiles))
            overlap = intersect_regions(specimen.get_tile_core(tile_index), region)
            if overlap and _is_tile_exported(specimen, tile_index, export_format):
                output[to_local_region(overlap, region)] = _read_export_voxels(
                    specimen, tile_index, export_format, overlap
                )
        output.flush()
        del output  # Windows can't rename a mapped file


def write_maps(
    specimen: Specimen, region: Region, path: Path, progress: ProgressCallback, metadata: Mapping[str, str]
) -> None:
    """Write the three probability maps of `region` as the channels of an 8-bit OME-Zarr.

    Raises
    ------
    InputError
        If `path` exists and was not written by this function.
    """
    import zarr

    if path.exists() and not (path / MARKER_FILENAME).exists():
        raise InputError(f"{path} already exists, and contains no maps from vesseltrace. Choose another name.")
    tile_indices = [index for index in specimen.tiles if _is_tile_exported(specimen, index, "maps")]
    attributes: dict[str, Any] = {
        "ome": _make_ome_attributes(specimen.grid.crop(region)),
        "vesseltrace": dict(metadata),
    }
    with atomic_write_directory(path) as temporary_path:
        output: Any = zarr.create_group(temporary_path, attributes=attributes).create_array(
            "0",
            shape=(len(MAP_COLORS), *get_region_shape(region)),
            chunks=ZARR_CHUNK_SHAPE,
            dtype=np.uint8,
            dimension_names=tuple("czyx"),
        )
        (temporary_path / MARKER_FILENAME).touch()
        for completed_count, tile_index in enumerate(tile_indices):
            progress(completed_count / len(tile_indices))
            overlap = intersect_regions(specimen.get_tile_core(tile_index), region)
            if not overlap:
                continue
            for channel, map_name in enumerate(MAP_COLORS):
                map_values = _read_export_voxels(specimen, tile_index, map_name, overlap)
                output[channel, *to_local_region(overlap, region)] = map_values.astype(np.uint8)


def get_vessel_channel(specimen: Specimen) -> int:
    """Return the index of the traced channel if it is unique, or else of the channel with the role "vessels"."""
    traced_channels = list_traced_channels(specimen)
    if len(traced_channels) == 1:
        return traced_channels[0]
    return specimen.stack.find_channel_index(specimen.get_roles().get("vessels"))


def _select_dtype(image_dtype: np.dtype, export_format: str) -> np.dtype:
    """Select the output dtype among those that ImageJ supports: uint8, uint16 and float32."""
    if export_format != "image":
        return np.dtype(np.uint8)
    if image_dtype in (np.uint8, np.uint16):
        return image_dtype
    return np.dtype(np.float32)


def _make_tiff_options(spacing: Spacing, byte_count: int, metadata: Mapping[str, str]) -> dict[str, Any]:
    """Return the `tifffile` options for an ImageJ TIFF, or an OME-TIFF if `byte_count` exceeds `MAX_IMAGEJ_BYTES`."""
    z, y, x = spacing
    description = "\n".join(f"{key} = {value}" for key, value in metadata.items())
    if byte_count > MAX_IMAGEJ_BYTES:
        sizes = {"PhysicalSizeZ": z, "PhysicalSizeY": y, "PhysicalSizeX": x}
        return {"ome": True, "bigtiff": True, "metadata": {**sizes, "Description": description, "axes": "ZYX"}}
    return {
        "imagej": True,
        "resolution": (1 / x, 1 / y),
        "metadata": {"spacing": z, "unit": "um", "Info": description, "axes": "ZYX"},
    }


def _make_ome_attributes(grid: Grid) -> dict[str, Any]:
    """Return the OME-Zarr 0.5 metadata of the maps on `grid`."""
    spatial_axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    axes = [{"name": "c", "type": "channel"}, *spatial_axes]
    transformations = [
        {"type": "scale", "scale": [1.0, *grid.spacing]},
        {"type": "translation", "translation": [0.0, *grid.origin]},
    ]
    window = {"min": 0, "max": 255, "start": 0, "end": 255}
    channels = [{"label": name, "color": color, "window": window} for name, color in MAP_COLORS.items()]
    return {
        "version": "0.5",
        "multiscales": [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": transformations}]}],
        "omero": {"channels": channels},
    }


def _is_tile_exported(specimen: Specimen, tile_index: int, export_format: str) -> bool:
    """Check whether a tile is included in `export_format`. A tile that is not extracted has no maps."""
    if export_format == "image":
        return True
    record = specimen.get_tile_record(tile_index)
    if record.verdict == "excluded":
        return False
    if export_format in ("mask", "skeleton") or record.origin:
        return True
    # In a stack that was traced only manually, reading then raises an error that explains the lack of maps.
    return record.corrected and not list_traced_channels(specimen)


def _read_export_voxels(specimen: Specimen, tile_index: int, export_format: str, region: Region) -> np.ndarray:
    """Return the (Z, Y, X) values of `region`, which is within the tile."""
    if export_format == "image":
        return specimen.stack.read(get_vessel_channel(specimen), region)
    if export_format == "skeleton":
        grid = specimen.grid.crop(region)
        return draw_centerlines(specimen.read_graph(grid.bounds), grid) * MAX_UINT8
    if export_format == "mask":
        return build_corrected_mask(specimen, tile_index, region) * MAX_UINT8
    return (MAX_UINT8 * read_map(specimen, tile_index, export_format, region)).round()
