"""A stack's painted labels, stored as sparse chunks of single planes."""

import zlib
from itertools import product

import numpy as np

from ...image.grid import Region, get_region_shape, intersect_regions, to_local_region
from .database import Database

CHUNK_SHAPE = (1, 256, 256)
MODEL_LABEL_FLAG = 4  # added to a label that came from a model
NO_ROW_LIMIT = -1


class LabelStore:
    """The labels of one stack: 0 unpainted, 1 vessel, 2 background, 3 centerline; plus `MODEL_LABEL_FLAG`."""

    def __init__(self, database: Database, stack_index: int) -> None:
        self._database = database
        self._stack_index = stack_index

    def read_labels(self, region: Region) -> np.ndarray:
        """Return the (Z, Y, X) uint8 labels of `region`."""
        labels = np.zeros(get_region_shape(region), np.uint8)
        for z, y, x, blob in self._read_chunks(region):
            chunk_region = _get_chunk_region(z, y, x)
            overlap = intersect_regions(chunk_region, region) or ()
            chunk = np.frombuffer(zlib.decompress(blob), np.uint8).reshape(CHUNK_SHAPE)
            labels[to_local_region(overlap, region)] = chunk[to_local_region(overlap, chunk_region)]
        return labels

    def write_labels(self, region: Region, labels: np.ndarray) -> None:
        """Replace the labels of `region` with the (Z, Y, X) `labels`, within a transaction."""
        axis_starts = [
            range(axis.start // side * side, axis.stop, side) for axis, side in zip(region, CHUNK_SHAPE, strict=True)
        ]
        for corner in product(*axis_starts):
            chunk_region = _get_chunk_region(*corner)
            overlap = intersect_regions(chunk_region, region) or ()
            chunk = self.read_labels(chunk_region)
            new_labels = labels[to_local_region(overlap, region)]
            if not np.array_equal(chunk[to_local_region(overlap, chunk_region)], new_labels):
                chunk[to_local_region(overlap, chunk_region)] = new_labels
                blob = zlib.compress(chunk.tobytes())
                self._database.execute("REPLACE INTO paint VALUES (?, ?, ?, ?, ?)", self._stack_index, *corner, blob)

    def has_chunks(self, region: Region | None = None) -> bool:
        """Check whether a stored chunk, including an erased one, intersects `region` (by default the whole stack)."""
        if region is None:
            return bool(self._database.execute("SELECT 1 FROM paint WHERE stack = ? LIMIT 1", self._stack_index))
        return bool(self._read_chunks(region, max_count=1))

    def list_chunk_regions(self) -> list[Region]:
        """Return the region of each stored chunk."""
        corners = self._database.execute("SELECT z, y, x FROM paint WHERE stack = ?", self._stack_index)
        return [_get_chunk_region(*corner) for corner in corners]

    def _read_chunks(self, region: Region, max_count: int = NO_ROW_LIMIT) -> list[tuple[int, int, int, bytes]]:
        """Read the corner and the compressed data of the chunks that intersect `region`."""
        query = (
            "SELECT z, y, x, data FROM paint"
            " WHERE stack = ? AND z BETWEEN ? AND ? AND y BETWEEN ? AND ? AND x BETWEEN ? AND ? LIMIT ?"
        )
        corner_bounds = []
        for axis, side in zip(region, CHUNK_SHAPE, strict=True):
            corner_bounds += [axis.start - side + 1, axis.stop - 1]
        return self._database.execute(query, self._stack_index, *corner_bounds, max_count)


def _get_chunk_region(*corner: int) -> Region:
    return tuple(slice(start, start + side) for start, side in zip(corner, CHUNK_SHAPE, strict=True))
