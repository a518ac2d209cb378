"""ScanImage TIFF files, from version 3 on.

Pages are ordered by volume, slice, frame and channel. In a fast z scan, flyback frames follow each volume.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, groupby
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...errors import InputError
from ...image.stack import Stack
from ..lazy_arrays import build_stacks, get_image_stem, make_truncation_error
from ..units import compute_z_step, to_micrometers
from .tiff_pages import FileSetError, is_page_chain_terminated, open_pages

# The names of each setting in versions 2019 and later, 5.1 to 2018, 4 and 5.0, and 3, in order of precedence.
SETTING_NAMES = {
    "saved_channels": ("hChannels.channelSave", "channelsSave"),
    "slice_count": (
        "hStackManager.actualNumSlices",
        "hStackManager.numSlices",
        "stackNumSlices",
        "acq.numberOfZSlices",
    ),
    "frames_per_slice": ("hStackManager.framesPerSlice", "acqNumFrames", "acq.numberOfFrames"),
    "average_factor": (
        "hScan2D.logAverageFactor",
        "acqNumAveragedFrames",
        "loggingAverageFactor",
        "acq.numAvgFramesSave",
    ),
    "z_step": ("hStackManager.actualStackZStepSize", "hStackManager.stackZStepSize", "stackZStepSize", "acq.zStepSize"),
    "fast_z": ("hFastZ.enable", "fastZEnable"),
    "has_flyback": ("hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames"),
    "flyback_count": ("hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames"),
    "frames_per_file": ("hScan2D.logFramesPerFile", "loggingFramesPerFile", "acq.framesPerFile"),
}
SETTING_PATTERN = re.compile(r"^(?:(?:scanimage\.)?SI\d?\.|state\.)?([\w.]+) ?= ?(.*)$", re.MULTILINE)
SPLIT_FILE_PATTERN = re.compile(r"(.*\d{3}_)(\d{3,5})(\.tiff?)", re.IGNORECASE)
MAX_LINKED_FILE_BYTES = 2**31  # versions before 2016 write invalid page offsets beyond this


class Header:
    """The settings of an acquisition, by their names without the version's prefix."""

    def __init__(self, tiff: Any) -> None:
        page = tiff.pages.first
        # Values are parsed on demand: there are hundreds, and not all are valid MATLAB literals.
        self._literals = dict(SETTING_PATTERN.findall(f"{page.description}\n{page.software}".replace("\r", "\n")))
        if page.software.startswith("{"):
            self._values = dict(_flatten_json(json.loads(page.software)["SI"]))
        else:
            file_header = (tiff.scanimage_metadata or {}).get("FrameData", {})
            self._values = {name.removeprefix("SI."): value for name, value in file_header.items()}

    def get_setting(self, name: str, default: Any = None) -> Any:
        """Return a setting by its own name or its key in SETTING_NAMES, or `default` if it is absent or empty."""
        for alias in SETTING_NAMES.get(name, (name,)):
            literal = self._literals.get(alias)
            value = tifffile.matlabstr2py(literal) if literal else self._values.get(alias)
            if value not in (None, [], ""):
                return value
        return default


