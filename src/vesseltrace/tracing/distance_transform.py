"""A truncated Euclidean distance transform for sparse masks."""

import numpy as np

from ..image.grid import Grid
from ..utils.jit import njit

IN_PLANE_DISTANCE_WEIGHT = 0.25


def compute_distance_transform(mask: np.ndarray, grid: Grid, max_distance_um: float) -> np.ndarray:
    """Compute the 3D distance to the background, plus `IN_PLANE_DISTANCE_WEIGHT` times the distance within the plane.

    The second term creates a ridge along vessels that are only one or two planes thick. Visiting only the mask's
    voxels makes this many times faster than scipy's transform of the whole volume.

    Parameters
    ----------
    mask : (Z, Y, X) ndarray of bool
        The foreground, in C order.
    grid : Grid
        Supplies the voxel size.
    max_distance_um : float
        Both distances are truncated to this.

    Returns
    -------
    (Z, Y, X) ndarray of float32
        In µm; 0 in the background.
    """
    distances = np.where(mask, np.float32(max_distance_um**2), np.float32(0))  # squared, until the last assignment
    flat_indices = np.flatnonzero(mask)

    def transform_axis(axis: int) -> np.ndarray:
        stride = int(np.prod(mask.shape[axis + 1 :]))
        minima = _minimize_distances_along_axis(
            distances.ravel(), flat_indices, stride, mask.shape[axis], grid.spacing[axis]
        )
        distances.ravel()[flat_indices] = minima
        return minima

    transform_axis(2)
    squared_2d_distances = transform_axis(1)
    squared_3d_distances = transform_axis(0)
    in_plane_terms = IN_PLANE_DISTANCE_WEIGHT * np.sqrt(squared_2d_distances)
    distances.ravel()[flat_indices] = np.sqrt(squared_3d_distances) + in_plane_terms
    return distances


@njit(cache=True, nogil=True)
def _minimize_distances_along_axis(
    squared_distances: np.ndarray, flat_indices: np.ndarray, stride: int, axis_length: int, voxel_size_um: float
) -> np.ndarray:
    """Run one pass of the separable transform for the voxels at `flat_indices`."""
    minima = np.empty(len(flat_indices), np.float32)
    for output_index, flat_index in enumerate(flat_indices):
        coordinate = flat_index // stride % axis_length
        minimum = squared_distances[flat_index]
        offset = 1
        while (offset * voxel_size_um) ** 2 < minimum and offset < axis_length:
            squared_offset = (offset * voxel_size_um) ** 2
            if coordinate >= offset:
                minimum = min(minimum, squared_distances[flat_index - offset * stride] + squared_offset)
            if coordinate + offset < axis_length:
                minimum = min(minimum, squared_distances[flat_index + offset * stride] + squared_offset)
            offset += 1
        minima[output_index] = minimum
    return minima
