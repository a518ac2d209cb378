"""Move a mosaic's corrections with its fields, when those get new positions or become part of another mosaic."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...graph.edge_array import EdgeArray, EdgeDiff, hash_rows
from ...image.grid import Region, Spacing, intersect_regions
from ...image.stack import Stack
from ..specimen import Specimen
from ..storage.edges import (
    CONFLICT_LAYER_PREFIX,
    DELETED_LAYER,
    DISMISSED_LAYER,
    PERFUSED_LAYER,
    UNPERFUSED_LAYER,
    VESSEL_LAYER,
)
from ..storage.history import HistoryEntry
from ..storage.stack_store import StackStore
from ..tiles import CoreBounds
from .identity import compute_stack_id, match_fields
from .staleness import find_new_layout

MOVED_LAYERS = (VESSEL_LAYER, DELETED_LAYER, DISMISSED_LAYER, PERFUSED_LAYER, UNPERFUSED_LAYER)
MOVE_CORRECTIONS_TITLE = "Move corrections"
MAX_SEAM_SHIFT_VOXELS = 12  # an edge whose nodes move by more relative to each other joined unrelated vessels
FIELD_MARGIN_PIXELS = 2  # a vessel may be drawn slightly outside its field


def update_layout(specimen: Specimen) -> None:
    """Update the layout if the field positions in the files have changed. This resets all tiles to "new".

    Edits, labels, exclusions and the drawn region move with their field. Approvals, spot checks and the history
    apply to the old layout, and remain in an archived copy of the stack.
    """
    images = specimen.images
    with images.layout_lock:
        new_stack = find_new_layout(images)
        if new_stack is None:
            return
        try:
            with specimen.project.transaction(is_user_data=False):
                _apply_layout_change(specimen, LayoutChange(specimen.stack, new_stack))
        finally:
            images.invalidate_cache()


def copy_corrections(source_store: StackStore, target_specimen: Specimen) -> None:
    """Copy the corrections on the fields that two mosaics share, as `update_layout` moves them, within a transaction.

    `target_specimen` must be new. The images of `source_store` are not needed.
    """
    record = source_store.record
    if record.origins is None or record.spacing is None:
        return
    target_specimen.register_tiles()
    target_specimen.store.update_record(
        spacing=record.spacing, file_spacing=record.file_spacing, roles=record.roles, foreground=record.foreground
    )
    matches = match_fields(record.source.identity, target_specimen.record.source.identity)
    new_fields = tuple(target_specimen.stack.tiles[new_index] for new_index in matches)
    old_fields = tuple(
        replace(target_specimen.stack.tiles[new_index], origin=record.origins[old_index])
        for new_index, old_index in matches.items()
    )
    change = LayoutChange(
        old_stack=replace(target_specimen.stack, tiles=old_fields),
        new_stack=replace(target_specimen.stack, tiles=new_fields),
        has_removed_fields=len(matches) < len(record.origins),
    )
    _write_corrections(target_specimen, _read_moved_corrections(source_store, change))


@dataclass(frozen=True)
class LayoutChange:
    """The same fields at two sets of positions."""

    old_stack: Stack
    new_stack: Stack
    has_removed_fields: bool = False  # then the edges outside the fields of `old_stack` are dropped

    @property
    def shifts(self) -> np.ndarray:
        """The (F, 3) displacement of each field, in voxels."""
        old_origins = [tile.origin for tile in self.old_stack.tiles]
        new_origins = [tile.origin for tile in self.new_stack.tiles]
        return np.subtract(new_origins, old_origins)

    def move_points(self, points: np.ndarray) -> np.ndarray:
        """Move (N, 2) points, given as y, x in pixels."""
        return points + self.shifts[_find_fields(self.old_stack, points), 1:]

    def move_edges(self, edges: EdgeArray, spacing: Spacing, is_graph: bool) -> EdgeArray:
        """Translate `edges` with their fields. If `is_graph`, drop unedited edges that another field now covers."""
        if self.has_removed_fields:
            edges = edges[_is_in_fields(self.old_stack, edges.midpoints[:, 1:] / spacing[1:])]
        node_pixels = edges.positions[..., 1:].reshape(-1, 2) / spacing[1:]
        field_indices = _find_fields(self.old_stack, node_pixels).reshape(-1, 2)
        shifts = self.shifts[field_indices]
        moved_edges = edges.copy()
        moved_edges.positions[:] += shifts * spacing
        keep_mask = np.abs(shifts[:, 0] - shifts[:, 1]).max(axis=1) <= MAX_SEAM_SHIFT_VOXELS
        if is_graph:
            new_field_indices = _find_fields(self.new_stack, moved_edges.positions[:, 0, 1:] / spacing[1:])
            keep_mask &= (new_field_indices == field_indices[:, 0]) | edges.is_edited
        moved_edges = moved_edges[keep_mask]
        rows = np.asarray(moved_edges).reshape(len(moved_edges), 2 * edges.shape[2])
        _, unique_indices = np.unique(hash_rows(rows), return_index=True)
        return moved_edges[unique_indices]

    def move_region(self, region: Region) -> Iterator[tuple[Region, Region]]:
        """Yield, for each field, the part of `region` in its old core and the translated region."""
        for tile, core, shift in zip(self.old_stack.tiles, self.old_stack.cores, self.shifts.tolist(), strict=True):
            core_region = intersect_regions(region, core)
            old_region = core_region and intersect_regions(core_region, tile.region)
            if old_region:
                axis_shifts = zip(old_region, shift, strict=True)
                yield old_region, tuple(slice(axis.start + offset, axis.stop + offset) for axis, offset in axis_shifts)


@dataclass(frozen=True)
class MovedCorrections:
    """A stack's corrections, in the coordinates after `change`."""

    change: LayoutChange
    edits: dict[str, EdgeDiff]
    label_blocks: list[tuple[Region, np.ndarray]]
    outline: list[tuple[float, float]]
    excluded_cores: list[CoreBounds]  # in the coordinates before `change`


