"""Regular voxel grids in µm, regions of voxels, and volumes that are read by region."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..errors import InputError

MIN_VOXEL_SIZE_UM = 0.01
MAX_VOXEL_SIZE_UM = 1e5
SHAPE_ROUNDING_TOLERANCE = 1e-9  # prevents a rounding error from adding a voxel

Spacing = tuple[float, float, float]
"""A voxel size (z, y, x) in µm."""

Region = tuple[slice, ...]
"""One slice for each axis, with an explicit start and stop and no step."""


class Volume(Protocol):
    """An array that may be lazy, such as numpy's, dask's or zarr's. Slicing reads it."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, key: Any) -> Any: ...


class LazyVolume:
    """A read-only (Z, Y, X) array that computes only the region that is sliced.

    Parameters
    ----------
    shape : (int, int, int)
        The size along z, y and x.
    dtype : numpy.dtype
        The dtype of the arrays that `read` returns.
    read : callable
        Maps a `Region` to the array of its voxels. Indexing with anything but integers and slices reads all voxels.
    """

    ndim = 3

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, read: Callable[[Region], np.ndarray]) -> None:
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)
        self._read = read

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        axis_keys = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(axis_key, int | np.integer | slice) for axis_key in axis_keys):
            return self[:][axis_keys]
        axis_keys += (slice(None),) * (self.ndim - len(axis_keys))
        region = []
        local_keys: list[int | slice] = []
        for size, axis_key in zip(self.shape, axis_keys, strict=True):
            indices = range(size)[axis_key]
            if isinstance(indices, int):
                region.append(slice(indices, indices + 1))
                local_keys.append(0)
            else:
                region.append(slice(min(indices, default=0), max(indices, default=-1) + 1))
                local_keys.append(slice(None, None, indices.step))
        return self._read(tuple(region))[tuple(local_keys)]


def validate_spacing(spacing: Iterable[float | str] | None) -> Spacing:
    """Convert `spacing` to a (z, y, x) tuple of floats in µm.

    Raises
    ------
    InputError
        If `spacing` is None, is not three positive numbers, or is outside the supported range.
    """
    if spacing is None:
        raise InputError("The voxel size is unknown: give it as z, y, x in µm.")
    try:
        sizes_um = [float(size) for size in spacing]
    except (TypeError, ValueError):
        sizes_um = []
    if len(sizes_um) != 3 or not all(0 < size < math.inf for size in sizes_um):
        raise InputError(f"The voxel size must be three positive numbers, z, y, x in µm, not {spacing}.")
    z, y, x = sizes_um
    if min(sizes_um) < MIN_VOXEL_SIZE_UM or max(sizes_um) > MAX_VOXEL_SIZE_UM:
        raise InputError(
            f"The voxel size must be {MIN_VOXEL_SIZE_UM:g} to {MAX_VOXEL_SIZE_UM:g} µm on each axis, not {z, y, x}."
            " Check the unit."
        )
    return z, y, x


def compute_mean_voxel_size(spacing: Sequence[float]) -> float:
    """Return the edge length in µm of a cube with the volume of one voxel."""
    return math.prod(spacing) ** (1 / 3)


def get_region_shape(region: Region) -> tuple[int, ...]:
    """Return the number of voxels of `region` along each axis."""
    return tuple(axis.stop - axis.start for axis in region)


