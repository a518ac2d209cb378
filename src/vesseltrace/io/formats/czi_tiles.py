"""Group a CZI scene's sub-blocks into tiles.

Each sub-block has its own position, and the M index only orders those of one plane, so it doesn't identify a tile.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...image.grid import Region

MIN_SAME_TILE_OVERLAP = 0.6  # the fraction of its area that a shifted sub-block has in common with its tile's last one


class SubBlock(NamedTuple):
    """A rectangle of pixels in one plane."""

    offset: int  # in the file, in bytes
    pixel_type: int
    compression: int
    start: dict[str, int]  # along each of the file's dimensions
    shape: tuple[int, int]

    @property
    def plane_index(self) -> tuple[int, ...]:
        """The (T, C, Z) index of the sub-block's plane."""
        return self.start.get("T", 0), self.start.get("C", 0), self.start.get("Z", 0)

    @property
    def rectangle(self) -> tuple[int, ...]:
        """The (y_start, x_start, y_stop, x_stop) bounds in the file's pixel coordinates, with exclusive stops."""
        y = self.start["Y"]
        x = self.start["X"]
        return y, x, y + self.shape[0], x + self.shape[1]

    @property
    def region(self) -> Region:
        """The rectangle as Y and X slices."""
        top, left, bottom, right = self.rectangle
        return slice(top, bottom), slice(left, right)


def group_into_tiles(blocks: Sequence[SubBlock]) -> list[list[SubBlock]]:
    """Group the sub-blocks that image the same field, at most one in each plane.

    Returns
    -------
    list of list of SubBlock
        The tiles, in the order of their first sub-blocks' M index and position.
    """
    tiles: list[list[SubBlock]] = []
    tile_indices: dict[tuple[int, ...], list[int]] = {}  # keyed by the rectangles of the tiles' sub-blocks
    ordered_blocks = sorted(blocks, key=lambda block: (block.plane_index, _get_tile_order(block)))
    for _, plane_blocks in groupby(ordered_blocks, key=lambda block: block.plane_index):
        unassigned_indices = set(range(len(tiles)))
        unmatched_blocks = []
        for block in plane_blocks:
            index = next(
                (candidate for candidate in tile_indices.get(block.rectangle, ()) if candidate in unassigned_indices),
                None,
            )
            if index is None:
                unmatched_blocks.append(block)
            else:
                tiles[index].append(block)
                unassigned_indices.remove(index)
        for block in unmatched_blocks:
            index = _find_overlapping_tile(block, {candidate: tiles[candidate][-1] for candidate in unassigned_indices})
            if index is None:
                index = len(tiles)
                tiles.append([])
            tiles[index].append(block)
            unassigned_indices.discard(index)
            tile_indices.setdefault(block.rectangle, []).append(index)
    return sorted(tiles, key=lambda tile: _get_tile_order(tile[0]))


def get_bounding_region(blocks: Sequence[SubBlock]) -> Region:
    """Return the Z, Y and X slices that contain all `blocks`, in the file's coordinates."""
    depths = [block.plane_index[2] for block in blocks]
    tops, lefts, bottoms, rights = zip(*(block.rectangle for block in blocks), strict=True)
    return slice(min(depths), max(depths) + 1), slice(min(tops), max(bottoms)), slice(min(lefts), max(rights))


def _get_tile_order(block: SubBlock) -> tuple[int, ...]:
    return block.start.get("M", 0), *block.rectangle


def _find_overlapping_tile(block: SubBlock, last_blocks: dict[int, SubBlock]) -> int | None:
    """Return the index of the tile that overlaps `block` most, or None if below `MIN_SAME_TILE_OVERLAP`."""
    if not last_blocks:
        return None
    rectangles = np.array([last_block.rectangle for last_block in last_blocks.values()])
    starts = np.maximum(rectangles[:, :2], block.rectangle[:2])
    stops = np.minimum(rectangles[:, 2:], block.rectangle[2:])
    overlap_fractions = ((stops - starts).clip(0) / block.shape).prod(axis=1)
    return list(last_blocks)[overlap_fractions.argmax()] if overlap_fractions.max() >= MIN_SAME_TILE_OVERLAP else None
