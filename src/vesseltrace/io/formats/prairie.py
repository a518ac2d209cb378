"""The voxel size in the NAME.xml that Bruker's Prairie View writes with NAME_Cycle00001_Ch1_000001.ome.tif."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, parse

import numpy as np

from ...image.stack import Stack
from ..units import compute_z_step, to_micrometers

FILE_PATTERN = re.compile(r"(.+)_Cycle\d+_Ch\d+_\d+\.ome\.tif")
PIXEL_SIZE_PATH = "PVStateShard/PVStateValue[@key='micronsPerPixel']/IndexedValue"
DEPTH_PATH = "PVStateShard/PVStateValue[@key='positionCurrent']/SubindexedValues[@index='ZAxis']/SubindexedValue"


def apply_scan_settings(path: Path, stacks: Sequence[Stack]) -> list[Stack]:
    """Return `stacks`, one for each cycle of the set that includes `path`, with the voxel size of the scan's XML."""
    match = FILE_PATTERN.fullmatch(path.name)
    if not match:
        return list(stacks)
    settings_file = path.with_name(f"{match[1]}.xml")
    if not settings_file.is_file():
        return list(stacks)
    scan = parse(settings_file).getroot()
    cycles = [cycle for cycle in scan.iterfind("Sequence") if cycle.find("Frame") is not None]
    if len(cycles) != len(stacks):
        cycles = cycles[:1] * len(stacks)  # the cycles are time points
    sizes = {value.get("index"): to_micrometers(value.get("value"), "um") for value in scan.iterfind(PIXEL_SIZE_PATH)}
    updated_stacks = list(stacks)
    for index, (stack, cycle) in enumerate(zip(stacks, cycles, strict=False)):
        z, y, x = (size or sizes.get(f"{axis}Axis") for size, axis in zip(stack.partial_spacing, "ZYX", strict=True))
        depths = _get_depths(scan, cycle)
        # The nominal z step can be a default of 1, whereas the positions are recorded.
        if len(depths) == stack.shape[0] > 1 and np.ptp(depths):
            z = compute_z_step(path, depths)
        updated_stacks[index] = replace(stack, partial_spacing=(z, y, x))
    return updated_stacks


def _get_depths(scan_element: Element, cycle_element: Element) -> list[float]:
    """Return each frame's depth in µm: the sum over the z devices, such as the focus motor and a piezo."""
    # A frame lists only the values that differ from those of its cycle and scan.
    default_positions = _get_z_positions(scan_element) | _get_z_positions(cycle_element)
    return [sum((default_positions | _get_z_positions(frame)).values()) for frame in cycle_element.iterfind("Frame")]


def _get_z_positions(element: Element) -> dict[str | None, float]:
    return {device.get("subindex"): float(device.attrib["value"]) for device in element.iterfind(DEPTH_PATH)}
