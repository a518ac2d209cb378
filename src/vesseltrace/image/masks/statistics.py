"""One pass over a mask of any size, which collects what is needed to infer its rule."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..grid import Volume, split_into_blocks

SLAB_SHAPE = (32, 1024, 2048)  # voxels read at a time
BLOCK_SHAPE = (32, 256, 256)
MAX_UNSPLIT_VOXELS = 2**22
SAMPLE_BLOCK_COUNT = 3
MAX_COUNTED_LEVELS = 16
MAX_EXACT_MODE_VOXELS = 2**18
MODE_SAMPLE_STRIDE = 17  # a prime, which does not align with the rows


@dataclass(frozen=True)
class MaskStatistics:
    """The values of a whole mask, and a sample of its geometry.

    Parameters
    ----------
    minimum, maximum : float
        Of the finite voxels; +inf and -inf if there are none.
    level_counts : dict or None
        The voxel count of each finite value, or None if there are more than `MAX_COUNTED_LEVELS`.
    missing_count : int
        The number of voxels that are not finite.
    samples : list of (Z, Y, X) ndarray
        The blocks with the most edges.
    """

    minimum: float
    maximum: float
    level_counts: dict[float, int] | None
    missing_count: int
    samples: list[np.ndarray]

    @property
    def is_within_unit_range(self) -> bool:
        """Whether the values may be probabilities."""
        return self.minimum >= 0 and self.maximum <= 1

    def select_value(self, value: float) -> list[np.ndarray]:
        """Select the sampled voxels that equal `value`."""
        return [block == value for block in self.samples]

    def get_values(self) -> np.ndarray:
        """Return the finite sampled values, flattened."""
        return np.concatenate([block[np.isfinite(block)] for block in self.samples])

    def find_mode(self) -> float:
        """Find the most common value."""
        if self.level_counts:
            return max(self.level_counts, key=self.level_counts.__getitem__)
        sampled_values = self.get_values()
        if sampled_values.size >= MAX_EXACT_MODE_VOXELS:
            sampled_values = sampled_values[::MODE_SAMPLE_STRIDE]
        distinct_values, voxel_counts = np.unique(sampled_values, return_counts=True)
        return float(distinct_values[voxel_counts.argmax()])

    def fill_missing(self) -> MaskStatistics:
        """Return a copy in which NaN is a background of 0. The minimum must be positive."""
        level_counts = self.level_counts and self.level_counts | {0.0: self.missing_count}
        return MaskStatistics(0.0, self.maximum, level_counts, 0, [np.nan_to_num(block) for block in self.samples])

    def remove_minimum(self) -> MaskStatistics:
        """Return a copy in which the voxels with the minimum value are replaced by NaN."""
        samples = [np.where(block > self.minimum, block, np.float32(np.nan)) for block in self.samples]
        if self.level_counts:
            level_counts = {level: count for level, count in self.level_counts.items() if level > self.minimum}
            return MaskStatistics(min(level_counts), self.maximum, level_counts, 0, samples)
        minimum = min(float(np.fmin.reduce(block, axis=None, initial=np.inf)) for block in samples)
        return MaskStatistics(minimum, self.maximum, None, 0, samples)


def compute_mask_statistics(volume: Volume) -> MaskStatistics:
    """Compute the statistics of a (Z, Y, X) `volume` in a single pass over its slabs."""
    is_small = np.prod(volume.shape, dtype=float) <= MAX_UNSPLIT_VOXELS
    minimum = np.inf
    maximum = -np.inf
    missing_count = 0
    level_counts: Counter[float] = Counter()
    ranked_samples: list[tuple[tuple[int, int], np.ndarray]] = []
    for slab_region in split_into_blocks(volume.shape, volume.shape if is_small else SLAB_SHAPE):
        slab = np.asarray(volume[slab_region])
        for block_region in split_into_blocks(slab.shape, slab.shape if is_small else BLOCK_SHAPE):
            block = np.array(slab[block_region])
            values = block.ravel()
            if block.dtype.kind == "f" and not (is_finite := np.isfinite(block)).all():
                values = block[is_finite]
                block[~is_finite] = np.nan
                missing_count += block.size - values.size
            if not values.size:
                continue
            block_counts = _count_distinct_values(values, extremes_only=len(level_counts) > MAX_COUNTED_LEVELS)
            minimum = min(minimum, *block_counts)
            maximum = max(maximum, *block_counts)
            if len(level_counts) <= MAX_COUNTED_LEVELS:
                level_counts.update(block_counts)
            has_intermediate_values = len(block_counts) > 2 or sum(block_counts.values()) < block.size
            edge_count = 0 if is_small else _count_edges(block)
            ranked_samples.append(((has_intermediate_values, edge_count), block))
            ranked_samples.sort(key=lambda entry: entry[0], reverse=True)
            del ranked_samples[SAMPLE_BLOCK_COUNT:]
    return MaskStatistics(
        minimum,
        maximum,
        dict(level_counts) if len(level_counts) <= MAX_COUNTED_LEVELS else None,
        missing_count,
        [block for _, block in ranked_samples],
    )


def _count_distinct_values(voxel_values: np.ndarray, extremes_only: bool) -> dict[float, int]:
    """Count the voxels of each distinct value. Sorting is skipped for a binary mask."""
    minimum = voxel_values.min()
    maximum = voxel_values.max()
    counts_by_value = {float(value): int(np.count_nonzero(voxel_values == value)) for value in {minimum, maximum}}
    if not extremes_only and sum(counts_by_value.values()) < voxel_values.size:
        distinct_values, voxel_counts = np.unique(
            voxel_values[(voxel_values > minimum) & (voxel_values < maximum)], return_counts=True
        )
        counts_by_value.update(
            zip(distinct_values[:MAX_COUNTED_LEVELS].astype(float).tolist(), voxel_counts.tolist(), strict=False)
        )
    return counts_by_value


def _count_edges(block: np.ndarray) -> int:
    """Count the changes of value along a diagonal of each plane."""
    values = block[:, 1:, 1:]
    neighbor_values = block[:, :-1, :-1]
    edge_count = np.count_nonzero(values != neighbor_values)
    if block.dtype.kind == "f":
        edge_count -= np.count_nonzero(np.isnan(values) & np.isnan(neighbor_values))
    return int(edge_count)
