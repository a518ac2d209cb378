"""Downsampled statistics of a tile's image, from which the extent of the tissue is determined."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from ..image.grid import Region, Volume, split_into_blocks
from .tissue import Coverage, TissueBlock

CELL_SIDE_PIXELS = 10
BIN_SIDE_PIXELS = 4  # for the contrast, the noise and the projection
SLAB_PLANE_COUNT = 64  # read at a time
BRIGHT_QUANTILE = 0.995
SIGMA_PER_MEDIAN_DIFFERENCE = 1.05  # for the absolute differences of Gaussian noise
MIN_GAP_LENGTH_PIXELS = 3  # shorter runs of NaN are defective pixels within tissue


class TileStatistics(NamedTuple):
    """Summary statistics of one channel of a tile."""

    cell_means: np.ndarray  # (Z, y, x); NaN where less than half of a cell was imaged
    contrast: np.ndarray  # (Z,) the intensity of the brightest bins minus the median
    noise: np.ndarray  # (Z,) the σ of a bin
    projection: np.ndarray  # the maximum of the bins along Z
    coverage: Coverage | None  # None if every voxel was imaged

    def to_tissue_block(self, box: np.ndarray, planes: slice, region_mask: np.ndarray | bool = True) -> TissueBlock:
        """Return the tissue of the tile's (2, 3) `box`: its imaged voxels in `planes` and `region_mask`."""
        cell_mask = np.zeros(self.cell_means.shape, bool)
        cell_mask[planes] = np.broadcast_to(region_mask, cell_mask.shape)[planes]
        return TissueBlock.from_box(box, cell_mask, self.coverage)

    def restrict_coverage(self, plane_mask: np.ndarray) -> Self:
        """Return a copy whose coverage is limited to the (Y, X) boolean `plane_mask`, at all depths."""
        if plane_mask.all():
            return self
        plane_masks = plane_mask[None]
        plane_indices = np.zeros(len(self.cell_means), int)
        if self.coverage:
            plane_masks = plane_mask & self.coverage.unpack_planes()
            plane_indices = self.coverage.plane_indices
        pixel_counts = _sum_cells(plane_masks, CELL_SIDE_PIXELS)
        cell_fractions = pixel_counts * (pixel_counts.size / plane_masks.size)
        shape = (len(plane_indices), *plane_mask.shape)
        coverage = Coverage(shape, np.packbits(plane_masks, axis=2), plane_indices, cell_fractions[plane_indices])
        return self._replace(coverage=coverage)


class _SlabStatistics(NamedTuple):
    """The statistics of some consecutive planes."""

    cell_means: np.ndarray
    contrast: np.ndarray
    noise: np.ndarray
    projection: np.ndarray
    imaged_bits: np.ndarray  # see `Coverage`
    cell_fractions: np.ndarray
    has_gap: bool


def compute_tile_statistics(image: Volume, *other_channels: Volume) -> TileStatistics:
    """Summarize one channel of a tile.

    Parameters
    ----------
    image : (Z, Y, X) array
        With NaN for no data.
    *other_channels : (Z, Y, X) arrays
        Used to detect padding if `image` is a mask or its background is clipped.
    """
    slabs = [_compute_slab_statistics(image, other_channels, region) for region in _split_into_slabs(image)]
    coverage = None
    if any(slab.has_gap for slab in slabs):
        imaged_bits = np.vstack([slab.imaged_bits for slab in slabs])
        cell_fractions = np.vstack([slab.cell_fractions for slab in slabs])
        coverage = Coverage.from_bits(image.shape, imaged_bits, cell_fractions)
    return TileStatistics(
        cell_means=np.vstack([slab.cell_means for slab in slabs]),
        contrast=np.hstack([slab.contrast for slab in slabs]),
        noise=np.hstack([slab.noise for slab in slabs]),
        projection=np.fmax.reduce([slab.projection for slab in slabs]),
        coverage=coverage,
    )


def read_cell_means(image: Volume) -> np.ndarray:
    """Return only the (Z, y, x) `TileStatistics.cell_means` of a tile's (Z, Y, X) `image`."""
    slab_regions = _split_into_slabs(image)
    return np.vstack([_average_cells(np.asarray(image[region]), CELL_SIDE_PIXELS) for region in slab_regions])


def compute_plane_quantiles(voxels: np.ndarray, quantiles: Sequence[float]) -> np.ndarray:
    """Return the (Q, Z) quantiles of the planes of (Z, ...) `voxels`, ignoring NaN; 0 for a plane without data.

    This is several times faster than `np.nanquantile`, and emits no warning.
    """
    if not voxels.size:
        return np.zeros((len(quantiles), len(voxels)))
    sorted_voxels = np.sort(voxels.reshape(len(voxels), -1), axis=1)  # NaN sorts last
    last_indices = np.count_nonzero(~np.isnan(sorted_voxels), axis=1) - 1
    indices = np.outer(quantiles, last_indices).round().astype(int)
    return np.nan_to_num(sorted_voxels[np.arange(len(voxels)), indices])


