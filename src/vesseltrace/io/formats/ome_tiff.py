"""OME-TIFF: single files, multi-file sets, and sets whose OME-XML is in a master or companion file."""

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring, parse, tostring

import tifffile

from ...errors import InputError
from ...image.grid import Volume
from ...image.stack import PartialSpacing, Stack
from ..lazy_arrays import build_stacks, format_color, get_image_stem, make_truncation_error
from ..units import compute_z_step, convert_stage_position, to_micrometers
from . import prairie
from .tiff_pages import FileSetError, open_series

COMPANION_SUFFIX = ".companion.ome"
MEMBER_PATH = "{*}Image/{*}Pixels/{*}TiffData/{*}UUID[@FileName]"


def parse_ome_xml(tiff: Any) -> Element | None:
    """Return the root of the OME-XML in an open `tifffile.TiffFile`, or None if it has none that is well-formed."""
    try:
        return fromstring(tiff.ome_metadata or "")
    except ParseError:
        return None


def is_companion(path: Path) -> bool:
    """Return whether `path` is named as a file that contains only the OME-XML of a set."""
    return path.name.lower().endswith(COMPANION_SUFFIX)


def read_companion(path: Path) -> list[Stack]:
    """Read the set that a .companion.ome file describes."""
    return read_ome_tiff(path, parse(path).getroot())


def read_ome_tiff(path: Path, root: Element) -> list[Stack]:
    """Read every image of the set that `path` belongs to. `root` is the OME-XML of `path`.

    Returns an empty list if the OME-XML does not describe the pages, as after cropping in ImageJ.
    """
    reference = root.find("{*}BinaryOnly")
    if reference is not None:
        return _read_referenced_set(path, root.get("UUID"), reference.get("MetadataFile", ""))
    _repair_uuids(path, root)
    # A renamed file is still identified by its UUID.
    members = [uuid for uuid in root.iterfind(MEMBER_PATH) if uuid.text != root.get("UUID")]
    member_files = list(dict.fromkeys(path.parent / uuid.attrib["FileName"] for uuid in members))
    source_files = frozenset([path, *member_files])
    missing_files = [file.name for file in member_files if not file.exists()]
    if missing_files:
        raise FileSetError(
            f"{path} is truncated: {len(missing_files)} of the files that its OME-XML lists are missing,"
            f" such as {missing_files[0]}. Restore them under their original names.",
            source_files,
        )
    _split_cycles(root)
    try:
        stacks = _read_images(path, member_files[0] if is_companion(path) else path, root)
    except InputError as error:
        if type(error) is InputError and len(source_files) > 1:
            raise FileSetError(str(error), source_files) from error
        raise
    stacks = prairie.apply_scan_settings(path, stacks)
    if len(source_files) == 1:
        return stacks
    name = path.name[: -len(COMPANION_SUFFIX)] if is_companion(path) else get_image_stem(path)
    return [replace(stack, name=name, source_files=source_files) for stack in stacks]


