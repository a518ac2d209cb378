"""Move nodes from voxel centers onto smooth centerlines, and remove redundant nodes."""

from functools import partial

import numpy as np

from ..graph.graph import Graph
from ..graph.segments import Segments
from ..utils.jit import njit
from ..utils.parallel import map_chunks
from .map_sampling import MapBlock, interpolate_trilinear

CENTERLINE_ITERATION_COUNT = 40
SMOOTHING_SIGMA_RADII = 0.7
MIN_SMOOTHING_SIGMA_VOXELS = 1.7
MAX_SMOOTHING_RATE = 0.7
TANGENT_ITERATION_COUNT = 12

CENTROID_WINDOW_RADII = 0.5  # the half-width of the window
MIN_CENTROID_WINDOW_VOXELS = 1.6
MIN_BORDER_WINDOW_VOXELS = 0.6  # the same, where the border limits the window
CENTROID_BASELINE_RATIO = 0.6  # of the ridge value at the node; subtracted from the weights
CENTROID_TAPER_SLOPE = 2  # the weights fall to 0 over the outer half of the squared half-width
MIN_NODES_PER_THREAD = 2000

EXTENSION_STEP_VOXELS = 0.5  # of the smallest voxel size
EXTENSION_MARGIN_VOXELS = 2  # of the largest voxel size; an end moves at most this plus its radius
MIN_EXTENSION_RIDGE_RATIO = 0.85  # of the ridge value at the original end

NODE_INTERVAL_RADII = 0.5
MIN_NODE_INTERVAL_VOXELS = 2
MIN_SEGMENT_EDGE_COUNT = 3
MAX_UNSIMPLIFIED_NODE_COUNT = 5  # the shortest loops need all their nodes
INTERVAL_ROUNDING_TOLERANCE = 1e-9

MIN_VECTOR_NORM = 1e-12  # these two prevent division by 0
MIN_WEIGHT_SUM = 1e-12


def smooth_along_segments(
    graph: Graph, values: np.ndarray, iteration_count: int, rate: float | np.ndarray = 0.5
) -> np.ndarray:
    """Apply Laplacian smoothing to node `values`. The values at end nodes and junctions are fixed.

    Parameters
    ----------
    graph : Graph
        Defines the neighbors.
    values : (N, K) ndarray
        The values to smooth.
    iteration_count : int
        The number of iterations.
    rate : float or (N,) ndarray
        The fraction of the difference from its neighbors' mean by which a value moves in each iteration.

    Returns
    -------
    (N, K) ndarray
    """
    interior_nodes = np.flatnonzero(graph.degrees == 2)
    neighbors = graph.adjacency.indices[graph.adjacency.indptr[interior_nodes] + np.arange(2)[:, None]]
    stencils = np.vstack([interior_nodes, neighbors]).astype(np.uint32)
    rates = np.broadcast_to(rate, len(graph))[interior_nodes]
    return np.column_stack([_smooth_values(column.copy(), stencils, rates, iteration_count) for column in values.T])


@njit(cache=True, nogil=True)
def _smooth_values(values: np.ndarray, stencils: np.ndarray, rates: np.ndarray, iteration_count: int) -> np.ndarray:
    """Smooth (N,) `values`, which are overwritten. Each column of `stencils` is a node and its two neighbors."""
    next_values = values.copy()
    for _ in range(iteration_count):
        for index, rate in enumerate(rates):
            node = stencils[0, index]
            neighbor_mean = (values[stencils[1, index]] + values[stencils[2, index]]) / 2
            next_values[node] = values[node] + rate * (neighbor_mean - values[node])
        values, next_values = next_values, values
    return values


