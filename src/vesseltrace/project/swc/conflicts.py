"""Store the unresolved conflicts of SWC imports. Each is the edit that selects the version that was not applied."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ...editing.geometry import expand_box
from ...editing.merging.edge_diffs import diff_edges, hash_positions
from ...editing.merging.three_way_merge import merge_edges
from ...graph.edge_array import EdgeArray, EdgeDiff, compute_edge_bounds, concatenate_edges, isin_edges
from ..specimen import Specimen
from ..storage.edges import CONFLICT_LAYER_PREFIX, VESSEL_LAYER
from .layers import ALTERNATIVE_SUFFIX, APPLIED_SUFFIX, format_layer_name, parse_record_name

# The margin that a merge reads around its edges is the sum of these.
CONTEXT_RADII = 3
CONTEXT_VOXELS = 10


def build_storage_edits(
    specimen: Specimen, conflicts: Sequence[EdgeDiff], merged_edges: EdgeArray
) -> dict[str, EdgeDiff]:
    """Return the edits, by layer, that store those `conflicts` of `merged_edges` that are not stored yet.

    Both sides of a conflict include its adjacent edges, so that it still connects to them after they have been moved.
    """
    if not conflicts:
        return {}
    conflict_edges = concatenate_edges(edges for conflict in conflicts for edges in (conflict.removed, conflict.added))
    nearby_edges = _select_adjacent_edges(merged_edges, conflict_edges)
    stored_names = set(list_conflicts(specimen))
    edits: dict[str, EdgeDiff] = {}
    for conflict in conflicts:
        name = compute_conflict_name(conflict)
        if name not in stored_names:
            adjacent_edges = _select_adjacent_edges(nearby_edges, concatenate_edges([conflict.removed, conflict.added]))
            context_edges = adjacent_edges[~isin_edges(adjacent_edges, conflict.removed)]
            sides = (concatenate_edges([edges, context_edges]) for edges in (conflict.removed, conflict.added))
            edits |= _build_layers(name, EdgeDiff(*sides))
    return edits


def compute_conflict_name(conflict: EdgeDiff) -> str:
    """Return the digest under which `conflict` is stored."""
    return hashlib.sha256(conflict.removed.tobytes() + b"|" + conflict.added.tobytes()).hexdigest()[:16]


def build_removal_edits(specimen: Specimen, name: str) -> dict[str, EdgeDiff]:
    """Return the edits, by layer, that remove the stored conflict `name`."""
    return {layer: edit.invert() for layer, edit in _build_layers(name, read_conflict(specimen, name)).items()}


def list_conflicts(specimen: Specimen) -> list[str]:
    """Return the names of the unresolved conflicts."""
    return list(dict.fromkeys(map(parse_record_name, specimen.edge_store.list_layers(CONFLICT_LAYER_PREFIX))))


def read_conflict(specimen: Specimen, name: str) -> EdgeDiff:
    """Read the conflict `name`. The edit is empty if it has been resolved."""
    return EdgeDiff(
        specimen.edge_store.read_edges(format_layer_name(CONFLICT_LAYER_PREFIX, name, APPLIED_SUFFIX)),
        specimen.edge_store.read_edges(format_layer_name(CONFLICT_LAYER_PREFIX, name, ALTERNATIVE_SUFFIX)),
    )


def build_resolution(specimen: Specimen, conflict: EdgeDiff) -> EdgeDiff:
    """Return the edit that applies the alternative version of `conflict` to the current graph."""
    box = get_context_box(specimen, concatenate_edges([conflict.removed, conflict.added]))
    our_edges = specimen.edge_store.read_edges(VESSEL_LAYER, box)
    result = merge_edges(conflict.removed, our_edges, conflict.added, specimen.mean_voxel_size, prefer_theirs=True)
    return diff_edges(our_edges, result.edges)


def get_context_box(specimen: Specimen, edges: EdgeArray) -> np.ndarray:
    """Return the (2, 3) box in µm that contains every node that a merge of `edges` can change."""
    margin_um = CONTEXT_RADII * edges.radii.max(initial=0) + CONTEXT_VOXELS * specimen.mean_voxel_size
    return expand_box(compute_edge_bounds(edges), margin_um)


def get_conflict_points(specimen: Specimen, conflict: EdgeDiff) -> np.ndarray:
    """Return the (N, 3) midpoints of a conflict's edges in µm, clipped to the image so that each is in a tile."""
    changes = diff_edges(conflict.removed, conflict.added)
    midpoints = concatenate_edges([changes.removed, changes.added]).midpoints
    return midpoints.clip(0, np.subtract(specimen.grid.shape, 1) * specimen.spacing)


def find_conflict_tile(specimen: Specimen, conflict: EdgeDiff) -> int:
    """Return the index of the tile whose review queue lists `conflict`."""
    points = get_conflict_points(specimen, conflict)
    return specimen.find_tile_at(points[len(points) // 2], 0)


def _select_adjacent_edges(edges: EdgeArray, other_edges: EdgeArray) -> EdgeArray:
    """Select the `edges` that share a node with `other_edges`."""
    return edges[np.isin(hash_positions(edges), hash_positions(other_edges)).reshape(-1, 2).any(axis=1)]


def _build_layers(name: str, conflict: EdgeDiff) -> dict[str, EdgeDiff]:
    """Return the edits, by layer, that store `conflict` under `name`."""
    return {
        format_layer_name(CONFLICT_LAYER_PREFIX, name, APPLIED_SUFFIX): EdgeDiff(added=conflict.removed),
        format_layer_name(CONFLICT_LAYER_PREFIX, name, ALTERNATIVE_SUFFIX): EdgeDiff(added=conflict.added),
    }
