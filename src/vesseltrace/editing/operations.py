"""The user's edits as pure functions. Each returns a new graph whose changed nodes are marked ``edited``."""

import numpy as np

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.segments import Segments

MAX_GAP_EDGE_LENGTH_RATIO = 3  # to the median edge length; a longer neighboring edge is not cut


def get_edited_mask(graph: Graph) -> np.ndarray:
    """Return the (N,) mask of the nodes that the user edited."""
    return graph.attributes.get("edited", np.zeros(len(graph))) > 0


def mark_edited(graph: Graph, nodes: np.ndarray | list[int]) -> Graph:
    """Set the ``edited`` attribute of `nodes`, so that a later extraction preserves them."""
    edited_flags = np.array(graph.attributes.get("edited", np.zeros(len(graph))))
    edited_flags[nodes] = 1
    return Graph(graph.positions, graph.radii, graph.edges, graph.attributes | {"edited": edited_flags})


def label_edges_by_segment(graph: Graph) -> tuple[Segments, np.ndarray]:
    """Return the segments of `graph`, and the (E,) segment index of each edge."""
    segments = Segments(graph)
    traversal_labels = np.arange(len(segments)).repeat(segments.node_counts - 1)
    traversal_keys = np.sort(segments.get_edges(), axis=1) @ (len(graph), 1)
    edge_keys = np.sort(graph.edges, axis=1) @ (len(graph), 1)
    segment_indices = np.empty(len(edge_keys), int)
    segment_indices[edge_keys.argsort()] = traversal_labels[traversal_keys.argsort()]
    return segments, segment_indices


def delete_edges(graph: Graph, edge_mask: np.ndarray) -> Graph:
    """Remove the edges in the (E,) `edge_mask`. Node indices stay valid."""
    return graph.replace(edges=graph.edges[~edge_mask])


def cut_gap(graph: Graph, edge_index: int) -> Graph:
    """Remove the edge at `edge_index` and its two adjacent edges.

    A shorter gap could lie between two nodes of the next extraction, and would not be preserved.
    """
    nodes = graph.edges[edge_index]
    interior_nodes = nodes[graph.degrees[nodes] == 2]
    is_short = graph.edge_lengths < MAX_GAP_EDGE_LENGTH_RATIO * np.median(graph.edge_lengths)
    gap_mask = np.isin(graph.edges, interior_nodes).any(axis=1) & is_short
    gap_mask[edge_index] = True
    return delete_edges(graph, gap_mask)


def move_node(graph: Graph, node: int, position: np.ndarray) -> Graph:
    """Move `node` to the (3,) `position` in µm."""
    positions = graph.positions.copy()
    positions[node] = position
    return mark_edited(graph.replace(positions=positions), [node])


def find_unshared_nodes(graph: Graph, edge_mask: np.ndarray) -> np.ndarray:
    """Return the nodes of the edges in the (E,) `edge_mask`, except junctions with only one of those edges."""
    masked_degrees = np.bincount(graph.edges[edge_mask].ravel(), minlength=len(graph))
    return np.flatnonzero((masked_degrees > 0) & ((graph.degrees <= 2) | (masked_degrees >= 2)))


def set_radii(graph: Graph, nodes: np.ndarray, radii: np.ndarray | float) -> Graph:
    """Set the radii of (K,) `nodes` to a scalar or (K,) `radii` in µm.

    Raises
    ------
    InputError
        If a radius is not finite and positive.
    """
    radius_array = np.asarray(radii)
    is_valid = np.isfinite(radius_array) & (radius_array > 0)
    if not is_valid.all():
        raise InputError(f"A radius must be above 0, got {radius_array[~is_valid][0]:g} µm.")
    new_radii = graph.radii.copy()
    new_radii[nodes] = radii
    return mark_edited(graph.replace(radii=new_radii), nodes)


def split_edge(graph: Graph, edge_index: int, fraction: float) -> tuple[Graph, int]:
    """Find or insert the node at which to attach a vessel to an edge.

    Parameters
    ----------
    graph : Graph
    edge_index : int
    fraction : float
        The position along the edge, from 0 to 1.

    Returns
    -------
    graph : Graph
        The input, unless a node was inserted.
    node : int
        An end node of the segment within one radius; else a node of the edge within one radius; else a new node.
    """
    point = graph.interpolate_edges(graph.edges[[edge_index]], np.array([fraction]))
    distances = np.linalg.norm(graph.positions - point.positions, axis=1)
    segments, segment_indices = label_edges_by_segment(graph)
    for candidates in (segments.end_nodes[segment_indices[edge_index]], graph.edges[edge_index]):
        if distances[candidates].min() <= point.radii[0]:
            return graph, int(candidates[distances[candidates].argmin()])
    new_node = len(graph)
    half_edges = np.column_stack([graph.edges[edge_index], [new_node, new_node]])
    edges = np.concatenate([np.delete(graph.edges, edge_index, axis=0), half_edges])
    return Graph.union([graph, point]).replace(edges=edges), new_node


def attach_path(graph: Graph, path: Graph, start_node: int | None, end_node: int | None) -> Graph:
    """Add the nodes of `path` to `graph` as a chain.

    Parameters
    ----------
    graph : Graph
    path : Graph
        The nodes in order. Its edges are ignored.
    start_node, end_node : int or None
        The nodes of `graph` that replace the first and the last node of `path`. None leaves a free end.

    Returns
    -------
    Graph
        The new nodes are marked as edited; if there are none, the two joined nodes are.
    """
    combined_graph = Graph.union([graph, path])
    chain = np.arange(len(graph), len(combined_graph))
    if start_node is not None:
        chain[0] = start_node
    if end_node is not None:
        chain[-1] = end_node
    new_nodes = chain[chain >= len(graph)]
    edges = np.concatenate([graph.edges, np.column_stack([chain[:-1], chain[1:]])])
    return mark_edited(combined_graph.replace(edges=edges), new_nodes if len(new_nodes) else chain)


def find_short_fragments(
    graph: Graph, max_spur_length_um: float, max_component_length_um: float, is_boundary_end: np.ndarray
) -> np.ndarray:
    """Find the short spurs and the small connected components that contain no edited node.

    Parameters
    ----------
    graph : Graph
    max_spur_length_um, max_component_length_um : float
        The exclusive upper bounds of the lengths.
    is_boundary_end : (N,) ndarray of bool
        The ends whose vessel may continue outside the traced region. Their fragments are kept.

    Returns
    -------
    (E,) ndarray of bool
    """
    segments, segment_indices = label_edges_by_segment(graph)
    is_protected = is_boundary_end | get_edited_mask(graph)
    end_degrees = graph.degrees[segments.end_nodes]
    is_spur = (end_degrees.min(axis=1) == 1) & (end_degrees.max(axis=1) > 2)
    is_spur &= segments.lengths < max_spur_length_um
    is_spur &= segments.average_by_segment(is_protected & (graph.degrees <= 2)) == 0

    component_indices = graph.component_labels[graph.edges[:, 0]]
    component_count = graph.component_labels.max(initial=-1) + 1
    is_small = np.bincount(component_indices, graph.edge_lengths, component_count) < max_component_length_um
    is_small &= np.bincount(graph.component_labels, is_protected, component_count) == 0
    return is_spur[segment_indices] | is_small[component_indices]
