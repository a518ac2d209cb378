"""ImageJ's TIFF metadata. A plain TIFF is the case in which all of it is absent."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...image.grid import Volume
from ...image.stack import PartialSpacing, Stack
from ..lazy_arrays import build_stacks, format_color
from ..units import to_micrometers

MIN_PIXELS_PER_CM = 100  # a pixel of 100 µm; as pixels per µm, it would be one of 10 nm
OMITTED_Z_STEP = "it has no z step, and ImageJ omits a z step of 1, which is also the value when none was set"


def get_spacing(tiff: Any) -> PartialSpacing:
    """Return the (z, y, x) voxel size in µm that an open `tifffile.TiffFile` stores in ImageJ's metadata."""
    metadata = tiff.imagej_metadata or {}
    tags = tiff.pages.first.tags
    unit = metadata.get("unit")
    # Micro-Manager writes unit=um with a resolution in pixels per cm, and ImageJ uses that interpretation.
    # Scripts write the same two units with a resolution in pixels per µm.
    has_both_units = unit == "um" and tags.valueof("ResolutionUnit") == tifffile.RESUNIT.CENTIMETER

    def get_pixel_size(tag_name: str, axis_unit: str | None) -> float | None:
        pixel_count, length = tags.valueof(tag_name, (0, 1))
        is_per_cm = has_both_units and pixel_count >= MIN_PIXELS_PER_CM * length
        return to_micrometers(length / pixel_count, "cm" if is_per_cm else axis_unit) if pixel_count else None

    z = to_micrometers(metadata.get("spacing"), metadata.get("zunit", unit))
    y = get_pixel_size("YResolution", metadata.get("yunit", unit))
    x = get_pixel_size("XResolution", unit)
    return z, y, x


def build_imagej_stacks(path: Path, pixels: Volume, axes: str, tiff: Any) -> list[Stack]:
    """Return the stacks of `pixels`, with the ImageJ metadata of the open `tifffile.TiffFile`."""
    metadata = tiff.imagej_metadata or {}
    # Slice labels name the channels where they repeat from plane to plane.
    labels = metadata.get("Labels", [])
    channel_count = metadata.get("channels", 1)
    are_channel_names = isinstance(labels, list) and labels[channel_count:] == labels[:-channel_count]
    names = labels[:channel_count] if are_channel_names else []
    colors = [format_color(*table[:, -1]) for table in np.reshape(metadata.get("LUTs", []), (-1, 3, 256))]
    spacing = get_spacing(tiff)
    stacks = build_stacks(path, pixels, axes, spacing, names, colors)
    _, y, x = spacing
    default_z_step = to_micrometers(1, metadata.get("zunit", metadata.get("unit")))
    if "spacing" in metadata or not (default_z_step and y and x):
        return stacks
    suggestions = ((default_z_step, y, x),)
    return [replace(stack, spacing_ambiguity=OMITTED_Z_STEP, spacing_suggestions=suggestions) for stack in stacks]
