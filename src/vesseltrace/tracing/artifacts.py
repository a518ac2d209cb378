"""Single-pass filters that remove the parts of a pruned skeleton that are not vessels.

Each takes a graph with measured radii and returns a new graph. All but `trim_reversed_ends` and
`remove_small_components` need the centerline probability, as the node attribute ``confidence``.
"""

import numpy as np

from ..graph.graph import Graph
from ..graph.segments import Segments
from ..image.grid import Grid
from .pruning import is_between_junctions

# A hairpin is tested at two nodes, one arm's length before and after its apex.
HAIRPIN_ARM_RADII = 3
HAIRPIN_ARM_MARGIN_VOXELS = 2
MIN_HAIRPIN_ARM_FRACTION = 0.5  # of that length, where the segment ends sooner
MAX_HAIRPIN_CHORD_RATIO = 0.45  # the distance between the two nodes over the path length
MAX_HAIRPIN_CONFIDENCE_RATIO = 0.85  # the confidence at the apex over that at the two nodes

MAX_BORDER_DISTANCE_VOXELS = 0.5  # from the center of the outermost voxel
MIN_BORDER_CONFIDENCE = 0.5  # below this, the vessel's axis is assumed to be outside the volume

REVERSED_END_SEARCH_RADII = 3

JUNCTION_EXCLUSION_RADII = 0.5  # nodes this close to a junction have the other vessel's confidence
EXCLUDED_NODE_WEIGHT = 1e-6  # not 0, so that a segment with only such nodes still has a mean

COMPONENT_LENGTH_RADII = 1.5  # the minimum length, for each radius of pruning
COMPONENT_LENGTH_MARGIN_PIXELS = 3
MIN_SPANNING_FRACTION = 0.6  # of the volume along any axis


def split_hairpins(graph: Graph, mean_voxel_size: float) -> Graph:
    """Remove the low-confidence apex nodes of hairpins, which falsely join two adjacent vessel ends."""
    segments = Segments(graph)
    nodes = segments.nodes
    segment_indices = segments.segment_indices
    # The segments share one arc-length axis, with gaps of 1 µm, so that one `searchsorted` call covers all of them.
    coordinates = segments.arc_lengths + np.cumsum([0, *segments.lengths + 1])[segment_indices]
    full_arm_lengths = HAIRPIN_ARM_RADII * graph.radii[nodes] + HAIRPIN_ARM_MARGIN_VOXELS * mean_voxel_size
    arm_entries = np.searchsorted(coordinates, [coordinates - full_arm_lengths, coordinates + full_arm_lengths])
    arm_entries = arm_entries.clip(segments.starts[segment_indices], segments.starts[segment_indices + 1] - 1)
    arm_nodes = nodes[arm_entries]

    arm_lengths = np.abs(coordinates[arm_entries] - coordinates)
    chord_lengths = np.linalg.norm(graph.positions[arm_nodes[0]] - graph.positions[arm_nodes[1]], axis=1)
    is_folded = chord_lengths < MAX_HAIRPIN_CHORD_RATIO * arm_lengths.sum(axis=0)
    has_both_arms = arm_lengths.min(axis=0) > MIN_HAIRPIN_ARM_FRACTION * full_arm_lengths
    confidences = graph.attributes["confidence"]
    has_confidence_minimum = confidences[nodes] < MAX_HAIRPIN_CONFIDENCE_RATIO * confidences[arm_nodes].min(axis=0)
    return graph.without_nodes(nodes[is_folded & has_both_arms & has_confidence_minimum])


def remove_border_artifacts(graph: Graph, grid: Grid) -> Graph:
    """Remove the low-confidence nodes on the faces of `grid` from the segments between two junctions.

    These nodes trace the surface of vessels whose centerlines are outside `grid`.
    """
    segments = Segments(graph)
    voxel_indices = grid.to_index(graph.positions)
    border_distances = np.minimum(voxel_indices, np.subtract(grid.shape, 1) - voxel_indices)
    is_on_border = (border_distances < MAX_BORDER_DISTANCE_VOXELS).any(axis=1)
    is_artifact = is_on_border & (graph.attributes["confidence"] < MIN_BORDER_CONFIDENCE)
    link_nodes = segments.nodes[is_between_junctions(segments)[segments.segment_indices]]
    return graph.without_nodes(link_nodes[is_artifact[link_nodes]])


