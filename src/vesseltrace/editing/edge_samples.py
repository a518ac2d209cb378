"""A spatial index of the edges of a graph."""

import numpy as np
from scipy.spatial import KDTree

from ..graph.graph import Graph

NEIGHBOR_COUNT = 6
SAMPLES_PER_RADIUS = 3
MIN_PARALLEL_COSINE = 0.7  # nearby edges at a smaller angle than this trace the same vessel


class EdgeSampleIndex:
    """A k-d tree of points along the edges of a graph, a voxel or a third of a radius apart, whichever is larger.

    Parameters
    ----------
    graph : Graph
    voxel_um : float
        The mean voxel size.

    Attributes
    ----------
    points : Graph
        The S samples, as nodes with interpolated radii and without edges.
    edge_indices : (S,) ndarray of int
        The edge of `graph` that each sample is on.
    """

    def __init__(self, graph: Graph, voxel_um: float) -> None:
        min_radii = graph.radii[graph.edges].min(axis=1, initial=np.inf)
        intervals_um = np.maximum(voxel_um, min_radii / SAMPLES_PER_RADIUS)
        sample_counts = np.ceil(graph.edge_lengths / intervals_um).astype(int).clip(1) + 1
        self.graph = graph
        self.edge_indices = np.arange(len(sample_counts)).repeat(sample_counts)
        first_samples = sample_counts.cumsum() - sample_counts
        ranks = np.arange(len(self.edge_indices)) - first_samples[self.edge_indices]
        fractions = ranks / (sample_counts[self.edge_indices] - 1)
        self.points = graph.interpolate_edges(graph.edges[self.edge_indices], fractions)
        self._tree = KDTree(self.points.positions)

    def query_nearest(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, K) distances in µm and the (N, K) indices of the samples nearest to (N, 3) `positions`."""
        return query_neighbors(self._tree, positions)


def query_neighbors(tree: KDTree, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, K) distances and indices of up to `NEIGHBOR_COUNT` neighbors of (N, 3) `positions`."""
    return tree.query(positions, np.arange(min(NEIGHBOR_COUNT, tree.n)) + 1)
