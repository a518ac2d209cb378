"""Resample a volume from one grid to another, with a separable box filter."""

from typing import NamedTuple

import numpy as np

from .grid import Grid, Volume

MAX_SLAB_VOXEL_COUNT = 2**23  # source voxels read at a time
COORDINATE_DECIMALS = 6  # rounding prevents taps with negligible weights on aligned grids


class _FilterTaps(NamedTuple):
    """The (taps, N) source indices and weights of N target voxels along one axis."""

    indices: np.ndarray
    weights: np.ndarray

    @property
    def source_slice(self) -> slice:
        """The range of source voxels that the taps read."""
        return slice(int(self.indices.min()), int(self.indices.max()) + 1)


def resample_volume(volume: Volume, source: Grid, target: Grid) -> np.ndarray:
    """Resample a volume: by linear interpolation along axes where `target` is finer, and by averaging where coarser.

    Only the required voxels are read, a few planes at a time.

    Parameters
    ----------
    volume : (Z, Y, X) array
        In memory or lazy. NaN and infinite values are replaced by 0, and edge values are replicated.
    source : Grid
        The grid of `volume`.
    target : Grid
        The grid of the result.

    Returns
    -------
    ndarray of float32
        With the shape of `target`.
    """
    z_taps, y_taps, x_taps = (_compute_filter_taps(source, target, axis) for axis in range(3))
    output = np.empty(target.shape, np.float32)
    if not output.size:
        return output
    source_voxels_per_plane = int((np.ptp(y_taps.indices) + 1) * (np.ptp(x_taps.indices) + 1) * len(z_taps.indices))
    slab_plane_count = max(MAX_SLAB_VOXEL_COUNT // source_voxels_per_plane, 1)
    for first_plane in range(0, len(output), slab_plane_count):
        planes = slice(first_plane, first_plane + slab_plane_count)
        slab_taps = [_FilterTaps(z_taps.indices[:, planes], z_taps.weights[:, planes]), y_taps, x_taps]
        source_values = np.asarray(volume[tuple(taps.source_slice for taps in slab_taps)])
        values = source_values.astype(np.float32, copy=False)
        if source_values.dtype.kind == "f":
            values = np.where(np.isfinite(values), values, np.float32(0))
        for axis, taps in enumerate(slab_taps):
            values = _apply_filter_taps(values, axis, taps)
        output[planes] = values
    return output


def _compute_filter_taps(source_grid: Grid, target_grid: Grid, axis: int) -> _FilterTaps:
    """Weight each source voxel by its overlap with a box as wide as the larger of the two voxel sizes."""
    spacing_ratio = target_grid.spacing[axis] / source_grid.spacing[axis]
    first_center = (target_grid.origin[axis] - source_grid.origin[axis]) / source_grid.spacing[axis]
    centers = first_center + spacing_ratio * np.arange(target_grid.shape[axis])
    box_width = round(max(spacing_ratio, 1.0), COORDINATE_DECIMALS)
    box_starts = (centers + (1 - box_width) / 2).round(COORDINATE_DECIMALS)
    indices = np.floor(box_starts) + np.arange(np.ceil(box_width) + 1)[:, None]
    overlaps = np.minimum(indices + 1, box_starts + box_width) - np.maximum(indices, box_starts)
    weights = overlaps.clip(0) / box_width
    is_used = weights.any(axis=1)
    clipped_indices = indices[is_used].astype(int).clip(0, source_grid.shape[axis] - 1)
    return _FilterTaps(clipped_indices, weights[is_used].astype(np.float32))


def _apply_filter_taps(voxels: np.ndarray, axis: int, taps: _FilterTaps) -> np.ndarray:
    """Filter `voxels`, which cover `taps.source_slice` along `axis`."""
    indices = taps.indices - taps.indices.min()
    if len(indices) == 1:
        is_identity = np.array_equal(indices[0], np.arange(voxels.shape[axis]))
        return voxels if is_identity else voxels.take(indices[0], axis=axis)
    weights = taps.weights.reshape(taps.weights.shape + (1,) * (voxels.ndim - 1 - axis))
    weighted_sum = voxels.take(indices[0], axis=axis) * weights[0]
    for tap_indices, tap_weights in zip(indices[1:], weights[1:], strict=True):
        weighted_sum += voxels.take(tap_indices, axis=axis) * tap_weights
    return weighted_sum
