"""DICOM series, stored as one file per slice or as one multi-frame file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.pixels import pixel_array

from ...errors import InputError
from ...image.grid import Region
from ...image.stack import Stack
from ..format_detection import detect_format
from ..lazy_arrays import PagedArray, build_stacks, get_image_stem, make_truncation_error
from .medical import apply_geometry, build_affine

MAX_EAGER_ELEMENT_BYTES = 1024  # larger elements, such as the pixel data, are not read with the header
MAX_GAP_VARIATION = 0.05  # as a fraction of the smallest distance between slices
MAX_ROUNDING_ERROR_MM = 0.18  # between two positions whose three coordinates are rounded to 0.1 mm
MAX_ROUNDING_ERROR_STEPS = 0.25  # a missing slice displaces its neighbor by at least a third of the mean step
DEPTH_DECIMALS = 4


class Slice(NamedTuple):
    """The location and geometry of one frame of one file."""

    depth_mm: float | None  # along the normal
    instance_number: int
    frame_index: int
    path: Path
    slope: float
    intercept: float
    pixel_size_mm: tuple[float | None, ...]  # (y, x)
    position_mm: Sequence[float] | None  # of its first pixel
    orientation: Sequence[float] | None  # the directions of x and y


def read_stacks(path: Path) -> list[Stack]:
    """Read the series that the file at `path` belongs to."""
    header = pydicom.dcmread(path, stop_before_pixels=True)
    if _get_frame_count(header) > 1:
        return read_series(path, [path])
    files = [file for file in sorted(path.parent.glob("[!.]*")) if detect_format(file) == "dicom"]
    return read_series(path.parent, files, header.get("SeriesInstanceUID"))


def read_series(source: Path, files: Sequence[Path], series_uid: str | None = None) -> list[Stack]:
    """Read a stack for each series, image size and orientation in `files`.

    Parameters
    ----------
    source : Path
        The directory or multi-frame file, which names the stacks and appears in errors.
    files : sequence of Path
        DICOM files. Those without an image are ignored.
    series_uid : str, optional
        Restricts the result to this SeriesInstanceUID.
    """
    headers_by_series: dict[tuple[Any, ...], dict[Path, Any]] = defaultdict(dict)
    for file in files:
        header = pydicom.dcmread(file, defer_size=MAX_EAGER_ELEMENT_BYTES)
        if "Rows" not in header:
            continue
        if "PixelData" not in header:
            raise make_truncation_error(file)
        if series_uid in (None, header.get("SeriesInstanceUID")):
            orientation = np.array(header.get("ImageOrientationPatient") or (), float).round(2)
            series_key = (header.get("SeriesInstanceUID", ""), header.Rows, header.Columns, tuple(orientation))
            headers_by_series[series_key][file] = header
    if not headers_by_series:
        raise InputError(f"{source} contains DICOM files, but no images.")
    return [_build_series_stack(source, headers) for headers in headers_by_series.values()]


def _build_series_stack(source: Path, headers: dict[Path, Any]) -> Stack:
    """Build the stack of one series. Slices at the same depth are time points."""
    first_header = next(iter(headers.values()))
    slices = [frame for file, header in headers.items() for frame in _iterate_slices(file, header)]
    slices.sort(key=lambda frame: (frame.depth_mm or 0, frame.instance_number, frame.frame_index, frame.path))
    slice_depths_mm = [frame.depth_mm for frame in slices]
    depths_mm = np.unique([depth for depth in slice_depths_mm if depth is not None])
    plane_count = len(depths_mm) or len(slices)
    time_count = len(slices) // plane_count
    is_complete = not len(depths_mm) or slice_depths_mm == depths_mm.repeat(time_count).tolist()
    if not is_complete or not _is_evenly_spaced(depths_mm):
        raise InputError(f"The slices of {source} are unevenly spaced: some are missing, or duplicated.")
    slice_shape = (first_header.Rows, first_header.Columns, first_header.get("SamplesPerPixel", 1))

    def read_slice(index: tuple[int, ...], key: Region) -> np.ndarray:
        z_index, time_index = index
        frame = slices[z_index * time_count + time_index]
        try:
            stored_values = pixel_array(frame.path, index=frame.frame_index).reshape(slice_shape)
        except RuntimeError as error:
            raise InputError(f"{frame.path} is compressed. To read it, run: pip install python-gdcm") from error
        except ValueError as error:
            raise make_truncation_error(frame.path) from error
        return stored_values[key] * frame.slope + frame.intercept

    pixels = PagedArray((plane_count, time_count, *slice_shape), np.dtype(np.float32), 2, read_slice)
    (stack,) = build_stacks(source, pixels, "ZTYXS")
    z_step_mm, affine = _compute_z_geometry(slices, depths_mm)
    stack = apply_geometry(stack, (z_step_mm, *slices[0].pixel_size_mm), ["mm"] * 3, affine)
    return replace(stack, name=f"{get_image_stem(source)} {first_header.get('SeriesDescription') or ''}".strip())


def _is_evenly_spaced(depths_mm: np.ndarray) -> bool:
    """Return whether sorted, distinct depths have a constant step, apart from the rounding of their positions."""
    gaps_mm = np.diff(depths_mm)
    if not len(gaps_mm) or np.ptp(gaps_mm) <= MAX_GAP_VARIATION * gaps_mm.min():
        return True
    # Rounding errors do not accumulate, whereas a change of the step does.
    residuals_mm = depths_mm - np.linspace(depths_mm[0], depths_mm[-1], len(depths_mm))
    tolerance_mm = min(MAX_ROUNDING_ERROR_MM, MAX_ROUNDING_ERROR_STEPS * gaps_mm.mean())
    return bool(np.abs(residuals_mm).max() <= tolerance_mm)


def _compute_z_geometry(slices: list[Slice], depths_mm: np.ndarray) -> tuple[float | None, np.ndarray | None]:
    """Return the length in mm of a step from one slice to the next, and the affine to patient coordinates."""
    if len(depths_mm) < 2:
        return None, None
    origin = np.array(slices[0].position_mm, float)
    z_vector = (np.array(slices[-1].position_mm, float) - origin) / (len(depths_mm) - 1)
    x_direction, y_direction = np.array(slices[0].orientation, float).reshape(2, 3)
    y_size, x_size = np.array(slices[0].pixel_size_mm, float)
    affine = build_affine(np.array([x_size * x_direction, y_size * y_direction, z_vector]), origin)
    if affine is None:
        return float(np.diff(depths_mm).mean()), None
    return float(np.linalg.norm(z_vector)), affine


def _get_frame_count(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _iterate_slices(path: Path, header: Any) -> Iterator[Slice]:
    """Yield a slice for each frame of a file."""
    for frame_index in range(_get_frame_count(header)):
        yield _parse_slice(path, header, frame_index)


def _parse_slice(path: Path, header: Any, frame_index: int) -> Slice:
    # A multi-frame file stores the geometry in functional groups, either shared or for each frame.
    groups = [
        *header.get("SharedFunctionalGroupsSequence", []),
        *header.get("PerFrameFunctionalGroupsSequence", [])[frame_index : frame_index + 1],
    ]
    group_values = {element.keyword: element.value for group in groups for element in group.iterall()}

    def get_value(keyword: str) -> Any:
        return group_values.get(keyword, header.get(keyword))

    position = get_value("ImagePositionPatient")
    orientation = get_value("ImageOrientationPatient")
    depth_mm = None
    if position and orientation and (groups or _get_frame_count(header) == 1):
        normal = np.cross(*np.array(orientation, float).reshape(2, 3))
        depth_mm = round(float(normal @ np.array(position, float)), DEPTH_DECIMALS)
    return Slice(
        depth_mm=depth_mm,
        instance_number=int(header.get("InstanceNumber") or 0),
        frame_index=frame_index,
        path=path,
        slope=float(get_value("RescaleSlope") or 1),
        intercept=float(get_value("RescaleIntercept") or 0),
        pixel_size_mm=tuple(get_value("PixelSpacing") or (None, None)),
        position_mm=position,
        orientation=orientation,
    )
