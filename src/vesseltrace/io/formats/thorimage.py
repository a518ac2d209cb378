"""ThorImage experiments: one file for each plane, named ChanA_WELL_TILE_Z_TIME.tif, and Experiment.xml."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import parse

import tifffile

from ...image.stack import PartialSpacing, Stack
from ..lazy_arrays import build_stacks, get_image_stem
from ..units import to_micrometers
from . import ome_tiff
from .tiff_pages import open_plane_files

FILE_PATTERN = re.compile(r"Chan([A-D])_(\d{3,})_(\d{3,})_(\d{3,})_(\d{3,})(?:\.ome)?\.tiff?", re.IGNORECASE)
EXPERIMENT_FILENAME = "Experiment.xml"

PlaneIndex = tuple[int, int, int]  # time point, code point of the channel's letter, z


def is_thorimage(path: Path, tiff: Any) -> bool:
    """Return whether `path`, open as a `tifffile.TiffFile`, is one plane of a ThorImage experiment."""
    return bool(FILE_PATTERN.fullmatch(path.name)) and len(tiff.pages) == 1 and tiff.pages.first.ndim == 2


def read_thorimage(path: Path) -> list[Stack]:
    """Read a stack for each well and tile of the experiment in the directory of `path`."""
    fields: dict[tuple[int, int], dict[PlaneIndex, Path]] = {}
    for file in path.parent.iterdir():
        if match := FILE_PATTERN.fullmatch(file.name):
            well, tile, z, time = map(int, match.groups()[1:])
            fields.setdefault((well, tile), {})[time, ord(match[1].upper()), z] = file
    plane_files = [file for files in fields.values() for file in files.values()]
    source_files = frozenset([*plane_files, *path.parent.glob("Chan[A-D]_Preview.tif")])
    spacing = _read_spacing(min(plane_files))
    stacks = []
    for (well, tile), files in sorted(fields.items()):
        name = get_image_stem(path.parent)
        if len(fields) > 1:
            name += f" well {well} tile {tile}"
        stack = _read_field(path, files, spacing, source_files)
        stacks.append(replace(stack, name=name, source_files=source_files, has_acquisition_axes=True))
    return stacks


def _read_field(
    path: Path, files: dict[PlaneIndex, Path], spacing: PartialSpacing, source_files: frozenset[Path]
) -> Stack:
    pixels = open_plane_files(files, source_files)
    channel_names = [f"Chan{chr(code)}" for code in sorted({code for _, code, _ in files})]
    z_step = spacing[0] if pixels.shape[2] > 1 else None  # Experiment.xml keeps the step of a disabled z stage
    return build_stacks(path, pixels, "TCZYX", (z_step, *spacing[1:]), channel_names)[0]


def _read_spacing(first_file: Path) -> PartialSpacing:
    """Read the voxel size from Experiment.xml or, without that file, from the OME-XML of the first plane."""
    experiment_file = first_file.with_name(EXPERIMENT_FILENAME)
    if not experiment_file.is_file():
        with tifffile.TiffFile(first_file) as tiff:
            root = ome_tiff.parse_ome_xml(tiff)
        image = None if root is None else root.find("{*}Image")
        return (None, None, None) if image is None else ome_tiff.get_spacing(image)
    sections = {element.tag: element.attrib for element in parse(experiment_file).getroot()}
    # primaryDetectorType is 0 for a camera and 1 for a scanner; both sections are always written.
    is_camera = sections.get("Modality", {}).get("primaryDetectorType") == "0"
    detector = sections.get("Camera" if is_camera else "LSM", {})
    y, x = (
        to_micrometers(detector.get(key, detector.get("pixelSizeUM")), "um")
        for key in ("pixelHeightUM", "pixelWidthUM")
    )
    return to_micrometers(sections.get("ZStage", {}).get("stepSizeUM"), "um"), y, x
