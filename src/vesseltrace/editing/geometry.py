"""Geometric helpers for edits. A box is the (2, 3) array of its lower and upper corners in µm."""

import numpy as np
from numpy.typing import ArrayLike

from ..graph.graph import Graph

# Lower bounds of divisors, which keep a zero-length vector from giving NaN.
MIN_NORM = 1e-12
MIN_DISTANCE_UM = 1e-9


def compute_point_bounds(points: ArrayLike) -> np.ndarray:
    """Return the bounding box of (N, 3) `points` in µm."""
    return np.stack([np.min(points, axis=0), np.max(points, axis=0)])


def expand_box(box: np.ndarray, margin_um: float | np.ndarray) -> np.ndarray:
    """Expand `box`, or a (3,) point, by a scalar or (3,) `margin_um` on each side."""
    return box + np.array([[-1.0], [1.0]]) * margin_um


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale (N, 3) `vectors` to unit length. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(MIN_NORM)


def compute_edge_directions(graph: Graph, edges: np.ndarray) -> np.ndarray:
    """Return the (E, 3) unit vectors from the first to the second node of (E, 2) `edges`."""
    return normalize_vectors(graph.positions[edges[:, 1]] - graph.positions[edges[:, 0]])