def trim_reversed_ends(graph: Graph) -> Graph:
    """Trim the segment ends that reverse direction, which occurs on the flat ridge of a wide vessel."""
    segments = Segments(graph)
    segment_indices = segments.segment_indices
    entry_positions = graph.positions[segments.nodes]
    search_lengths = REVERSED_END_SEARCH_RADII * segments.average_by_segment(graph.radii)[segment_indices]
    remaining_lengths = segments.lengths[segment_indices] - segments.arc_lengths
    is_trimmed = np.zeros(len(graph), bool)
    for side, end_distances in enumerate((segments.arc_lengths, remaining_lengths)):
        has_free_end = graph.degrees[segments.end_nodes[segment_indices, side]] == 1
        entries = np.flatnonzero((end_distances < search_lengths) & has_free_end)
        if not len(entries):
            continue
        for tail_entries in np.split(entries, np.flatnonzero(np.diff(segment_indices[entries])) + 1):
            outward_entries = tail_entries[::-1] if side == 0 else tail_entries
            tail_positions = entry_positions[outward_entries]
            farthest_index = np.linalg.norm(tail_positions - tail_positions[0], axis=1).argmax()
            is_trimmed[segments.nodes[outward_entries[farthest_index + 1 :]]] = True
    return graph.without_nodes(np.flatnonzero(is_trimmed))


def remove_low_confidence_segments(graph: Graph, min_confidence: float) -> Graph:
    """Remove the segments whose mean ``confidence``, away from their junctions, is below `min_confidence`."""
    segments = Segments(graph)
    segment_indices = segments.segment_indices
    exclusion_radii = JUNCTION_EXCLUSION_RADII * graph.radii * (graph.degrees > 2)
    start_margins, end_margins = exclusion_radii[segments.end_nodes[segment_indices].T]
    remaining_lengths = segments.lengths[segment_indices] - segments.arc_lengths
    is_outside_junctions = (segments.arc_lengths >= start_margins) & (remaining_lengths >= end_margins)
    weights = np.where(is_outside_junctions, 1, EXCLUDED_NODE_WEIGHT)
    weighted_confidences = weights * graph.attributes["confidence"][segments.nodes]
    confidence_sums = np.bincount(segment_indices, weighted_confidences, len(segments))
    weight_sums = np.bincount(segment_indices, weights, len(segments))
    return segments.remove_segments(confidence_sums < min_confidence * weight_sums)


def remove_small_components(graph: Graph, min_length_radii: float, grid: Grid) -> Graph:
    """Remove the connected components that are short relative to their mean radius.

    The minimum length is proportional to `min_length_radii`. A component that spans more than `MIN_SPANNING_FRACTION`
    of `grid` along any axis is kept.
    """
    node_labels = graph.component_labels
    edge_labels = node_labels[graph.edges[:, 0]]
    component_count = node_labels.max(initial=-1) + 1
    lengths = np.bincount(edge_labels, graph.edge_lengths, component_count)
    mean_radii = np.bincount(node_labels, graph.radii) / np.bincount(node_labels)
    margin_um = COMPONENT_LENGTH_MARGIN_PIXELS * grid.spacing[2]
    is_long = lengths >= min_length_radii * (COMPONENT_LENGTH_RADII * mean_radii + margin_um)

    lower_corners = np.full((component_count, 3), np.inf)
    upper_corners = np.full((component_count, 3), -np.inf)
    np.minimum.at(lower_corners, node_labels, graph.positions)
    np.maximum.at(upper_corners, node_labels, graph.positions)
    grid_extents_um = np.multiply(grid.shape, grid.spacing)
    spans_grid = (upper_corners - lower_corners > MIN_SPANNING_FRACTION * grid_extents_um).any(axis=1)
    return graph.with_edges(graph.edges[(spans_grid | is_long)[edge_labels]])
