"""The length, diameter and tortuosity of each segment."""

import numpy as np

from ..graph.segments import Segments
from .segment_edges import SegmentEdges

MIN_ANGLE_INTERVAL_VOXELS = 12  # bends on a smaller scale are mostly noise and breathing motion


def measure_diameters(segment_edges: SegmentEdges) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (S,) mean, minimum and maximum diameters of the segments in µm, outside junctions."""
    # A junction is as wide as its widest vessel, so its radius would bias the others.
    is_outside = segment_edges.find_edges_outside_junctions()
    segment_indices = segment_edges.segment_indices[is_outside]
    node_diameters = 2 * segment_edges.graph.radii[segment_edges.edges[is_outside]]
    min_diameters = np.full(len(segment_edges.segments), np.inf)
    max_diameters = np.zeros(len(segment_edges.segments))
    np.minimum.at(min_diameters, segment_indices, node_diameters.min(axis=1))
    np.maximum.at(max_diameters, segment_indices, node_diameters.max(axis=1))
    outside_fractions = segment_edges.average_by_segment(is_outside)
    mean_diameters = 2 * segment_edges.average_by_segment(segment_edges.radii * is_outside) / outside_fractions
    return mean_diameters, min_diameters, max_diameters


def measure_shapes(segment_edges: SegmentEdges, mean_voxel_size: float) -> dict[str, np.ndarray]:
    """Return the (S,) table columns of length, diameter, tortuosity and position. `mean_voxel_size` is in µm."""
    segments = segment_edges.segments
    lengths = segments.lengths
    mean_diameters, min_diameters, max_diameters = measure_diameters(segment_edges)
    start_positions, end_positions = segment_edges.graph.positions[segments.end_nodes.T]
    with np.errstate(divide="ignore", invalid="ignore"):
        intervals_um = np.maximum(mean_diameters, MIN_ANGLE_INTERVAL_VOXELS * mean_voxel_size)
        angle_sums = _sum_turning_angles(segments, intervals_um)
        columns = {
            "length_um": lengths,
            "mean_diameter_um": mean_diameters,
            "min_diameter_um": min_diameters,
            "max_diameter_um": max_diameters,
            "length_to_diameter": np.where(mean_diameters > 0, lengths / mean_diameters, np.nan),
            "chord_to_length": np.linalg.norm(end_positions - start_positions, axis=1) / lengths,
            "sum_of_angles_deg": angle_sums,
            "sum_of_angles_deg_per_um": angle_sums / lengths,
        }
    for axis, axis_name in enumerate("zyx"):
        columns[f"start_{axis_name}_um"] = start_positions[:, axis]
        columns[f"end_{axis_name}_um"] = end_positions[:, axis]
    return columns


def _sum_turning_angles(segments: Segments, intervals_um: np.ndarray) -> np.ndarray:
    """Sum the turning angles in degrees of each segment, resampled at approximately its (S,) `intervals_um`."""
    if not len(segments):
        return np.zeros(0)
    interval_counts = np.round(segments.lengths / intervals_um).clip(2).astype(int)
    segment_indices = np.arange(len(segments)).repeat(interval_counts + 1)
    sample_indices = np.arange(len(segment_indices)) - segment_indices.searchsorted(segment_indices)
    fractions = sample_indices / interval_counts[segment_indices]

    # Concatenating the segments, 1 µm apart, lets one interpolation resample all of them.
    offsets = np.cumsum(segments.lengths + 1) - segments.lengths
    node_arc_lengths = segments.arc_lengths + offsets[segments.segment_indices]
    sample_arc_lengths = offsets[segment_indices] + fractions * segments.lengths[segment_indices]
    node_coordinates = segments.graph.positions[segments.nodes].T
    points = np.column_stack(
        [np.interp(sample_arc_lengths, node_arc_lengths, coordinates) for coordinates in node_coordinates]
    )

    incoming_vectors = points[1:-1] - points[:-2]
    outgoing_vectors = points[2:] - points[1:-1]
    cross_norms = np.linalg.norm(np.cross(incoming_vectors, outgoing_vectors), axis=1)
    angles = np.degrees(np.arctan2(cross_norms, (incoming_vectors * outgoing_vectors).sum(axis=1)))
    is_interior = segment_indices[:-2] == segment_indices[2:]
    angle_sums = np.bincount(segment_indices[1:-1], angles * is_interior, len(segments))
    # The angles at the interior points omit half an interval at each end.
    return angle_sums * interval_counts / (interval_counts - 1)
