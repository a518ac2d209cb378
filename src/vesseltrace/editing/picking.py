"""Find the edges under the cursor, in the 2D or the 3D view."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from skimage.measure import points_in_poly

from ..graph.graph import Graph
from .geometry import MIN_NORM

DEPTH_PENALTY = 0.5  # in 2D, the weight of the distance from the plane, relative to the lateral distance
JUNCTION_SNAP_TOLERANCES = 0.7  # the maximum lateral distance of a junction that a click selects
JUNCTION_SEARCH_TOLERANCES = 2  # its maximum distance from the wall of the picked vessel


@dataclass(frozen=True)
class Ray:
    """The line of sight through the cursor.

    Attributes
    ----------
    origin : (3,) ndarray
        A point of the line in µm. In 2D it is on the displayed plane.
    direction : (3,) ndarray
        A unit vector.
    tolerance_um : float
        The maximum lateral distance of a hit, in µm.
    depth_um : float
        The maximum visible distance from `origin` along the line, in µm: a few planes in 2D, infinite in 3D.
    includes_lumen : bool
        Whether, in 2D, a click anywhere inside a vessel hits that vessel.
    """

    origin: np.ndarray
    direction: np.ndarray
    tolerance_um: float
    depth_um: float = np.inf
    includes_lumen: bool = True

    @property
    def is_2d(self) -> bool:
        """Whether the ray is from the 2D view."""
        return bool(np.isfinite(self.depth_um))

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 3) lateral offsets and the (N,) signed depths of (N, 3) `points`, in µm."""
        offsets = points - self.origin
        depths = offsets @ self.direction
        return offsets - depths[:, None] * self.direction, depths


class EdgeHit(NamedTuple):
    """A point on an edge, at `fraction` (0 to 1) of the way from its first node to its second."""

    edge_index: int
    fraction: float


def pick_edge(graph: Graph, ray: Ray) -> EdgeHit | None:
    """Find the point of `graph` that is nearest to `ray`, or None if no edge is within its tolerance."""
    lateral_offsets, depths = ray.project_points(graph.positions)
    first_nodes, second_nodes = graph.edges.T
    start_offsets = lateral_offsets[first_nodes]
    lateral_vectors = lateral_offsets[second_nodes] - start_offsets
    squared_lengths = (lateral_vectors * lateral_vectors).sum(axis=1).clip(MIN_NORM)
    fractions = (-(start_offsets * lateral_vectors).sum(axis=1) / squared_lengths).clip(0, 1)
    lateral_distances = np.linalg.norm(start_offsets + fractions[:, None] * lateral_vectors, axis=1)
    axial_distances = np.abs(depths[first_nodes] + fractions * (depths[second_nodes] - depths[first_nodes]))

    is_hit = (lateral_distances <= ray.tolerance_um) & (axial_distances <= ray.depth_um)
    if ray.is_2d and ray.includes_lumen:
        is_hit |= np.hypot(lateral_distances, axial_distances) < graph.radii[first_nodes]
    hit_indices = np.flatnonzero(is_hit)
    if not len(hit_indices):
        return None
    costs = lateral_distances
    if ray.is_2d:
        costs = costs + DEPTH_PENALTY * axial_distances
    edge_index = hit_indices[costs[hit_indices].argmin()]
    return EdgeHit(int(edge_index), float(fractions[edge_index]))


def pick_node(graph: Graph, ray: Ray) -> int | None:
    """Find the node of `graph` that `ray` hits, preferring a nearby junction. Returns None for a miss."""
    hit = pick_edge(graph, ray)
    if hit is None:
        return None
    node = graph.edges[hit.edge_index, round(hit.fraction)]
    junctions = graph.junctions
    lateral_distances = np.linalg.norm(ray.project_points(graph.positions[junctions])[0], axis=1)
    node_distances = np.linalg.norm(graph.positions[junctions] - graph.positions[node], axis=1)
    is_candidate = lateral_distances < JUNCTION_SNAP_TOLERANCES * ray.tolerance_um
    is_candidate &= node_distances < JUNCTION_SEARCH_TOLERANCES * ray.tolerance_um + graph.radii[node]
    if not is_candidate.any():
        return int(node)
    return int(junctions[is_candidate][lateral_distances[is_candidate].argmin()])


def find_edges_in_polygon(graph: Graph, outline: list[Ray]) -> np.ndarray:
    """Return the (E,) mask of the visible edges whose midpoint is inside the polygon of the parallel rays `outline`."""
    ray = outline[0]
    screen_axes = np.linalg.svd(ray.direction[None])[2][1:].T
    midpoints = graph.positions[graph.edges].mean(axis=1)
    vertices = np.array([vertex.origin for vertex in outline]) @ screen_axes
    is_visible = np.abs(ray.project_points(midpoints)[1]) <= ray.depth_um
    return points_in_poly(midpoints @ screen_axes, vertices) & is_visible
