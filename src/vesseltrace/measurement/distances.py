"""Distances from extravascular tissue to the nearest vessel."""

import numpy as np
from scipy.spatial import KDTree

from ..graph.graph import Graph
from .segment_edges import SegmentEdges
from .tissue import Tissue

SAMPLE_POINT_COUNT = 40_000
EDGE_FRACTIONS = (0.25, 0.75)  # the points that represent an edge's centerline
LOG_RADIUS_CLASS_WIDTH = 0.3
MIN_CLASS_RADIUS_UM = 0.1


def sample_distances(
    segment_edges: SegmentEdges, perfused_edge_mask: np.ndarray | None, tissue: Tissue | None
) -> dict[str, np.ndarray]:
    """Measure the distances from random points of the tissue that are outside all vessels.

    Parameters
    ----------
    segment_edges : SegmentEdges
        All E edges, including those outside the tissue.
    perfused_edge_mask : (E,) ndarray of bool, or None
        None if perfusion is unknown.
    tissue : Tissue or None
        None if its extent is unknown.

    Returns
    -------
    dict of str to (N,) ndarray
        The distances in µm to the surface of the nearest "vessel" and of the nearest "perfused" vessel.
        They are inf if there is no such vessel, and empty if unknown.
    """
    graph = segment_edges.graph
    points = tissue.sample_points(SAMPLE_POINT_COUNT) if tissue else np.zeros((0, 3))
    distances = _measure_surface_distances(graph, segment_edges.edges, points)
    is_extravascular = distances > 0
    perfused_distances = np.zeros(0)
    if perfused_edge_mask is not None:
        perfused_edges = segment_edges.edges[perfused_edge_mask]
        perfused_distances = _measure_surface_distances(graph, perfused_edges, points[is_extravascular])
    return {"vessel": distances[is_extravascular], "perfused": perfused_distances}


def _measure_surface_distances(graph: Graph, edges: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the signed distance in µm from (N, 3) `points` to the tubes of `edges`; inf if there are none."""
    distances = np.full(len(points), np.inf)
    centers = graph.interpolate_edges(edges.repeat(len(EDGE_FRACTIONS), axis=0), np.tile(EDGE_FRACTIONS, len(edges)))
    # Among vessels of similar radius, the nearest centerline has the nearest surface.
    radius_classes = np.log(centers.radii.clip(MIN_CLASS_RADIUS_UM)) // LOG_RADIUS_CLASS_WIDTH
    for radius_class in np.unique(radius_classes):
        rows = np.flatnonzero(radius_classes == radius_class)
        tree = KDTree(centers.positions[rows], compact_nodes=False)
        center_distances, nearest_indices = tree.query(points, workers=-1)
        distances = np.minimum(distances, center_distances - centers.radii[rows[nearest_indices]])
    return distances
