"""Transfer the user's corrections to a new tracing of the same region.

Every edited or deleted edge is surrounded by a protected zone, slightly wider than the vessel, in which the old graph
is kept. The new graph is used outside the zone, and the two are joined at its boundary.
"""

import numpy as np
from scipy.spatial import KDTree

from ..graph.graph import Graph
from ..graph.segments import Segments
from .edge_samples import MIN_PARALLEL_COSINE, EdgeSampleIndex, query_neighbors
from .geometry import compute_edge_directions
from .operations import get_edited_mask

# The radius of the protected zone is the sum of these.
ZONE_RADII = 1.3
ZONE_MARGIN_VOXELS = 2.5

# The cost of matching two edges is distance / (radius + margin) + weight * (1 - cosine).
MATCH_MARGIN_VOXELS = 4
MATCH_ANGLE_WEIGHT = 0.7
MAX_MATCH_COST = 1.3

MIN_OVERLAP_RADIUS_VOXELS = 2  # a thinner vessel is treated as this wide when testing for overlap
MAX_JOIN_GAP_VOXELS = 4  # between the walls of a new vessel and a kept one


def merge_corrections(
    new_graph: Graph, old_graph: Graph, deleted_graph: Graph, voxel_um: float, node_mask: np.ndarray | bool = True
) -> Graph:
    """Apply the user's edits and deletions in `old_graph` to `new_graph`.

    Parameters
    ----------
    new_graph : Graph
        The new tracing.
    old_graph : Graph
        The previous graph, whose ``edited`` attribute marks the user's nodes.
    deleted_graph : Graph
        The edges that the user deleted.
    voxel_um : float
        The mean voxel size.
    node_mask : (N,) ndarray of bool, optional
        The nodes of `old_graph` whose edits are transferred. By default, all.

    Returns
    -------
    Graph
        `new_graph` without the deleted vessels, and with the edited vessels of `old_graph` in place of their matches.
    """
    is_edited = get_edited_mask(old_graph) & node_mask
    edited_graph = old_graph.replace(edges=old_graph.edges[is_edited[old_graph.edges].any(axis=1)])
    corrected_graph = Graph.union([edited_graph, deleted_graph])
    if not len(corrected_graph.edges):
        return new_graph

    combined_graph = Graph.union([old_graph, new_graph])
    zone_index = EdgeSampleIndex(corrected_graph, voxel_um)
    distances, sample_indices = zone_index.query_nearest(combined_graph.positions)
    zone_radii = ZONE_RADII * zone_index.points.radii[sample_indices] + ZONE_MARGIN_VOXELS * voxel_um
    is_in_zone = (distances < zone_radii).any(axis=1)
    kept_edges, kept_boundary_rows = _orient_edges_outward(
        old_graph.edges[is_in_zone[old_graph.edges].any(axis=1)], is_in_zone
    )
    new_edges, new_boundary_rows = _orient_edges_outward(new_graph.edges + len(old_graph), is_in_zone)

    kept_matches, new_matches = _match_boundary_edges(
        combined_graph, kept_edges[kept_boundary_rows], new_edges[new_boundary_rows], voxel_um
    )
    kept_edges[kept_boundary_rows[kept_matches], 1] = new_edges[new_boundary_rows[new_matches], 1]

    entering_edges = new_edges[np.delete(new_boundary_rows, new_matches)]
    interior_edges = new_edges[is_in_zone[new_edges].all(axis=1)]
    exterior_edges = new_edges[~is_in_zone[new_edges].any(axis=1)]
    extensions = _extend_new_vessels(
        combined_graph, kept_edges, entering_edges, interior_edges, deleted_graph, voxel_um
    )
    merged_graph = combined_graph.replace(edges=np.concatenate([kept_edges, exterior_edges, extensions]))
    unmatched_nodes = kept_edges[np.delete(kept_boundary_rows, kept_matches), 1]
    return _remove_stubs(merged_graph, unmatched_nodes)


