"""Merge junctions, and separate a false junction into vessels that cross without touching."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.segments import Segments
from ..tracing.pruning import contract_edges
from .geometry import MIN_DISTANCE_UM
from .operations import delete_edges, label_edges_by_segment, mark_edited

MAX_MERGE_EXTENT_RADII = 12

# Two bifurcations that are closer than the sum of these may be one crossing.
MAX_BRIDGE_LENGTH_RADII = 3
MAX_BRIDGE_LENGTH_VOXELS = 2

JUNCTION_CORE_RADII = 1.2  # the core extends this far along each branch, plus a voxel
MAX_CORE_FRACTION = 0.4  # of the branch's length
DIRECTION_EDGE_COUNT = 4  # the edges of a branch over which its direction is averaged
RADIUS_MISMATCH_WEIGHT = 0.2  # of the absolute log ratio of two branches' radii, in their pairing cost


class BranchPair(NamedTuple):
    """Two branches of a junction. `cost` is their bend, from 0 (collinear) to 2, plus their radius mismatch."""

    cost: float
    first_node: int
    second_node: int

    @property
    def nodes(self) -> tuple[int, int]:
        """The nodes at which the branches leave the junction's core."""
        return self.first_node, self.second_node


def merge_junctions(graph: Graph, edge_mask: np.ndarray, node_indices: np.ndarray) -> Graph:
    """Contract the selected nodes, and the short segments between them, into one junction.

    Parameters
    ----------
    graph : Graph
    edge_mask : (E,) ndarray of bool
        The selected edges. Both nodes of each are merged.
    node_indices : (K,) ndarray of int
        Additional selected nodes.

    Returns
    -------
    Graph
        The junction is at the centroid of the merged nodes, and is marked as edited.

    Raises
    ------
    InputError
        If fewer than two nodes are selected, or they span more than `MAX_MERGE_EXTENT_RADII`.
    """
    selected_nodes = np.union1d(graph.edges[edge_mask], node_indices).astype(int)
    if len(selected_nodes) < 2:
        raise InputError("Select the segment between two junctions, or with Shift two junctions, to merge them.")
    extent_um = np.ptp(graph.positions[selected_nodes], axis=0).max()
    max_extent_um = MAX_MERGE_EXTENT_RADII * graph.radii[selected_nodes].max()
    if extent_um > max_extent_um:
        raise InputError(
            f"The nodes are too far apart for one junction: {extent_um:.0f} µm; the limit is {max_extent_um:.0f} µm."
        )

    segments, segment_indices = label_edges_by_segment(graph)
    has_selected_ends = np.isin(segments.end_nodes, selected_nodes).all(axis=1)
    is_internal_segment = has_selected_ends & (segments.lengths < max_extent_um)
    merged_nodes = np.union1d(selected_nodes, graph.edges[is_internal_segment[segment_indices]])
    node_pairs = np.column_stack([merged_nodes[:-1], merged_nodes[1:]])
    return contract_edges(mark_edited(graph, merged_nodes), node_pairs)


def find_short_bridges(segments: Segments, voxel_um: float) -> np.ndarray:
    """Return the (S,) mask of the short segments between two bifurcations. Most false crossings have this form."""
    graph = segments.graph
    joins_bifurcations = (graph.degrees[segments.end_nodes] == 3).all(axis=1)
    max_radii = graph.radii[segments.end_nodes].max(axis=1)
    max_lengths = MAX_BRIDGE_LENGTH_RADII * max_radii + MAX_BRIDGE_LENGTH_VOXELS * voxel_um
    return joins_bifurcations & (segments.lengths < max_lengths)


