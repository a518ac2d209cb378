"""The geometry of a stack's tiles, which are the units of extraction, editing and review."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..image.grid import Region, Spacing, pad_region, split_into_blocks
from ..image.stack import Stack

CoreBounds = tuple[int, int, int, int]  # start and stop in y, then in x, in pixels

MAX_FIELD_SIDE_PIXELS = 1100  # a larger field is split into tiles of `SPLIT_TILE_SHAPE`
SPLIT_TILE_SHAPE = (640, 640)
# These two are in pixels of the network's input, after binning.
TILE_MARGIN_PIXELS = 48
REGION_ALIGNMENT_PIXELS = 32
MIN_NETWORK_PIXEL_SIZE_UM = 0.7  # finer pixels are binned before they reach a network
BINNING_TOLERANCE = 1e-6  # keeps rounding errors from raising an integer bin size
MAX_STACK_DEPTH_VOXELS = 1e6


@dataclass(frozen=True)
class TileLayout:
    """A partition of a stack in y and x. Every tile spans all planes.

    Parameters
    ----------
    cores : sequence of (int, int, int, int)
        Each tile's start and stop in y, then in x, in pixels.
    """

    cores: Sequence[CoreBounds]

    @classmethod
    def from_stack(cls, stack: Stack) -> TileLayout:
        """Create one tile for each field of `stack`, or several for a large field."""
        cores = []
        for _, field_y, field_x in stack.cores:
            field_shape = (field_y.stop - field_y.start, field_x.stop - field_x.start)
            tile_shape = SPLIT_TILE_SHAPE if max(field_shape) > MAX_FIELD_SIDE_PIXELS else field_shape
            top = field_y.start
            left = field_x.start
            for y, x in split_into_blocks(field_shape, tile_shape, (1, 1)):
                cores.append((top + y.start, top + y.stop, left + x.start, left + x.stop))
        return cls(cores)

    @property
    def plane_shape(self) -> tuple[int, int]:
        """The (Y, X) size in pixels that the tiles cover."""
        return max(core[1] for core in self.cores), max(core[3] for core in self.cores)

    def get_core(self, tile_index: int, plane_count: int) -> Region:
        """Return the region of a tile without its margin, in a stack of `plane_count` planes."""
        y_start, y_stop, x_start, x_stop = self.cores[tile_index]
        return slice(0, plane_count), slice(y_start, y_stop), slice(x_start, x_stop)

    def get_region(self, tile_index: int, stack_shape: Sequence[int], spacing: Spacing | None) -> Region:
        """Return a tile's core with a margin, within the (Z, Y, X) `stack_shape`.

        All region origins are aligned to one lattice, so that the maps of adjacent tiles are equal in their overlap.
        """
        bin_size = math.ceil(MIN_NETWORK_PIXEL_SIZE_UM / spacing[2] - BINNING_TOLERANCE) if spacing else 1
        margin_pixels = TILE_MARGIN_PIXELS * bin_size
        alignment_pixels = REGION_ALIGNMENT_PIXELS * bin_size
        z, y, x = pad_region(self.get_core(tile_index, stack_shape[0]), (0, margin_pixels, margin_pixels), stack_shape)
        return (
            z,
            slice(y.start - y.start % alignment_pixels, y.stop),
            slice(x.start - x.start % alignment_pixels, x.stop),
        )

    def get_box(self, tile_index: int, spacing: Spacing) -> np.ndarray:
        """Return the (2, 3) corners of a tile's core in µm. Its z range is ±`MAX_STACK_DEPTH_VOXELS`."""
        y_start, y_stop, x_start, x_stop = self.cores[tile_index]
        corners = np.array([(-MAX_STACK_DEPTH_VOXELS, y_start, x_start), (MAX_STACK_DEPTH_VOXELS, y_stop, x_stop)])
        return (corners - 0.5) * spacing
