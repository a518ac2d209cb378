"""The geometry that NIfTI, NRRD, MetaImage and DICOM share: units, and the affine from voxels to the patient."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...image.grid import Region, get_region_shape, intersect_regions, to_local_region
from ...image.stack import Stack
from ..units import to_micrometers

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
CLINICAL_PIXEL_SIZES_MM = (0.2, 5.0)
# Bins of equal width, in Hounsfield units: air and lung, a range that almost no tissue has, and soft tissue.
HOUNSFIELD_BIN_EDGES = (-1050, -650, -250, 150)
MIN_HOUNSFIELD_PEAK_FRACTION = 0.02

Value = TypeVar("Value")


def reorder_to_zyx(xyz_values: Sequence[Value]) -> list[Value | None]:
    """Reverse the first three of a header's (x, y, z, ...) values, with None for any that are absent."""
    padded_values = [*xyz_values, None, None, None]
    return padded_values[2::-1]


def build_affine(
    axis_vectors: Sequence[Sequence[float]] | np.ndarray, origin: Sequence[float] | np.ndarray
) -> np.ndarray | None:
    """Build the (4, 4) affine from a (z, y, x) index to patient coordinates.

    Parameters
    ----------
    axis_vectors : (3, 3) array_like
        The displacement from one voxel to the next along x, y and z, one in each row.
    origin : (3,) array_like
        The position of the first voxel.

    Returns
    -------
    ndarray or None
        None if the values don't describe a three-dimensional lattice.
    """
    if np.shape(axis_vectors) != (3, 3) or np.shape(origin) != (3,):
        return None
    affine = np.eye(4)
    affine[:3] = np.column_stack([*np.array(axis_vectors)[::-1], origin])
    return affine if np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3 else None


def apply_geometry(
    stack: Stack, sizes: Sequence[float | None], units: Sequence[str | None], affine: np.ndarray | None
) -> Stack:
    """Set a stack's voxel size and affine from its header, and remove any shear between its planes.

    Parameters
    ----------
    stack : Stack
        A stack of one tile.
    sizes : (3,) sequence of float or None
        The length of a step along z, y and x, in `units`.
    units : (3,) sequence of str or None
        The unit that the header states for each, if any.
    affine : (4, 4) ndarray or None
        As from `build_affine`.
    """
    sizes = list(sizes)
    if affine is not None and sizes[0]:
        sizes[0] *= compute_tilt_cosine(affine)
    if not any(units) and set(sizes) != {1} and _is_clinical_ct(stack, sizes):
        units = ["mm"] * 3
    z, y, x = map(to_micrometers, sizes, units)
    stack = replace(stack, partial_spacing=(z, y, x), affine=affine)
    if not any(units) and set(sizes) != {1}:  # writers store 1, 1, 1 unless a size was set
        stack = _suggest_units(stack, sizes)
    return stack if affine is None else _remove_shear(stack, affine)


def compute_tilt_cosine(affine: np.ndarray) -> float:
    """Compute the distance between planes, as a fraction of the length of a step along z."""
    z_vector, y_vector, x_vector = affine[:3, :3].T
    normal = np.cross(y_vector, x_vector)
    return round(float(abs(normal @ z_vector) / np.linalg.norm(normal) / np.linalg.norm(z_vector)), 6)


def _suggest_units(stack: Stack, sizes: Sequence[float | None]) -> Stack:
    z, y, x = (to_micrometers(size, "um") for size in sizes)
    if not (z and y and x):
        return stack
    cause = f"its header gives {z:g} × {y:g} × {x:g} with no unit, which may be µm (microscopy), mm (CT, MR) or another"
    return replace(stack, spacing_ambiguity=cause, spacing_suggestions=((z, y, x), (1e3 * z, 1e3 * y, 1e3 * x)))


def _is_clinical_ct(stack: Stack, sizes: Sequence[float | None]) -> bool:
    """Test for a clinical CT, whose unit is mm, by its pixel size and its histogram peaks of air and soft tissue."""
    min_size_mm, max_size_mm = CLINICAL_PIXEL_SIZES_MM
    if stack.dtype.kind not in "if" or not all(size and min_size_mm <= size <= max_size_mm for size in sizes[1:]):
        return False
    center_index = stack.shape[0] // 2
    plane = stack.channel(0)[center_index]
    (air_count, gap_count, tissue_count), _ = np.histogram(plane[plane != 0], HOUNSFIELD_BIN_EDGES)  # 0 may be padding
    return bool(min(air_count, tissue_count) > max(gap_count, MIN_HOUNSFIELD_PEAK_FRACTION * plane.size))


def _remove_shear(stack: Stack, affine: np.ndarray) -> Stack:
    """Correct the shear from a tilted CT gantry by shifting each plane by an integer number of pixels."""
    plane_vectors = affine[:3, 1:3]
    shift_per_plane = np.linalg.lstsq(plane_vectors, affine[:3, 0])[0]
    (tile,) = stack.tiles
    shifts = np.outer(np.arange(tile.shape[0]), shift_per_plane).round().astype(int)
    if not shifts.any():
        return stack
    corner = shifts.min(axis=0)
    starts = shifts - corner
    fill_value = np.nan if stack.dtype.kind == "f" else 0

    def read_region(time: int, channel: int, region: Region) -> np.ndarray:
        voxels = np.full(get_region_shape(region), fill_value, stack.dtype)
        for z in range(region[0].start, region[0].stop):
            plane_region = tuple(
                slice(start, start + size) for start, size in zip(starts[z], tile.shape[1:], strict=True)
            )
            if overlap := intersect_regions(plane_region, region[1:]):
                plane = tile.read(time, channel, (slice(z, z + 1), *to_local_region(overlap, plane_region)))
                voxels[z - region[0].start, *to_local_region(overlap, region[1:])] = plane[0]
        return voxels

    unsheared_affine = affine.copy()
    unsheared_affine[:3, 0] -= plane_vectors @ shift_per_plane
    unsheared_affine[:3, 3] += plane_vectors @ corner
    shape = (tile.shape[0], *(starts.max(axis=0) + tile.shape[1:]).tolist())
    return replace(stack, tiles=(replace(tile, read=read_region, shape=shape),), affine=unsheared_affine)
