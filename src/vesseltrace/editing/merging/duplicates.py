"""Find the vessels that two graphs both trace."""

import numpy as np

from ...graph.graph import Graph
from ...graph.segments import Segments
from ..edge_samples import EdgeSampleIndex
from .correspondence import NO_MATCH, find_parallel_edges, get_edge_array, label_segments, match_edges, take_matched

MIN_DUPLICATE_LENGTH_RADII = 4  # vessels that cross at a small angle overlap for less
MIN_DUPLICATE_FRACTION = 0.5  # of a segment's length; an overlap of this much is a duplicate, however short


def find_duplicates(graph: Graph, other_graph: Graph, voxel_um: float) -> np.ndarray:
    """Return the (E,) mask of the edges of `graph` that `other_graph` duplicates. Both must share one node array."""
    if not len(graph.edges) or not len(other_graph.edges):
        return np.zeros(len(graph.edges), bool)
    match = match_edges(other_graph, graph, voxel_um, allows_moves=False)
    parallel_rows = find_parallel_edges(get_edge_array(graph), get_edge_array(other_graph), voxel_um)
    is_tip_edge = (other_graph.degrees[other_graph.edges] == 1).any(axis=1)
    is_beyond_tip = (parallel_rows == NO_MATCH) & take_matched(is_tip_edge, match.base_indices, False)
    is_duplicate = _find_long_overlaps(graph, (match.base_indices != NO_MATCH) & ~is_beyond_tip)
    # A short segment of `other_graph` can overlap part of a long one, or end just past a junction.
    is_duplicate |= take_matched(
        _find_long_overlaps(other_graph, match.version_indices != NO_MATCH), parallel_rows, False
    )
    return is_duplicate | _find_junction_links(graph, is_duplicate, other_graph, voxel_um)


def _find_long_overlaps(graph: Graph, overlap_mask: np.ndarray) -> np.ndarray:
    """Restrict the (E,) mask `overlap_mask` to the segments in which it is longer than at a crossing."""
    segment_indices = label_segments(graph)
    overlap_lengths = np.bincount(segment_indices, overlap_mask * graph.edge_lengths)[segment_indices]
    segment_lengths = np.bincount(segment_indices, graph.edge_lengths)[segment_indices]
    min_lengths = MIN_DUPLICATE_LENGTH_RADII * graph.radii[graph.edges].mean(axis=1)
    return overlap_mask & (overlap_lengths >= np.minimum(min_lengths, MIN_DUPLICATE_FRACTION * segment_lengths))


def _find_junction_links(graph: Graph, is_duplicate: np.ndarray, other_graph: Graph, voxel_um: float) -> np.ndarray:
    """Mask the chains between duplicate edges that are inside `other_graph`, in any direction.

    Two tracings connect the branches of one junction differently, so `other_graph` has no edge parallel to them.
    """
    is_link = np.zeros(len(graph.edges), bool)
    if is_duplicate.all() or not is_duplicate.any():
        return is_link
    remaining_graph = graph.replace(edges=graph.edges[~is_duplicate])
    samples = EdgeSampleIndex(other_graph, voxel_um)
    distances, sample_indices = samples.query_nearest(graph.positions[remaining_graph.edges].mean(axis=1))
    radii = np.maximum(samples.points.radii[sample_indices], graph.radii[remaining_graph.edges].mean(axis=1)[:, None])
    is_outside = (distances > radii + voxel_um).all(axis=1)
    labels = label_segments(remaining_graph)
    joins_duplicates = np.isin(Segments(remaining_graph).end_nodes, graph.edges[is_duplicate]).all(axis=1)
    is_link[~is_duplicate] = (joins_duplicates & (np.bincount(labels, is_outside) == 0))[labels]
    return is_link
