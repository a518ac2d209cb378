"""The edges of a graph in segment order, from which all per-segment measurements are computed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..graph.graph import Graph
from ..graph.segments import Segments

EDGE_LENGTH_MARGIN_VOXELS = 4  # an edge is at most this much longer than its radius
MIN_FRACTION_OUTSIDE_JUNCTION = 0.9  # of an edge's length


def subdivide_edges(graph: Graph, mean_voxel_size: float) -> Graph:
    """Split each edge evenly into parts of at most its radius + `EDGE_LENGTH_MARGIN_VOXELS` × `mean_voxel_size`."""
    max_lengths = graph.radii[graph.edges].mean(axis=1) + EDGE_LENGTH_MARGIN_VOXELS * mean_voxel_size
    part_counts = np.ceil(graph.edge_lengths / max_lengths).clip(1).astype(int)
    edge_indices = np.arange(len(part_counts)).repeat(part_counts)
    part_indices = np.arange(len(edge_indices)) - (part_counts.cumsum() - part_counts)[edge_indices]

    has_new_start = part_indices > 0
    start_nodes = graph.edges[edge_indices, 0]
    start_nodes[has_new_start] = len(graph) + np.arange(has_new_start.sum())
    is_last_part = part_indices == part_counts[edge_indices] - 1
    end_nodes = np.where(is_last_part, graph.edges[edge_indices, 1], np.roll(start_nodes, -1))

    fractions = part_indices / part_counts[edge_indices]
    new_nodes = graph.interpolate_edges(graph.edges[edge_indices[has_new_start]], fractions[has_new_start])
    return Graph.union([graph, new_nodes]).with_edges(np.column_stack([start_nodes, end_nodes]))


@dataclass(frozen=True, eq=False)
class Tubes:
    """E truncated cones, one for each edge."""

    positions: np.ndarray  # (E, 2, 3) centers of both faces, in µm
    radii: np.ndarray  # (E, 2) in µm

    def __len__(self) -> int:
        return len(self.radii)

    def __getitem__(self, rows: np.ndarray) -> Tubes:
        return Tubes(self.positions[rows], self.radii[rows])

    @property
    def midpoints(self) -> np.ndarray:
        """The (E, 3) midpoints in µm."""
        return self.positions.mean(axis=1)

    @property
    def vectors(self) -> np.ndarray:
        """The (E, 3) vectors from the first face to the second, in µm."""
        return self.positions[:, 1] - self.positions[:, 0]


class SegmentEdges:
    """The E edges of S segments, ordered by segment and along each segment.

    Attributes
    ----------
    edges : (E, 2) ndarray of int
        Node indices into `graph`.
    segment_indices : (E,) ndarray of int
        The segment of each edge.
    arc_lengths : (E,) ndarray
        The distance in µm along its segment at which each edge starts.
    lengths, radii : (E,) ndarray
        In µm. A radius is the mean of the edge's two nodes.
    midpoints : (E, 3) ndarray
        In µm.
    """

    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        self.graph = segments.graph
        self.edges = segments.get_edges()
        is_same_segment = segments.segment_indices[:-1] == segments.segment_indices[1:]
        self.segment_indices = segments.segment_indices[1:][is_same_segment]
        self.arc_lengths = segments.arc_lengths[:-1][is_same_segment]
        self.lengths = np.diff(segments.arc_lengths)[is_same_segment]
        self.radii = self.graph.radii[self.edges].mean(axis=1)
        self.midpoints = self.graph.positions[self.edges].mean(axis=1)

    def to_tubes(self) -> Tubes:
        """Return the tube of each edge."""
        return Tubes(self.graph.positions[self.edges], self.graph.radii[self.edges])

    def sum_by_segment(self, edge_values: np.ndarray) -> np.ndarray:
        """Return the (S,) sums of (E,) `edge_values`."""
        return np.bincount(self.segment_indices, edge_values, len(self.segments))

    def average_by_segment(self, edge_values: np.ndarray) -> np.ndarray:
        """Return the (S,) length-weighted means of (E,) `edge_values`."""
        weights = self.lengths + 1e-9
        return self.sum_by_segment(edge_values * weights) / self.sum_by_segment(weights)

    def measure_length_within_margins(self, margins_um: np.ndarray) -> np.ndarray:
        """Return the (E,) lengths in µm that remain after (S, 2) `margins_um` are trimmed from the segments' ends."""
        min_arc_lengths = margins_um[self.segment_indices, 0]
        max_arc_lengths = (self.segments.lengths - margins_um[:, 1])[self.segment_indices]
        trimmed_starts = np.maximum(self.arc_lengths, min_arc_lengths)
        trimmed_ends = np.minimum(self.arc_lengths + self.lengths, max_arc_lengths)
        return (trimmed_ends - trimmed_starts).clip(0)

    def find_edges_outside_junctions(self) -> np.ndarray:
        """Return the (E,) mask of the edges outside junctions. A segment with no such edge is included entirely."""
        end_nodes = self.segments.end_nodes
        junction_radii = self.graph.radii[end_nodes] * (self.graph.degrees[end_nodes] > 2)
        outside_lengths = self.measure_length_within_margins(junction_radii)
        is_outside = outside_lengths >= MIN_FRACTION_OUTSIDE_JUNCTION * self.lengths
        is_segment_inside = self.sum_by_segment(is_outside) == 0
        return is_outside | is_segment_inside[self.segment_indices]
