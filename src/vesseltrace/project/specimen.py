"""One stack of a project: the facade over its images, tiles, graph, labels and history."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..graph.edge_array import (
    EdgeArray,
    EdgeDiff,
    compute_edge_bounds,
    concatenate_edges,
    from_edge_array,
    has_midpoint_in_box,
    intersects_box,
    isin_edges,
)
from ..graph.graph import Graph
from ..graph.regions import find_boundary_ends, is_in_box
from ..image.grid import Grid, Region, Spacing, compute_mean_voxel_size, validate_spacing
from ..image.stack import Stack
from ..utils.progress import ProgressCallback, ignore_progress
from .interfaces import SpecimenOwner
from .sources.images import StackImages
from .sources.loader import ImageLoader
from .sources.paths import compute_file_signature
from .sources.staleness import accept_current_pixels, find_stale_tiles
from .storage.edges import DELETED_LAYER, UNBOUNDED_BOX, VESSEL_LAYER
from .storage.history import CORRECTED_FIELD, VERDICT_FIELD, HistoryEntry
from .storage.map_cache import get_cache_directory
from .storage.records import ProjectSettings, StackRecord, TileRecord
from .storage.stack_store import StackStore
from .tiles import TileLayout

MAX_PLANE_COUNT = 2**31


class Specimen:
    """One scene and time point of a project. Tiles count from 0, and positions are in µm from the first voxel.

    Attributes
    ----------
    project : Project
    store : StackStore
    images : StackImages
    lock : threading.RLock
        The project's lock. Hold it from a read to the write that depends on it.
    extraction_locks : dict of int to threading.Lock
        For each tile, the lock that is held while it is extracted.
    """

    def __init__(
        self, project: SpecimenOwner[Specimen], store: StackStore, loader: ImageLoader, stack: Stack | None = None
    ) -> None:
        self.project = project
        self.store = store
        self.images = StackImages(store, loader.open_images, stack)
        self.stack_index = store.stack_index
        self.edge_store = store.edges
        self.lock = store.lock
        self.extraction_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._loader = loader

    def __repr__(self) -> str:
        return f"<Specimen {self.name}: {len(self.tiles)} tiles>"

    @property
    def record(self) -> StackRecord:
        return self.store.record

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def revision(self) -> int:
        """A counter of the changes to the edges or tiles."""
        return self.store.revision

    @property
    def image_revision(self) -> int:
        """A counter of the possible changes to the pixels or the fields' positions."""
        return self.images.revision

    @property
    def stack(self) -> Stack:
        """The images, with the fields at their registered positions. Raises `SourceNotFoundError`."""
        return self.images.stack

    @property
    def shape(self) -> tuple[int, ...]:
        """The (Z, Y, X) size in voxels. It is available without the images once they have been opened."""
        return self.images.shape

    @property
    def spacing(self) -> Spacing:
        """The voxel size (z, y, x) in µm. Raises `InputError` if it is unknown."""
        return self.store.spacing

    @property
    def grid(self) -> Grid:
        return Grid(self.shape, self.spacing)

    @property
    def mean_voxel_size(self) -> float:
        """The mean voxel size in µm, which approximates the image's resolution."""
        return compute_mean_voxel_size(self.spacing)

    @property
    def stack_id(self) -> str:
        """The identifier of this stack in exported files."""
        return self.record.stack_ids[0] if self.record.stack_ids else self.record.source.fingerprint

    @property
    def is_registered(self) -> bool:
        return self.record.origins is not None

    @property
    def tiles(self) -> range:
        """The indices of all tiles."""
        return range(len(self.record.cores))

    @property
    def traced_tile_indices(self) -> list[int]:
        """The indices of the tiles that have a result."""
        return [index for index in self.tiles if self.get_tile_record(index).state not in ("new", "excluded")]

    def has_stack_id(self, stack_id: str) -> bool:
        """Check whether `stack_id`, from an exported file, identifies these images at their current field positions."""
        return self.images.has_stack_id(stack_id)

    def get_roles(self, settings: ProjectSettings | None = None) -> dict[str, int | str]:
        """Return the channel of each role. Per-stack overrides take precedence over `settings` or the project's."""
        return self.record.get_roles(settings or self.project.settings)

    def update_record(self, is_user_data: bool = True, **changes: Any) -> None:
        """Change fields of `record`. `Project.transaction` documents `is_user_data`."""
        with self.project.transaction(is_user_data):
            self.store.update_record(**changes)

    def set_spacing(self, spacing: Spacing, is_user_data: bool = True) -> None:
        """Set the voxel size (z, y, x) in µm. Existing edges stay on the same voxels."""
        spacing = validate_spacing(spacing)
        if spacing != self.record.spacing:
            with self.project.transaction(is_user_data and self.record.source.path is not None):
                self.store.set_spacing(spacing)

    def adopt_file_spacing(self) -> None:
        """Set the voxel size from the files' metadata, unless the user has overridden it."""
        file_spacing = self.images.file_stack.spacing
        if file_spacing is None:
            return
        if self.record.spacing in (None, self.record.file_spacing):
            self.set_spacing(file_spacing, is_user_data=False)
        self.store.update_cache(file_spacing=file_spacing)

    def refresh_images(self) -> None:
        """Reopen the images if their files have changed, and adopt a voxel size that was corrected in them."""
        stack = self.images.file_stack
        if self.record.source.path is None or stack.path is None:
            return
        if compute_file_signature(stack) != self.record.source.signature:
            self._loader.reopen_images(self.images)
        self.adopt_file_spacing()

    def register_tiles(self, progress: ProgressCallback = ignore_progress) -> None:
        """Register the fields once and store their positions. This must precede storing any edges or labels."""
        self.images.register_fields(progress)

    def find_stale_tiles(self, tile_indices: Iterable[int] | None = None) -> list[int]:
        """Return the extracted tiles whose pixels or positions have changed since their extraction.

        Pixels are read only if the files' sizes or times have changed since the last check.

        Parameters
        ----------
        tile_indices : iterable of int, optional
            The tiles to check; by default all. Excluded tiles are never stale.

        Raises
        ------
        SourceNotFoundError
            If the files are missing, or contain another stack.
        """
        self.refresh_images()
        return find_stale_tiles(self.project, self.images, self.tiles if tile_indices is None else tile_indices)

    def get_tile_record(self, tile_index: int) -> TileRecord:
        """Return a tile's extraction and review status."""
        return self.store.get_tile_record(tile_index)

    def get_tile_core(self, tile_index: int) -> Region:
        """Return the voxels that belong to a tile."""
        return TileLayout(self.record.cores).get_core(tile_index, self.shape[0])

    def get_tile_region(self, tile_index: int) -> Region:
        """Return a tile's core with its margin."""
        return self.images.get_tile_region(tile_index)

    def get_tile_box(self, tile_index: int) -> np.ndarray:
        """Return the (2, 3) corners of a tile's core in µm. Its z range exceeds that of any stack."""
        return TileLayout(self.record.cores).get_box(tile_index, self.spacing)

    def find_tile_at(self, position: np.ndarray, default: int) -> int:
        """Return the index of the tile that contains the (3,) `position` in µm, or else `default`."""
        return next((index for index in self.tiles if is_in_box(self.get_tile_box(index), position[None])[0]), default)

    def get_maps_directory(self, tile_index: int) -> Path:
        """Return the cache directory of a tile's probability maps."""
        return get_cache_directory(self.project.directory, self.stack_index, tile_index)

    def read_graph(self, box: np.ndarray = UNBOUNDED_BOX) -> Graph:
        """Return the graph of the edges that intersect the (2, 3) `box` in µm; by default of all."""
        return from_edge_array(self.edge_store.read_edges(VESSEL_LAYER, box))

    def result(self) -> Graph:
        """Return the corrected graph of the whole stack, without the excluded tiles."""
        return from_edge_array(self.read_result_edges())

    def read_result_edges(self) -> EdgeArray:
        """Return the edges of `result`."""
        edges = self.edge_store.read_edges(VESSEL_LAYER)
        for tile_index, record in self.store.tile_records.items():
            if record.verdict == "excluded":
                edges = edges[~has_midpoint_in_box(edges, self.get_tile_box(tile_index))]
        return edges

    def find_boundary_ends(self, graph: Graph, box: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of the ends of `graph` at the boundary of the traced tiles or the (2, 3) `box` in µm."""
        boxes = np.array([self.get_tile_box(index) for index in self.traced_tile_indices]).reshape(-1, 2, 3)
        boxes = boxes[((boxes[:, 1] >= box[0]) & (boxes[:, 0] <= box[1])).all(axis=1)]
        stack_bounds = self.grid.bounds
        boxes = boxes.clip(np.maximum(stack_bounds[0], box[0]), np.minimum(stack_bounds[1], box[1]))
        return find_boundary_ends(graph, partial(is_in_box, boxes), self.spacing, is_single_plane=self.shape[0] == 1)

    def write_export_layers(self, layers: Mapping[str, EdgeArray]) -> None:
        """Store each of the edge `layers` that does not exist yet, even if another process has the project open."""
        self.store.write_export_layers(layers)

    def set_review_status(self, tile_index: int, verdict: str | None) -> None:
        """Set a tile's `verdict` to "approved" or "excluded", or clear it with None. Extraction skips such tiles.

        Approving a tile whose pixels have changed accepts its graph for the current pixels.
        """
        self.register_tiles()
        with self.project.transaction():
            self.store.write_entry(HistoryEntry("", {}, [(tile_index, VERDICT_FIELD, None, verdict)]))
        if verdict == "approved":
            accept_current_pixels(self.images, tile_index)

    def apply_user_edit(
        self,
        tile_index: int,
        title: str,
        edit: EdgeDiff,
        deleted: EdgeArray | None = None,
        other_layer_edits: Mapping[str, EdgeDiff] = {},
        is_whole_stack: bool = False,
    ) -> None:
        """Apply a user's edit to the graph, and mark the tiles that it intersects as corrected.

        Parameters
        ----------
        tile_index : int
            The tile in whose history the edit is recorded.
        title : str
            The title of the history entry.
        edit : EdgeDiff
            The change to the vessels.
        deleted : EdgeArray, optional
            The edges that extraction must not restore; by default `edit.removed`.
        other_layer_edits : mapping of str to EdgeDiff
            Changes to other layers, which are undone with the edit.
        is_whole_stack : bool
            Whether the edit traces the whole stack. Otherwise other new tiles stay new, so that they are not measured.
        """
        self.register_tiles()
        with self.lock:
            changed_edges = concatenate_edges([edit.removed, edit.added])
            changed_bounds = compute_edge_bounds(changed_edges)
            tile_changes = []
            for index in self.tiles:
                if is_whole_stack or index == tile_index or self.get_tile_record(index).state != "new":
                    box = self.get_tile_box(index)
                    has_overlap = (changed_bounds[1] >= box[0]).all() and (changed_bounds[0] <= box[1]).all()
                    if has_overlap and intersects_box(changed_edges, box).any():
                        tile_changes.append((index, CORRECTED_FIELD, False, True))
            deleted_edges = edit.removed if deleted is None else deleted
            stored_edges = self.edge_store.read_edges(DELETED_LAYER, compute_edge_bounds(deleted_edges))
            deletion = EdgeDiff(added=deleted_edges[~isin_edges(deleted_edges, stored_edges)])
            edits = {VESSEL_LAYER: edit, DELETED_LAYER: deletion, **other_layer_edits}
            self.apply_entry(tile_index, HistoryEntry(title, edits, tile_changes))

    def apply_entry(self, tile_index: int, entry: HistoryEntry, is_user_data: bool = True) -> None:
        """Apply `entry` and append it to a tile's history, unless it is empty."""
        entry = replace(entry, edits={layer: diff for layer, diff in entry.edits.items() if diff})
        if entry.edits or entry.tile_changes:
            with self.project.transaction(is_user_data):
                self.store.write_entry(entry)
                self.store.history.add_entry(tile_index, entry)

    def undo(self, tile_index: int, redo: bool = False) -> HistoryEntry | None:
        """Revert a tile's last history entry, or reapply the next one if `redo`. Return the applied entry."""
        return self.store.undo_entry(tile_index, redo)

    def get_undo_title(self, tile_index: int) -> str | None:
        """Return the title of the history entry that `undo` would revert in a tile."""
        return self.store.history.get_undo_title(tile_index)

    def has_labels(self, tile_index: int) -> bool:
        """Check whether a stored label chunk intersects a tile, including erased chunks and shared chunks."""
        return self.store.labels.has_chunks(TileLayout(self.record.cores).get_core(tile_index, MAX_PLANE_COUNT))

    def read_labels(self, region: Region) -> np.ndarray:
        """Return the (Z, Y, X) uint8 painted labels of `region`. `LabelStore` lists their values."""
        return self.store.labels.read_labels(region)

    def write_labels(self, region: Region, labels: np.ndarray) -> None:
        """Replace the painted labels of `region` with the (Z, Y, X) `labels`."""
        self.register_tiles()
        with self.project.transaction():
            self.store.labels.write_labels(region, labels)
