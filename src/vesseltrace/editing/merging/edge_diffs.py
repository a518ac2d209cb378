"""Compute the difference of two edge arrays, and split it into independent edits."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ...graph.edge_array import (
    EdgeArray,
    EdgeDiff,
    concatenate_edges,
    from_edge_array,
    hash_rows,
    isin_edges,
    to_edge_array,
)
from .correspondence import NO_MATCH, find_parallel_edges


def normalize_edges(edges: EdgeArray) -> EdgeArray:
    """Sort and deduplicate `edges`. Nodes at equal positions get the values of the first occurrence."""
    return to_edge_array(from_edge_array(edges))


def hash_positions(edges: EdgeArray) -> np.ndarray:
    """Return the (2 E,) hashes of the positions of the nodes of `edges`."""
    return hash_rows(edges.positions.reshape(-1, 3))


def diff_edges(old_edges: EdgeArray, new_edges: EdgeArray) -> EdgeDiff:
    """Return the edit that transforms `old_edges` into `new_edges`."""
    return EdgeDiff(old_edges[~isin_edges(old_edges, new_edges)], new_edges[~isin_edges(new_edges, old_edges)])


def split_edit(edit: EdgeDiff, voxel_um: float) -> list[EdgeDiff]:
    """Split `edit` into independent diffs, which share no node and modify different vessels."""
    if not edit:
        return []
    removed_count = len(edit.removed)
    edges = concatenate_edges([edit.removed, edit.added])
    node_pairs = np.unique(hash_positions(edges), return_inverse=True)[1].reshape(-1, 2)
    replaced_rows = find_parallel_edges(edit.added, edit.removed, voxel_um)
    replacement_links = np.column_stack([node_pairs[removed_count:, 0], node_pairs[replaced_rows, 0]])
    links = np.concatenate([node_pairs, replacement_links[replaced_rows != NO_MATCH]])
    component_labels = label_components(links, node_pairs.max() + 1)[node_pairs[:, 0]]
    order = component_labels.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(component_labels[order])) + 1)
    return [EdgeDiff(edges[rows[rows < removed_count]], edges[rows[rows >= removed_count]]) for rows in groups]


def label_components(links: np.ndarray, node_count: int) -> np.ndarray:
    """Label the connected components of the nodes, given (K, 2) links."""
    adjacency = sparse.coo_array((np.ones(len(links)), (links[:, 0], links[:, 1])), shape=(node_count, node_count))
    return csgraph.connected_components(adjacency, directed=False)[1]
