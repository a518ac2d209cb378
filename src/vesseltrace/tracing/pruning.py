"""Iterative pruning of a skeleton: spurs, tight loops, contacts between vessels, and split junctions.

Lengths are relative to the local radius and to the mean voxel size.
"""

import numpy as np

from ..graph.graph import Graph
from ..graph.segments import Segments

# Short artifacts are removed first. Otherwise a wide vessel's tip near a cluster of them would be classified as a spur.
ROUND_LENGTH_FRACTIONS = (0.15, 0.3, 0.55, 1)

SPUR_RADIUS_MARGIN_VOXELS = 1.5  # added to the parent's radius
SPUR_CONFIDENCE_RANGE = (0.6, 0.8)  # over which the length limit falls
SPUR_DISCOUNT_RANGE = (0, 2 / 3)  # the fraction by which it falls
MAX_DISCOUNTED_RADIUS_VOXELS = 10  # the ridges of wider vessels are flat, with a high confidence everywhere

MAX_CONTACT_LENGTH_RADII = 0.7  # times the sum of the two vessels' radii
CONTACT_LENGTH_MARGIN_VOXELS = 1.5
MAX_CONTACT_CONFIDENCE_RATIO = 0.78  # its minimum confidence over that of the vessels on either side

MIN_JUNCTION_DISTANCE_VOXELS = 1.8


def contract_edges(graph: Graph, edges: np.ndarray) -> Graph:
    """Merge each group of connected nodes into one node with their mean position, radius and attributes.

    Parameters
    ----------
    graph : Graph
        The input graph.
    edges : (K, 2) ndarray of int
        The node pairs that define the groups. They need not be edges of `graph`.

    Returns
    -------
    Graph
    """
    group_labels = graph.replace(edges=edges).component_labels
    group_sizes = np.bincount(group_labels)

    def average_by_group(node_values: np.ndarray) -> np.ndarray:
        return np.bincount(group_labels, node_values) / group_sizes

    positions = np.column_stack([average_by_group(coordinates) for coordinates in graph.positions.T])
    attributes = {name: average_by_group(values) for name, values in graph.attributes.items()}
    return Graph(positions, average_by_group(graph.radii), group_labels[graph.edges], attributes)


def prune_graph(graph: Graph, min_length_radii: float, mean_voxel_size: float, use_confidence: bool = False) -> Graph:
    """Remove spurs, tight loops and contacts, and merge close junctions, until none remain.

    Parameters
    ----------
    graph : Graph
        With measured radii and the attribute ``confidence``.
    min_length_radii : float
        The minimum length of a spur, in radii of its parent vessel.
    mean_voxel_size : float
        In µm.
    use_confidence : bool
        Whether to keep shorter spurs if their ``confidence`` is high.

    Returns
    -------
    Graph
    """
    segments = Segments(graph)
    for length_fraction in ROUND_LENGTH_FRACTIONS:
        while len(graph.edges):
            is_removed = _find_spurs(segments, length_fraction * min_length_radii, mean_voxel_size, use_confidence)
            is_removed |= _find_short_loops(segments, mean_voxel_size)
            if not is_removed.any():
                is_removed = _find_contacts(segments, mean_voxel_size)
            if is_removed.any():
                graph = segments.remove_segments(is_removed)
            else:
                is_link = _find_junction_links(segments, length_fraction, mean_voxel_size)
                if not is_link.any():
                    break
                graph = contract_edges(graph, segments.get_edges(is_link[segments.segment_indices]))
            segments = Segments(graph)
    return graph


def _find_spurs(
    segments: Segments, min_length_radii: float, mean_voxel_size: float, use_confidence: bool
) -> np.ndarray:
    """Return the (S,) mask of the spurs: segments from a junction to an end, shorter than `min_length_radii`."""
    graph = segments.graph
    end_degrees = graph.degrees[segments.end_nodes]
    base_nodes = segments.end_nodes[np.arange(len(segments)), end_degrees.argmax(axis=1)]
    parent_radii = graph.radii[base_nodes] + SPUR_RADIUS_MARGIN_VOXELS * mean_voxel_size
    if use_confidence:
        confidences = segments.average_by_segment(graph.attributes["confidence"])
        discounts = np.interp(confidences, SPUR_CONFIDENCE_RANGE, SPUR_DISCOUNT_RANGE)
        parent_radii -= discounts * parent_radii.clip(max=MAX_DISCOUNTED_RADIUS_VOXELS * mean_voxel_size)
    is_short = segments.lengths < min_length_radii * parent_radii
    is_terminal_branch = (end_degrees.min(axis=1) == 1) & (end_degrees.max(axis=1) > 2)
    # Only the shortest spur at each junction is selected, so that a forked tip keeps one branch.
    return _select_local_minima(segments, is_terminal_branch & is_short, base_nodes[:, None], segments.lengths)


