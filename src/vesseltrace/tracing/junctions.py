"""Add the junctions that thinning misses, and move each junction to the intersection of its vessels' axes."""

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from ..graph.graph import Graph
from ..graph.segments import Segments
from ..image.probability_maps import MAX_MAP_VALUE
from .map_sampling import MapBlock, sample_volume
from .refinement import compute_tangents

# Joining an end to another vessel.
MAX_GAP_RADII = 1.2  # times the sum of the two radii
MIN_GAP_COSINE = 0.4  # between the end's tangent and the gap
GAP_SAMPLE_COUNT = 12
MIN_GAP_LUMEN_PROBABILITY = 0.7
MAX_GAP_WALL_PROBABILITY = 0.6
MIN_DETOUR_RATIO = 3  # an existing path's length over the gap's, beyond one circumference of the vessel

# Moving a junction. A branch's axis is the line through an inner and an outer point of its centerline.
INNER_POINT_RADII = 1.0  # from the junction
OUTER_POINT_RADII = 2.1
MAX_INNER_POINT_FRACTION = 0.5  # of the segment's length
MAX_OUTER_POINT_FRACTION = 0.85
JUNCTION_REGULARIZATION = 0.03  # the weight of the current position, relative to that of one axis

EPSILON_UM = 1e-9


def join_branches(graph: Graph, block: MapBlock, mean_voxel_size: float) -> Graph:
    """Connect each end node to a nearby vessel if the gap between them is inside the lumen.

    The ridge of a thin branch vanishes inside a wide parent vessel, which causes such a gap.

    Parameters
    ----------
    graph : Graph
        With measured radii.
    block : MapBlock
        A gap must be inside its lumen map and cross no wall.
    mean_voxel_size : float
        In µm; the spacing of the added nodes.

    Returns
    -------
    Graph
    """
    if not len(graph.ends):
        return graph
    end_nodes, target_nodes, gap_lengths = _find_lumen_gaps(graph, block, mean_voxel_size)
    subgraphs = [graph]
    bridge_edges = [np.zeros((0, 2), int)]
    joined_nodes: set[int] = set()
    node_count = len(graph)
    for end_node in np.unique(end_nodes).tolist():
        if end_node in joined_nodes:
            continue
        candidate_nodes = target_nodes[end_nodes == end_node]
        candidate_lengths = gap_lengths[end_nodes == end_node]
        radius = graph.radii[end_node]
        # A candidate that a short path already connects to the end would close a false loop.
        min_path_lengths = MIN_DETOUR_RATIO * candidate_lengths + 2 * np.pi * (radius + mean_voxel_size)
        path_lengths = csgraph.dijkstra(graph.weighted_adjacency, indices=end_node, limit=min_path_lengths.max())
        is_eligible = path_lengths[candidate_nodes] > min_path_lengths
        if not is_eligible.any():
            continue
        best_index = is_eligible.argmax()
        target_node = int(candidate_nodes[best_index])
        bridge_node_count = max(int(candidate_lengths[best_index] / mean_voxel_size), 1)
        fractions = np.arange(1, bridge_node_count + 1) / (bridge_node_count + 1)
        bridge = graph.interpolate_edges(np.tile([end_node, target_node], (bridge_node_count, 1)), fractions)
        subgraphs.append(bridge.replace(radii=np.full(bridge_node_count, radius)))
        path = [end_node, *range(node_count, node_count + bridge_node_count), target_node]
        bridge_edges.append(np.column_stack([path[:-1], path[1:]]))
        joined_nodes.add(target_node)
        node_count += bridge_node_count
    combined_graph = Graph.union(subgraphs)
    return combined_graph.replace(edges=np.concatenate([combined_graph.edges, *bridge_edges]))