def smooth_centerlines(graph: Graph, mean_voxel_size: float) -> Graph:
    """Remove oscillations shorter than about one radius, without shrinking bends. Ends and junctions are fixed."""
    sigmas_voxels = np.maximum(SMOOTHING_SIGMA_RADII * graph.radii / mean_voxel_size, MIN_SMOOTHING_SIGMA_VOXELS)
    rates = np.minimum(sigmas_voxels**2 / CENTERLINE_ITERATION_COUNT, MAX_SMOOTHING_RATE)
    smoothed_positions = smooth_along_segments(graph, graph.positions, CENTERLINE_ITERATION_COUNT, rates)
    # Smoothing shrinks bends; adding the smoothed residuals restores them.
    residuals = graph.positions - smoothed_positions
    smoothed_residuals = smooth_along_segments(graph, residuals, CENTERLINE_ITERATION_COUNT, rates)
    return graph.replace(positions=smoothed_positions + smoothed_residuals)


def compute_tangents(graph: Graph) -> np.ndarray:
    """Compute the (N, 3) unit tangents of the smoothed centerlines: outward at an end, and 0 at a junction."""
    positions = smooth_along_segments(graph, graph.positions, TANGENT_ITERATION_COUNT)
    indptr = graph.adjacency.indptr
    neighbors = graph.adjacency.indices
    end_nodes = graph.ends
    interior_nodes = np.flatnonzero(graph.degrees == 2)
    previous_nodes = neighbors[indptr[interior_nodes]]
    next_nodes = neighbors[indptr[interior_nodes] + 1]
    tangents = np.zeros_like(positions)
    tangents[end_nodes] = positions[end_nodes] - positions[neighbors[indptr[end_nodes]]]
    tangents[interior_nodes] = positions[next_nodes] - positions[previous_nodes]
    return tangents / np.linalg.norm(tangents, axis=1, keepdims=True).clip(MIN_VECTOR_NORM)


def recenter_nodes(graph: Graph, block: MapBlock) -> Graph:
    """Move each node, perpendicular to its tangent, to the local centroid of `block.ridge_map`."""
    spacing = np.array(block.grid.spacing)
    half_widths = np.maximum(CENTROID_WINDOW_RADII * graph.radii[:, None] / spacing, MIN_CENTROID_WINDOW_VOXELS)
    offsets_voxels = map_chunks(
        partial(_compute_centroid_offsets, block.ridge_map),
        block.grid.to_index(graph.positions),
        half_widths,
        min_chunk_size=MIN_NODES_PER_THREAD,
    )
    offsets_um = offsets_voxels * spacing
    tangents = compute_tangents(graph)
    tangential_offsets_um = tangents * (offsets_um * tangents).sum(axis=1, keepdims=True)
    return graph.replace(positions=graph.positions + offsets_um - tangential_offsets_um)


@njit(cache=True, nogil=True)
def _compute_centroid_offsets(ridge_map: np.ndarray, centers: np.ndarray, half_widths: np.ndarray) -> np.ndarray:
    """Compute the (N, 3) offsets from `centers` to the centroids within ellipsoidal windows, all in voxels."""
    offsets = np.zeros_like(centers)
    for node in range(len(centers)):
        z, y, x = centers[node]
        # The window shrinks on both sides at a border, because an asymmetric one would bias the node inward.
        half_depth = max(min(half_widths[node, 0], z + 1, ridge_map.shape[0] - z), MIN_BORDER_WINDOW_VOXELS)
        half_height = max(min(half_widths[node, 1], y + 1, ridge_map.shape[1] - y), MIN_BORDER_WINDOW_VOXELS)
        half_width = max(min(half_widths[node, 2], x + 1, ridge_map.shape[2] - x), MIN_BORDER_WINDOW_VOXELS)
        first_plane = max(int(z - half_depth + 1), 0)
        first_row = max(int(y - half_height + 1), 0)
        first_column = max(int(x - half_width + 1), 0)
        window = ridge_map[
            first_plane : int(z + half_depth) + 1,
            first_row : int(y + half_height) + 1,
            first_column : int(x + half_width) + 1,
        ]
        if not window.size:
            continue
        baseline = CENTROID_BASELINE_RATIO * interpolate_trilinear(ridge_map, z, y, x)
        weight_sum = MIN_WEIGHT_SUM
        for plane, row, column in np.ndindex(window.shape):
            dz = first_plane - z + plane
            dy = first_row - y + row
            dx = first_column - x + column
            ellipsoid_depth = 1 - (dz / half_depth) ** 2 - (dy / half_height) ** 2 - (dx / half_width) ** 2
            taper = min(CENTROID_TAPER_SLOPE * ellipsoid_depth, 1.0)
            weight = max(window[plane, row, column] - baseline, 0.0) * max(taper, 0.0)
            weight_sum += weight
            offsets[node, 0] += weight * dz
            offsets[node, 1] += weight * dy
            offsets[node, 2] += weight * dx
        offsets[node] /= weight_sum
    return offsets