def _orient_edges_outward(edges: np.ndarray, is_in_zone: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orient the `edges` that cross the zone's boundary outward. Return all edges and the crossing row indices."""
    oriented_edges = np.where(is_in_zone[edges[:, :1]], edges, edges[:, ::-1])
    return oriented_edges, np.flatnonzero(is_in_zone[oriented_edges].sum(axis=1) == 1)


def _match_boundary_edges(
    graph: Graph, kept_edges: np.ndarray, new_edges: np.ndarray, voxel_um: float
) -> tuple[list[int], list[int]]:
    """Greedily pair the rows of `kept_edges` and `new_edges` that trace the same vessel."""
    if not len(kept_edges) or not len(new_edges):
        return [], []
    kept_midpoints = graph.positions[kept_edges].mean(axis=1)
    new_midpoints = graph.positions[new_edges].mean(axis=1)
    distances, candidates = query_neighbors(KDTree(new_midpoints), kept_midpoints)
    kept_directions = compute_edge_directions(graph, kept_edges)
    new_directions = compute_edge_directions(graph, new_edges)
    cosines = (kept_directions[:, None] * new_directions[candidates]).sum(axis=2)
    distance_scales = graph.radii[kept_edges[:, :1]] + MATCH_MARGIN_VOXELS * voxel_um
    costs = distances / distance_scales + MATCH_ANGLE_WEIGHT * (1 - cosines)

    order = costs.argsort(axis=None)[: (costs < MAX_MATCH_COST).sum()]
    matches: dict[int, int] = {}
    matched_new_rows = set()
    for kept_row, rank in zip(*np.unravel_index(order, costs.shape), strict=True):
        new_row = candidates[kept_row, rank]
        if kept_row not in matches and new_row not in matched_new_rows:
            matches[kept_row] = new_row
            matched_new_rows.add(new_row)
    return list(matches), list(matches.values())


def _extend_new_vessels(
    graph: Graph,
    kept_edges: np.ndarray,
    entering_edges: np.ndarray,
    interior_edges: np.ndarray,
    deleted_graph: Graph,
    voxel_um: float,
) -> np.ndarray:
    """Return the edges that extend the unmatched `entering_edges` into the zone and connect them to `kept_edges`.

    A vessel stops where it would overlap a kept or a deleted vessel.
    """
    if not len(entering_edges):
        return entering_edges
    edges = np.concatenate([entering_edges, interior_edges])
    is_overlapping, overlaps_kept = _find_overlaps(graph, edges, kept_edges, deleted_graph, voxel_um)
    component_labels = graph.replace(edges=edges[~is_overlapping]).component_labels
    is_reachable = np.isin(component_labels, component_labels[entering_edges[:, 1]])
    extensions = edges[~is_overlapping & is_reachable[edges[:, 0]]]

    contact_edges = edges[overlaps_kept]
    contact_nodes = np.unique(contact_edges[is_reachable[contact_edges]])
    if not len(contact_nodes):
        return extensions
    kept_nodes = np.unique(kept_edges)
    distances, nearest_indices = KDTree(graph.positions[kept_nodes]).query(graph.positions[contact_nodes])
    target_nodes = kept_nodes[nearest_indices]
    degrees = np.bincount(np.concatenate([extensions.ravel(), entering_edges[:, 1]]), minlength=len(graph))
    max_distances = graph.radii[contact_nodes] + graph.radii[target_nodes] + MAX_JOIN_GAP_VOXELS * voxel_um
    is_joined = (degrees[contact_nodes] == 1) & (distances < max_distances)
    return np.concatenate([extensions, np.column_stack([contact_nodes, target_nodes])[is_joined]])


def _find_overlaps(
    graph: Graph, edges: np.ndarray, kept_edges: np.ndarray, deleted_graph: Graph, voxel_um: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks of `edges`: overlap with `kept_edges` or `deleted_graph`, and overlap with `kept_edges`."""
    previous_graph = Graph.union([graph.replace(edges=kept_edges), deleted_graph])
    samples = EdgeSampleIndex(previous_graph, voxel_um)
    distances, sample_indices = samples.query_nearest(graph.positions[edges].mean(axis=1))
    previous_rows = samples.edge_indices[sample_indices]
    previous_directions = compute_edge_directions(previous_graph, previous_graph.edges)[previous_rows]
    cosines = np.abs((previous_directions * compute_edge_directions(graph, edges)[:, None]).sum(axis=2))
    radii = np.maximum(samples.points.radii[sample_indices], MIN_OVERLAP_RADIUS_VOXELS * voxel_um)
    is_overlapping = (distances < radii) & (cosines > MIN_PARALLEL_COSINE)
    is_kept = previous_rows < len(previous_graph.edges) - len(deleted_graph.edges)
    return is_overlapping.any(axis=1), (is_overlapping & is_kept).any(axis=1)


def _remove_stubs(graph: Graph, unmatched_nodes: np.ndarray) -> Graph:
    """Remove the unedited segments that end at `unmatched_nodes`, which have no counterpart in the new graph."""
    segments = Segments(graph)
    is_unmatched_end = (graph.degrees[segments.end_nodes] == 1) & np.isin(segments.end_nodes, unmatched_nodes)
    is_unedited = segments.average_by_segment(get_edited_mask(graph)) == 0
    return segments.remove_segments(is_unmatched_end.any(axis=1) & is_unedited)