def _find_lumen_gaps(
    graph: Graph, block: MapBlock, mean_voxel_size: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the gaps from an end node along its tangent that are inside the lumen and cross no wall.

    Return the end nodes, the target nodes and the gap lengths in µm, sorted by ascending length over cosine.
    """
    tree = KDTree(graph.positions, balanced_tree=False, compact_nodes=False)
    search_radii = MAX_GAP_RADII * (graph.radii[graph.ends] + graph.radii.max()) + mean_voxel_size
    neighbor_lists = tree.query_ball_point(graph.positions[graph.ends], search_radii)
    end_nodes = graph.ends.repeat(list(map(len, neighbor_lists)))
    target_nodes = np.concatenate(neighbor_lists)

    gap_vectors = graph.positions[target_nodes] - graph.positions[end_nodes]
    gap_lengths = np.linalg.norm(gap_vectors, axis=1).clip(EPSILON_UM)
    cosines = (gap_vectors * compute_tangents(graph)[end_nodes]).sum(axis=1) / gap_lengths
    max_gap_lengths = MAX_GAP_RADII * (graph.radii[end_nodes] + graph.radii[target_nodes]) + mean_voxel_size
    gap_indices = np.flatnonzero((gap_lengths < max_gap_lengths) & (cosines > MIN_GAP_COSINE))

    fractions = np.linspace(0, 1, GAP_SAMPLE_COUNT)[:, None, None]
    sample_positions = graph.positions[end_nodes[gap_indices]] + fractions * gap_vectors[gap_indices]
    lumen_values = sample_volume(block.lumen, block.grid, sample_positions)
    wall_values = sample_volume(block.wall, block.grid, sample_positions)
    is_in_lumen = lumen_values.min(axis=0) > MAX_MAP_VALUE * MIN_GAP_LUMEN_PROBABILITY
    has_no_wall = wall_values.max(axis=0) < MAX_MAP_VALUE * MAX_GAP_WALL_PROBABILITY
    gap_indices = gap_indices[is_in_lumen & has_no_wall]
    gap_indices = gap_indices[np.argsort(gap_lengths[gap_indices] / cosines[gap_indices], kind="stable")]
    return end_nodes[gap_indices], target_nodes[gap_indices], gap_lengths[gap_indices]


def refine_junction_positions(graph: Graph, mean_voxel_size: float) -> Graph:
    """Move each junction, by at most its radius, to the least-squares intersection of its branches' axes.

    Thinning displaces a junction along its branch, to where the ridges diverge, which shortens the graph.

    Parameters
    ----------
    graph : Graph
        With measured radii.
    mean_voxel_size : float
        In µm.

    Returns
    -------
    Graph
        The same topology. The nodes between a junction and each inner point are collinear.
    """
    if not len(graph.junctions):
        return graph
    segments = Segments(graph)
    end_nodes = segments.end_nodes
    segment_indices = segments.segment_indices
    lengths = segments.lengths[:, None]
    padded_radii = graph.radii[end_nodes] + mean_voxel_size
    inner_distances = np.minimum(INNER_POINT_RADII * padded_radii, MAX_INNER_POINT_FRACTION * lengths)
    outer_distances = np.minimum(OUTER_POINT_RADII * padded_radii, MAX_OUTER_POINT_FRACTION * lengths)
    inner_points, outer_points = _interpolate_positions_from_ends(
        segments, np.stack([inner_distances, outer_distances])
    )
    axis_vectors = outer_points - inner_points
    axis_directions = axis_vectors / np.linalg.norm(axis_vectors, axis=2, keepdims=True).clip(EPSILON_UM)
    # A segment that is too short to define its axis gets a low weight.
    axis_weights = (inner_distances / (INNER_POINT_RADII * padded_radii)) ** 2
    displacements = _solve_junction_displacements(graph, end_nodes, inner_points, axis_directions, axis_weights)

    end_distances = np.column_stack([segments.arc_lengths, segments.lengths[segment_indices] - segments.arc_lengths])
    junction_weights = (1 - end_distances / inner_distances[segment_indices].clip(EPSILON_UM)).clip(0)
    junction_vectors = (graph.positions + displacements)[end_nodes] - inner_points
    line_positions = inner_points[segment_indices] + junction_weights[..., None] * junction_vectors[segment_indices]
    is_moved = (junction_weights > 0) & (graph.degrees[end_nodes] > 2)[segment_indices]
    positions = graph.positions.copy()
    positions[segments.nodes[:, None].repeat(2, axis=1)[is_moved]] = line_positions[is_moved]
    return graph.replace(positions=positions)


def _interpolate_positions_from_ends(segments: Segments, distances_um: np.ndarray) -> np.ndarray:
    """Compute the (..., S, 2, 3) positions at (..., S, 2) path lengths from the two ends of each segment."""
    lengths = segments.lengths[:, None]
    # The segments share one arc-length axis, with gaps of 1 µm, so that one `interp` call covers all of them.
    segment_offsets = np.cumsum(lengths + 1)[:, None] - lengths
    entry_coordinates = segments.arc_lengths + segment_offsets[segments.segment_indices, 0]
    query_coordinates = segment_offsets + np.abs(distances_um - lengths * [0, 1])
    entry_positions = segments.graph.positions[segments.nodes]
    return np.stack([np.interp(query_coordinates, entry_coordinates, values) for values in entry_positions.T], axis=-1)


def _solve_junction_displacements(
    graph: Graph, end_nodes: np.ndarray, axis_points: np.ndarray, axis_directions: np.ndarray, axis_weights: np.ndarray
) -> np.ndarray:
    """Compute the (N, 3) displacements that minimize each junction's weighted squared distance to its axes."""
    normal_projections = np.eye(3) - axis_directions[..., None] * axis_directions[..., None, :]
    weighted_projections = normal_projections * axis_weights[..., None, None]
    normal_matrices = np.tile(JUNCTION_REGULARIZATION * np.eye(3), (len(graph), 1, 1))
    right_hand_sides = np.zeros((len(graph), 3, 1))
    np.add.at(normal_matrices, end_nodes, weighted_projections)
    np.add.at(right_hand_sides, end_nodes, weighted_projections @ (axis_points - graph.positions[end_nodes])[..., None])
    displacements = np.linalg.solve(normal_matrices, right_hand_sides)[..., 0] * (graph.degrees > 2)[:, None]
    displacements_in_radii = np.linalg.norm(displacements, axis=1) / (graph.radii + EPSILON_UM)
    return displacements / displacements_in_radii.clip(1)[:, None]
