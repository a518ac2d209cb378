"""The log of every change to a stack's edges, for undo and redo.

Each tile has a separate history, so that undo never reverts a background extraction of another tile.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...graph.edge_array import EdgeArray, EdgeDiff
from .database import Database
from .edges import decode_edges, encode_edges

# The stored title that distinguishes extractions from corrections. It must not change with any display label.
EXTRACT_TITLE = "Extract"
# The stored names of the `TileRecord` fields that an entry can change.
ORIGIN_FIELD = "origin"
CORRECTED_FIELD = "corrected"
VERDICT_FIELD = "verdict"

TileChange = tuple[int, str, Any, Any]  # tile index, field name, old value, new value


@dataclass(frozen=True)
class HistoryEntry:
    """One undoable action.

    Parameters
    ----------
    title : str
        The action's name.
    edits : dict of str to EdgeDiff
        The change to each edge layer.
    tile_changes : list of (int, str, object, object)
        The tile index, field name, old value and new value of each change to a `TileRecord`.
    """

    title: str
    edits: dict[str, EdgeDiff]
    tile_changes: list[TileChange] = field(default_factory=list)

    def invert(self) -> HistoryEntry:
        """Return the entry that reverts this one."""
        edits = {layer: diff.invert() for layer, diff in self.edits.items()}
        tile_changes = [(index, name, new_value, old_value) for index, name, old_value, new_value in self.tile_changes]
        return HistoryEntry(self.title, edits, tile_changes)


class HistoryStore:
    """The history entries of one stack. Call the methods that write within a transaction."""

    def __init__(self, database: Database, stack_index: int) -> None:
        self._execute = database.execute
        self._stack_index = stack_index

    def add_entry(self, tile_index: int, entry: HistoryEntry) -> None:
        """Append `entry` to a tile's history, and discard the entries that could be redone."""
        key = (self._stack_index, tile_index)
        undone_clause = "FROM history WHERE (stack, tile) = (?, ?) AND undone"
        self._execute(f"DELETE FROM changes WHERE step IN (SELECT step {undone_clause})", *key)
        self._execute(f"DELETE {undone_clause}", *key)
        self._execute(
            "INSERT INTO history VALUES (NULL, ?, ?, ?, 0, ?)", *key, entry.title, json.dumps(entry.tile_changes)
        )
        [(entry_id,)] = self._execute("SELECT last_insert_rowid()")
        for layer, diff in entry.edits.items():
            blobs = (encode_edges(diff.removed), encode_edges(diff.added))
            self._execute("INSERT INTO changes VALUES (?, ?, ?, ?)", entry_id, layer, *blobs)

    def pop_entry(self, tile_index: int, redo: bool) -> HistoryEntry | None:
        """Mark a tile's last entry as undone, or the next as redone if `redo`. Return the entry to apply, or None."""
        sort_order = "ASC" if redo else "DESC"
        query = "SELECT step, title, tiles FROM history WHERE (stack, tile, undone) = (?, ?, ?)"
        rows = self._execute(f"{query} ORDER BY step {sort_order} LIMIT 1", self._stack_index, tile_index, redo)
        if not rows:
            return None
        [(entry_id, title, tile_changes_json)] = rows
        self._execute("UPDATE history SET undone = ? WHERE step = ?", not redo, entry_id)
        change_rows = self._execute("SELECT layer, removed, added FROM changes WHERE step = ?", entry_id)
        edits = {layer: EdgeDiff(decode_edges(removed), decode_edges(added)) for layer, removed, added in change_rows}
        entry = HistoryEntry(title, edits, json.loads(tile_changes_json))
        return entry if redo else entry.invert()

    def get_undo_title(self, tile_index: int) -> str | None:
        """Return the title of a tile's last entry that is not undone."""
        query = "SELECT title FROM history WHERE (stack, tile, undone) = (?, ?, 0) ORDER BY step DESC LIMIT 1"
        rows = self._execute(query, self._stack_index, tile_index)
        return rows[0][0] if rows else None

    def has_corrections(self) -> bool:
        """Check whether the history has an entry, including an undone one, whose title is not `EXTRACT_TITLE`."""
        query = "SELECT 1 FROM history WHERE stack = ? AND title != ? LIMIT 1"
        return bool(self._execute(query, self._stack_index, EXTRACT_TITLE))

    def find_corrected_tiles(self) -> set[int]:
        """Return the indices of the tiles that are marked as corrected by an entry that is not undone."""
        rows = self._execute("SELECT DISTINCT tiles FROM history WHERE stack = ? AND NOT undone", self._stack_index)
        tile_changes = (change for (changes_json,) in rows for change in json.loads(changes_json))
        return {tile_index for tile_index, field_name, *_ in tile_changes if field_name == CORRECTED_FIELD}

    def transform_edges(self, transform: Callable[[EdgeArray], EdgeArray]) -> None:
        """Apply `transform` to the removed and added edges of every entry."""
        key_query = "SELECT step, layer FROM changes JOIN history USING (step) WHERE stack = ?"
        for key in self._execute(key_query, self._stack_index):
            [blobs] = self._execute("SELECT removed, added FROM changes WHERE (step, layer) = (?, ?)", *key)
            new_blobs = [encode_edges(transform(decode_edges(blob))) for blob in blobs]
            self._execute("UPDATE changes SET (removed, added) = (?, ?) WHERE (step, layer) = (?, ?)", *new_blobs, *key)
