"""Undo the rounding of a graph that was written to a text file and read back."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ...graph.edge_array import STORED_ATTRIBUTES, EdgeArray, as_edge_array, concatenate_edges, from_edge_array
from ...graph.graph import Graph
from .correspondence import NO_MATCH, find_equal_edges, index_nodes, stack_node_values
from .edge_diffs import normalize_edges

ABSOLUTE_TOLERANCE_VOXELS = 0.02
RELATIVE_TOLERANCE = 5e-6  # neuTube writes six significant digits
CANDIDATE_COUNT = 2  # nodes at a tile's border can be closer than the tolerance


class NodeMatcher:
    """Find the nodes of `graph` that differ from given nodes only by rounding. `spacing` is (z, y, x) in µm."""

    def __init__(self, graph: Graph, spacing: Sequence[float]) -> None:
        self._spacing = np.array(spacing)
        self._voxels = graph.positions / self._spacing
        self._radii = graph.radii
        self._tree = KDTree(self._voxels)

    def match_nodes(self, positions: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Match (N, 3) positions and (N,) radii in µm.

        Returns
        -------
        node_indices : (N,) ndarray of int
            The node at each position, or `NO_MATCH`.
        has_equal_radius : (N,) ndarray of bool
        """
        if not len(self._voxels) or not len(positions):
            return np.full(len(positions), NO_MATCH), np.zeros(len(positions), bool)
        voxel_positions = positions / self._spacing
        tolerances = ABSOLUTE_TOLERANCE_VOXELS + RELATIVE_TOLERANCE * np.abs(voxel_positions)
        neighbor_ranks = np.arange(CANDIDATE_COUNT) + 1
        candidates = self._tree.query(voxel_positions, neighbor_ranks, distance_upper_bound=2 * tolerances.max())[1]
        candidates = candidates.clip(max=len(self._voxels) - 1)
        has_position = (np.abs(self._voxels[candidates] - voxel_positions[:, None]) <= tolerances[:, None]).all(axis=2)
        radius_errors = np.abs(self._radii[candidates] - radii[:, None])
        has_radius = has_position & (radius_errors <= ABSOLUTE_TOLERANCE_VOXELS * self._spacing[2])
        rows = np.arange(len(voxel_positions))
        best_ranks = (has_position.astype(int) + has_radius).argmax(axis=1)
        node_indices = np.where(has_position[rows, best_ranks], candidates[rows, best_ranks], NO_MATCH)
        return node_indices, has_radius[rows, best_ranks]


def snap_graph(graph: Graph, references: Sequence[EdgeArray], spacing: Sequence[float]) -> EdgeArray:
    """Restore the exact values of the nodes that were only rounded, and mark all other nodes as edited.

    Parameters
    ----------
    graph : Graph
        The graph of a file, in the stack's µm.
    references : sequence of EdgeArray
        The edge arrays that its nodes may come from, in order of priority. The first is the file's base.
    spacing : (z, y, x) in µm

    Returns
    -------
    EdgeArray
    """
    node_values = np.column_stack([graph.positions, graph.radii, np.ones((len(graph), len(STORED_ATTRIBUTES)))])
    has_position = np.zeros(len(graph), bool)
    has_radius = np.zeros(len(graph), bool)
    for edges in references:
        pending_nodes = np.flatnonzero(~has_radius)
        if not len(pending_nodes):
            break
        reference = from_edge_array(edges)
        reference_values = stack_node_values(reference)
        matches, is_equal = NodeMatcher(reference, spacing).match_nodes(
            graph.positions[pending_nodes], graph.radii[pending_nodes]
        )
        is_located = (matches != NO_MATCH) & ~has_position[pending_nodes]
        node_values[pending_nodes[is_located], :3] = reference_values[matches[is_located], :3]
        node_values[pending_nodes[is_equal], 3:] = reference_values[matches[is_equal], 3:]
        has_position[pending_nodes[is_located]] = True
        has_radius[pending_nodes[is_equal]] = True
    snapped_edges = normalize_edges(as_edge_array(node_values[graph.edges]))
    return _restore_collapsed_nodes(snapped_edges, references[0], spacing)


def _restore_collapsed_nodes(edges: EdgeArray, base_edges: EdgeArray, spacing: Sequence[float]) -> EdgeArray:
    """Restore the base edges at nodes that rounding made equal to a neighbor."""
    graph, base = index_nodes([edges, base_edges])
    is_present = graph.degrees > 0
    is_short = base.edge_lengths < max(spacing)
    collapsed_edges = base.edges[is_short & (is_present[base.edges].sum(axis=1) == 1)]
    missing_nodes = collapsed_edges[~is_present[collapsed_edges]]
    if not len(missing_nodes):
        return edges
    present_nodes = np.flatnonzero(is_present)
    matcher = NodeMatcher(Graph(graph.positions[present_nodes], graph.radii[present_nodes]), spacing)
    matches = matcher.match_nodes(base.positions[missing_nodes], base.radii[missing_nodes])[0]
    aliases = np.arange(len(graph))
    aliases[missing_nodes[matches != NO_MATCH]] = present_nodes[matches[matches != NO_MATCH]]

    aliased_edges = aliases[base.edges]
    is_aliased = (aliased_edges != base.edges).any(axis=1)
    rows = find_equal_edges(aliased_edges, graph.edges)
    is_restored = is_aliased & ((rows != NO_MATCH) | (aliased_edges[:, 0] == aliased_edges[:, 1]))
    remaining_edges = as_edge_array(np.delete(edges, rows[is_aliased & (rows != NO_MATCH)], axis=0))
    return normalize_edges(concatenate_edges([remaining_edges, base_edges[is_restored]]))
