"""The immutable graph of a vessel network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from ..errors import InputError

TOPOLOGY_CACHE_NAMES = ("degrees", "adjacency")  # cached properties that depend only on the edges


class Graph:
    """An undirected graph of nodes on vessel centerlines, joined by straight edges.

    It may contain loops. It is immutable: the arrays are read-only copies, and methods return new graphs.
    ``len(graph)`` is the number of nodes.

    Parameters
    ----------
    positions : (N, 3) array_like
        The z, y, x of each node in µm.
    radii : (N,) array_like
        The radius at each node in µm.
    edges : (E, 2) array_like of int
        Pairs of node indices, in either order. Duplicates and self-edges are dropped.
    attributes : mapping of str to (N,) array_like, optional
        Additional numbers for each node, such as ``confidence``.

    Attributes
    ----------
    positions : (N, 3) ndarray of float
        The z, y, x of each node in µm.
    radii : (N,) ndarray of float
        The radius at each node in µm.
    edges : (E, 2) ndarray of int
        The node indices of each edge.
    attributes : dict of str to (N,) ndarray of float
        The additional numbers for each node.

    Raises
    ------
    InputError
        If an array has the wrong shape or is not finite, a radius is negative, or an edge refers to no node.

    Examples
    --------
    >>> Graph([[0, 0, 0], [0, 3, 4]], radii=[2, 2], edges=[[0, 1]]).length
    5.0
    """

    def __init__(
        self,
        positions: ArrayLike = (),
        radii: ArrayLike = (),
        edges: ArrayLike = (),
        attributes: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.positions = _to_read_only_array("positions", positions, (-1, 3))
        node_count = len(self.positions)
        self.radii = _to_read_only_array("radii", radii, (node_count,))
        self.attributes = {
            name: _to_read_only_array(name, values, (node_count,)) for name, values in (attributes or {}).items()
        }
        if (self.radii < 0).any():
            raise InputError(f"The radii must not be negative, but the minimum is {self.radii.min()}.")
        self.edges = _validate_edges(edges, node_count)

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"<Graph: {self.describe()}>"

    def describe(self) -> str:
        """Summarize the total length and the numbers of junctions and loops in one line."""
        if not len(self.edges):
            return "no vessels"
        junction_text = _format_count(len(self.junctions), "junction")
        loop_text = _format_count(self.loops, "loop")
        return f"{self.length:,.0f} µm of vessel, {junction_text}, {loop_text}"

    @cached_property
    def degrees(self) -> np.ndarray:
        """The (N,) number of edges at each node."""
        return np.bincount(self.edges.ravel(), minlength=len(self))

    @cached_property
    def edge_lengths(self) -> np.ndarray:
        """The (E,) length of each edge in µm."""
        return np.linalg.norm(self.positions[self.edges[:, 0]] - self.positions[self.edges[:, 1]], axis=1)

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The symmetric (N, N) adjacency matrix, with a 1 for each edge and sorted indices."""
        first_nodes, second_nodes = self.edges.T
        # Each key packs a row and a column, so that one sort orders both.
        entry_keys = np.sort(np.concatenate([first_nodes << 32 | second_nodes, second_nodes << 32 | first_nodes]))
        column_indices = entry_keys & 0xFFFFFFFF
        row_starts = np.concatenate([[0], np.cumsum(self.degrees)])
        return sparse.csr_array((np.ones(len(entry_keys)), column_indices, row_starts), shape=(len(self), len(self)))

    @cached_property
    def weighted_adjacency(self) -> sparse.csr_array:
        """The symmetric (N, N) adjacency matrix, with each edge's length in µm."""
        matrix = self.adjacency.copy()
        row_indices = np.arange(len(self)).repeat(self.degrees)
        matrix.data = np.linalg.norm(self.positions[row_indices] - self.positions[matrix.indices], axis=1)
        return matrix

    @cached_property
    def component_labels(self) -> np.ndarray:
        """The (N,) index of each node's connected component, from 0."""
        return csgraph.connected_components(self.adjacency, directed=False)[1]

    @property
    def length(self) -> float:
        """The total length of the edges in µm."""
        return float(self.edge_lengths.sum())

    @property
    def junctions(self) -> np.ndarray:
        """The indices of the nodes with three or more edges."""
        return np.flatnonzero(self.degrees > 2)

    @property
    def ends(self) -> np.ndarray:
        """The indices of the nodes with one edge, including those at the border of the stack."""
        return np.flatnonzero(self.degrees == 1)

    @property
    def loops(self) -> int:
        """The number of independent loops: edges minus nodes plus connected components."""
        component_count = int(self.component_labels.max(initial=-1)) + 1
        return len(self.edges) - len(self) + component_count

    def replace(
        self, positions: ArrayLike | None = None, radii: ArrayLike | None = None, edges: ArrayLike | None = None
    ) -> Graph:
        """Return a copy with some arrays replaced.

        Parameters
        ----------
        positions : (N, 3) array_like, optional
            The new z, y, x in µm.
        radii : (N,) array_like, optional
            The new radii in µm.
        edges : (E, 2) array_like of int, optional
            The new edges.

        Returns
        -------
        Graph
            It keeps the attributes, and the arrays that are not given.
        """
        graph = Graph(
            self.positions if positions is None else positions,
            self.radii if radii is None else radii,
            self.edges if edges is None else edges,
            self.attributes,
        )
        if edges is None and len(graph) == len(self):
            vars(graph).update({name: vars(self)[name] for name in TOPOLOGY_CACHE_NAMES if name in vars(self)})
        return graph

    def translate(self, offset: ArrayLike) -> Graph:
        """Move all nodes by the same vector.

        Parameters
        ----------
        offset : (3,) array_like
            The z, y, x displacement in µm.

        Returns
        -------
        Graph
            The translated copy.
        """
        return self.replace(positions=self.positions + np.asarray(offset))

    def with_edges(self, edges: np.ndarray) -> Graph:
        """Build a graph that contains only `edges`.

        Parameters
        ----------
        edges : (K, 2) ndarray of int
            Pairs of this graph's node indices. They need not be edges of this graph.

        Returns
        -------
        Graph
            It has only the nodes that `edges` use, renumbered in their present order.
        """
        is_used = np.bincount(edges.ravel(), minlength=len(self)) > 0
        new_indices = np.cumsum(is_used) - 1
        attributes = {name: values[is_used] for name, values in self.attributes.items()}
        return Graph(self.positions.compress(is_used, axis=0), self.radii[is_used], new_indices[edges], attributes)

    def without_nodes(self, node_indices: np.ndarray) -> Graph:
        """Remove nodes and their edges.

        Parameters
        ----------
        node_indices : (K,) ndarray of int
            The nodes to remove.

        Returns
        -------
        Graph
            A renumbered copy, also without any node that has no edge left.
        """
        return self.with_edges(self.edges[~np.isin(self.edges, node_indices).any(axis=1)])

    def interpolate_edges(self, edges: np.ndarray, fractions: np.ndarray) -> Graph:
        """Create nodes by linear interpolation of position, radius and attributes.

        Parameters
        ----------
        edges : (K, 2) ndarray of int
            Pairs of node indices.
        fractions : (K,) ndarray of float
            For each pair, 0 at its first node and 1 at its second.

        Returns
        -------
        Graph
            K nodes and no edges.
        """

        def interpolate_values(node_values: np.ndarray) -> np.ndarray:
            start_values = node_values[edges[:, 0]].T
            end_values = node_values[edges[:, 1]].T
            return (start_values + fractions * (end_values - start_values)).T

        attributes = {name: interpolate_values(values) for name, values in self.attributes.items()}
        return Graph(interpolate_values(self.positions), interpolate_values(self.radii), (), attributes)

    @staticmethod
    def union(graphs: Sequence[Graph]) -> Graph:
        """Compute the disjoint union of graphs. Nodes at equal positions are not merged.

        Parameters
        ----------
        graphs : sequence of Graph
            At least one graph.

        Returns
        -------
        Graph
            The nodes and edges of `graphs`, in order. An attribute is 0 for the nodes of a graph that lacks it.
        """
        node_offsets = np.cumsum([0, *map(len, graphs)])[:-1]
        attribute_names = dict.fromkeys(name for graph in graphs for name in graph.attributes)
        attributes = {
            name: np.concatenate([graph.attributes.get(name, np.zeros(len(graph))) for graph in graphs])
            for name in attribute_names
        }
        return Graph(
            np.concatenate([graph.positions for graph in graphs]),
            np.concatenate([graph.radii for graph in graphs]),
            np.concatenate([graph.edges + offset for graph, offset in zip(graphs, node_offsets, strict=True)]),
            attributes,
        )


