"""Match the edges of two versions of a graph by geometry.

The graphs in this module share one node array (see `index_nodes`). A version contains the nodes of nonzero degree.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...graph.edge_array import (
    STORED_ATTRIBUTES,
    EdgeArray,
    as_edge_array,
    concatenate_edges,
    from_edge_array,
    hash_rows,
)
from ...graph.graph import Graph
from ...graph.segments import Segments
from ..edge_samples import MIN_PARALLEL_COSINE, EdgeSampleIndex
from ..geometry import normalize_vectors
from ..operations import label_edges_by_segment

NO_MATCH = -1
MAX_OVERSHOOT_RATIO = 0.5  # of the lateral distance; a collinear continuation of an edge is not parallel to it
OVERSHOOT_TOLERANCE_VOXELS = 1e-6  # for rounding errors
MAX_DRAGGED_EDGE_COUNT = 3  # a chain this short may have been moved by any distance
MAX_DISPLACEMENT_RADII = 4  # the mean for a longer chain; beyond it, the chain is another vessel
END_ZONE_RADII = 1.5  # two tracings of one junction differ by up to this


@dataclass(frozen=True)
class Correspondence:
    """The relation between the B edges of a base graph and the V edges of a later version.

    Attributes
    ----------
    base_indices : (V,) ndarray of int
        The base edge that each edge equals or replaces, or `NO_MATCH` for a new vessel.
    version_indices : (B,) ndarray of int
        An edge that equals or replaces each base edge, or `NO_MATCH` for a deleted vessel.
    is_added : (V,) ndarray of bool
        Whether the base has no edge between the same positions.
    is_removed : (B,) ndarray of bool
        Whether the version has no edge between the same positions.
    """

    base_indices: np.ndarray
    version_indices: np.ndarray
    is_added: np.ndarray
    is_removed: np.ndarray


def index_nodes(edge_arrays: Sequence[EdgeArray]) -> list[Graph]:
    """Convert edge arrays to graphs in which equal positions have equal node indices."""
    endpoints = concatenate_edges(edge_arrays).positions.reshape(-1, 3)
    _, first_rows, node_indices = np.unique(hash_rows(endpoints), return_index=True, return_inverse=True)
    boundaries = np.cumsum([len(edges) for edges in edge_arrays])[:-1]
    graphs = []
    for edges, node_pairs in zip(edge_arrays, np.split(node_indices.reshape(-1, 2), boundaries), strict=True):
        radii = np.zeros(len(first_rows))
        radii[node_pairs] = edges.radii
        attribute_values = np.zeros((len(first_rows), len(STORED_ATTRIBUTES)))
        attribute_values[node_pairs] = edges[..., -len(STORED_ATTRIBUTES) :]
        attributes = dict(zip(STORED_ATTRIBUTES, attribute_values.T, strict=True))
        graphs.append(Graph(endpoints[first_rows], radii, node_pairs, attributes))
    return graphs


def take_matched(values: np.ndarray, indices: np.ndarray, default: float = NO_MATCH) -> np.ndarray:
    """Return ``values[indices]``, with `default` where an index is `NO_MATCH`."""
    return np.append(values, np.array(default, values.dtype))[indices]


def find_equal_edges(edges: np.ndarray, reference_edges: np.ndarray) -> np.ndarray:
    """Return the row of each (E, 2) node pair in `reference_edges`, in either direction, or `NO_MATCH`."""
    keys, reference_keys = (np.sort(pairs, axis=1) @ (2**32, 1) for pairs in (edges, reference_edges))
    order = reference_keys.argsort()
    rows = take_matched(order, np.searchsorted(reference_keys[order], keys))
    return np.where(take_matched(reference_keys, rows) == keys, rows, NO_MATCH)


def find_parallel_edges(edges: EdgeArray, reference_edges: EdgeArray, voxel_um: float) -> np.ndarray:
    """Find the reference edge that traces the same vessel as each edge.

    Parameters
    ----------
    edges, reference_edges : EdgeArray
        E and R edges in µm, without duplicates.
    voxel_um : float
        The resolution of the image.

    Returns
    -------
    (E,) ndarray of int
        The nearest reference edge of similar direction within a radius and a voxel of the midpoint, or `NO_MATCH`.
    """
    if not len(edges) or not len(reference_edges):
        return np.full(len(edges), NO_MATCH)
    midpoints = edges.midpoints
    samples = EdgeSampleIndex(from_edge_array(reference_edges), voxel_um)
    candidates = samples.edge_indices[samples.query_nearest(midpoints)[1]]

    lengths = np.linalg.norm(reference_edges.vectors, axis=1)
    directions = normalize_vectors(reference_edges.vectors)
    offsets = midpoints[:, None] - reference_edges.midpoints[candidates]
    axial_offsets = (offsets * directions[candidates]).sum(axis=2)
    lateral_distances = np.linalg.norm(offsets - axial_offsets[..., None] * directions[candidates], axis=2)
    overshoots = (np.abs(axial_offsets) - lengths[candidates] / 2).clip(0)
    cosines = np.abs((directions[candidates] * normalize_vectors(edges.vectors)[:, None]).sum(axis=2))
    radii = np.maximum(edges.radii.mean(axis=1)[:, None], reference_edges.radii.mean(axis=1)[candidates])

    is_parallel = (cosines > MIN_PARALLEL_COSINE) & (lateral_distances < radii + voxel_um)
    is_parallel &= overshoots <= MAX_OVERSHOOT_RATIO * lateral_distances + OVERSHOOT_TOLERANCE_VOXELS * voxel_um
    costs = np.where(is_parallel, np.hypot(lateral_distances, overshoots) + (1 - cosines) * voxel_um, np.inf)
    nearest_indices = candidates[np.arange(len(edges)), costs.argmin(axis=1)]
    return np.where(is_parallel.any(axis=1), nearest_indices, NO_MATCH)


def match_edges(base: Graph, version: Graph, voxel_um: float, *, allows_moves: bool = True) -> Correspondence:
    """Match the edges of `version` to those of `base`: first by equal positions, then by proximity.

    If `allows_moves`, the remaining edges are matched by the nodes that they share.
    """
    base_indices = find_equal_edges(version.edges, base.edges)
    version_indices = find_equal_edges(base.edges, version.edges)
    match = Correspondence(base_indices, version_indices, base_indices == NO_MATCH, version_indices == NO_MATCH)
    added_indices = np.flatnonzero(match.is_added)
    removed_indices = np.flatnonzero(match.is_removed)
    if not len(added_indices) or not len(removed_indices):
        return match
    added_edges = get_edge_array(version, added_indices)
    removed_edges = get_edge_array(base, removed_indices)
    base_indices[added_indices] = take_matched(
        removed_indices, find_parallel_edges(added_edges, removed_edges, voxel_um)
    )
    version_indices[removed_indices] = take_matched(
        added_indices, find_parallel_edges(removed_edges, added_edges, voxel_um)
    )
    if allows_moves:
        _match_displaced_chains(base, version, match)
    _match_segment_ends(base, version, match, voxel_um)
    _match_detours(version, base, base_indices, match.is_added)
    _match_detours(base, version, version_indices, match.is_removed)
    replacement_indices = added_indices[base_indices[added_indices] != NO_MATCH]
    replacement_indices = replacement_indices[version_indices[base_indices[replacement_indices]] == NO_MATCH]
    version_indices[base_indices[replacement_indices]] = replacement_indices
    return match


def get_edge_array(graph: Graph, edge_indices: np.ndarray | slice = np.s_[:]) -> EdgeArray:
    """Return the selected edges as an edge array, in the order of `graph.edges`."""
    return as_edge_array(stack_node_values(graph)[graph.edges[edge_indices]])


def stack_node_values(graph: Graph) -> np.ndarray:
    """Return the (N, 6) values of the nodes, in the column order of an edge array."""
    return np.column_stack([graph.positions, graph.radii, *(graph.attributes[name] for name in STORED_ATTRIBUTES)])


def label_segments(graph: Graph) -> np.ndarray:
    """Return the segment index of each edge."""
    return label_edges_by_segment(graph)[1]


def _order_edges(graph: Graph) -> tuple[Segments, np.ndarray]:
    """Return the segments, and the edge indices in the order in which the segments traverse them."""
    segments = Segments(graph)
    return segments, find_equal_edges(segments.get_edges(), graph.edges)


def _match_displaced_chains(base: Graph, version: Graph, match: Correspondence) -> None:
    """Update `match` in place for the edge chains whose nodes moved too far for `find_parallel_edges`."""
    is_shared_node = (base.degrees > 0) & (version.degrees > 0)
    base_chains = _index_chains(base, match.is_removed, is_shared_node)
    version_chains = _index_chains(version, match.is_added, is_shared_node)
    for key, chains in version_chains.items():
        if not len(chains) == len(base_chains.get(key, ())) == 1:
            continue
        chain = chains[0]
        base_chain = base_chains[key][0]
        if len(chain) == len(base_chain) == 1:  # proximity can confuse the branches of a dragged junction
            match.base_indices[chain] = base_chain
            match.version_indices[base_chain] = chain
            continue
        counterparts = _resample_chain(base_chain, len(chain))
        offsets = (version.positions[version.edges[chain]] - base.positions[base.edges[counterparts]]).mean(axis=1)
        max_displacement_um = MAX_DISPLACEMENT_RADII * version.radii[version.edges[chain]].mean()
        is_dragged = max(len(chain), len(base_chain)) <= MAX_DRAGGED_EDGE_COUNT
        if is_dragged or np.linalg.norm(offsets, axis=1).mean() <= max_displacement_um:
            _fill_missing_matches(match.base_indices, chain, counterparts)
            _fill_missing_matches(match.version_indices, base_chain, _resample_chain(chain, len(base_chain)))


def _resample_chain(chain: np.ndarray, edge_count: int) -> np.ndarray:
    """Select `edge_count` evenly spaced edges of `chain`."""
    return chain[np.arange(edge_count) * len(chain) // edge_count]


def _fill_missing_matches(matches: np.ndarray, edge_indices: np.ndarray, counterparts: np.ndarray) -> None:
    """Set `matches` at `edge_indices` to `counterparts`, in place, where the current value is `NO_MATCH`."""
    matches[edge_indices] = np.where(matches[edge_indices] == NO_MATCH, counterparts, matches[edge_indices])


def _index_chains(graph: Graph, edge_mask: np.ndarray, is_shared_node: np.ndarray) -> dict[tuple, list[np.ndarray]]:
    """Split the edges in `edge_mask` into chains at shared nodes, and index the chains.

    A key contains either the two shared end nodes, or one shared end node and the edge count.
    """
    edge_indices = np.flatnonzero(edge_mask)
    edges = graph.edges[edge_indices]
    is_split = is_shared_node[edges]
    original_nodes = np.concatenate([np.arange(len(graph)), edges[is_split]])
    edges[is_split] = np.arange(len(graph), len(original_nodes))
    segments, ordered_edges = _order_edges(Graph(graph.positions[original_nodes], graph.radii[original_nodes], edges))

    chains = defaultdict(list)
    end_nodes = original_nodes[segments.end_nodes]
    for segment_index in np.flatnonzero(is_shared_node[end_nodes].any(axis=1)).tolist():
        start_row = segments.starts[segment_index] - segment_index
        chain = edge_indices[ordered_edges[start_row : start_row + segments.node_counts[segment_index] - 1]]
        first_node, last_node = end_nodes[segment_index].tolist()
        if is_shared_node[first_node] and is_shared_node[last_node]:
            chains["ends", min(first_node, last_node), max(first_node, last_node)].append(
                chain if first_node < last_node else chain[::-1]
            )
        for end_node, oriented_chain in ((first_node, chain), (last_node, chain[::-1])):
            if is_shared_node[end_node]:
                chains["size", end_node, len(chain)].append(oriented_chain)
    return chains


def _match_segment_ends(base: Graph, version: Graph, match: Correspondence, voxel_um: float) -> None:
    """Match, in place, the added edges near a segment's end to the same base segment as the inner edges.

    Matching only by proximity confuses the branches of a junction that was traced at a slightly different position.
    """
    segments, ordered_edges = _order_edges(version)
    segment_indices = np.arange(len(segments)).repeat(segments.node_counts - 1)
    is_edge = segments.segment_indices[:-1] == segments.segment_indices[1:]
    midpoint_arc_lengths = ((segments.arc_lengths[:-1] + segments.arc_lengths[1:]) / 2)[is_edge]
    zone_lengths = END_ZONE_RADII * version.radii[segments.end_nodes] + voxel_um
    zone_lengths = zone_lengths.clip(0, segments.lengths[:, None] / 2)
    head_edge_counts = np.bincount(segment_indices, midpoint_arc_lengths < zone_lengths[segment_indices, 0]).astype(int)
    tail_edge_counts = np.bincount(
        segment_indices, midpoint_arc_lengths > (segments.lengths - zone_lengths[:, 1])[segment_indices]
    ).astype(int)
    # The edge at an end that was dragged far is longer than the zone.
    has_inner_edge = segments.node_counts > 3
    head_edge_counts = np.maximum(head_edge_counts, has_inner_edge)
    tail_edge_counts = np.maximum(tail_edge_counts, has_inner_edge)
    stops = np.cumsum(segments.node_counts - 1)
    starts = stops - (segments.node_counts - 1)
    first_inner_rows = np.minimum(starts + head_edge_counts, stops - 1)
    last_inner_rows = np.maximum(stops - 1 - tail_edge_counts, first_inner_rows)
    inner_edges = ordered_edges[
        np.arange(len(segment_indices)).clip(first_inner_rows[segment_indices], last_inner_rows[segment_indices])
    ]

    base_labels = label_segments(base)
    matched_labels = take_matched(base_labels, match.base_indices)
    is_reassigned = match.is_added[ordered_edges] & match.is_added[inner_edges]
    is_reassigned &= matched_labels[ordered_edges] != matched_labels[inner_edges]
    end_edges = ordered_edges[is_reassigned]
    inner_matches = match.base_indices[inner_edges[is_reassigned]]

    # The nearest of the inner edge's match and the removed edges at the ends of that base segment.
    base_segments, ordered_base_edges = _order_edges(base)
    base_stops = np.cumsum(base_segments.node_counts - 1)
    terminal_edges = ordered_base_edges[np.column_stack([base_stops - (base_segments.node_counts - 1), base_stops - 1])]
    candidates = np.column_stack([inner_matches, terminal_edges[base_labels[inner_matches]]])
    offsets = base.positions[base.edges[candidates]] - version.positions[version.edges[end_edges]][:, None]
    distances = np.where(match.is_removed[candidates], np.linalg.norm(offsets.mean(axis=2), axis=2), np.inf)
    nearest_indices = candidates[np.arange(len(candidates)), distances.argmin(axis=1)]
    match.base_indices[end_edges] = np.where(inner_matches == NO_MATCH, NO_MATCH, nearest_indices)


def _match_detours(graph: Graph, other_graph: Graph, matches: np.ndarray, is_changed: np.ndarray) -> None:
    """Match, in place, each unmatched chain between two changed edges that match one segment of `other_graph`."""
    segments, ordered_edges = _order_edges(graph)
    segment_indices = np.arange(len(segments)).repeat(segments.node_counts - 1)
    ordered_matches = matches[ordered_edges]
    matched_rows = np.flatnonzero(ordered_matches != NO_MATCH)
    if not len(matched_rows):
        return
    unmatched_rows = np.flatnonzero(ordered_matches == NO_MATCH)
    unmatched_rows = unmatched_rows[(unmatched_rows > matched_rows[0]) & (unmatched_rows < matched_rows[-1])]
    previous_rows, next_rows = (
        matched_rows[np.searchsorted(matched_rows, unmatched_rows) - offset] for offset in (1, 0)
    )
    other_segment_indices = take_matched(label_segments(other_graph), ordered_matches)
    is_detour = (segment_indices[previous_rows] == segment_indices[next_rows]) & (
        other_segment_indices[previous_rows] == other_segment_indices[next_rows]
    )
    is_detour &= is_changed[ordered_edges[previous_rows]] & is_changed[ordered_edges[next_rows]]
    nearest_rows = np.where(unmatched_rows - previous_rows <= next_rows - unmatched_rows, previous_rows, next_rows)
    matches[ordered_edges[unmatched_rows[is_detour]]] = ordered_matches[nearest_rows[is_detour]]
