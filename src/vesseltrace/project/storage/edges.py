"""A stack's edges, stored in spatial cells, so that a tile or an edit reads and writes only its neighborhood."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np

from ...errors import InputError
from ...graph.edge_array import (
    NO_EDGES,
    EdgeArray,
    EdgeDiff,
    as_edge_array,
    compute_edge_bounds,
    concatenate_edges,
    intersects_box,
    isin_edges,
)
from .database import Database

# Layer names are stored. docs/project-format.md lists them all.
VESSEL_LAYER = "vessels"
DELETED_LAYER = "deleted"
DISMISSED_LAYER = "dismissed"
PERFUSED_LAYER = "perfused"
UNPERFUSED_LAYER = "unperfused"
CONFLICT_LAYER_PREFIX = "conflict"

UNBOUNDED_BOX = np.array([[-np.inf] * 3, [np.inf] * 3])
CELL_SIDE_PIXELS = 128
CELL_ID_STRIDES = (2**24, 1)  # of a cell's row and column
STORED_DTYPE = "<f8"
COMPRESSION_LEVEL = 1


class EditConflictError(InputError):
    """An edit does not apply to the graph, which has changed since the edit was computed."""


def encode_edges(edges: EdgeArray) -> bytes:
    """Serialize (E, 2, 6) `edges` as compressed little-endian float64."""
    return zlib.compress(edges.astype(STORED_DTYPE).tobytes(), COMPRESSION_LEVEL)


def decode_edges(blob: bytes) -> EdgeArray:
    """Deserialize the output of `encode_edges`."""
    try:
        return as_edge_array(np.frombuffer(zlib.decompress(blob), STORED_DTYPE))
    except (zlib.error, ValueError) as error:
        raise InputError(f"The project's database is corrupt: an edge blob can't be decoded ({error}).") from error


class EdgeStore:
    """The named edge layers of one stack. Call the methods that write within a transaction."""

    def __init__(self, database: Database, stack_index: int) -> None:
        self._database = database
        self._stack_index = stack_index

    def read_edges(self, layer: str, box: np.ndarray = UNBOUNDED_BOX) -> EdgeArray:
        """Return the edges of `layer` whose bounds intersect the (2, 3) `box` in µm; by default all."""
        edges = concatenate_edges(self._read_cells(layer, box).values())
        if box is UNBOUNDED_BOX:
            return edges
        return edges[intersects_box(edges, box)]

    def list_layers(self, prefix: str) -> list[str]:
        """Return the names of the nonempty layers whose first word is `prefix`, in alphabetical order."""
        query = "SELECT DISTINCT layer FROM sticks WHERE stack = ? AND layer GLOB ? ORDER BY layer"
        return [layer for (layer,) in self._database.execute(query, self._stack_index, f"{prefix} *")]

    def apply_diff(self, layer: str, diff: EdgeDiff, spacing: Sequence[float]) -> None:
        """Remove and add edges in a layer.

        Parameters
        ----------
        layer : str
            The layer's name.
        diff : EdgeDiff
            The edges to remove and to add.
        spacing : (3,) sequence of float
            The voxel size in µm, which determines the cells.

        Raises
        ------
        EditConflictError
            If an edge to remove is missing, or an edge to add exists.
        """
        if not diff:
            return
        cells = self._read_cells(layer, compute_edge_bounds(concatenate_edges([diff.removed, diff.added])))
        stored_edges = concatenate_edges(cells.values())
        removed_mask = isin_edges(stored_edges, diff.removed)
        if removed_mask.sum() != len(diff.removed) or isin_edges(diff.added, stored_edges[~removed_mask]).any():
            raise EditConflictError(f"The edges of layer '{layer}' have changed since the edit, so it was not applied.")

        changed_cells = {}
        cell_stops = np.cumsum([len(edges) for edges in cells.values()], dtype=int)
        for cell_id, cell_mask in zip(cells, np.split(removed_mask, cell_stops), strict=False):
            if cell_mask.any():
                changed_cells[cell_id] = cells[cell_id][~cell_mask]
        for cell_id, added_edges in _group_edges_by_cell(diff.added, spacing).items():
            if cell_id not in changed_cells:
                changed_cells[cell_id] = self._read_cell(layer, cell_id)
            changed_cells[cell_id] = concatenate_edges([changed_cells[cell_id], added_edges])
        for cell_id, edges in changed_cells.items():
            self._write_cell(layer, cell_id, edges)

    def transform_edges(self, transform: Callable[[EdgeArray], EdgeArray], spacing: Sequence[float]) -> None:
        """Apply `transform` to every layer, and assign the results to cells for the new voxel size `spacing`."""
        for (layer,) in self._database.execute("SELECT DISTINCT layer FROM sticks WHERE stack = ?", self._stack_index):
            edges = self.read_edges(layer)
            self._database.execute("DELETE FROM sticks WHERE (stack, layer) = (?, ?)", self._stack_index, layer)
            self.apply_diff(layer, EdgeDiff(added=transform(edges)), spacing)

    def _read_cells(self, layer: str, box: np.ndarray) -> dict[int, EdgeArray]:
        """Read the cells whose bounds intersect `box` in y and x."""
        query = (
            "SELECT cell, data FROM sticks"
            " WHERE (stack, layer) = (?, ?) AND y1 >= ? AND x1 >= ? AND y0 <= ? AND x0 <= ?"
        )
        rows = self._database.execute(query, self._stack_index, layer, *box[:, 1:].ravel().tolist())
        return {cell_id: decode_edges(blob) for cell_id, blob in rows}

    def _read_cell(self, layer: str, cell_id: int) -> EdgeArray:
        query = "SELECT data FROM sticks WHERE (stack, layer, cell) = (?, ?, ?)"
        rows = self._database.execute(query, self._stack_index, layer, cell_id)
        return decode_edges(rows[0][0]) if rows else NO_EDGES

    def _write_cell(self, layer: str, cell_id: int, edges: EdgeArray) -> None:
        """Replace a cell's edges. An empty cell has no row."""
        key = (self._stack_index, layer, cell_id)
        self._database.execute("DELETE FROM sticks WHERE (stack, layer, cell) = (?, ?, ?)", *key)
        if len(edges):
            bounds_um = compute_edge_bounds(edges)[:, 1:].ravel().tolist()
            statement = "INSERT INTO sticks VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            self._database.execute(statement, *key, *bounds_um, encode_edges(edges))


def _group_edges_by_cell(edges: EdgeArray, spacing: Sequence[float]) -> dict[int, EdgeArray]:
    """Group `edges` by the cell that contains their midpoint, keeping their order within each cell."""
    cell_size_um = np.multiply(spacing[1:], CELL_SIDE_PIXELS)
    cell_ids = np.floor(as_edge_array(edges).midpoints[:, 1:] / cell_size_um).astype(int) @ CELL_ID_STRIDES
    order = cell_ids.argsort(kind="stable")
    unique_ids, start_indices = np.unique(cell_ids[order], return_index=True)
    groups = map(as_edge_array, np.split(edges[order], start_indices[1:]))
    return dict(zip(unique_ids.tolist(), groups, strict=False))
