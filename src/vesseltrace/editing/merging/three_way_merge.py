"""Three-way merge of graphs: a common base, the project's version ("ours") and a file's version ("theirs").

Each base edge takes its geometry from the side that changed it, and each node its radius likewise. A change by a model
is overridden by a user's change. Where two users changed the same edge or radius, the merge is computed for both
outcomes, and their differences are the conflicts.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ...graph.edge_array import NO_EDGES, EdgeArray, EdgeDiff, from_edge_array, hash_rows, to_edge_array
from ...graph.graph import Graph
from ...graph.segments import Segments
from ..operations import get_edited_mask
from .correspondence import (
    NO_MATCH,
    Correspondence,
    find_equal_edges,
    find_parallel_edges,
    get_edge_array,
    index_nodes,
    label_segments,
    match_edges,
    take_matched,
)
from .duplicates import find_duplicates
from .edge_diffs import diff_edges, normalize_edges, split_edit
from .seams import MergeSide, find_nearest_endpoints, join_seams

INTERPOLATED_RADIUS_TOLERANCE = 0.05  # relative; an inserted node differs by this from its neighbor without an edit
MAX_STUB_RADII = 4  # a longer free end is a vessel that only the model found


@dataclass(frozen=True)
class MergeResult:
    """The outcome of `merge_edges`.

    Attributes
    ----------
    edges : EdgeArray
        The merged graph.
    deleted : EdgeArray
        The base edges that their version deleted.
    conflicts : list of EdgeDiff
        For each conflict, the edit of `edges` that selects the other side's version.
    """

    edges: EdgeArray
    deleted: EdgeArray
    conflicts: list[EdgeDiff]


def merge_edges(
    base: EdgeArray,
    ours: EdgeArray,
    theirs: EdgeArray,
    voxel_um: float,
    *,
    deleted: EdgeArray = NO_EDGES,
    prefer_theirs: bool = False,
) -> MergeResult:
    """Apply the changes from `base` to `theirs` to `ours`.

    Parameters
    ----------
    base, ours, theirs : EdgeArray
        Edge arrays in µm. Unchanged nodes must have exactly the base's position and radius.
        `ours` may extend beyond the other two, and its ``edited`` flags distinguish a user's changes from a model's.
    voxel_um : float
        The resolution of the image.
    deleted : EdgeArray
        The edges that a user removed from `ours`. Any other missing vessel was dropped by a model.
    prefer_theirs : bool
        Resolve all conflicts in favor of `theirs`. By default a deletion is preferred, and otherwise `ours`.

    Returns
    -------
    MergeResult
    """
    base_graph, our_graph, their_graph = index_nodes([base, ours, theirs])
    merger = _Merger(base_graph, our_graph, their_graph, deleted, voxel_um)
    uses_theirs = merger.is_changed_by_them & (~merger.is_contested | merger.is_deleted_by_them | prefer_theirs)
    edges = merger.build_edges(uses_theirs, prefer_theirs)
    is_contested = merger.is_contested | merger.find_inexact_deletions(edges) | merger.find_partial_restorations()
    conflicts = []
    if is_contested.any() or merger.is_radius_contested.any():
        alternative_edges = merger.build_edges(uses_theirs ^ is_contested, not prefer_theirs)
        conflicts = split_edit(diff_edges(edges, alternative_edges), voxel_um)
    return MergeResult(edges, get_edge_array(merger.base, merger.is_deleted_by_them), conflicts)


class _Merger:
    """The changes of both sides. Masks named ``is_..._by_them`` and `is_contested` have an entry per base edge."""

    def __init__(self, base: Graph, ours: Graph, theirs: Graph, deleted_edges: EdgeArray, voxel_um: float) -> None:
        self.ours = ours
        self.theirs = theirs
        self.voxel_um = voxel_um
        self.is_base_node = base.degrees > 0
        self.base = base
        self.our_match = match_edges(base, ours, voxel_um)
        self.their_match = match_edges(base, theirs, voxel_um)
        self._add_duplicates_to_base()
        self.base_segments = label_segments(self.base)
        self._compare_radii()
        self._compare_edges(deleted_edges)

    def build_edges(self, uses_theirs: np.ndarray, prefers_their_radii: bool) -> EdgeArray:
        """Build the merged edge array, with the geometry of `theirs` for the base edges in the mask `uses_theirs`."""
        keeps_our_edge = self._select_edges(self.our_match, ~uses_theirs)
        keeps_their_edge = self._select_edges(self.their_match, uses_theirs)
        our_edges = self.ours.edges[keeps_our_edge]
        their_edges = self.theirs.edges[keeps_their_edge]
        their_edges = their_edges[find_equal_edges(their_edges, our_edges) == NO_MATCH]
        our_side = MergeSide(self.ours, self.our_match, keeps_our_edge)
        their_side = MergeSide(self.theirs, self.their_match, keeps_their_edge)
        node_map = join_seams(our_side, their_side, self.voxel_um)

        is_our_node = self.ours.degrees > 0
        has_their_radius = self.is_resized_by_them & (~self.is_resized_by_us | prefers_their_radii)
        has_their_radius |= ~is_our_node & ~self.is_resized_by_us
        radii = np.where(has_their_radius, self.their_radii, self.our_radii)
        confidence = np.where(is_our_node, self.ours.attributes["confidence"], self.theirs.attributes["confidence"])
        is_edited = ~is_our_node | get_edited_mask(self.ours) | (radii != self.ours.radii)
        # Extraction preserves an edge only if one of its nodes is edited.
        is_edited[their_edges[~is_edited[their_edges].any(axis=1)]] = True
        edges = node_map[np.concatenate([our_edges, their_edges])]
        attributes = {"confidence": confidence, "edited": is_edited}
        merged_graph = Graph(self.base.positions, np.nan_to_num(radii), edges, attributes)
        return to_edge_array(self._remove_stubs(merged_graph))

    def find_inexact_deletions(self, merged_edges: EdgeArray) -> np.ndarray:
        """Return the mask of the base edges that `theirs` deleted and a model retraced with different topology.

        Deleting such a segment alters more junctions than in `theirs`, or adds an end node to `merged_edges`.
        """
        is_retraced = (self.ours.degrees > 1) & (self.theirs.degrees == 0) & ~self.is_base_node
        is_inexact = np.zeros(len(self.base.edges), bool)
        if not is_retraced.any() or not self.is_deleted_by_them.any():
            return is_inexact
        merged_graph = from_edge_array(merged_edges)
        is_end = np.isin(hash_rows(self.ours.positions), hash_rows(merged_graph.positions[merged_graph.ends]))
        ends = np.flatnonzero(is_retraced & is_end)
        is_deleted_node = np.isin(np.arange(len(self.base)), self.base.edges[self.is_deleted_by_them])
        expected_ends = self.base.positions[is_deleted_node & ((self.theirs.degrees == 1) | (self.base.degrees == 1))]
        distances = KDTree(expected_ends).query(self.ours.positions[ends])[0]
        unexpected_ends = ends[distances > MAX_STUB_RADII * self.ours.radii[ends] + self.voxel_um]
        base_indices = self.our_match.base_indices[np.isin(self.ours.edges, unexpected_ends).any(axis=1)]
        is_inexact[base_indices[base_indices != NO_MATCH]] = True
        our_junction_counts = self._count_deleted_junctions(self.ours, self.our_match.base_indices)
        base_junction_counts = self._count_deleted_junctions(self.base, np.arange(len(self.base.edges)))
        is_inexact |= (our_junction_counts > base_junction_counts)[self.base_segments]
        return self._expand_mask_to_segments(is_inexact, self.is_deleted_by_them)

    def find_partial_restorations(self) -> np.ndarray:
        """Return the mask of the base edges that `theirs` restores in a segment that a model partially retraced.

        The model may have found the vessel on another path, to which the restored part would add a false loop.
        """
        is_missing = self.our_match.version_indices == NO_MATCH
        is_retraced = np.isin(self.base_segments, self.base_segments[self.our_match.is_removed & ~is_missing])
        return is_missing & is_retraced & self.is_changed_by_them & ~self.is_deleted_by_them

    def _count_deleted_junctions(self, graph: Graph, base_indices: np.ndarray) -> np.ndarray:
        """Count, per base segment, the junctions of `graph` at edges whose `base_indices` are deleted in `theirs`."""
        is_deleted = take_matched(self.is_deleted_by_them, base_indices, False)
        segment_indices = self.base_segments[base_indices[is_deleted]].repeat(2)
        segment_indices, nodes = np.unique([segment_indices, graph.edges[is_deleted].ravel()], axis=1)
        return np.bincount(segment_indices[graph.degrees[nodes] > 2], minlength=len(self.base.edges))

    def _remove_stubs(self, graph: Graph) -> Graph:
        """Remove the short stubs that a deletion leaves where a model retraced a junction at another position."""
        is_retraced = (self.theirs.degrees == 0) & ~self.is_base_node & ~get_edited_mask(graph)
        is_new_end = is_retraced & (graph.degrees == 1) & (self.ours.degrees > 1)
        if not is_new_end.any():
            return graph
        segments = Segments(graph)
        is_short = segments.lengths < MAX_STUB_RADII * segments.average_by_segment(graph.radii) + self.voxel_um
        is_unedited = segments.average_by_segment(graph.attributes["edited"]) == 0
        our_rows = find_equal_edges(graph.edges, self.ours.edges)
        is_matched = take_matched(self.our_match.base_indices, our_rows) != NO_MATCH
        is_unmatched = np.bincount(label_segments(graph), is_matched, len(segments)) == 0
        has_new_end = is_new_end[segments.end_nodes].any(axis=1)
        return segments.remove_segments(has_new_end & is_short & is_unedited & is_unmatched)

    def _add_duplicates_to_base(self) -> None:
        """Add the edges of `ours` that both versions added to `base`, so that `theirs` is treated as replacing them."""
        self.is_duplicate = np.zeros(len(self.base.edges), bool)
        is_our_addition = self.our_match.base_indices == NO_MATCH
        their_additions = self.theirs.replace(edges=self.theirs.edges[self.their_match.base_indices == NO_MATCH])
        our_additions = self.ours.replace(edges=self.ours.edges[is_our_addition])
        is_duplicate = self.our_match.is_added & (find_equal_edges(self.ours.edges, self.theirs.edges) != NO_MATCH)
        is_duplicate[is_our_addition] |= find_duplicates(our_additions, their_additions, self.voxel_um)
        if not is_duplicate.any():
            return
        self.is_duplicate = np.concatenate([self.is_duplicate, np.ones(is_duplicate.sum(), bool)])
        self.base = self.base.replace(
            radii=np.where(self.is_base_node, self.base.radii, self.ours.radii),
            edges=np.concatenate([self.base.edges, self.ours.edges[is_duplicate]]),
        )
        self.our_match = match_edges(self.base, self.ours, self.voxel_um)
        self.their_match = match_edges(self.base, self.theirs, self.voxel_um)

    def _compare_radii(self) -> None:
        """Determine each side's radius at each node. A moved or retraced node maps to the nearest base node."""
        nearest_base_nodes = np.where(self.is_base_node, np.arange(len(self.base)), NO_MATCH)
        for version, match in ((self.ours, self.our_match), (self.theirs, self.their_match)):
            replacement_indices = np.flatnonzero(
                match.is_added & ~take_matched(self.is_duplicate, match.base_indices, True)
            )
            nodes = version.edges[replacement_indices].ravel()
            base_edges = self.base.edges[match.base_indices[replacement_indices]].repeat(2, axis=0)
            nearest_nodes = find_nearest_endpoints(version, nodes, base_edges)
            nearest_base_nodes[nodes] = np.where(self.is_base_node[nodes], nodes, nearest_nodes)
        base_radii = take_matched(self.base.radii, nearest_base_nodes, np.nan)

        def compare_version(version: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            is_present = version.degrees > 0
            source_nodes = np.where(is_present, np.arange(len(version)), nearest_base_nodes)
            radii = take_matched(np.where(is_present, version.radii, np.nan), source_nodes, np.nan)
            tolerances = np.where(is_present & ~self.is_base_node, INTERPOLATED_RADIUS_TOLERANCE * radii, 0)
            return radii, source_nodes, np.isfinite(radii) & ~(np.abs(radii - base_radii) <= tolerances)

        self.our_radii, our_source_nodes, differs_from_base = compare_version(self.ours)
        self.their_radii, _, self.is_resized_by_them = compare_version(self.theirs)
        self.is_resized_by_us = differs_from_base & take_matched(get_edited_mask(self.ours), our_source_nodes, False)
        is_resized_by_both = self.is_resized_by_us & self.is_resized_by_them
        self.is_radius_contested = is_resized_by_both & (self.our_radii != self.their_radii)

    def _compare_edges(self, deleted_edges: EdgeArray) -> None:
        """Classify each base edge by the side that changed it."""
        base = self.base
        deleted_edges = normalize_edges(deleted_edges)  # an edge is in it once for each radius that it had
        is_missing = self.our_match.version_indices == NO_MATCH
        is_deleted_by_us = np.zeros(len(base.edges), bool)
        missing_edges = get_edge_array(base, is_missing)
        is_deleted_by_us[is_missing] = find_parallel_edges(missing_edges, deleted_edges, self.voxel_um) != NO_MATCH
        self.is_deleted_by_them = self.their_match.version_indices == NO_MATCH

        is_edited_node = get_edited_mask(self.ours)
        is_newly_edited = is_edited_node & ~get_edited_mask(base)
        is_manual_edge = is_newly_edited[self.ours.edges].any(axis=1) | is_edited_node[self.ours.edges].all(axis=1)
        is_manual_edge &= self.our_match.is_added | take_matched(self.is_duplicate, self.our_match.base_indices, False)
        is_modified_by_us = take_matched(is_manual_edge, self.our_match.version_indices, False)
        replaced_edges = self.our_match.base_indices[is_manual_edge]
        is_modified_by_us[replaced_edges[replaced_edges != NO_MATCH]] = True

        # A new radius affects an edge only if the other side deleted the node: a remaining junction inherits it.
        is_modified_by_us |= self._find_edges_at_deleted_nodes(self.is_resized_by_us, self.is_deleted_by_them)
        is_resized = self._find_edges_at_deleted_nodes(self.is_resized_by_them, is_missing)
        is_modified_by_them = (self.their_match.is_removed | is_resized) & ~self.is_deleted_by_them

        # A vessel that one side lacks is restored as a whole, not only where the other side modified it.
        restorable_by_them = self._expand_mask_to_segments(is_modified_by_them, is_missing & ~self.is_deleted_by_them)
        restorable_by_us = self._expand_mask_to_segments(is_modified_by_us, self.is_deleted_by_them & ~is_missing)
        self.is_changed_by_them = is_modified_by_them | self.is_deleted_by_them | restorable_by_them
        self.is_contested = is_modified_by_them & is_modified_by_us
        self.is_contested |= restorable_by_us | self._expand_mask_to_segments(is_deleted_by_us, restorable_by_them)

    def _find_edges_at_deleted_nodes(self, node_mask: np.ndarray, is_deleted: EdgeArray) -> np.ndarray:
        """Return the mask of the base edges at the nodes in `node_mask` whose edges are all in `is_deleted`."""
        remaining_degrees = np.bincount(self.base.edges[~is_deleted].ravel(), minlength=len(self.base))
        return (node_mask & (remaining_degrees == 0))[self.base.edges].any(axis=1)

    def _expand_mask_to_segments(self, seed_mask: np.ndarray, edge_mask: np.ndarray) -> np.ndarray:
        """Restrict `edge_mask` to the base segments in which it intersects `seed_mask`."""
        return edge_mask & np.isin(self.base_segments, self.base_segments[seed_mask & edge_mask])

    def _select_edges(self, match: Correspondence, is_selected: np.ndarray) -> np.ndarray:
        """Return the mask of a version's edges that are unmatched, or match a base edge in `is_selected`."""
        keeps_edge = take_matched(is_selected, match.base_indices, True)
        # An edge that spans several base edges of one segment is dropped if any of them is.
        base_edges = np.flatnonzero(~is_selected & (match.version_indices != NO_MATCH))
        spanning_edges = match.version_indices[base_edges]
        segment_indices = take_matched(self.base_segments, match.base_indices[spanning_edges])
        keeps_edge[spanning_edges[segment_indices == self.base_segments[base_edges]]] = False
        return keeps_edge
