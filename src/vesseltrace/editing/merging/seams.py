"""Reconnect a merged graph where a vessel changes from one version's edges to the other's."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ...graph.edge_array import EdgeArray, as_edge_array
from ...graph.graph import Graph
from .correspondence import NO_MATCH, Correspondence, find_equal_edges, get_edge_array, take_matched
from .edge_diffs import label_components

MAX_SEAM_RADII = 2  # the distance that a seam may span, beyond the dropped edge and a voxel


@dataclass(frozen=True)
class MergeSide:
    """One version, its correspondence to the base, and the (E,) mask of its edges that the merge keeps."""

    graph: Graph
    match: Correspondence
    keeps_edge: np.ndarray


@dataclass(frozen=True)
class _SeamNodes:
    """The nodes at which a side's kept edges meet its replaced edges, with an entry per replaced edge."""

    nodes: np.ndarray
    dropped_edges: EdgeArray  # each starts at its node
    targets: np.ndarray  # the nearest kept node of the replacement, or NO_MATCH


def join_seams(our_version: MergeSide, their_version: MergeSide, voxel_um: float) -> np.ndarray:
    """Map each node whose edge was replaced by an edge of the other version to a node of that version.

    Returns
    -------
    (N,) ndarray of int
        The new index of each node. It is the identity away from seams.
    """
    our_side = _keep_shared_edges(our_version, their_version)
    their_side = _keep_shared_edges(their_version, our_version)
    our_seams = _find_seam_nodes(our_side, their_side)
    their_seams = _find_seam_nodes(their_side, our_side)

    links = _pair_seam_nodes(our_seams, their_seams, voxel_um)
    for seams in (our_seams, their_seams):
        nodes, rows = np.unique(seams.nodes, return_index=True)
        is_unpaired = ~np.isin(nodes, links) & (seams.targets[rows] != NO_MATCH)
        links = np.concatenate([links, np.column_stack([nodes, seams.targets[rows]])[is_unpaired]])
    node_count = len(our_version.graph)
    labels = label_components(links, node_count)
    representatives = np.empty(node_count, int)
    representatives[labels] = np.arange(node_count)
    representatives[labels[links[:, 1]]] = links[:, 1]
    return representatives[labels]


def find_nearest_endpoints(graph: Graph, nodes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each node, select the nearer endpoint of its edge, preferring one that `graph` does not contain."""
    distances = np.linalg.norm(graph.positions[edges] - graph.positions[nodes, None], axis=2)
    columns = np.lexsort((distances, graph.degrees[edges] > 0), axis=1)[:, 0]
    return edges[np.arange(len(edges)), columns]


def _keep_shared_edges(side: MergeSide, other_side: MergeSide) -> MergeSide:
    """Return a copy of `side` whose `keeps_edge` also includes the shared edges that `other_side` keeps."""
    other_rows = find_equal_edges(side.graph.edges, other_side.graph.edges)
    return MergeSide(side.graph, side.match, side.keeps_edge | take_matched(other_side.keeps_edge, other_rows, False))


def _find_kept_nodes(side: MergeSide) -> np.ndarray:
    """Return the (N,) mask of the nodes of the edges in `side.keeps_edge`."""
    return np.bincount(side.graph.edges[side.keeps_edge].ravel(), minlength=len(side.graph)) > 0


def _find_seam_nodes(side: MergeSide, other_side: MergeSide) -> _SeamNodes:
    """Find the kept nodes of `side` that are absent from `other_side`, and have an edge that it replaces."""
    is_kept_node = _find_kept_nodes(side)
    is_other_kept_node = _find_kept_nodes(other_side)
    replacement_indices = take_matched(other_side.match.version_indices, side.match.base_indices)
    dropped_indices = np.flatnonzero(~side.keeps_edge & (replacement_indices != NO_MATCH))
    rows, columns = np.nonzero((is_kept_node & (other_side.graph.degrees == 0))[side.graph.edges[dropped_indices]])
    edge_indices = dropped_indices[rows]
    nodes = side.graph.edges[edge_indices, columns]
    edges = get_edge_array(side.graph, edge_indices)
    candidates = other_side.graph.edges[replacement_indices[edge_indices]]
    # A long replacement may have been dropped too; then the vessel continues at its remaining endpoint.
    candidates = np.where(is_other_kept_node[candidates], candidates, candidates[:, ::-1])
    targets = find_nearest_endpoints(side.graph, nodes, candidates)
    return _SeamNodes(
        nodes,
        as_edge_array(np.where(columns[:, None, None] == 0, edges, edges[:, ::-1])),
        np.where(is_other_kept_node[targets], targets, NO_MATCH),
    )


def _compute_max_seam_lengths(edges: EdgeArray, voxel_um: float) -> np.ndarray:
    """Compute the maximum distance in µm from the first node of each of `edges` to its paired seam node."""
    return MAX_SEAM_RADII * edges.radii[:, 0] + np.linalg.norm(edges.vectors, axis=1) + voxel_um


def _pair_seam_nodes(our_seams: _SeamNodes, their_seams: _SeamNodes, voxel_um: float) -> np.ndarray:
    """Greedily pair the seam nodes whose dropped edges have opposite directions, by ascending distance.

    Return (K, 2) node indices: column 0 from `our_seams`, and column 1 from `their_seams`.
    """
    if not len(our_seams.nodes) or not len(their_seams.nodes):
        return np.zeros((0, 2), int)
    our_edges = our_seams.dropped_edges
    their_edges = their_seams.dropped_edges
    our_max_lengths = _compute_max_seam_lengths(our_edges, voxel_um)
    their_max_lengths = _compute_max_seam_lengths(their_edges, voxel_um)
    candidates = KDTree(our_edges.positions[:, 0]).sparse_distance_matrix(
        KDTree(their_edges.positions[:, 0]), max(our_max_lengths.max(), their_max_lengths.max()), output_type="ndarray"
    )
    candidates.sort(order="v")
    is_facing = (our_edges.vectors[candidates["i"]] * their_edges.vectors[candidates["j"]]).sum(axis=1) < 0
    is_in_range = candidates["v"] < np.maximum(our_max_lengths[candidates["i"]], their_max_lengths[candidates["j"]])
    links = []
    paired_nodes: set[int] = set()
    for our_row, their_row, _ in candidates[is_facing & is_in_range].tolist():
        link = (our_seams.nodes[our_row], their_seams.nodes[their_row])
        if paired_nodes.isdisjoint(link):
            paired_nodes.update(link)
            links.append(link)
    return np.array(links, int).reshape(-1, 2)