def _split_into_slabs(image: Volume) -> list[Region]:
    return split_into_blocks(image.shape, (SLAB_PLANE_COUNT, *image.shape[1:]))


def _compute_slab_statistics(image: Volume, other_channels: Sequence[Volume], region: Region) -> _SlabStatistics:
    voxels = np.asarray(image[region])
    is_gap = _find_gaps(voxels)
    for channel in other_channels:
        if channel.dtype.kind == "f" and _has_constant_background(voxels):
            is_other_gap = _find_gaps(np.asarray(channel[region])) & np.isfinite(voxels)
            if is_other_gap.any() and voxels[is_other_gap].min() == voxels[is_other_gap].max():
                is_gap |= is_other_gap
    has_gap = bool(is_gap.any())
    is_imaged = ~is_gap
    # Without a gap, the number of imaged pixels per cell is the same in all planes.
    imaged_counts = _sum_cells(is_imaged if has_gap else is_imaged[:1], CELL_SIDE_PIXELS)
    imaged_counts = np.broadcast_to(imaged_counts, (len(voxels), *imaged_counts.shape[1:]))

    bin_means = _average_cells(voxels, BIN_SIDE_PIXELS)
    medians, bright_intensities = compute_plane_quantiles(bin_means, [0.5, BRIGHT_QUANTILE])
    (median_differences,) = compute_plane_quantiles(np.abs(np.diff(bin_means, axis=2)), [0.5])
    return _SlabStatistics(
        cell_means=_average_cells(voxels, CELL_SIDE_PIXELS),
        contrast=bright_intensities - medians,
        noise=SIGMA_PER_MEDIAN_DIFFERENCE * median_differences,
        projection=np.fmax.reduce(bin_means),
        imaged_bits=np.packbits(is_imaged, axis=2),
        cell_fractions=imaged_counts * (imaged_counts.size / voxels.size),
        has_gap=has_gap,
    )


def _find_gaps(voxels: np.ndarray) -> np.ndarray:
    """Mark the non-finite voxels that form runs along Y or X."""
    is_missing = ~np.isfinite(voxels)
    if not is_missing.any():
        return is_missing
    is_run_along_y = ndimage.grey_opening(is_missing, MIN_GAP_LENGTH_PIXELS, axes=(1,))
    is_run_along_x = ndimage.grey_opening(is_missing, MIN_GAP_LENGTH_PIXELS, axes=(2,))
    return is_run_along_y | is_run_along_x


def _has_constant_background(voxels: np.ndarray) -> bool:
    """Check whether most voxels of a subsample equal their neighbor."""
    sample = voxels[:, ::3, ::3]
    return bool((sample[:, 1:] == sample[:, :-1]).sum() > 0.5 * np.isfinite(sample).sum())


def _compute_cell_bounds(size: int, cell_side_pixels: int) -> np.ndarray:
    """Return the boundaries that divide `size` pixels into cells of nearly equal size."""
    cell_count = max(round(size / cell_side_pixels), 1)
    return np.linspace(0, size, cell_count + 1).round().astype(int)


def _sum_cells(voxels: np.ndarray, cell_side_pixels: int) -> np.ndarray:
    """Sum each plane of (Z, Y, X) `voxels` in cells with a side of approximately `cell_side_pixels`."""
    row_bounds = _compute_cell_bounds(voxels.shape[1], cell_side_pixels)
    column_bounds = _compute_cell_bounds(voxels.shape[2], cell_side_pixels)
    # Rows are summed first, because that sum is vectorized and `reduceat` is not.
    row_sums = [voxels[:, start:stop].sum(axis=1, dtype=np.float32) for start, stop in pairwise(row_bounds)]
    return np.add.reduceat(np.stack(row_sums, axis=1), column_bounds[:-1], axis=2)


def _average_cells(voxels: np.ndarray, cell_side_pixels: int) -> np.ndarray:
    """Average the finite values of each cell. A cell that is mostly NaN is NaN."""
    pixel_counts = _sum_cells(np.ones((1, *voxels.shape[1:]), bool), cell_side_pixels)
    with np.errstate(invalid="ignore"):
        sums = _sum_cells(voxels, cell_side_pixels)
    if np.isfinite(sums).all():
        return sums / pixel_counts
    is_finite = np.isfinite(voxels)
    finite_counts = _sum_cells(is_finite, cell_side_pixels)
    sums = _sum_cells(np.where(is_finite, voxels, 0), cell_side_pixels)
    return np.where(finite_counts > pixel_counts / 2, sums / finite_counts.clip(1), np.nan)
