"""Match the user's perfusion overrides, which are stored as edges in space, to the current segments."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from ..graph.graph import Graph
from .segment_edges import SegmentEdges, subdivide_edges

MATCH_DISTANCE_RADII = 0.6
MAX_SEARCH_DISTANCE_VOXELS = 99
# An override applies to an entire segment if the matched part exceeds either of these thresholds.
# A shorter match is only the end of an adjacent segment at a junction.
MIN_MATCHED_FRACTION = 0.6
MIN_MATCHED_LENGTH_RADII = 6


def compute_match_distances(radii: np.ndarray, mean_voxel_size: float) -> np.ndarray:
    """Return the distances within which an override applies to edges with `radii`. All are in µm."""
    return MATCH_DISTANCE_RADII * radii + mean_voxel_size


def match_overrides(segment_edges: SegmentEdges, overrides: Mapping[bool, Graph], mean_voxel_size: float) -> np.ndarray:
    """Find the perfusion override of each segment.

    Parameters
    ----------
    segment_edges : SegmentEdges
        The edges of S segments.
    overrides : mapping of bool to Graph
        The vessels that the user set to perfused (True) and to not perfused (False).
    mean_voxel_size : float
        In µm.

    Returns
    -------
    (S,) ndarray
        1 for perfused, 0 for not perfused, and NaN for no override. Of two overrides, the longer match applies.
    """
    states = np.full(len(segment_edges.segments), np.nan)
    min_lengths = MIN_MATCHED_LENGTH_RADII * (segment_edges.average_by_segment(segment_edges.radii) + mean_voxel_size)
    min_fractions = np.minimum(MIN_MATCHED_FRACTION, min_lengths / segment_edges.segments.lengths.clip(1e-9))
    match_distances = compute_match_distances(segment_edges.radii, mean_voxel_size)
    max_distance_um = MAX_SEARCH_DISTANCE_VOXELS * mean_voxel_size
    for is_perfused, override_graph in overrides.items():
        tree = KDTree(subdivide_edges(override_graph, mean_voxel_size / 4).positions)
        distances, _ = tree.query(segment_edges.midpoints, distance_upper_bound=max_distance_um)
        fractions = segment_edges.average_by_segment(distances <= match_distances)
        states[fractions > min_fractions] = is_perfused
        min_fractions = np.maximum(fractions, min_fractions)
    return states
