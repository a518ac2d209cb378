"""Intensity profiles across vessels: the mean inside, at each wall, and outside each wall."""

import math

import numpy as np
import pandas as pd

from ..image.grid import Grid, Volume, pad_region
from ..utils.jit import njit
from ..utils.parallel import map_in_threads
from ..utils.progress import ProgressCallback, ignore_progress
from .segment_edges import Tubes

# The columns of an (E, 5) array of profiles.
INSIDE_COLUMN = 0
WALL_COLUMNS = slice(1, 3)
OUTSIDE_COLUMNS = slice(3, 5)
COLUMN_COUNT = 5

INSIDE_OFFSETS_RADII = np.linspace(-0.4, 0.4, 5)  # from the centerline
WALL_OFFSETS_RADII = np.array([0.85, 1.0, 1.15])
OUTSIDE_OFFSETS_VOXELS = np.array([2.0, 3.0, 4.0])  # beyond the wall
EDGE_FRACTIONS = np.array([1, 3, 5]) / 6  # the positions along an edge that are sampled
# The range of sample offsets that each column averages.
OFFSET_BOUNDS = np.cumsum(
    [0, len(INSIDE_OFFSETS_RADII), *[len(WALL_OFFSETS_RADII)] * 2, *[len(OUTSIDE_OFFSETS_VOXELS)] * 2]
)
BLOCK_SHAPE = (128, 512, 512)


def read_profiles(tubes: Tubes, image: Volume, grid: Grid, progress: ProgressCallback = ignore_progress) -> np.ndarray:
    """Read a profile across each tube, within the imaging plane, where the blur is smallest.

    Parameters
    ----------
    tubes : Tubes
        The E edges.
    image : (Z, Y, X) array
        One channel on `grid`, with NaN for no data.

    Returns
    -------
    (E, 5) ndarray
        The mean intensity inside, at each wall, and outside each wall; NaN where there are no data.
    """
    block_indices = np.floor(grid.to_index(tubes.midpoints) / BLOCK_SHAPE).astype(int)
    block_keys = block_indices @ (2**40, 2**20, 1)
    block_rows = list(pd.Series(block_keys).groupby(block_keys).indices.values())
    block_profiles = map_in_threads(lambda rows: _read_block_profiles(tubes[rows], image, grid), block_rows, progress)
    profiles = np.empty((len(tubes), COLUMN_COUNT))
    for rows, profiles_in_block in zip(block_rows, block_profiles, strict=True):
        profiles[rows] = profiles_in_block
    return profiles


def _read_block_profiles(tubes: Tubes, image: Volume, grid: Grid) -> np.ndarray:
    """Read the (E, 5) profiles of `tubes` from a single block of `image` that contains all of them."""
    vectors = tubes.vectors
    normals = np.cross(np.add(vectors, (0, 1e-9, 0)), (1, 0, 0))  # the bias gives a vertical tube a normal
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30) * grid.spacing  # voxels per µm

    radii = tubes.radii.mean(axis=1, keepdims=True)
    wall_offsets = radii * WALL_OFFSETS_RADII
    outside_offsets = wall_offsets[:, -1:] + grid.mean_voxel_size * OUTSIDE_OFFSETS_VOXELS
    offsets = np.concatenate(
        [radii * INSIDE_OFFSETS_RADII, wall_offsets, -wall_offsets, outside_offsets, -outside_offsets], axis=1
    )
    centers = grid.to_index(tubes.positions[:, :1] + EDGE_FRACTIONS[:, None] * vectors[:, None])

    extents = np.abs(normals * outside_offsets[:, -1:])[:, None]
    corners = np.array([(centers - extents).min(axis=(0, 1)), (centers + extents).max(axis=(0, 1))])
    first_index, last_index = corners.clip(0, np.subtract(grid.shape, 1)).astype(int)
    region = tuple(map(slice, first_index.tolist(), (last_index + 1).tolist()))
    region = pad_region(region, (1, 1, 1), grid.shape)
    intensities = np.ascontiguousarray(image[region], np.float32)
    return _average_profiles(intensities, centers - [axis.start for axis in region], normals, offsets)


@njit(cache=True, nogil=True)
def _average_profiles(
    intensities: np.ndarray, centers: np.ndarray, normals: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Average the finite `intensities` at (E, A, 3) `centers` + (E, K) `offsets` × (E, 3) `normals`, as (E, 5)."""
    profiles = np.full((len(centers), COLUMN_COUNT), np.nan)
    for row in range(len(centers)):
        for column in range(COLUMN_COUNT):
            intensity_sum = 0.0
            sample_count = 0
            for offset_index in range(OFFSET_BOUNDS[column], OFFSET_BOUNDS[column + 1]):
                dy = offsets[row, offset_index] * normals[row, 1]
                dx = offsets[row, offset_index] * normals[row, 2]
                for center_index in range(centers.shape[1]):
                    z = centers[row, center_index, 0]
                    y = centers[row, center_index, 1] + dy
                    x = centers[row, center_index, 2] + dx
                    intensity = _interpolate_voxels(intensities, z, y, x)
                    if math.isfinite(intensity):
                        intensity_sum += intensity
                        sample_count += 1
            if sample_count:
                profiles[row, column] = intensity_sum / sample_count
    return profiles


@njit(cache=True, inline="always")
def _interpolate_voxels(intensities: np.ndarray, z: float, y: float, x: float) -> float:
    """Interpolate `intensities` trilinearly at (`z`, `y`, `x`), with coordinates clamped to the array bounds."""
    z0, z1, dz = _bracket_index(z, intensities.shape[0])
    y0, y1, dy = _bracket_index(y, intensities.shape[1])
    x0, x1, dx = _bracket_index(x, intensities.shape[2])
    intensity_sum = 0.0
    for plane, plane_weight in ((z0, 1 - dz), (z1, dz)):
        for row, row_weight in ((y0, 1 - dy), (y1, dy)):
            intensity_sum += (
                plane_weight * row_weight * ((1 - dx) * intensities[plane, row, x0] + dx * intensities[plane, row, x1])
            )
    return intensity_sum


@njit(cache=True, inline="always")
def _bracket_index(coordinate: float, size: int) -> tuple[int, int, float]:
    """Return the indices below and above `coordinate`, and the weight of the upper one."""
    clipped_coordinate = min(max(coordinate, 0.0), size - 1.0)
    return (
        math.floor(clipped_coordinate),
        math.ceil(clipped_coordinate),
        clipped_coordinate - math.floor(clipped_coordinate),
    )
