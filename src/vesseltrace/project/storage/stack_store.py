"""Everything that a project stores about one stack. None of it needs the images."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ...errors import InputError
from ...graph.edge_array import EdgeArray, EdgeDiff, rescale_edges
from ...image.grid import Spacing
from ..history_titles import get_title_label
from .database import STACK_TABLES, Database
from .edges import EdgeStore, EditConflictError
from .history import CORRECTED_FIELD, EXTRACT_TITLE, HistoryEntry, HistoryStore
from .labels import LabelStore
from .records import StackRecord, TileRecord

NEW_TILE_RECORD = TileRecord()


class StackStore:
    """The rows of one stack. Its records are mirrored in memory, and roll back with a transaction.

    Attributes
    ----------
    stack_index : int
        The stack's key in every table.
    record : StackRecord
    tile_records : dict of int to TileRecord
        The tiles that have a row.
    edges : EdgeStore
    history : HistoryStore
    labels : LabelStore
    lock : threading.RLock
        The database's lock.
    revision : int
        Incremented by each change to the edges or tiles. It starts at 0 on opening.
    """

    def __init__(self, database: Database, stack_index: int, record: StackRecord) -> None:
        self._database = database
        self.lock = database.lock
        self.stack_index = stack_index
        self.record = record
        self.edges = EdgeStore(database, stack_index)
        self.history = HistoryStore(database, stack_index)
        self.labels = LabelStore(database, stack_index)
        self.revision = 0
        rows = database.execute("SELECT tile, json FROM tiles WHERE stack = ?", stack_index)
        self.tile_records = {
            tile_index: TileRecord.model_validate_json(record_json) for tile_index, record_json in rows
        }

    @property
    def spacing(self) -> Spacing:
        """The voxel size (z, y, x) in µm. Raises `InputError` if it is unknown."""
        if not self.record.spacing:
            raise InputError(f"The voxel size of {self.record.name} is unknown: specify it as z, y, x in µm.")
        return self.record.spacing

    @property
    def has_user_data(self) -> bool:
        """Whether the stack has any data that extraction cannot reproduce."""
        if self.record.spot_checks or self.record.outline:
            return True
        if any(record.verdict for record in self.tile_records.values()):
            return True
        return self.history.has_corrections() or self.labels.has_chunks()

    def get_tile_record(self, tile_index: int) -> TileRecord:
        """Return a tile's record; the default one for a new tile."""
        return self.tile_records.get(tile_index, NEW_TILE_RECORD)

    def update_record(self, **changes: Any) -> None:
        """Change fields of `record`."""
        with self._database.transaction():
            record = self.record.with_fields(**changes)
            self._database.execute("REPLACE INTO stacks VALUES (?, ?)", self.stack_index, record.model_dump_json())
            self._database.set_mirrored_attribute(self, "record", record)

    def update_cache(self, **changes: Any) -> None:
        """Change derived fields of `record`. If the database cannot be written, they change only in memory."""
        with self.lock:
            record = self.record.with_fields(**changes)
            if record != self.record:
                with suppress(InputError):
                    self.update_record(**changes)
                self._database.set_mirrored_attribute(self, "record", record)

    def update_tile_cache(self, changes: Mapping[int, Mapping[str, Any]]) -> None:
        """Change derived fields of tiles, by tile index and outside the history, as `update_cache` does."""
        with self.lock:
            records = {index: self.get_tile_record(index).with_fields(**fields) for index, fields in changes.items()}
            if records:
                with suppress(InputError), self._database.transaction():
                    self._write_tile_records(records)
                self._database.set_mirrored_attribute(self, "tile_records", self.tile_records | records)

    def set_spacing(self, spacing: Spacing) -> None:
        """Set the voxel size in µm, and rescale all edges and history so that they stay on the same voxels."""
        with self._database.transaction():
            old_spacing = self.record.spacing
            rescale = partial(rescale_edges, old_spacing=old_spacing or spacing, new_spacing=spacing)
            self.history.transform_edges(rescale)
            self.edges.transform_edges(rescale, spacing)
            former_spacings = dict.fromkeys(filter(None, [*self.record.former_spacings, old_spacing]))
            self.update_record(spacing=spacing, former_spacings=list(former_spacings))

    def write_entry(self, entry: HistoryEntry) -> None:
        """Apply `entry` to the edges and tiles without adding it to the history, within a transaction."""
        for layer, diff in entry.edits.items():
            self.edges.apply_diff(layer, diff, self.spacing)
        self.revision += 1
        records: dict[int, TileRecord] = {}
        for tile_index, field_name, _, value in entry.tile_changes:
            record = records.get(tile_index, self.get_tile_record(tile_index))
            records[tile_index] = record.with_fields(**{field_name: value})
        self._write_tile_records(records)

    def undo_entry(self, tile_index: int, redo: bool) -> HistoryEntry | None:
        """Revert a tile's last history entry, or reapply the next one if `redo`. Return the applied entry."""
        with self._database.transaction():
            entry = self.history.pop_entry(tile_index, redo)
            if entry is None:
                return None
            if self.get_tile_record(tile_index).verdict == "approved" and entry.title == EXTRACT_TITLE:
                raise InputError("This tile is approved, so its extraction stays. Press Approve to take that back.")
            tile_changes = entry.tile_changes
            if not redo:  # a tile stays corrected while any other entry marks it
                retained_fields = {(index, CORRECTED_FIELD) for index in self.history.find_corrected_tiles()}
                tile_changes = [change for change in tile_changes if tuple(change[:2]) not in retained_fields]
            try:
                self.write_entry(replace(entry, tile_changes=tile_changes))
            except EditConflictError as error:
                label = get_title_label(entry.title)
                raise EditConflictError(
                    f"Work in a neighbouring tile has changed what '{label}' did. Undo that first."
                ) from error
        return entry

    def write_export_layers(self, layers: Mapping[str, EdgeArray]) -> None:
        """Store each of the edge `layers` that does not exist yet, even if another process has the project open."""
        # No file can be imported into a read-only directory, so the layers are not needed there.
        error_handler = suppress(InputError) if self._database.read_only_reason else nullcontext()
        with error_handler, self._database.transaction(without_file_lock=True):
            for layer, edges in layers.items():
                if not len(self.edges.read_edges(layer)):
                    self.edges.apply_diff(layer, EdgeDiff(added=edges), self.spacing)

    def delete_rows(self) -> None:
        """Delete all rows of the stack, within a transaction."""
        statement = "DELETE FROM changes WHERE step IN (SELECT step FROM history WHERE stack = ?)"
        self._database.execute(statement, self.stack_index)
        for table in ("stacks", *STACK_TABLES):
            self._database.execute(f"DELETE FROM {table} WHERE stack = ?", self.stack_index)
        self._database.set_mirrored_attribute(self, "tile_records", {})

    def archive_rows(self) -> None:
        """Move all tiles, edges, history and labels to a new archived stack, within a transaction."""
        archive_index = _find_unused_stack_index(self._database)
        archive_name = f"{self.record.name} (archive {archive_index})"
        record = self.record.with_fields(name=archive_name, archived=True, superseded=True)
        self._database.execute("INSERT INTO stacks VALUES (?, ?)", archive_index, record.model_dump_json())
        for table in STACK_TABLES:
            self._database.execute(f"UPDATE {table} SET stack = ? WHERE stack = ?", archive_index, self.stack_index)
        self._database.set_mirrored_attribute(self, "tile_records", {})

    def _write_tile_records(self, records: dict[int, TileRecord]) -> None:
        for tile_index, record in records.items():
            record_json = record.model_dump_json()
            self._database.execute("REPLACE INTO tiles VALUES (?, ?, ?)", self.stack_index, tile_index, record_json)
        self._database.set_mirrored_attribute(self, "tile_records", self.tile_records | records)


def create_stack_store(database: Database, record: StackRecord) -> StackStore:
    """Store `record` as a new stack, within a transaction."""
    store = StackStore(database, _find_unused_stack_index(database), record)
    store.update_record()
    return store


def read_stack_stores(database: Database, is_archived: bool) -> list[StackStore]:
    """Return the stores whose `archived` flag equals `is_archived`, in order of creation."""
    rows = database.execute("SELECT stack, json FROM stacks ORDER BY stack")
    records = {stack_index: StackRecord.model_validate_json(record_json) for stack_index, record_json in rows}
    return [StackStore(database, index, record) for index, record in records.items() if record.archived == is_archived]


def _find_unused_stack_index(database: Database) -> int:
    [(max_index,)] = database.execute("SELECT coalesce(max(stack), -1) FROM stacks")
    return max_index + 1
