"""A graph's segments: the unbranched paths between junctions and ends."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..utils.jit import njit
from .graph import Graph


class Segments:
    """The S segments of a graph, as one concatenated array of M entries. Indexing gives a segment's node indices.

    A junction has an entry in each segment that ends at it. A ring without a junction is one segment that starts and
    ends at the same node.

    Attributes
    ----------
    graph : Graph
    nodes : (M,) ndarray of int
        The node index of each entry.
    starts : (S + 1,) ndarray of int
        The first entry of each segment, followed by M.
    node_counts : (S,) ndarray of int
        The number of entries of each segment.
    segment_indices : (M,) ndarray of int
        The segment of each entry.
    end_nodes : (S, 2) ndarray of int
        The first and last node of each segment.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        adjacency = graph.adjacency
        self.nodes, self.starts = _traverse_segments(
            adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64)
        )
        self.node_counts = np.diff(self.starts)
        self.segment_indices = np.repeat(np.arange(len(self)), self.node_counts)
        self.end_nodes = self.nodes[np.column_stack([self.starts[:-1], self.starts[1:] - 1])]

    def __len__(self) -> int:
        return len(self.node_counts)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> np.ndarray:
        return self.nodes[self.starts[index] : self.starts[index + 1]]

    @cached_property
    def arc_lengths(self) -> np.ndarray:
        """The (M,) path length in µm from the start of its segment to each entry."""
        return _compute_arc_lengths(self.graph.positions, self.nodes, self.starts)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The (S,) path length of each segment in µm."""
        return self.arc_lengths[self.starts[1:] - 1]

    def average_by_segment(self, node_values: np.ndarray) -> np.ndarray:
        """Return the (S,) mean of the (N,) `node_values` over each segment."""
        return np.bincount(self.segment_indices, node_values[self.nodes], len(self)) / self.node_counts

    def get_edges(self, entry_mask: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """Return the (E, 2) node pairs that join consecutive entries of each segment, among those in `entry_mask`."""
        nodes = self.nodes[entry_mask]
        segment_indices = self.segment_indices[entry_mask]
        is_same_segment = segment_indices[:-1] == segment_indices[1:]
        return np.column_stack([nodes[:-1], nodes[1:]]).compress(is_same_segment, axis=0)

    def remove_segments(self, segment_mask: np.ndarray) -> Graph:
        """Return the graph without the segments where the (S,) `segment_mask` is True."""
        return self.graph.with_edges(self.get_edges(~segment_mask[self.segment_indices]))


@njit(cache=True, nogil=True)
def _traverse_segments(indptr: np.ndarray, neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute `Segments.nodes` and `Segments.starts` from a CSR adjacency matrix."""
    degrees = indptr[1:] - indptr[:-1]
    is_visited = np.zeros(len(neighbors), np.bool_)  # for each directed edge
    nodes = np.empty(len(neighbors), np.int64)
    starts = np.zeros(len(neighbors) + 1, np.int64)
    entry_count = 0
    segment_count = 0
    # After the segments that start at ends and junctions, only rings remain.
    for is_ring_pass in (False, True):
        for start_node in range(len(degrees)):
            if (degrees[start_node] == 2) != is_ring_pass:
                continue
            for start_edge in range(indptr[start_node], indptr[start_node + 1]):
                if is_visited[start_edge]:
                    continue
                node = start_node
                outgoing_edge = start_edge
                nodes[entry_count] = start_node
                entry_count += 1
                while True:
                    is_visited[outgoing_edge] = True
                    previous_node = node
                    node = neighbors[outgoing_edge]
                    nodes[entry_count] = node
                    entry_count += 1
                    for edge in range(indptr[node], indptr[node + 1]):
                        if neighbors[edge] == previous_node:
                            is_visited[edge] = True
                        else:
                            outgoing_edge = edge
                    if degrees[node] != 2 or node == start_node:
                        break
                segment_count += 1
                starts[segment_count] = entry_count
    return nodes[:entry_count], starts[: segment_count + 1]


@njit(cache=True, nogil=True)
def _compute_arc_lengths(positions: np.ndarray, nodes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Compute the cumulative edge length at each entry of `nodes`, starting from 0 at each index in `starts`."""
    arc_lengths = np.zeros(len(nodes))
    for segment_index in range(len(starts) - 1):
        for entry in range(starts[segment_index] + 1, starts[segment_index + 1]):
            squared_length = 0.0
            for axis in range(3):
                squared_length += (positions[nodes[entry], axis] - positions[nodes[entry - 1], axis]) ** 2
            arc_lengths[entry] = arc_lengths[entry - 1] + np.sqrt(squared_length)
    return arc_lengths
