"""Edge arrays: a graph's edges, identified by position instead of by node index.

An edge array has shape (E, 2, 6). Each of an edge's two nodes stores z, y, x, the radius, the confidence and whether it
was edited. Nodes at equal positions are the same node. Any subset of the edges is therefore a valid graph, and an edit
needs no node indices.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .graph import Graph

# The column layout is the storage format of projects.
POSITION_COLUMNS = slice(0, 3)
RADIUS_COLUMN = 3
CONFIDENCE_COLUMN = 4
EDITED_COLUMN = 5
STORED_ATTRIBUTES = ("confidence", "edited")  # the last columns, in order
COLUMN_COUNT = 6
EDGE_SHAPE = (2, COLUMN_COUNT)

# The hash determines the node order of `from_edge_array`, and therefore of exported files.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio


class EdgeArray(np.ndarray):
    """An (E, 2, 6) float64 array of edges, with named fields for the two nodes of each.

    Selecting, concatenating or scaling edges gives an `EdgeArray`. Fields, reductions and reshapes are plain arrays.
    """

    __array_priority__ = 1.0  # makes np.concatenate return this type

    def __getitem__(self, key: Any) -> Any:
        return _narrow_type(super().__getitem__(key))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else _narrow_type(array)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        """Reshape as `numpy.ndarray.reshape` does. The result is a plain array unless its shape is (E, 2, 6)."""
        return _narrow_type(super().reshape(*shape, **options))

    def ravel(self, order: Any = "C") -> Any:
        """Return the values as a plain 1D array, a view if possible."""
        return np.asarray(self).ravel(order)

    def flatten(self, order: Any = "C") -> Any:
        """Return a copy of the values as a plain 1D array."""
        return np.asarray(self).flatten(order)

    @property
    def positions(self) -> np.ndarray:
        """The (E, 2, 3) z, y, x in µm."""
        return self[..., POSITION_COLUMNS]

    @property
    def radii(self) -> np.ndarray:
        """The (E, 2) radii in µm."""
        return self[..., RADIUS_COLUMN]

    @property
    def confidences(self) -> np.ndarray:
        """The (E, 2) centerline probabilities."""
        return self[..., CONFIDENCE_COLUMN]

    @property
    def is_edited(self) -> np.ndarray:
        """The (E,) mask of the edges with a node that the user edited."""
        return (self[..., EDITED_COLUMN] > 0).any(axis=1)

    @property
    def midpoints(self) -> np.ndarray:
        """The (E, 3) midpoints in µm."""
        return self.positions.mean(axis=1)

    @property
    def vectors(self) -> np.ndarray:
        """The (E, 3) vectors from the first node to the second, in µm."""
        return self[:, 1, POSITION_COLUMNS] - self[:, 0, POSITION_COLUMNS]


def _narrow_type(value: Any) -> Any:
    """View `value` as an `EdgeArray` if it is an (E, 2, 6) float array, and otherwise as a plain array."""
    if not isinstance(value, np.ndarray):
        return value
    has_edge_layout = value.shape[1:] == EDGE_SHAPE and value.dtype.kind == "f"
    return value.view(EdgeArray if has_edge_layout else np.ndarray)


def as_edge_array(edge_values: ArrayLike) -> EdgeArray:
    """View (E, 2, 6) `edge_values`, or a flat array of them, as an `EdgeArray`."""
    return np.asarray(edge_values, np.float64).reshape(-1, *EDGE_SHAPE).view(EdgeArray)


def concatenate_edges(edge_arrays: Iterable[EdgeArray]) -> EdgeArray:
    """Concatenate any number of edge arrays, including none."""
    return as_edge_array(np.concatenate([NO_EDGES, *edge_arrays]))


NO_EDGES = as_edge_array([])
NO_EDGES.flags.writeable = False


@dataclass(frozen=True)
class EdgeDiff:
    """An invertible change to an edge array. It is falsy if it changes nothing.

    Parameters
    ----------
    removed, added : EdgeArray
        An edge whose radius or attributes change is in both, with its old and its new values.
    """

    removed: EdgeArray = field(default_factory=lambda: NO_EDGES)
    added: EdgeArray = field(default_factory=lambda: NO_EDGES)

    @classmethod
    def from_graphs(cls, old_graph: Graph, new_graph: Graph) -> EdgeDiff:
        """Compute the diff that transforms the edges of `old_graph` into those of `new_graph`."""
        old_edges = to_edge_array(old_graph)
        new_edges = to_edge_array(new_graph)
        return cls(
            removed=old_edges[~isin_edges(old_edges, new_edges)],
            added=new_edges[~isin_edges(new_edges, old_edges)],
        )

    def __bool__(self) -> bool:
        return bool(len(self.removed) or len(self.added))

    def invert(self) -> EdgeDiff:
        """Return the diff that undoes this one."""
        return EdgeDiff(removed=self.added, added=self.removed)

    def apply_to(self, edges: EdgeArray) -> EdgeArray:
        """Return `edges` without `removed`, followed by `added`."""
        return concatenate_edges([edges[~isin_edges(edges, self.removed)], self.added])


def to_edge_array(graph: Graph) -> EdgeArray:
    """Convert a graph to its canonical edge array.

    Parameters
    ----------
    graph : Graph
        Nodes at equal positions are merged. Isolated nodes and attributes not in `STORED_ATTRIBUTES` are dropped.

    Returns
    -------
    EdgeArray
        Sorted by position, with the lexicographically lower node first, so that each edge has one representation.
    """
    attribute_columns = [graph.attributes.get(name, np.zeros(len(graph))) for name in STORED_ATTRIBUTES]
    node_rows = np.column_stack([graph.positions, graph.radii, *attribute_columns]) + 0.0  # adding 0 turns -0 into 0
    unique_rows, unique_indices = _deduplicate_nodes(node_rows)
    node_count = len(unique_rows)

    position_order = np.lexsort(unique_rows[:, POSITION_COLUMNS].T[::-1])
    node_ranks = position_order.argsort()[unique_indices]
    edge_keys = np.unique(np.sort(node_ranks[graph.edges], axis=1) @ (node_count, 1))
    rank_pairs = np.column_stack(np.divmod(edge_keys, max(node_count, 1)))
    is_self_edge = rank_pairs[:, 0] == rank_pairs[:, 1]
    return as_edge_array(unique_rows[position_order[rank_pairs[~is_self_edge]]])


def from_edge_array(edges: EdgeArray) -> Graph:
    """Build the graph of `edges`. Its edges keep their order, and its nodes are in the order of their hashes."""
    node_rows, node_indices = _deduplicate_nodes(np.asarray(edges).reshape(-1, COLUMN_COUNT))
    attributes = dict(zip(STORED_ATTRIBUTES, node_rows[:, CONFIDENCE_COLUMN:].T, strict=True))
    return Graph(node_rows[:, POSITION_COLUMNS], node_rows[:, RADIUS_COLUMN], node_indices.reshape(-1, 2), attributes)


def _deduplicate_nodes(node_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of (N, 6) `node_rows` with unique positions, and the (N,) inverse indices."""
    position_hashes = hash_rows(node_rows[:, POSITION_COLUMNS])
    _, first_indices, unique_indices = np.unique(position_hashes, return_index=True, return_inverse=True)
    return node_rows[first_indices], unique_indices


