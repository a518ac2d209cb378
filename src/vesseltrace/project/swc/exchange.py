"""Export vessels to neuTube and other tracers as SWC, and import their corrections by a three-way merge."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...editing.merging.correspondence import NO_MATCH, find_equal_edges, index_nodes
from ...editing.merging.edge_diffs import diff_edges, normalize_edges, split_edit
from ...editing.merging.snapping import snap_graph
from ...editing.merging.three_way_merge import MergeResult, merge_edges
from ...graph.edge_array import (
    NO_EDGES,
    EdgeArray,
    EdgeDiff,
    compute_edge_bounds,
    concatenate_edges,
    from_edge_array,
    has_midpoint_in_box,
    isin_edges,
    to_edge_array,
)
from ...graph.graph import Graph
from ...image.grid import Region, to_local_region
from ...io.swc import SwcFile, format_swc, parse_swc, validate_units
from ..history_titles import IMPORT_TITLE
from ..specimen import Specimen
from ..storage.edges import DELETED_LAYER, VESSEL_LAYER
from .conflicts import build_storage_edits, compute_conflict_name, find_conflict_tile, get_context_box
from .exports import record_export
from .placement import has_export, locate_file
from .validation import check_extent, check_same_stack
from .versions import Bases, VersionHistory, VersionKey


def export_swc_text(
    specimen: Specimen,
    edges: EdgeArray,
    region: Region,
    units: str,
    core: Region | None = None,
    extra_header: Mapping[str, str] = {},
) -> str:
    """Record an export, and return its SWC text.

    Parameters
    ----------
    specimen : Specimen
    edges : EdgeArray
        The edges, in the stack's µm.
    region : Region
        The voxels of the image that the file overlays.
    units : {"voxel", "um"}
    core : Region, optional
        The region that `edges` cover completely, if it differs from `region`. It is empty for a selection.
    extra_header : mapping of str to str
        Additional header fields.
    """
    origin = [axis.start for axis in region]
    header = {
        "origin_voxels_zyx": " ".join(map(str, origin)),
        "stack": specimen.stack_id,
        "export": record_export(specimen, edges, validate_units(units)),
    }
    if core is not None and core != region:
        header["traced_yx"] = _format_traced_region(core, region)
    graph = from_edge_array(edges).translate(-np.multiply(origin, specimen.spacing))
    return format_swc(graph, units, specimen.spacing, {**header, **extra_header})


def import_swc(
    specimen: Specimen,
    tile_index: int,
    path: str | Path | SwcFile,
    units: str | None = None,
    in_tile: bool | None = False,
    is_same_stack: bool = False,
) -> str:
    """Merge an SWC file into the stack's graph as one undoable step. Conflicts go to the review queue.

    Parameters
    ----------
    specimen : Specimen
    tile_index : int
        The tile in whose history the step is recorded.
    path : str, Path or SwcFile
    units : {"voxel", "um"}, optional
        The units of a file that neither specifies them nor derives from an export.
    in_tile : bool or None
        Whether such a file was traced on the image of `tile_index` or of the whole stack. None means unknown.
    is_same_stack : bool
        Import such a file even if its vessels are not those of the stack.

    Returns
    -------
    str
        A summary for the user.

    Raises
    ------
    AmbiguousInputError
        If `units` or `in_tile` is needed, but is None; or if the file seems to trace another stack.
    """
    swc_file = path if isinstance(path, SwcFile) else parse_swc(path)
    key = VersionKey.from_path(specimen, swc_file.path)
    specimen.register_tiles()
    placement = locate_file(specimen, tile_index, swc_file, key, units, in_tile)
    check_extent(specimen, placement.graph, swc_file.path)
    if not is_same_stack and not has_export(specimen, placement.export_name):
        check_same_stack(specimen, swc_file, placement.graph)
    with specimen.lock:
        history = VersionHistory(specimen, placement.export_name)
        bases = history.select_bases(key, placement.graph)
        if bases.primary is not None and placement.tied_layers:
            tied_bases = _build_tied_bases(specimen, bases.primary, placement.tied_layers)
            bases = Bases(bases.primary, (*bases.alternatives, *tied_bases))
        their_edges, edit, result = _merge_file(specimen, placement.graph, bases, history.export)
        layer_edits = history.build_layer_edits(key, their_edges)
        layer_edits |= build_storage_edits(specimen, result.conflicts, result.edges)
        # A new file is recorded even if the edit is empty, because it is the merge base of later imports.
        is_changed = bases.primary is not None and diff_edges(bases.primary, their_edges)
        if edit or result.conflicts or is_changed or diff_edges(history.get_last_contents(key), their_edges):
            deleted_edges = concatenate_edges([edit.removed, result.deleted[~isin_edges(result.deleted, edit.removed)]])
            specimen.apply_user_edit(
                tile_index,
                IMPORT_TITLE,
                edit,
                deleted=deleted_edges,
                other_layer_edits=layer_edits,
                is_whole_stack=placement.covers_stack,
            )

    removed_um = from_edge_array(edit.removed).length
    added_um = from_edge_array(edit.added).length
    sentences = [f"{swc_file.path.name} replaced {removed_um:,.0f} µm of vessel with {added_um:,.0f} µm."]
    if bases.primary is None:
        sentences = [f"{swc_file.path.name} changed nothing, because a later version of it has been imported."]
    elif not len(history.export):
        sentences.append("Vessels that it lacks were kept.")
    if result.conflicts:
        sentences.append(_describe_conflicts(specimen, result.conflicts))
    return " ".join(sentences)


def _format_traced_region(core: Region, region: Region) -> str:
    """Format the y and x ranges of `core` within `region`, or "some" for a selection."""
    if not core:
        return "some"
    return " ".join(f"{axis.start} {axis.stop}" for axis in to_local_region(core, region)[1:])


def _merge_file(
    specimen: Specimen, graph: Graph, bases: Bases, export_edges: EdgeArray
) -> tuple[EdgeArray, EdgeDiff, MergeResult]:
    """Merge a file's graph into the current one. Returns its unrounded edges, the edit and the merge result."""
    base_arrays = [base for base in (bases.primary, *bases.alternatives) if base is not None]
    box = get_context_box(specimen, concatenate_edges([to_edge_array(graph), *base_arrays]))
    our_edges = specimen.edge_store.read_edges(VESSEL_LAYER, box)
    deleted_edges = specimen.edge_store.read_edges(DELETED_LAYER, box)
    their_edges = snap_graph(graph, [*base_arrays, export_edges, our_edges], specimen.spacing)

    def merge_from_base(base: EdgeArray | None) -> MergeResult:
        if base is None:
            return MergeResult(our_edges, NO_EDGES, [])
        return merge_edges(
            base, our_edges, their_edges, specimen.mean_voxel_size, deleted=deleted_edges, prefer_theirs=not len(base)
        )

    result = merge_from_base(bases.primary)
    conflicts = list(result.conflicts)
    for base in bases.alternatives:
        conflicts += split_edit(diff_edges(result.edges, merge_from_base(base).edges), specimen.mean_voxel_size)
    unique_conflicts = list({compute_conflict_name(conflict): conflict for conflict in conflicts}.values())
    return their_edges, diff_edges(our_edges, result.edges), MergeResult(result.edges, result.deleted, unique_conflicts)


