"""Select the reader for a TIFF file's dialect, and write OME-TIFF."""

import logging
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...image.grid import make_full_region
from ...image.stack import Stack
from ...utils.files import atomic_write
from ..lazy_arrays import make_truncation_error
from . import imagej, lsm, micro_manager, ome_tiff, scanimage, thorimage
from .tiff_pages import open_series

MAX_CLASSIC_TIFF_BYTES = 2**31

# Prairie View writes MetaMorph tags with empty dates, and tifffile logs two warnings for each file.
logging.getLogger("tifffile").addFilter(lambda record: "read_uic_tag" not in record.getMessage())


def read_stacks(path: Path) -> list[Stack]:
    """Read every scene of the image that `path`, a TIFF or an OME companion file, belongs to."""
    if ome_tiff.is_companion(path):
        return ome_tiff.read_companion(path)
    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise make_truncation_error(path)
        if thorimage.is_thorimage(path, tiff):
            return thorimage.read_thorimage(path)
        if scanimage.is_scanimage(tiff):
            return scanimage.read_scanimage(path, tiff)
        if micro_manager.is_image_stack_file(tiff):
            return micro_manager.read_image_stack_files(path, tiff)
        if micro_manager.is_plane_file(path, tiff):
            return micro_manager.read_plane_files(path)
        root = ome_tiff.parse_ome_xml(tiff)
        if root is not None and (stacks := ome_tiff.read_ome_tiff(path, root)):
            return stacks
        if not _is_saved_plane_by_plane(tiff):
            return _read_series(path, tiff)
    with tifffile.TiffFile(path, is_shaped=False) as tiff:
        return _read_series(path, tiff)


def write_ome_tiff(stack: Stack, path: str | Path, description: str = "") -> None:
    """Write the current time point of `stack` as a compressed (C, Z, Y, X) OME-TIFF, one plane at a time."""
    metadata: dict[str, Any] = {"axes": "CZYX", "Channel": {"Name": list(stack.channels)}, "Description": description}
    metadata |= {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", stack.partial_spacing, strict=True) if size}
    shape = (len(stack.channels), *stack.shape)
    dtype = np.dtype(np.uint8) if stack.dtype == bool else stack.dtype
    plane_region = make_full_region(shape[2:])
    planes = (
        stack.read(channel, (slice(z, z + 1), *plane_region))[0].astype(dtype) for channel, z in np.ndindex(shape[:2])
    )
    needs_bigtiff = math.prod(shape) * dtype.itemsize > MAX_CLASSIC_TIFF_BYTES
    with (
        atomic_write(path) as temporary_path,
        tifffile.TiffWriter(temporary_path, bigtiff=needs_bigtiff, ome=True) as writer,
    ):
        writer.write(planes, shape=shape, dtype=dtype, photometric="minisblack", compression="zlib", metadata=metadata)


def _is_saved_plane_by_plane(tiff: Any) -> bool:
    if not tiff.is_shaped or len(tiff.series) < 2:
        return False
    page_shape = tiff.pages.first.shape
    return all(series.keyframe.shape == page_shape and series.size == math.prod(page_shape) for series in tiff.series)


def _read_series(path: Path, tiff: Any) -> list[Stack]:
    if not tiff.series:
        raise make_truncation_error(path)
    stacks = []
    for index, series in enumerate(tiff.series[:1] if tiff.is_lsm else tiff.series):
        if index and series.keyframe.is_reduced:  # a thumbnail
            continue
        pixels = open_series(path, tiff, series)
        axes = re.sub("[PR]", "M", series.axes)
        if tiff.is_lsm:
            stacks += lsm.build_lsm_stacks(path, pixels, axes, tiff.lsm_metadata)
        else:
            stacks += imagej.build_imagej_stacks(path, pixels, axes, tiff)
    return stacks