def find_junction_branches(graph: Graph, node: int, voxel_um: float) -> tuple[np.ndarray, list[int]]:
    """Split a junction into its core and its branches. The core includes the shortest bridge at `node`, if any.

    Parameters
    ----------
    graph : Graph
    node : int
        The junction.
    voxel_um : float
        The mean voxel size.

    Returns
    -------
    core_mask : (E,) ndarray of bool
        The edges of the core.
    branch_nodes : list of int
        The node at which each branch leaves the core.
    """
    segments, segment_indices = label_edges_by_segment(graph)
    is_candidate = find_short_bridges(segments, voxel_um) & (segments.end_nodes == node).any(axis=1)
    is_candidate &= segments.end_nodes[:, 0] != segments.end_nodes[:, 1]
    is_bridge = np.zeros(len(segments), bool)
    junction_nodes = [node]
    if is_candidate.any():
        bridge_index = np.where(is_candidate, segments.lengths, np.inf).argmin()
        is_bridge[bridge_index] = True
        junction_nodes = segments.end_nodes[bridge_index].tolist()

    core_nodes = [*graph.edges[is_bridge[segment_indices]].ravel(), *junction_nodes]
    branch_nodes = []
    for segment_index, side in np.argwhere(np.isin(segments.end_nodes, junction_nodes) & ~is_bridge[:, None]):
        chain = segments[segment_index]
        if side == 1:
            chain = chain[::-1]
        arc_lengths = np.cumsum(np.linalg.norm(np.diff(graph.positions[chain], axis=0), axis=1))
        core_length_um = JUNCTION_CORE_RADII * graph.radii[chain[0]] + voxel_um
        core_length_um = min(core_length_um, MAX_CORE_FRACTION * arc_lengths[-1])
        core_node_count = 1 + int((arc_lengths < core_length_um).sum())
        core_nodes += chain[:core_node_count].tolist()
        branch_nodes.append(int(chain[core_node_count]))
    is_core_node = np.isin(np.arange(len(graph)), core_nodes)
    return is_core_node[graph.edges[:, 0]] | is_core_node[graph.edges[:, 1]], branch_nodes


def pair_collinear_branches(graph: Graph, core_mask: np.ndarray, branch_nodes: list[int]) -> list[BranchPair]:
    """Greedily pair the branches that `find_junction_branches` returned, in ascending order of cost."""
    directions = _compute_branch_directions(delete_edges(graph, core_mask), branch_nodes)
    candidates = []
    for first_node, second_node in combinations(directions, 2):
        chord = graph.positions[second_node] - graph.positions[first_node]
        chord /= max(np.linalg.norm(chord), MIN_DISTANCE_UM)
        bend = 1 - (chord @ directions[second_node] - chord @ directions[first_node]) / 2
        radius_mismatch = abs(np.log(graph.radii[first_node] / graph.radii[second_node]))
        candidates.append(BranchPair(bend + RADIUS_MISMATCH_WEIGHT * radius_mismatch, first_node, second_node))

    pairs = []
    paired_nodes: set[int] = set()
    for pair in sorted(candidates):
        if paired_nodes.isdisjoint(pair.nodes):
            paired_nodes.update(pair.nodes)
            pairs.append(pair)
    return pairs


def separate_junction(graph: Graph, node: int, voxel_um: float) -> Graph:
    """Replace the junction at `node` with one edge per collinear branch pair. An unpaired branch becomes an end.

    Raises
    ------
    InputError
        If `node` is not a junction.
    """
    if graph.degrees[node] < 3:
        raise InputError("Click on a junction to separate it.")
    core_mask, branch_nodes = find_junction_branches(graph, node, voxel_um)
    pairs = pair_collinear_branches(graph, core_mask, branch_nodes)
    link_edges = np.array([pair.nodes for pair in pairs], int).reshape(-1, 2)

    segments, segment_indices = label_edges_by_segment(graph)
    is_core_segment = np.bincount(segment_indices, ~core_mask, len(segments)) == 0
    branch_segments = segment_indices[np.isin(graph.edges, branch_nodes).any(axis=1)]
    bridge_mask = is_core_segment[segment_indices] & ~np.isin(segment_indices, branch_segments)
    link_components = graph.replace(edges=graph.edges[core_mask & ~bridge_mask]).component_labels[link_edges]
    if bridge_mask.any() and (link_components[:, 0] == link_components[:, 1]).all():
        # The vessels are parallel, so only the bridge is false.
        return delete_edges(graph, bridge_mask)
    return mark_edited(graph.replace(edges=np.concatenate([graph.edges[~core_mask], link_edges])), link_edges.ravel())


def _compute_branch_directions(branch_graph: Graph, branch_nodes: list[int]) -> dict[int, np.ndarray]:
    """Compute the outward unit vector at each of `branch_nodes`, in a graph without the junction's core."""
    center = branch_graph.positions[branch_nodes].mean(axis=0)
    directions = {}
    for node in branch_nodes:
        is_reached = np.arange(len(branch_graph)) == node
        for _ in range(DIRECTION_EDGE_COUNT):
            is_reached |= branch_graph.adjacency @ is_reached > 0
        origin = branch_graph.positions[node] if is_reached.sum() > 1 else center
        vector = branch_graph.positions[is_reached].mean(axis=0) - origin
        directions[node] = vector / max(np.linalg.norm(vector), MIN_DISTANCE_UM)
    return directions