def get_spacing(image: Element) -> PartialSpacing:
    """Return the (z, y, x) voxel size of an OME `Image` element in µm."""
    (pixels,) = image.findall("{*}Pixels")
    z, y, x = (
        to_micrometers(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "ZYX"
    )
    return z, y, x


def get_stage_position(image: Element) -> tuple[float, float, float] | None:
    """Return the (z, y, x) position of the first plane of an OME `Image` in µm, with z increasing plane by plane."""
    planes = _get_depth_sorted_planes(image)
    positions = [_get_position(plane, "Position") for plane in planes[:1] + planes[-1:]]
    positions += [_get_position(label, "") for label in image.findall("{*}StageLabel")]
    positions = [candidate for candidate in positions if None not in candidate[1:]]
    if not positions:
        return None
    z, y, x = (value or 0.0 for value in positions[0])
    last_z = positions[min(1, len(positions) - 1)][0]
    is_descending = last_z is not None and last_z < z
    return (-z if is_descending else z), y, x


def _read_referenced_set(path: Path, uuid: str | None, metadata_name: str) -> list[Stack]:
    metadata_file = path.with_name(PureWindowsPath(metadata_name).name or path.name)
    if not metadata_file.is_file():
        raise InputError(
            f"The axes and voxel size of {path} are stored in {metadata_name}, which is missing."
            " Put that file in the same directory."
        )
    if is_companion(metadata_file):
        root = parse(metadata_file).getroot()
    else:
        with tifffile.TiffFile(metadata_file) as tiff:
            root = fromstring(tiff.ome_metadata or "<OME/>")
    members = root.findall(MEMBER_PATH)
    for member in members:
        if uuid and member.text == uuid and not (path.parent / member.attrib["FileName"]).exists():
            member.set("FileName", path.name)  # renamed
    if root.find("{*}BinaryOnly") is not None or all(member.get("FileName") != path.name for member in members):
        raise InputError(
            f"{path} refers to {metadata_name} for its axes and voxel size, but that file doesn't list it."
        )
    return read_ome_tiff(metadata_file, root)


def _repair_uuids(path: Path, root: Element) -> None:
    """Replace missing or duplicate member UUIDs in `root` by file names."""
    members = root.findall(MEMBER_PATH)
    file_names = {member.get("FileName") for member in members}
    if len(file_names) == 1 and not root.get("UUID") and not is_companion(path):
        root.set("UUID", path.name)  # the only member is this file, which may have been renamed
        for member in members:
            member.set("FileName", path.name)
            member.text = path.name
    elif len({member.text for member in members}) < len(file_names):  # tifffile would read one file for all members
        root.set("UUID", path.name)
        for member in members:
            member.text = member.get("FileName")


def _split_cycles(root: Element) -> None:
    """Replace each `Image` that assigns several pages to one plane index by one `Image` for each repetition.

    Prairie View can list all cycles in one `Image`, and tifffile would keep only the last.
    """
    for image in root.findall("{*}Image"):
        (pixels,) = image.findall("{*}Pixels")
        entries = [entry for entry in pixels.findall("{*}TiffData") if entry.find("{*}UUID") is not None]
        distinct_entries = (
            {tostring(entry).strip(): entry for entry in entries} if _has_duplicate_plane_indices(entries) else {}
        )
        cycles = _group_repetitions(sorted(distinct_entries.values(), key=_get_cycle_number), "First")
        if len(cycles) < 2:
            continue
        planes = _group_repetitions(pixels.findall("{*}Plane"), "The")
        pixels[:] = [child for child in pixels if not child.tag.endswith(("TiffData", "Plane"))]
        cycle_images = [copy.deepcopy(image) for _ in cycles]
        for index, cycle_image in enumerate(cycle_images):
            cycle_image.findall("{*}Pixels")[0].extend(cycles[index] + planes[index])
        image_index = list(root).index(image)
        root[image_index : image_index + 1] = cycle_images


def _get_plane_index(element: Element, prefix: str) -> tuple[int, ...]:
    return tuple(int(element.get(prefix + axis, 0)) for axis in "TCZ")


def _has_duplicate_plane_indices(entries: list[Element]) -> bool:
    return len({_get_plane_index(entry, "First") for entry in entries}) < len(entries)


def _get_cycle_number(entry: Element) -> int:
    match = re.search(r"_Cycle(\d+)", entry.findall("{*}UUID")[0].get("FileName", ""))
    return int(match[1]) if match else 0


def _group_repetitions(elements: Iterable[Element], prefix: str) -> dict[int, list[Element]]:
    """Group `elements` by the number of preceding elements with the same plane index."""
    occurrence_counts = Counter[tuple[int, ...]]()
    groups = defaultdict(list)
    for element in elements:
        plane_index = _get_plane_index(element, prefix)
        groups[occurrence_counts[plane_index]].append(element)
        occurrence_counts[plane_index] += 1
    return groups


def _read_images(path: Path, tiff_file: Path, root: Element) -> list[Stack]:
    images = root.findall("{*}Image")
    with tifffile.TiffFile(tiff_file, omexml=tostring(root, "unicode"), is_shaped=False, is_mmstack=False) as tiff:
        if tiff.series and tiff.series[0].kind != "ome" and tiff_file == path:
            return []
        if len(images) != len(tiff.series) or tiff.series[0].kind != "ome":
            raise make_truncation_error(path)
        return [
            stack
            for index, (series, image) in enumerate(zip(tiff.series, images, strict=True))
            if not (index and series.keyframe.is_reduced)  # a thumbnail
            for stack in _build_stacks(path, open_series(path, tiff, series), series.axes, image)
        ]


def _build_stacks(path: Path, pixels: Volume, axes: str, image: Element) -> list[Stack]:
    channels = image.findall("{*}Pixels/{*}Channel")
    names = [channel.get("Name") for channel in channels]
    rgba_codes = [channel.get("Color") for channel in channels]
    colors = [code and format_color(*(int(code) % 2**32).to_bytes(4)[:3]) for code in rgba_codes]
    z, y, x = get_spacing(image)
    if z is None and len(depths := _get_stated_depths(image)) > 1:
        with suppress(InputError):  # a stage's readings can lag behind the planes
            z = compute_z_step(path, depths)
    stacks = build_stacks(path, pixels, re.sub("[PR]", "M", axes), (z, y, x), names, colors)
    stage = get_stage_position(image)
    is_time_series = _is_recorded_time_series(image)
    return [replace(stack, stage=stage, has_acquisition_axes=is_time_series) for stack in stacks]


def _is_recorded_time_series(image: Element) -> bool:
    """Return whether the planes have several time indices and timestamps, but a single z position."""
    planes = image.findall("{*}Pixels/{*}Plane")
    time_points, times, depths = ({plane.get(key) for plane in planes} for key in ("TheT", "DeltaT", "PositionZ"))
    return len(time_points) > 1 and len(times) > 1 and len(depths) == 1 and None not in depths


def _get_depth_sorted_planes(image: Element) -> list[Element]:
    """Return the `Plane` elements of the first time point and channel."""
    planes = sorted(image.findall("{*}Pixels/{*}Plane"), key=lambda plane: _get_plane_index(plane, "The"))
    first_index = _get_plane_index(planes[0], "The")[:2] if planes else None
    return [plane for plane in planes if _get_plane_index(plane, "The")[:2] == first_index]


def _get_stated_depths(image: Element) -> list[float]:
    """Return the z position of each plane in µm, or an empty list if any plane lacks a position or its unit."""
    planes = _get_depth_sorted_planes(image)
    depths = [convert_stage_position(plane.get("PositionZ"), plane.get("PositionZUnit")) for plane in planes]
    stated_depths = [depth for depth in depths if depth is not None]
    return stated_depths if len(stated_depths) == int(image.findall("{*}Pixels")[0].attrib["SizeZ"]) else []


def _get_position(element: Element, prefix: str) -> list[float | None]:
    # The schema's default unit is an unnamed "reference frame", which in practice is µm.
    units = [element.get(f"{prefix}{axis}Unit", "um").replace("reference frame", "um") for axis in "ZYX"]
    return [convert_stage_position(element.get(prefix + axis), unit) for axis, unit in zip("ZYX", units, strict=True)]
