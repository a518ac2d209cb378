"""Select the range of planes that is measured as tissue."""

from collections.abc import Sequence

import numpy as np

from ..graph.graph import Graph
from ..graph.segments import Segments
from ..image.grid import Grid
from .tile_statistics import CELL_SIDE_PIXELS, TileStatistics

MIN_CONTRAST_TO_NOISE = 5.0  # the contrast of pure noise is 2.6 σ
MIN_RELATIVE_CONTRAST = 0.05  # of the best plane's
TILE_CONTRAST_QUANTILE = 0.75  # a quarter of the tiles must show structure in a plane
MIN_DENSE_SEGMENT_COUNT = 30
LAYER_QUANTILES = (0.05, 0.95)  # of the length by depth, between which the network's thickness is measured


def convert_depths_to_planes(depths_um: Sequence[float], grid: Grid) -> slice:
    """Return the planes from the first to the last of `depths_um`, both included."""
    first_plane, last_plane = np.divide(depths_um, grid.spacing[0])
    return slice(int(np.ceil(first_plane - 1e-6)), min(int(last_plane + 1e-6) + 1, grid.shape[0]))


def infer_planes(tile_statistics: Sequence[TileStatistics], graph: Graph, grid: Grid) -> slice:
    """Select the default depth range: all planes except the blank ones above and below a dense network.

    A plane without vessels indicates the boundary of the tissue or the signal only if the network is dense.
    In a sparse stack it is included. The range always contains the whole graph.

    Parameters
    ----------
    tile_statistics : sequence of TileStatistics
        The statistics of the vessel channel, one for each tile.
    graph : Graph
        The vessels of those tiles.
    grid : Grid
        The stack's voxels.
    """
    plane_count = grid.shape[0]
    visible_planes = _find_visible_planes(tile_statistics)
    if not len(visible_planes) or np.ptp(visible_planes) + 1 == plane_count:
        return slice(0, plane_count)
    cell_count = sum(np.isfinite(statistics.cell_means).any(axis=0).sum() for statistics in tile_statistics)
    field_area_um2 = cell_count * CELL_SIDE_PIXELS**2 * grid.spacing[1] * grid.spacing[2]
    if not _is_dense_network(graph, field_area_um2):
        return slice(0, plane_count)

    node_planes = grid.to_index(graph.positions)[:, 0]
    central_plane = visible_planes[[0, -1]].mean()
    is_outside = np.abs(node_planes - central_plane) >= (np.ptp(visible_planes) + 1) / 2
    node_extents = node_planes[is_outside] + np.outer([-1, 1], graph.radii[is_outside] / grid.spacing[0])
    planes = np.append(visible_planes, np.floor(node_extents + 0.5)).clip(0, plane_count - 1)
    return slice(int(planes.min()), int(planes.max()) + 1)


def _find_visible_planes(tile_statistics: Sequence[TileStatistics]) -> np.ndarray:
    """Return the indices of the planes whose `TILE_CONTRAST_QUANTILE` of contrast across tiles exceeds the noise."""
    contrast = np.array([statistics.contrast for statistics in tile_statistics])
    noise = np.array([statistics.noise for statistics in tile_statistics])
    significant_contrast = contrast * (contrast > MIN_CONTRAST_TO_NOISE * noise)
    plane_contrast = np.quantile(significant_contrast, TILE_CONTRAST_QUANTILE, axis=0, method="higher")
    return np.flatnonzero(plane_contrast > MIN_RELATIVE_CONTRAST * plane_contrast.max())


def _is_dense_network(graph: Graph, field_area_um2: float) -> bool:
    """Check for at least `MIN_DENSE_SEGMENT_COUNT` segments, in a layer thicker than the intervessel distance."""
    if not graph.length or len(Segments(graph)) < MIN_DENSE_SEGMENT_COUNT:
        return False
    edge_depths = graph.positions[graph.edges, 0].mean(axis=1)
    top_um, bottom_um = np.quantile(edge_depths, LAYER_QUANTILES, weights=graph.edge_lengths, method="inverted_cdf")
    thickness_um = bottom_um - top_um
    vessel_distance_um = np.sqrt(field_area_um2 * thickness_um / graph.length)
    return bool(thickness_um > vessel_distance_um)
