"""Split a graph at a box, and replace the part inside one. A box is its (2, 3) lower and upper corners in µm."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from ..image.grid import compute_mean_voxel_size
from .graph import Graph

CROSSING_DECIMALS = 9  # rounding keeps a node on a face from being duplicated
BORDER_TOLERANCE_FRACTION = 1e-6  # of the box's shortest side
BOUNDARY_END_MARGIN_VOXELS = 2  # beyond an end's radius, in mean voxel sizes
MAX_STUB_LENGTH_RADII = 2


def split_at_box(graph: Graph, box: np.ndarray) -> tuple[Graph, Graph]:
    """Split a graph into its parts inside and outside a box.

    Parameters
    ----------
    graph : Graph
        The graph to split.
    box : (2, 3) ndarray
        The lower and upper corners in µm.

    Returns
    -------
    inner, outer : Graph
        Each has an interpolated node wherever an edge crosses the border.
    """
    entry_fractions, exit_fractions = _clip_edges(graph, box)
    intersects = entry_fractions < exit_fractions
    edges = graph.edges[intersects]
    entry_fractions = entry_fractions[intersects]
    exit_fractions = exit_fractions[intersects]
    starts_outside = entry_fractions > 0
    ends_outside = exit_fractions < 1

    entry_nodes = graph.interpolate_edges(edges[starts_outside], entry_fractions[starts_outside])
    exit_nodes = graph.interpolate_edges(edges[ends_outside], exit_fractions[ends_outside])
    combined_graph = Graph.union([graph, entry_nodes, exit_nodes])
    entry_indices = len(graph) + np.arange(len(entry_nodes))
    exit_indices = len(graph) + len(entry_nodes) + np.arange(len(exit_nodes))

    inner_edges = edges.copy()
    inner_edges[starts_outside, 0] = entry_indices
    inner_edges[ends_outside, 1] = exit_indices
    outer_edges = np.concatenate(
        [
            graph.edges[~intersects],
            np.column_stack([edges[starts_outside, 0], entry_indices]),
            np.column_stack([edges[ends_outside, 1], exit_indices]),
        ]
    )
    return combined_graph.with_edges(inner_edges), combined_graph.with_edges(outer_edges)


def _clip_edges(graph: Graph, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the fractions of each edge at which it enters and exits `box`, by the slab method."""
    start_positions, end_positions = graph.positions[graph.edges.T]
    with np.errstate(divide="ignore", invalid="ignore"):
        face_fractions = (box[:, None] - start_positions) / (end_positions - start_positions)
    is_parallel = start_positions == end_positions
    starts_in_slab = (start_positions >= box[0]) & (start_positions < box[1])
    slab_entries = np.where(is_parallel, np.where(starts_in_slab, 0, 1), face_fractions.min(axis=0))
    slab_exits = np.where(is_parallel, 1, face_fractions.max(axis=0))
    entry_fractions = slab_entries.max(axis=1).clip(0, 1).round(CROSSING_DECIMALS)
    exit_fractions = slab_exits.min(axis=1).clip(0, 1).round(CROSSING_DECIMALS)
    return entry_fractions, exit_fractions


def find_boundary_ends(
    graph: Graph,
    is_imaged: Callable[[np.ndarray], np.ndarray],
    spacing: Sequence[float],
    is_single_plane: bool = False,
) -> np.ndarray:
    """Find the end nodes near the boundary of the imaged region, beyond which their vessel may continue.

    Parameters
    ----------
    graph : Graph
        The graph whose ends are tested.
    is_imaged : callable
        Maps (K, 3) positions in µm to a (K,) boolean array.
    spacing : (3,) sequence of float
        The voxel size (z, y, x) in µm.
    is_single_plane : bool
        Whether to ignore the space above and below the image.

    Returns
    -------
    (N,) ndarray of bool
        True for each boundary end node.
    """
    end_nodes = graph.ends
    margins_um = np.maximum(spacing, BOUNDARY_END_MARGIN_VOXELS * compute_mean_voxel_size(spacing))
    probe_distances_um = graph.radii[end_nodes, None] + margins_um
    axis_directions = np.eye(3)[1:] if is_single_plane else np.eye(3)
    is_boundary_end = np.zeros(len(graph), bool)
    for direction in np.concatenate([axis_directions, -axis_directions]):
        is_boundary_end[end_nodes] |= ~is_imaged(graph.positions[end_nodes] + direction * probe_distances_um)
    return is_boundary_end