def rescale_edges(edges: EdgeArray, old_spacing: Sequence[float], new_spacing: Sequence[float]) -> EdgeArray:
    """Scale edges so that they stay on the same voxels when the voxel size changes.

    Parameters
    ----------
    edges : EdgeArray
        The edges at `old_spacing`.
    old_spacing, new_spacing : (3,) sequence of float
        The voxel size (z, y, x) in µm.

    Returns
    -------
    EdgeArray
        A copy. The radii scale by the geometric mean of the factors along y and x.
    """
    z_factor, y_factor, x_factor = np.divide(new_spacing, old_spacing)
    column_factors = np.ones(COLUMN_COUNT)
    column_factors[POSITION_COLUMNS] = (z_factor, y_factor, x_factor)
    column_factors[RADIUS_COLUMN] = np.sqrt(y_factor * x_factor)
    return as_edge_array(edges * column_factors)


def isin_edges(edges: EdgeArray, other_edges: EdgeArray) -> np.ndarray:
    """Return the (E,) mask of the `edges` that equal an edge of `other_edges` in all 12 values."""
    return np.isin(_hash_edges(edges), _hash_edges(other_edges))


def _hash_edges(edges: EdgeArray) -> np.ndarray:
    """Hash all values of each edge."""
    return hash_rows(edges.reshape(len(edges), 2 * edges.shape[2]))


def intersects_box(edges: EdgeArray, box: np.ndarray) -> np.ndarray:
    """Return the (E,) mask of the edges whose bounding box intersects the closed (2, 3) `box` in µm."""
    start_positions = edges[:, 0, POSITION_COLUMNS]
    end_positions = edges[:, 1, POSITION_COLUMNS]
    reaches_lower_corner = np.maximum(start_positions, end_positions) >= box[0]
    reaches_upper_corner = np.minimum(start_positions, end_positions) <= box[1]
    return (reaches_lower_corner & reaches_upper_corner).all(axis=1)


def has_midpoint_in_box(edges: EdgeArray, box: np.ndarray) -> np.ndarray:
    """Return the (E,) mask of the edges whose midpoint is in the half-open (2, 3) `box` in µm."""
    midpoints = edges[..., POSITION_COLUMNS].mean(axis=1)
    return ((midpoints >= box[0]) & (midpoints < box[1])).all(axis=1)


def compute_edge_bounds(edges: EdgeArray) -> np.ndarray:
    """Return the (2, 3) bounding box of the nodes in µm. Without edges it is empty: from +inf to -inf."""
    positions = edges[..., POSITION_COLUMNS].reshape(-1, 3)
    return np.stack([positions.min(axis=0, initial=np.inf), positions.max(axis=0, initial=-np.inf)])


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Hash (N, K) float64 `rows` to (N,) uint64. Sorting the hashes is ten times faster than sorting the rows."""
    hashes = np.zeros(len(rows), np.uint64)
    for column in np.ascontiguousarray(rows.T).view(np.uint64):
        hashes = (hashes ^ column ^ (column >> np.uint64(32))) * HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes
