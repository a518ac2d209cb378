"""Micro-Manager's image stack files (MMStack) and its separate image files."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...image.stack import PartialSpacing, Stack
from ..lazy_arrays import build_stacks, format_color, get_image_stem
from ..units import convert_stage_position, to_micrometers
from . import imagej, ome_tiff
from .tiff_pages import open_plane_files, open_series

PLANE_METADATA_TAG = 51123
METADATA_FILENAME = "metadata.txt"
PLANE_FILE_PATTERNS = (  # versions 2 and 1.4
    re.compile(r"img_channel(?P<channel>\d+)_position(?P<position>\d+)_time(?P<time>\d{9})_z(?P<z>\d+)\.tif"),
    re.compile(r"img_(?P<time>\d{9})_(?P<channel>.*)_(?P<z>\d{3,})\.tif"),
)

Json = dict[str, Any]


def is_image_stack_file(tiff: Any) -> bool:
    """Return whether an open `tifffile.TiffFile` is an image stack file with an index map."""
    return bool(tiff.is_mmstack and tiff.series[0].kind == "mmstack")


def is_plane_file(path: Path, tiff: Any) -> bool:
    """Return whether `path`, open as a `tifffile.TiffFile`, is one of an acquisition's separate image files."""
    return bool(_parse_plane_name(path.name)) and len(tiff.pages) == 1


def read_image_stack_files(path: Path, tiff: Any) -> list[Stack]:
    """Read a stack for each stage position of the acquisition that the open `tifffile.TiffFile` belongs to.

    Each value comes from the JSON metadata of the planes or, where that lacks it, from the OME-XML or ImageJ metadata.
    """
    series = tiff.series[0]
    summary = tiff.micromanager_metadata["Summary"]
    pixels = open_series(path, tiff, series)
    axes = series.axes.replace("R", "M")
    position_pages = _group_pages_by_position(series)
    first_planes = [_read_page_metadata(pages[0]) for pages in position_pages]
    root = ome_tiff.parse_ome_xml(tiff)
    images = [] if root is None else root.findall("{*}Image")
    fallback_spacing = ome_tiff.get_spacing(images[0]) if images else imagej.get_spacing(tiff)
    spacing = _get_spacing(summary, first_planes[0], fallback_spacing)
    colors = [format_color(*(int(argb) % 2**32).to_bytes(4)[1:]) for argb in summary.get("ChColors") or []]
    stacks = build_stacks(path, pixels, axes, spacing, summary.get("ChNames", []), colors)

    stages = [_get_stage_position(summary, plane) for plane in first_planes]
    if len(images) == len(stages):
        stages = [stage or ome_tiff.get_stage_position(image) for stage, image in zip(stages, images, strict=True)]
    file_names = {page.parent.filehandle.name for pages in position_pages for page in pages}
    source_files = frozenset(path.with_name(name) for name in file_names if len(file_names) > 1)
    return [
        replace(stack, stage=stage, source_files=source_files, has_acquisition_axes=True)
        for stack, stage in zip(stacks, stages, strict=True)
    ]


def read_plane_files(path: Path) -> list[Stack]:
    """Read a stack for each stage position of the separate image files in the directory of `path`."""
    summary = _read_summary(path.with_name(METADATA_FILENAME))
    parsed_names = {file: fields for file in path.parent.iterdir() if (fields := _parse_plane_name(file.name))}
    source_files = frozenset(parsed_names)
    stated_names = summary.get("ChNames", [])
    labels = sorted({fields["channel"] for fields in parsed_names.values()})
    if set(labels) <= set(stated_names):
        labels.sort(key=stated_names.index)
    if "position" in parsed_names[path]:  # version 2 has the channel's index in place of its name
        channel_names = [dict(enumerate(stated_names)).get(int(label)) for label in labels]
    else:
        channel_names = list(labels)
    files_by_position: dict[int, dict[tuple[int, int, int], Path]] = {}
    for file, fields in parsed_names.items():
        plane_index = int(fields["time"]), labels.index(fields["channel"]), int(fields["z"])
        files_by_position.setdefault(int(fields.get("position", 0)), {})[plane_index] = file
    stacks = []
    for _, files in sorted(files_by_position.items()):
        pixels = open_plane_files(files, source_files)
        with tifffile.TiffFile(files[min(files)]) as tiff:
            plane = _get_file_metadata(tiff)
            spacing = _get_spacing(summary, plane, imagej.get_spacing(tiff))
        (stack,) = build_stacks(path, pixels, "TCZYXS"[: len(pixels.shape)], spacing, channel_names)
        stack = replace(stack, name=get_image_stem(path.parent), stage=_get_stage_position(summary, plane))
        stacks.append(replace(stack, source_files=source_files, has_acquisition_axes=True))
    return stacks


def _parse_plane_name(name: str) -> dict[str, str]:
    return next((match.groupdict() for pattern in PLANE_FILE_PATTERNS if (match := pattern.fullmatch(name))), {})


def _read_summary(metadata_file: Path) -> Json:
    """Decode the first entry only, since an aborted acquisition leaves the file's outer object unclosed."""
    text = metadata_file.read_text("utf-8", errors="replace") if metadata_file.is_file() else ""
    match = re.search(r'"Summary"\s*:\s*', text)
    return json.JSONDecoder().raw_decode(text, match.end())[0] if match else {}


def _get_file_metadata(tiff: Any) -> Json:
    """Return the JSON metadata of a separate image file, which most versions store in ImageJ's Info property."""
    with suppress(ValueError):
        return dict(json.loads((tiff.imagej_metadata or {}).get("Info", "")))
    return dict(tiff.pages.first.tags.valueof(PLANE_METADATA_TAG) or {})


def _group_pages_by_position(series: Any) -> list[list[Any]]:
    pages = list(series)
    if "R" not in series.axes:
        return [pages]
    axis = series.axes.index("R")
    page_indices = np.arange(len(pages)).reshape(*series.shape[: axis + 1], -1)
    return [[pages[page_index] for page_index in indices.flat] for indices in np.moveaxis(page_indices, axis, 0)]


def _read_page_metadata(page: Any) -> Json:
    """Read the JSON metadata of `page`, which may be a frame, without tags, of a closed file."""
    with tifffile.TiffFile(page.parent.filehandle.path) as tiff:
        tiff.filehandle.seek(page.offset)
        return dict(tifffile.TiffPage(tiff, index=0).tags.valueof(PLANE_METADATA_TAG) or {})


def _get_spacing(summary: Json, plane_metadata: Json, fallback_spacing: PartialSpacing) -> list[float | None]:
    # 0 means that the pixel size was not calibrated.
    stated_sizes = (source.get(key) for source in (plane_metadata, summary) for key in ("PixelSizeUm", "PixelSize_um"))
    pixel_size = to_micrometers(next((size for size in stated_sizes if size), None), "um")
    stated_spacing = to_micrometers(summary.get("z-step_um"), "um"), pixel_size, pixel_size
    return [stated or fallback for stated, fallback in zip(stated_spacing, fallback_spacing, strict=True)]


def _get_stage_position(summary: Json, plane_metadata: Json) -> tuple[float, float, float] | None:
    z, y, x = (convert_stage_position(plane_metadata.get(f"{axis}PositionUm"), "um") for axis in "ZYX")
    if y is None or x is None:
        return None
    is_descending = float(summary.get("z-step_um") or 0) < 0
    return (z or 0.0) * (-1 if is_descending else 1), y, x
