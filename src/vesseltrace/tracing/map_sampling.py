"""Trilinear interpolation of the maps of one block."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..image.grid import Grid
from ..utils.jit import njit


class MapBlock(NamedTuple):
    """The (Z, Y, X) maps of one region, in memory.

    Attributes
    ----------
    grid : Grid
    lumen, wall : ndarray of uint8
        Probabilities, in which 255 is 1.
    ridge_map : ndarray
        Maximal along the centerlines: the centerline map, or the distance transform of a mask.
    """

    grid: Grid
    lumen: np.ndarray
    wall: np.ndarray
    ridge_map: np.ndarray


def sample_volume(volume: np.ndarray, grid: Grid, positions: np.ndarray) -> np.ndarray:
    """Interpolate `volume` on `grid` at (..., 3) `positions` in µm, as float32. Positions are clamped to `grid`."""
    coordinates = np.moveaxis(grid.to_index(positions), -1, 0)
    return ndimage.map_coordinates(volume, coordinates, np.float32, order=1, mode="nearest")


@njit(cache=True, nogil=True)
def interpolate_trilinear(volume: np.ndarray, z: float, y: float, x: float) -> float:
    """Interpolate `volume` at the fractional voxel index (`z`, `y`, `x`), which is clamped to its shape."""
    z0, z1, z_weight = _get_neighbor_indices(z, volume.shape[0])
    y0, y1, y_weight = _get_neighbor_indices(y, volume.shape[1])
    x0, x1, x_weight = _get_neighbor_indices(x, volume.shape[2])
    first_plane_value = _interpolate_linear(
        _interpolate_linear(volume[z0, y0, x0], volume[z0, y0, x1], x_weight),
        _interpolate_linear(volume[z0, y1, x0], volume[z0, y1, x1], x_weight),
        y_weight,
    )
    second_plane_value = _interpolate_linear(
        _interpolate_linear(volume[z1, y0, x0], volume[z1, y0, x1], x_weight),
        _interpolate_linear(volume[z1, y1, x0], volume[z1, y1, x1], x_weight),
        y_weight,
    )
    return _interpolate_linear(first_plane_value, second_plane_value, z_weight)


@njit(cache=True, nogil=True)
def _get_neighbor_indices(coordinate: float, axis_length: int) -> tuple[np.uint64, np.uint64, float]:
    """Return the lower and upper indices adjacent to `coordinate`, and the interpolation weight of the upper index."""
    coordinate = min(max(coordinate, 0.0), axis_length - 1.0)
    lower_index = int(coordinate)
    upper_index = min(lower_index + 1, axis_length - 1)
    # With unsigned indices, numba omits its check for negative ones.
    return np.uint64(lower_index), np.uint64(upper_index), coordinate - lower_index


@njit(cache=True, nogil=True)
def _interpolate_linear(first_value: float, second_value: float, second_weight: float) -> float:
    """Return the weighted mean of two values."""
    return first_value * (1 - second_weight) + second_value * second_weight