def _find_short_loops(segments: Segments, mean_voxel_size: float) -> np.ndarray:
    """Return the (S,) mask of the rings that are shorter than their vessel's circumference.

    If two parallel segments form such a ring, only the longer segment is selected.
    """
    end_nodes = np.sort(segments.end_nodes, axis=1)
    lengths = segments.lengths
    circumferences = 2 * np.pi * np.maximum(segments.average_by_segment(segments.graph.radii), mean_voxel_size)
    is_ring = end_nodes[:, 0] == end_nodes[:, 1]
    is_selected = is_ring & (lengths < circumferences)

    order = np.lexsort((lengths, *end_nodes.T))
    shorter_indices = order[:-1]
    longer_indices = order[1:]
    is_parallel = (end_nodes[shorter_indices] == end_nodes[longer_indices]).all(axis=1) & ~is_ring[longer_indices]
    is_too_short = lengths[shorter_indices] + lengths[longer_indices] < circumferences[longer_indices]
    is_selected[longer_indices[is_parallel & is_too_short]] = True
    return is_selected


def _find_contacts(segments: Segments, mean_voxel_size: float) -> np.ndarray:
    """Return the (S,) mask of the short segments that cross a ``confidence`` minimum between touching vessels."""
    graph = segments.graph
    end_nodes = segments.end_nodes
    confidences = graph.attributes["confidence"]
    max_branch_confidences = np.zeros(len(graph))
    np.maximum.at(max_branch_confidences, end_nodes, segments.average_by_segment(confidences)[:, None])
    min_confidences = np.minimum.reduceat(confidences[segments.nodes], segments.starts[:-1])
    has_confidence_minimum = min_confidences < MAX_CONTACT_CONFIDENCE_RATIO * max_branch_confidences[end_nodes].min(
        axis=1
    )
    radius_sums = graph.radii[end_nodes].sum(axis=1)
    max_lengths = MAX_CONTACT_LENGTH_RADII * radius_sums + CONTACT_LENGTH_MARGIN_VOXELS * mean_voxel_size
    is_contact = (segments.lengths < max_lengths) & has_confidence_minimum & is_between_junctions(segments)
    return _select_local_minima(segments, is_contact, end_nodes, min_confidences)


def _find_junction_links(segments: Segments, length_fraction: float, mean_voxel_size: float) -> np.ndarray:
    """Return the (S,) mask of the segments between junctions that are shorter than the minimum branch radius."""
    graph = segments.graph
    end_nodes = segments.end_nodes
    min_branch_radii = np.full(len(graph), np.inf)
    np.minimum.at(min_branch_radii, end_nodes, segments.average_by_segment(graph.radii)[:, None])
    min_distances = np.maximum(min_branch_radii[end_nodes].min(axis=1), MIN_JUNCTION_DISTANCE_VOXELS * mean_voxel_size)
    is_link = (segments.lengths < length_fraction * min_distances) & is_between_junctions(segments)
    # Contracting more than one link of a junction at a time would collapse a row of junctions into a point.
    return _select_local_minima(segments, is_link, end_nodes, segments.lengths)


def is_between_junctions(segments: Segments) -> np.ndarray:
    """Return the (S,) mask of the segments that have a junction at both ends."""
    return np.all(segments.graph.degrees[segments.end_nodes] > 2, axis=1)


def _select_local_minima(
    segments: Segments, is_candidate: np.ndarray, segment_nodes: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Select the candidate segments that have the lowest of the (S,) `costs` at all of their (S, K) `segment_nodes`."""
    candidate_indices = np.flatnonzero(is_candidate)
    candidate_indices = candidate_indices[np.argsort(costs[candidate_indices], kind="stable")]
    candidate_nodes = segment_nodes[candidate_indices]
    ranks = np.arange(len(candidate_indices))[:, None]
    min_ranks = np.full(len(segments.graph), len(candidate_indices))
    np.minimum.at(min_ranks, candidate_nodes, ranks)
    is_selected = np.zeros(len(segments), bool)
    is_selected[candidate_indices] = (min_ranks[candidate_nodes] == ranks).all(axis=1)
    return is_selected
