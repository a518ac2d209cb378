"""Divide the area of overlapping tiles into cores: the part of the mosaic that each tile supplies."""

from collections.abc import Sequence

import numpy as np

from .grid import Region

MIN_SHARED_SIDE_FRACTION = 0.3  # tiles that share less of a side are diagonal neighbors


def compute_tile_cores(tiles: Sequence[Region]) -> list[Region]:
    """Shrink each tile to the middle of its overlaps with its neighbors.

    Parameters
    ----------
    tiles : sequence of Region
        The (Y, X) rectangle of each tile.

    Returns
    -------
    list of Region
        A (Y, X) rectangle within each tile. Together they cover all tiles, and they overlap slightly where the tiles
        deviate from a regular grid.
    """
    tile_starts = np.array([[axis.start for axis in tile] for tile in tiles])
    tile_stops = np.array([[axis.stop for axis in tile] for tile in tiles])
    core_starts = tile_starts.copy()
    core_stops = tile_stops.copy()
    for tile_index, (start, stop) in enumerate(zip(tile_starts, tile_stops, strict=True)):
        overlap_fractions = (np.minimum(tile_stops, stop) - np.maximum(tile_starts, start)) / (stop - start)
        for axis in (0, 1):
            min_side_fractions = np.maximum(overlap_fractions[:, axis], MIN_SHARED_SIDE_FRACTION)
            is_neighbor = (overlap_fractions[:, axis] > 0) & (overlap_fractions[:, 1 - axis] > min_side_fractions)
            is_before = is_neighbor & (tile_starts[:, axis] < start[axis]) & (tile_stops[:, axis] < stop[axis])
            is_after = is_neighbor & (tile_starts[:, axis] > start[axis]) & (tile_stops[:, axis] > stop[axis])
            if is_before.any():
                core_starts[tile_index, axis] = (start[axis] + tile_stops[is_before, axis].max()) // 2
            if is_after.any():
                overlap_center = (stop[axis] + tile_starts[is_after, axis].min()) // 2
                core_stops[tile_index, axis] = max(overlap_center, core_starts[tile_index, axis] + 1)
    for tile_index in range(len(tiles)):
        _expand_cores_to_cover(tile_index, tile_starts, tile_stops, core_starts, core_stops)
    return [
        tuple(map(slice, start, stop)) for start, stop in zip(core_starts.tolist(), core_stops.tolist(), strict=True)
    ]


def has_gaps(tiles: Sequence[Region], shape: Sequence[int]) -> bool:
    """Return whether the (Z, Y, X) regions in `tiles` leave any voxel of a volume of `shape` uncovered."""
    bounds = np.array([[(axis.start, axis.stop) for axis in tile] for tile in tiles])
    # Coverage is constant between consecutive tile edges, so one cell represents each such interval.
    edges = [np.union1d(bounds[:, axis], (0, size)) for axis, size in enumerate(shape)]
    cell_bounds = np.stack([np.searchsorted(edges[axis], bounds[:, axis]) for axis in range(3)], axis=1).tolist()
    for z in range(len(edges[0]) - 1):
        is_covered = np.zeros((len(edges[1]) - 1, len(edges[2]) - 1), bool)
        for (z_start, z_stop), rows, columns in cell_bounds:
            if z_start <= z < z_stop:
                is_covered[slice(*rows), slice(*columns)] = True
        if not is_covered.all():
            return True
    return False


def _expand_cores_to_cover(
    tile_index: int, tile_starts: np.ndarray, tile_stops: np.ndarray, core_starts: np.ndarray, core_stops: np.ndarray
) -> None:
    """Expand cores in place until they cover one tile. Each cell is added to the core whose area increases least."""
    start = tile_starts[tile_index]
    stop = tile_stops[tile_index]
    neighbor_indices = np.flatnonzero(((tile_starts < stop) & (tile_stops > start)).all(axis=1))
    corner_arrays = (tile_starts, tile_stops, core_starts, core_stops)
    corners = np.concatenate([array[neighbor_indices] for array in corner_arrays]).clip(start, stop)
    y_edges = np.unique(corners[:, 0])
    x_edges = np.unique(corners[:, 1])
    cell_starts = np.stack(np.meshgrid(y_edges[:-1], x_edges[:-1]), axis=-1).reshape(-1, 1, 2)
    cell_stops = np.stack(np.meshgrid(y_edges[1:], x_edges[1:]), axis=-1).reshape(-1, 1, 2)
    while True:
        is_in_core = (cell_starts >= core_starts[neighbor_indices]) & (cell_stops <= core_stops[neighbor_indices])
        uncovered_indices = np.flatnonzero(~np.any(is_in_core.all(axis=2), axis=1))
        if not len(uncovered_indices):
            return
        cell_start = cell_starts[uncovered_indices[0]]
        cell_stop = cell_stops[uncovered_indices[0]]
        is_in_tile = (cell_start >= tile_starts[neighbor_indices]) & (cell_stop <= tile_stops[neighbor_indices])
        candidate_indices = neighbor_indices[is_in_tile.all(axis=1)]
        expanded_starts = np.minimum(core_starts[candidate_indices], cell_start)
        expanded_stops = np.maximum(core_stops[candidate_indices], cell_stop)
        areas = (core_stops[candidate_indices] - core_starts[candidate_indices]).prod(axis=1)
        best_index = np.argmin((expanded_stops - expanded_starts).prod(axis=1) - areas)
        core_starts[candidate_indices[best_index]] = expanded_starts[best_index]
        core_stops[candidate_indices[best_index]] = expanded_stops[best_index]