@dataclass(frozen=True)
class Layout:
    """The stored frames of one volume. A frame has one page for each channel."""

    slice_count: int = 1
    frames_per_slice: int = 1
    flyback_count: int = 0

    def get_frame_indices(self, frame_count: int) -> np.ndarray:
        """Return the (T, Z) indices of the complete volumes, or of the complete slices if no volume is complete."""
        volume_length = self.slice_count * self.frames_per_slice
        period = volume_length + self.flyback_count
        volume_count = max((frame_count + self.flyback_count) // period, 1)
        slice_count = min(self.slice_count, frame_count // self.frames_per_slice)
        volume_indices, frame_indices, slice_indices = np.ogrid[:volume_count, : self.frames_per_slice, :slice_count]
        indices = volume_indices * period + slice_indices * self.frames_per_slice + frame_indices
        return indices.reshape(volume_count * self.frames_per_slice, slice_count)


def is_scanimage(tiff: Any) -> bool:
    """Return whether an open `tifffile.TiffFile` has ScanImage's layout, and was not resaved in another."""
    page = tiff.pages.first
    has_json_header = bool(re.match(r'\{\s*"SI"\s*:', page.software))
    has_header = tiff.is_scanimage or has_json_header or "scanimage.SI" in page.description
    return has_header and not (tiff.is_shaped or tiff.is_imagej or tiff.is_ome)


def read_scanimage(path: Path, tiff: Any) -> list[Stack]:
    """Read the acquisition that the open `tifffile.TiffFile` belongs to.

    Volumes, and repeated frames of a slice that were not averaged, are time points.
    """
    header = Header(tiff)
    keyframe = tiff.pages.first
    channel_numbers = _get_saved_channels(header)
    channel_count = len(channel_numbers)
    layout = _get_layout(path, header)
    files, pages = _read_acquisition_pages(path, header, channel_count, layout)
    frame_indices = layout.get_frame_indices(len(pages) // channel_count)
    if not frame_indices.size:
        raise make_truncation_error(path)
    page_indices = frame_indices[..., None] * channel_count + np.arange(channel_count)
    shape = (*page_indices.shape, *keyframe.shape)
    pixels = open_pages(path, [pages[page_index] for page_index in page_indices.flat], keyframe, shape, "TZCYX")
    z_step = _get_z_step(path, header, layout.slice_count) if layout.slice_count > 1 else None
    spacing = z_step, *_get_pixel_size(path, header, keyframe)
    (stack,) = build_stacks(path, pixels, "TZCYX", spacing, _get_channel_names(header, channel_numbers))
    source_files = frozenset(files if len(files) > 1 else ())
    return [replace(stack, name=get_image_stem(files[0]), source_files=source_files, has_acquisition_axes=True)]


def _flatten_json(json_object: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in json_object.items():
        if isinstance(value, dict):
            yield from _flatten_json(value, f"{prefix}{name}.")
        else:
            yield prefix + name, math.inf if value == "_Inf_" else value


def _get_saved_channels(header: Header) -> list[int]:
    """Return the numbers, from 1, of the saved channels."""
    flagged_numbers = [
        number
        for number in range(1, 5)
        if header.get_setting(f"acq.savingChannel{number}") and header.get_setting(f"acq.acquiringChannel{number}", 1)
    ]
    default = flagged_numbers or list(range(1, header.get_setting("acq.numberOfChannelsSave", 1) + 1))
    return [int(number) for number in np.ravel(header.get_setting("saved_channels", default))]


def _get_channel_names(header: Header, channel_numbers: list[int]) -> list[str]:
    stated_names = dict(enumerate(np.ravel(header.get_setting("hChannels.channelName", [])).tolist(), 1))
    # The default "Channel 1" would be confused with the channel of index 1.
    return [
        re.sub(r"^Channel (?=\d+$)", "Ch", str(stated_names.get(number) or f"Ch{number}")) for number in channel_numbers
    ]


def _get_layout(path: Path, header: Header) -> Layout:
    slice_count = int(header.get_setting("slice_count", 1)) if header.get_setting("hStackManager.enable", True) else 1
    if slice_count <= 1:
        return Layout()
    frames_per_slice = header.get_setting("frames_per_slice", 1)
    flyback_count = 0
    mode = header.get_setting("hStackManager.stackMode", "fast" if header.get_setting("fast_z") else "slow")
    if mode != "slow":
        # In a fast scan, framesPerSlice may contain a stale value.
        default_length = slice_count * (frames_per_slice if math.isfinite(frames_per_slice) else 1)
        volume_length = header.get_setting("hStackManager.numFramesPerVolume", default_length)
        frames_per_slice = max(volume_length // slice_count, 1)
        flyback_count = header.get_setting("flyback_count", 0) if header.get_setting("has_flyback", True) else 0
        period = header.get_setting("hStackManager.numFramesPerVolumeWithFlyback", volume_length + flyback_count)
        flyback_count = period - volume_length
    if math.isinf(frames_per_slice):  # all frames belong to the first slice
        return Layout()
    default_factor = frames_per_slice if header.get_setting("acq.averaging") else 1
    average_factor = header.get_setting("average_factor", default_factor)
    if frames_per_slice % average_factor or flyback_count % average_factor:
        raise InputError(
            f"{path} averages {average_factor} frames, but has {frames_per_slice} frames per slice and"
            f" {flyback_count} flyback frames, so its pages mix slices and can't be assigned to planes."
        )
    return Layout(slice_count, int(frames_per_slice // average_factor), int(flyback_count // average_factor))


def _read_acquisition_pages(
    path: Path, header: Header, channel_count: int, layout: Layout
) -> tuple[list[Path], list[Any]]:
    """Return the files that the acquisition was split into, and all their pages."""
    pages_per_file = header.get_setting("frames_per_file", math.inf) * channel_count
    match = SPLIT_FILE_PATTERN.fullmatch(path.name)
    if not match or not 0 < pages_per_file < math.inf:
        return [path], _read_pages(path)
    prefix, counter, suffix = match.groups()
    candidates = (path.with_name(f"{prefix}{number:0{len(counter)}}{suffix}") for number in count(1))
    files: list[Path] = []
    pages: list[Any] = []
    # Only a file with `pages_per_file` pages has a continuation file.
    while len(pages) == len(files) * pages_per_file and (candidate := next(candidates)).exists():
        files.append(candidate)
        pages += _read_pages(candidate)
        if len(files) == 1 and len(pages) * header.get_setting("average_factor", 1) == pages_per_file:
            pages_per_file = len(pages)  # frames_per_file refers to the frames before averaging
    is_continued = len(pages) == len(files) * pages_per_file
    is_volume_partial = len(pages) < layout.slice_count * layout.frames_per_slice * channel_count
    if is_continued and (path not in files or is_volume_partial):
        raise FileSetError(f"{path} is part of an acquisition whose file {candidate.name} is missing.", [path, *files])
    if path not in files:
        return [path], _read_pages(path)
    return files, pages


def _read_pages(path: Path) -> list[Any]:
    is_linked = path.stat().st_size < MAX_LINKED_FILE_BYTES
    # For a ScanImage file, tifffile extrapolates the page offsets, which can omit the last page.
    with tifffile.TiffFile(path, is_scanimage=not is_linked) as tiff:
        tiff.pages.useframes = True
        pages = list(tiff.pages)
        if (is_linked or tiff.is_bigtiff) and not is_page_chain_terminated(tiff):
            raise make_truncation_error(path)
    return pages


def _get_z_step(path: Path, header: Header, slice_count: int) -> float | None:
    # zs repeats a depth for each frame of the slice.
    depths = [depth for depth, _ in groupby(np.ravel(header.get_setting("hStackManager.zs", [])).tolist())]
    if len(depths) != slice_count:
        is_uniform = header.get_setting("hStackManager.stackDefinition") != "arbitrary"
        return to_micrometers(header.get_setting("z_step"), "um") if is_uniform else None
    return compute_z_step(path, depths)


def _get_pixel_size(path: Path, header: Header, page: Any) -> tuple[float | None, float | None]:
    """Return the (y, x) pixel size in µm."""
    if header.get_setting("hRoiManager.mroiEnable"):
        return _get_roi_pixel_size(path, header, page)
    corners = np.array(header.get_setting("hRoiManager.imagingFovUm", []), float)
    if corners.shape == (4, 2):  # (x, y), starting with the first line; the field may be rotated
        width, height = np.linalg.norm(np.diff(corners[:3], axis=0), axis=1).tolist()
        return to_micrometers(height / page.imagelength, "um"), to_micrometers(width / page.imagewidth, "um")
    if page.resolutionunit != tifffile.RESUNIT.CENTIMETER or not all(page.resolution):
        return None, None
    x, y = (to_micrometers(1 / pixels_per_cm, "cm") for pixels_per_cm in page.resolution)
    return y, x


def _get_roi_pixel_size(path: Path, header: Header, page: Any) -> tuple[float | None, float | None]:
    roi_groups = json.loads(page.tags.valueof("Artist") or "{}").get("RoiGroups", {})
    rois = np.ravel(roi_groups.get("imagingRoiGroup", {}).get("rois", []))
    rois = np.array([roi for roi in rois if roi.get("enable", True)])
    if len(rois) > 1:
        raise InputError(
            f"{path} contains {len(rois)} scan fields in each page (ScanImage mROI), which is not supported."
            " Save each field as a separate stack."
        )
    um_per_degree = header.get_setting("objectiveResolution")
    if not len(rois) or not um_per_degree:
        return None, None
    field = np.ravel(rois[0]["scanfields"])[0]
    x, y = (um_per_degree * np.divide(field["sizeXY"], field["pixelResolutionXY"])).tolist()
    return to_micrometers(y, "um"), to_micrometers(x, "um")
