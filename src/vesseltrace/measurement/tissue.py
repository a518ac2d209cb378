"""The space that is measured: a stack, some of its tiles, or a region in them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..image.grid import Grid


@dataclass(frozen=True)
class Coverage:
    """The imaged voxels of a box that has padding or gaps. Equal consecutive planes are stored once."""

    shape: tuple[int, ...]  # in voxels
    plane_bits: np.ndarray  # (K, Y, X / 8), from `np.packbits`
    plane_indices: np.ndarray  # (Z,) indices into `plane_bits`
    cell_fractions: np.ndarray  # (Z, y, x) imaged volume of each cell, relative to the mean cell volume

    @classmethod
    def from_bits(cls, shape: tuple[int, ...], bits: np.ndarray, cell_fractions: np.ndarray) -> Coverage:
        """Compress the (Z, Y, X / 8) packed `bits` of the imaged voxels."""
        is_new_plane = np.append(True, (bits[1:] != bits[:-1]).any(axis=(1, 2)))
        return cls(shape, bits[is_new_plane], is_new_plane.cumsum() - 1, cell_fractions)

    def to_mask(self) -> np.ndarray:
        """Return the (Z, Y, X) boolean mask of the imaged voxels."""
        return self.unpack_planes()[self.plane_indices]

    def unpack_planes(self) -> np.ndarray:
        """Return `plane_bits` as a (K, Y, X) boolean array."""
        return np.unpackbits(self.plane_bits, axis=2, count=self.shape[2]).view(bool)

    def contains(self, relative_positions: np.ndarray) -> np.ndarray:
        """Check whether (N, 3) positions, from 0 to 1 across the box, were imaged."""
        z, y, x = (relative_positions * self.shape + 1e-9).astype(int).clip(0, np.subtract(self.shape, 1)).T
        packed_bytes = self.plane_bits[self.plane_indices[z], y, x // 8]
        return (packed_bytes >> (7 - x % 8)) & 1 == 1


class TissueBlock(NamedTuple):
    """A box divided into cells, each of which is tissue or not. Voxels outside `coverage` are never tissue."""

    cell_grid: Grid
    cell_mask: np.ndarray
    coverage: Coverage | None = None

    @classmethod
    def from_box(
        cls, box: np.ndarray, cell_mask: np.ndarray | None = None, coverage: Coverage | None = None
    ) -> TissueBlock:
        """Divide the (2, 3) `box` in µm into the cells of the 3D `cell_mask`. By default, all of it is tissue."""
        if cell_mask is None:
            cell_mask = np.ones((1, 1, 1), bool)
        if coverage:
            cell_mask = cell_mask & (coverage.cell_fractions > 0)
        return cls(make_cell_grid(box, cell_mask.shape), cell_mask, coverage)

    @property
    def volume_um3(self) -> float:
        cell_volume_um3 = math.prod(self.cell_grid.spacing)
        if self.coverage:
            return float(self.coverage.cell_fractions[self.cell_mask].sum(dtype=float)) * cell_volume_um3
        return int(np.count_nonzero(self.cell_mask)) * cell_volume_um3

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Check whether each of (N, 3) positions in µm is in tissue."""
        coordinates = self.cell_grid.to_index(points) + 0.5
        indices = np.floor(coordinates + 1e-9).astype(int)
        is_tissue = ((indices >= 0) & (indices < self.cell_grid.shape)).all(axis=1)
        is_tissue[is_tissue] = self.cell_mask[tuple(indices[is_tissue].T)]
        if self.coverage:
            is_tissue[is_tissue] = self.coverage.contains(coordinates[is_tissue] / self.cell_grid.shape)
        return is_tissue


def rasterize_outline(outline: Sequence[Sequence[float]], rows: slice, columns: slice) -> np.ndarray:
    """Return the (Y, X) mask of the pixels in `rows` and `columns` whose centers are inside a polygon.

    `outline` has the vertices as y, x in pixels. A scanline fill is much faster than testing each pixel.
    """
    starts = np.array(outline, float)
    ends = np.roll(starts, 1, axis=0)
    y = np.arange(rows.start, rows.stop)
    row_indices, side_indices = np.nonzero((starts[:, 0] <= y[:, None]) != (ends[:, 0] <= y[:, None]))
    start_y, start_x = starts[side_indices].T
    end_y, end_x = ends[side_indices].T
    crossing_x = start_x + (y[row_indices] - start_y) * (end_x - start_x) / (end_y - start_y)
    column_count = columns.stop - columns.start
    column_indices = np.ceil(crossing_x - columns.start).clip(0, column_count).astype(int)
    is_toggled = np.zeros((len(y), column_count + 1), bool)
    np.logical_xor.at(is_toggled, (row_indices, column_indices), True)
    return np.logical_xor.accumulate(is_toggled[:, :-1], axis=1)


def make_cell_grid(box: np.ndarray, shape: tuple[int, ...]) -> Grid:
    """Return the grid of `shape` whose cells fill the (2, 3) `box` in µm."""
    cell_size_um = (box[1] - box[0]) / shape
    origin_um = box[0] + cell_size_um / 2
    return Grid(shape, tuple(cell_size_um.tolist()), tuple(origin_um.tolist()))


@dataclass(frozen=True)
class Tissue:
    """The union of non-overlapping blocks."""

    blocks: Sequence[TissueBlock]

    @cached_property
    def volume_um3(self) -> float:
        return float(sum(block.volume_um3 for block in self.blocks))

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Check whether each of (N, 3) positions in µm is in tissue."""
        if len(self.blocks) == 1:
            return self.blocks[0].contains(points)
        is_tissue = np.zeros(len(points), bool)
        x_order = points[:, 2].argsort()
        sorted_y = points[x_order, 1]
        sorted_x = points[x_order, 2]
        for block in self.blocks:
            lower_corner, upper_corner = block.cell_grid.bounds + np.array([[-1e-6], [1e-6]])
            x_range = slice(*sorted_x.searchsorted([lower_corner[2], upper_corner[2]]))
            is_in_y_range = (sorted_y[x_range] >= lower_corner[1]) & (sorted_y[x_range] <= upper_corner[1])
            rows = x_order[x_range][is_in_y_range]
            is_tissue[rows] |= block.contains(points[rows])
        return is_tissue

    def sample_points(self, point_count: int) -> np.ndarray:
        """Draw approximately `point_count` uniformly distributed (N, 3) positions in µm, with a fixed seed."""
        rng = np.random.default_rng(0)
        samples = [np.zeros((0, 3))]
        for block in self.blocks:
            flat_indices = np.flatnonzero(block.cell_mask)
            if not len(flat_indices):
                continue
            cells_volume_um3 = len(flat_indices) * math.prod(block.cell_grid.spacing)
            sampled_indices = rng.choice(flat_indices, round(point_count * cells_volume_um3 / self.volume_um3))
            cell_indices = np.column_stack(np.unravel_index(sampled_indices, block.cell_mask.shape))
            points = block.cell_grid.to_position(cell_indices + rng.uniform(-0.5, 0.5, cell_indices.shape))
            samples.append(points[block.contains(points)])
        return np.concatenate(samples)