def is_in_box(box: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the (N, 3) `positions` in the closed (2, 3) `box`, or in any of (K, 2, 3) boxes."""
    boxes = box.reshape(-1, 2, 3)
    is_in_slab = (positions[:, None] >= boxes[:, 0]) & (positions[:, None] <= boxes[:, 1])
    return np.any(np.all(is_in_slab, axis=2), axis=1)


def replace_region(graph: Graph, box: np.ndarray, replacement: Graph) -> Graph:
    """Replace the part of a graph that is inside a box.

    Parameters
    ----------
    graph : Graph
        Supplies the part outside `box`.
    box : (2, 3) ndarray
        The lower and upper corners in µm.
    replacement : Graph
        Supplies the part inside `box`.

    Returns
    -------
    Graph
        The two parts, joined where both cross the border within one radius of each other.
    """
    _, outer_graph = split_at_box(graph, box)
    inner_graph, _ = split_at_box(replacement, box)
    combined_graph = Graph.union([outer_graph, inner_graph])

    tolerance_um = BORDER_TOLERANCE_FRACTION * np.ptp(box, axis=0).min()
    signed_distances = np.maximum(box[0] - combined_graph.positions, combined_graph.positions - box[1]).max(axis=1)
    border_nodes = np.flatnonzero(np.abs(signed_distances) <= tolerance_um)
    outer_nodes = border_nodes[border_nodes < len(outer_graph)]
    inner_nodes = border_nodes[border_nodes >= len(outer_graph)]
    if not len(outer_nodes) or not len(inner_nodes):
        return combined_graph

    pairs = _find_pairs_within_radius(combined_graph, outer_nodes, inner_nodes)
    # A vessel that clips an edge of the box also ends on a second face, where it may belong to another neighbor.
    is_on_face = np.abs(combined_graph.positions[pairs, None] - box) <= tolerance_um
    shares_face = is_on_face.all(axis=1).any(axis=(1, 2))
    return _merge_border_nodes(combined_graph, pairs[shares_face].tolist(), pairs[~shares_face].tolist())


def _find_pairs_within_radius(graph: Graph, outer_nodes: np.ndarray, inner_nodes: np.ndarray) -> np.ndarray:
    """Find the (K, 2) pairs of `outer_nodes` and `inner_nodes` whose distance is at most the larger radius.

    The pairs are sorted by ascending distance.
    """
    max_radius_um = max(graph.radii[outer_nodes].max(), graph.radii[inner_nodes].max())
    outer_tree = KDTree(graph.positions[outer_nodes])
    inner_tree = KDTree(graph.positions[inner_nodes])
    distances = outer_tree.sparse_distance_matrix(inner_tree, max_radius_um, output_type="ndarray")
    distances.sort(order="v")
    pairs = np.column_stack([outer_nodes[distances["i"]], inner_nodes[distances["j"]]])
    return pairs[distances["v"] <= graph.radii[pairs].max(axis=1)]


def _merge_border_nodes(graph: Graph, same_face_pairs: list[list[int]], corner_pairs: list[list[int]]) -> Graph:
    """Match (outer, inner) node pairs greedily, and merge each matched inner node into its outer node."""
    merge_targets = np.arange(len(graph))
    matched_nodes: set[int] = set()
    for outer_node, inner_node in same_face_pairs + corner_pairs:
        if matched_nodes.isdisjoint((outer_node, inner_node)):
            merge_targets[inner_node] = outer_node
            matched_nodes.update((outer_node, inner_node))

    # If the two graphs put a junction on different sides of the border, one of its branches has no match.
    removed_nodes: list[int] = []
    for outer_node, inner_node in same_face_pairs:
        if matched_nodes.issuperset((outer_node, inner_node)):
            continue
        if outer_node in matched_nodes:
            unmatched_node = inner_node
            partner_node = outer_node
        else:
            unmatched_node = outer_node
            partner_node = inner_node
        matched_nodes.add(unmatched_node)
        stub_nodes = _find_stub_nodes(graph, unmatched_node)
        if stub_nodes:
            removed_nodes += stub_nodes
        else:
            merge_targets[unmatched_node] = merge_targets[partner_node]
    is_removed = np.isin(graph.edges, removed_nodes).any(axis=1)
    return graph.with_edges(merge_targets[graph.edges[~is_removed]])


def _find_stub_nodes(graph: Graph, end_node: int) -> list[int]:
    """List the nodes from `end_node` up to, but excluding, a junction within `MAX_STUB_LENGTH_RADII`.

    The other graph also contains such a junction. The list is empty if there is no junction in that range.
    """
    if graph.degrees[end_node] != 1:
        return []
    indptr = graph.adjacency.indptr
    neighbors = graph.adjacency.indices
    max_distance_um = MAX_STUB_LENGTH_RADII * graph.radii[end_node]
    path = [end_node]
    while np.linalg.norm(graph.positions[path[-1]] - graph.positions[end_node]) < max_distance_um:
        next_nodes = [node for node in neighbors[indptr[path[-1]] : indptr[path[-1] + 1]] if node not in path[-2:]]
        if len(next_nodes) > 1:
            return path[:-1]
        if not next_nodes:
            break
        path.append(int(next_nodes[0]))
    return []