@dataclass(frozen=True)
class Grid:
    """A regular Z, Y, X lattice. The center of a voxel is at ``origin + index * spacing``.

    Parameters
    ----------
    shape : (int, int, int)
        The number of voxels along each axis.
    spacing : (float, float, float)
        The voxel size in µm.
    origin : (float, float, float), optional
        The center of the first voxel in µm.
    """

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)

    @property
    def bounds(self) -> np.ndarray:
        """The (2, 3) lower and upper corners in µm of the bounding box of the voxels."""
        return self.to_position(np.array([(0, 0, 0), self.shape]) - 0.5)

    @property
    def mean_voxel_size(self) -> float:
        """The edge length in µm of a cube with the volume of one voxel."""
        return compute_mean_voxel_size(self.spacing)

    def to_position(self, index: np.ndarray) -> np.ndarray:
        """Convert (..., 3) voxel indices, which may be fractional, to positions in µm."""
        return index * np.array(self.spacing) + self.origin

    def to_index(self, position: np.ndarray) -> np.ndarray:
        """Convert (..., 3) positions in µm to fractional voxel indices."""
        return (position - np.array(self.origin)) / self.spacing

    def crop(self, region: Region) -> Grid:
        """Return the grid of the voxels in `region`."""
        origin = self.to_position(np.array([axis.start for axis in region]))
        return Grid(get_region_shape(region), self.spacing, tuple(origin.tolist()))

    def find_region(self, box: np.ndarray) -> Region | None:
        """Return the region of the voxels that intersect the (2, 3) `box` in µm, or None if there are none."""
        first_indices, last_indices = np.floor(self.to_index(box) + 0.5).clip(-1, self.shape).astype(int).tolist()
        region = tuple(slice(first, last + 1) for first, last in zip(first_indices, last_indices, strict=True))
        return intersect_regions(region, make_full_region(self.shape))

    def rescale(self, zoom: Sequence[float]) -> Grid:
        """Return the grid with the same lower corner and `zoom` times as many voxels along each axis, rounded up."""
        spacing = np.divide(self.spacing, zoom)
        shape = tuple(
            math.ceil(size * factor - SHAPE_ROUNDING_TOLERANCE) for size, factor in zip(self.shape, zoom, strict=True)
        )
        origin = self.bounds[0] + spacing / 2
        return Grid(shape, tuple(spacing.tolist()), tuple(origin.tolist()))


def split_into_blocks(
    shape: Sequence[int], max_block_shape: Sequence[int], alignment: Sequence[int] = (1, 1, 1)
) -> list[Region]:
    """Partition a volume into blocks of nearly equal shape.

    Parameters
    ----------
    shape : (3,) sequence of int
        The shape of the volume.
    max_block_shape : (3,) sequence of int
        The maximum shape of a block. Alignment may exceed it slightly.
    alignment : (3,) sequence of int, optional
        Blocks start at multiples of this.

    Returns
    -------
    list of Region
        In C order.
    """
    axis_slices = []
    for size, max_block_size, multiple in zip(shape, max_block_shape, alignment, strict=True):
        block_count = math.ceil(size / max_block_size)
        starts = {round(size * index / block_count / multiple) * multiple for index in range(block_count)}
        boundaries = [*sorted(start for start in starts if start < size), size]
        axis_slices.append([slice(start, stop) for start, stop in itertools.pairwise(boundaries)])
    return list(itertools.product(*axis_slices))


def pad_region(region: Region, margins: Iterable[int], shape: Sequence[int]) -> Region:
    """Extend `region` on both sides of each axis by `margins` voxels, within a volume of `shape`."""
    return tuple(
        slice(max(axis.start - margin, 0), min(axis.stop + margin, size))
        for axis, margin, size in zip(region, margins, shape, strict=True)
    )


def intersect_regions(first_region: Region, second_region: Region) -> Region | None:
    """Return the intersection of two regions, or None if it is empty."""
    intersection = tuple(
        slice(max(first_axis.start, second_axis.start), min(first_axis.stop, second_axis.stop))
        for first_axis, second_axis in zip(first_region, second_region, strict=True)
    )
    return intersection if all(axis.start < axis.stop for axis in intersection) else None


def to_local_region(region: Region, outer_region: Region) -> Region:
    """Convert `region` to coordinates relative to the start of `outer_region`."""
    return tuple(
        slice(axis.start - outer_axis.start, axis.stop - outer_axis.start)
        for axis, outer_axis in zip(region, outer_region, strict=True)
    )


def to_global_region(region: Region, outer_region: Region) -> Region:
    """Invert `to_local_region`."""
    return tuple(
        slice(axis.start + outer_axis.start, axis.stop + outer_axis.start)
        for axis, outer_axis in zip(region, outer_region, strict=True)
    )


def make_full_region(shape: Sequence[int]) -> Region:
    """Return the region of all voxels of a volume of `shape`."""
    return tuple(slice(0, size) for size in shape)