def _build_tied_bases(specimen: Specimen, base: EdgeArray, tied_layers: list[str]) -> list[EdgeArray]:
    """Return an alternative merge base: `base` plus the user-drawn edges of `tied_layers` in its tiles.

    The file may have deleted those edges. The list is empty if there are none.
    """
    if not len(base):
        return []
    corner_tile_indices = [specimen.find_tile_at(corner, 0) for corner in compute_edge_bounds(base)]
    tile_boxes = np.array([specimen.get_tile_box(tile_index) for tile_index in corner_tile_indices])
    box = np.stack([tile_boxes[:, 0].min(axis=0), tile_boxes[:, 1].max(axis=0)])
    edges = normalize_edges(concatenate_edges(specimen.edge_store.read_edges(layer, box) for layer in tied_layers))
    base_graph, graph = index_nodes([base, edges])
    is_drawn = edges.is_edited & has_midpoint_in_box(edges, box)
    is_drawn &= find_equal_edges(graph.edges, base_graph.edges) == NO_MATCH
    if not is_drawn.any():
        return []
    return [normalize_edges(concatenate_edges([base, edges[is_drawn]]))]


def _describe_conflicts(specimen: Specimen, conflicts: list[EdgeDiff]) -> str:
    """Format the number of `conflicts` and their tile numbers."""
    subject = "1 conflict is" if len(conflicts) == 1 else f"{len(conflicts):,} conflicts are"
    if len(specimen.tiles) == 1:
        return f"{subject} in the review queue."
    tile_numbers = sorted({find_conflict_tile(specimen, conflict) + 1 for conflict in conflicts})
    return f"{subject} in the review queue of tile {', '.join(map(str, tile_numbers))}."