def _apply_layout_change(specimen: Specimen, change: LayoutChange) -> None:
    """Replace the stack's rows with its moved corrections, and archive the old rows if they have user data."""
    store = specimen.store
    corrections = _read_moved_corrections(store, change)
    if store.has_user_data:
        store.archive_rows()
    else:
        store.delete_rows()
    stack_id = compute_stack_id(store.record.source, specimen.images.file_stack)
    specimen.images.set_layout(change.new_stack, spot_checks=[], stack_ids=[stack_id])
    _write_corrections(specimen, corrections)


def _read_moved_corrections(store: StackStore, change: LayoutChange) -> MovedCorrections:
    record = store.record
    edits = {}
    if store.has_user_data and record.spacing:
        for layer in (*MOVED_LAYERS, *store.edges.list_layers(CONFLICT_LAYER_PREFIX)):
            edges = change.move_edges(store.edges.read_edges(layer), record.spacing, is_graph=layer == VESSEL_LAYER)
            edits[layer] = EdgeDiff(added=edges)
    label_blocks = []
    for chunk_region in store.labels.list_chunk_regions():
        for old_region, new_region in change.move_region(chunk_region):
            labels = store.labels.read_labels(old_region)
            if labels.any():
                label_blocks.append((new_region, labels))
    outline = change.move_points(np.reshape(record.outline, (-1, 2))).tolist()
    excluded_cores = [
        core for index, core in enumerate(record.cores) if store.get_tile_record(index).verdict == "excluded"
    ]
    return MovedCorrections(change, edits, label_blocks, outline, excluded_cores)


def _write_corrections(specimen: Specimen, corrections: MovedCorrections) -> None:
    specimen.store.update_record(outline=corrections.outline)
    specimen.apply_entry(0, HistoryEntry(MOVE_CORRECTIONS_TITLE, corrections.edits))
    for region, labels in corrections.label_blocks:
        specimen.write_labels(region, np.where(labels, labels, specimen.read_labels(region)))
    change = corrections.change
    centers = np.reshape(specimen.record.cores, (-1, 2, 2)).mean(axis=2)
    old_centers = LayoutChange(change.new_stack, change.old_stack).move_points(centers)
    for tile_index in np.flatnonzero(_is_in_fields(change.new_stack, centers)).tolist():
        y, x = old_centers[tile_index]
        if any(top <= y < bottom and left <= x < right for top, bottom, left, right in corrections.excluded_cores):
            specimen.set_review_status(tile_index, "excluded")
    specimen.store.revision += 1


def _find_fields(stack: Stack, points: np.ndarray) -> np.ndarray:
    """Return the index of the field whose core is nearest to each of the (N, 2) `points`, y and x in pixels."""
    field_indices = np.zeros(len(points), int)
    min_distances = np.full(len(points), np.inf)
    for field_index, (_, y, x) in enumerate(stack.cores):
        nearest_points = points.clip((y.start - 0.5, x.start - 0.5), (y.stop - 0.5, x.stop - 0.5))
        distances = np.linalg.norm(points - nearest_points, axis=1)
        # Where cores overlap, the last field takes precedence.
        field_indices[distances <= min_distances] = field_index
        np.minimum(min_distances, distances, out=min_distances)
    return field_indices


def _is_in_fields(stack: Stack, points: np.ndarray) -> np.ndarray:
    """Return whether each of the (N, 2) `points`, y and x in pixels, is within the margin of any field."""
    inside_mask = np.zeros(len(points), bool)
    for tile in stack.tiles:
        offsets = points - tile.origin[1:]
        max_offsets = np.add(tile.shape[1:], FIELD_MARGIN_PIXELS - 1)
        inside_mask |= ((offsets >= -FIELD_MARGIN_PIXELS) & (offsets < max_offsets)).all(axis=1)
    return inside_mask
