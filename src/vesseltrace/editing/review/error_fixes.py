"""The fix for each kind of error. A fix finds its nodes by position, and returns None if they have changed since."""

import numpy as np
from scipy.spatial import KDTree

from ...graph.graph import Graph
from ..image_context import ImageContext
from ..junctions import find_junction_branches, separate_junction
from ..operations import attach_path, delete_edges
from ..path_tracing import trace_path

CROSSING_BRANCH_COUNT = 4
MAX_STRAIGHT_GAP_VOXELS = 4  # a longer gap is traced through the image
MAX_TRACED_FRACTION = 0.3  # of a missed vessel's nodes; with more inside the graph, it has been traced since
MAX_ATTACHMENT_GAP_VOXELS = 4  # between the walls of a missed vessel and an existing one


def find_node_at(graph: Graph, position: np.ndarray) -> int | None:
    """Return the first node at exactly the (3,) `position`, or None."""
    nodes = np.flatnonzero((graph.positions == position).all(axis=1))
    return int(nodes[0]) if len(nodes) else None


def join_nodes(image_context: ImageContext, points: np.ndarray, graph: Graph) -> Graph | None:
    """Connect the end node at ``points[0]`` to the node at ``points[1]``. Return None if either is missing."""
    end_node = find_node_at(graph, points[0])
    target_node = find_node_at(graph, points[1])
    if end_node is None or target_node is None or graph.degrees[end_node] != 1:
        return None
    path = Graph(points, np.full(2, graph.radii[[end_node, target_node]].min()))
    if np.linalg.norm(points[0] - points[1]) > MAX_STRAIGHT_GAP_VOXELS * image_context.mean_voxel_size:
        path = trace_path(image_context, path, is_fixed=(True, True))
    return attach_path(graph, path, end_node, target_node)


def remove_segment(points: np.ndarray, graph: Graph) -> Graph | None:
    """Delete the edges between consecutive (N, 3) `points`."""
    is_at_point = (graph.positions[:, None] == points).all(axis=2)
    point_indices = is_at_point.argmax(axis=1)
    index_differences = np.abs(np.diff(point_indices[graph.edges], axis=1))[:, 0]
    is_consecutive = index_differences == 1
    if (points[0] == points[-1]).all():  # the last node of a ring has the index of the first
        is_consecutive |= index_differences == len(points) - 2
    edge_mask = is_at_point.any(axis=1)[graph.edges].all(axis=1) & is_consecutive
    if edge_mask.sum() != len(points) - 1:
        return None
    return delete_edges(graph, edge_mask)


def separate_crossing(position: np.ndarray, voxel_um: float, graph: Graph) -> Graph | None:
    """Separate the junction of four branches at the (3,) `position` into two vessels."""
    node = find_node_at(graph, position)
    if node is None or graph.degrees[node] < 3:
        return None
    _, branch_nodes = find_junction_branches(graph, node, voxel_um)
    if len(branch_nodes) != CROSSING_BRANCH_COUNT:
        return None
    return separate_junction(graph, node, voxel_um)


def add_vessel(path: Graph, image_context: ImageContext, graph: Graph) -> Graph | None:
    """Add the chain `path` to `graph`, and attach each end that is directed toward a nearby vessel."""
    if not len(graph):
        return attach_path(graph, path, None, None)
    distances, nearest_nodes = KDTree(graph.positions).query(path.positions)
    if (distances < graph.radii[nearest_nodes]).mean() > MAX_TRACED_FRACTION:
        return None
    max_distances = graph.radii[nearest_nodes] + path.radii + MAX_ATTACHMENT_GAP_VOXELS * image_context.mean_voxel_size

    def find_attachment_node(end_index: int, neighbor_index: int) -> int | None:
        if distances[end_index] < min(max_distances[end_index], distances[neighbor_index]):
            return int(nearest_nodes[end_index])
        return None

    start_node = find_attachment_node(0, 1)
    end_node = find_attachment_node(-1, -2)
    # `attach_path` replaces an attached end, so that end is repeated to keep it.
    rows = np.pad(np.arange(len(path)), (int(start_node is not None), int(end_node is not None)), mode="edge")
    attributes = {name: attribute_values[rows] for name, attribute_values in path.attributes.items()}
    return attach_path(graph, Graph(path.positions[rows], path.radii[rows], (), attributes), start_node, end_node)