def _format_count(count: int, noun: str) -> str:
    """Format a count with its noun in the singular or plural."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _to_read_only_array(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Copy `values` to a finite, read-only float array of `shape`. A `shape[0]` of -1 accepts any length."""
    array = np.array(values, dtype=float)
    if array.size == 0 and shape[0] <= 0:
        array = array.reshape(0, *shape[1:])
    if array.shape[1:] != shape[1:] or array.ndim != len(shape) or shape[0] not in (-1, len(array)):
        raise InputError(f"The {name} must have shape {str(shape).replace('-1', 'N')}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"The {name} must be finite numbers, not {array[~np.isfinite(array)][0]}.")
    array.flags.writeable = False
    return array


def _validate_edges(edges: ArrayLike, node_count: int) -> np.ndarray:
    """Convert `edges` to read-only (E, 2) node indices, without duplicates and self-edges."""
    node_pairs = _to_read_only_array("edges", edges, (-1, 2))
    is_invalid = (node_pairs < 0) | (node_pairs >= node_count) | (node_pairs != node_pairs.round())
    if is_invalid.any():
        raise InputError(f"An edge names node {node_pairs[is_invalid][0]:g}, but the nodes are 0 to {node_count - 1}.")
    node_pairs = node_pairs.astype(np.int64)
    lower_nodes = np.minimum(*node_pairs.T)
    higher_nodes = np.maximum(*node_pairs.T)
    is_self_edge = lower_nodes == higher_nodes
    edge_keys = lower_nodes * node_count + higher_nodes
    # Duplicates are rare, and detecting them is much faster than removing them.
    if is_self_edge.any() or not np.diff(np.sort(edge_keys)).all():
        first_indices = np.sort(np.unique(edge_keys, return_index=True)[1])
        node_pairs = node_pairs[first_indices[~is_self_edge[first_indices]]]
    node_pairs.flags.writeable = False
    return node_pairs