def extend_ends(graph: Graph, block: MapBlock) -> Graph:
    """Move each end node along its tangent, to compensate for the shortening by thinning.

    A node stops where `block.ridge_map` falls below `MIN_EXTENSION_RIDGE_RATIO` of its initial value.
    """
    end_nodes = graph.ends
    spacing = np.array(block.grid.spacing)
    step_vectors_um = compute_tangents(graph)[end_nodes] * EXTENSION_STEP_VOXELS * spacing.min()
    max_extensions_um = graph.radii[end_nodes] + EXTENSION_MARGIN_VOXELS * spacing.max()
    max_step_counts = np.ceil(max_extensions_um / (EXTENSION_STEP_VOXELS * spacing.min()))
    origins = block.grid.to_index(graph.positions[end_nodes])
    step_counts = _count_steps_on_ridge(block.ridge_map, origins, step_vectors_um / spacing, max_step_counts)
    positions = graph.positions.copy()
    positions[end_nodes] += step_counts[:, None] * step_vectors_um
    return graph.replace(positions=positions)


@njit(cache=True, nogil=True)
def _count_steps_on_ridge(
    ridge_map: np.ndarray, origins: np.ndarray, step_vectors: np.ndarray, max_step_counts: np.ndarray
) -> np.ndarray:
    """Count the steps from each of the (K, 3) `origins`, in voxels, that stay on the ridge and in the volume."""
    plane_count, row_count, column_count = ridge_map.shape
    step_counts = np.zeros(len(origins))
    for index, origin in enumerate(origins):
        min_ridge_value = MIN_EXTENSION_RIDGE_RATIO * interpolate_trilinear(ridge_map, origin[0], origin[1], origin[2])
        while step_counts[index] < max_step_counts[index]:
            z, y, x = origin + (step_counts[index] + 1) * step_vectors[index]
            is_outside = max(-z, -y, -x, z + 1 - plane_count, y + 1 - row_count, x + 1 - column_count) > 0.5
            if is_outside or interpolate_trilinear(ridge_map, z, y, x) < min_ridge_value:
                break
            step_counts[index] += 1
    return step_counts


def simplify_graph(graph: Graph, mean_voxel_size: float) -> Graph:
    """Subsample each segment to about one node per half radius, or one per two voxels in thin vessels."""
    segments = Segments(graph)
    segment_indices = segments.segment_indices
    mean_radii = segments.average_by_segment(graph.radii)
    intervals_um = np.maximum(NODE_INTERVAL_RADII * mean_radii, MIN_NODE_INTERVAL_VOXELS * mean_voxel_size)
    edge_counts = np.ceil(segments.lengths / intervals_um).clip(MIN_SEGMENT_EDGE_COUNT)
    edges_per_um = edge_counts / segments.lengths.clip(MIN_VECTOR_NORM)
    interval_indices = np.floor(segments.arc_lengths * edges_per_um[segment_indices] + INTERVAL_ROUNDING_TOLERANCE)
    is_kept = np.diff(interval_indices, prepend=-1) != 0
    is_kept[segments.starts[:-1]] = True
    is_kept[segments.starts[1:] - 1] = True
    is_kept |= (segments.node_counts <= MAX_UNSIMPLIFIED_NODE_COUNT)[segment_indices]
    return graph.with_edges(segments.get_edges(is_kept))
