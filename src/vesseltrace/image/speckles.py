"""Statistics of the speckles that noise leaves in a background of 0, which show where an image has data."""

import numpy as np
from scipy import ndimage

EDGE_BAND_ROWS = 8  # of data adjacent to a straight edge, in which the noise is sampled
MIN_MISSING_SPECKLE_COUNT = 20  # that the padding would contain if it were noise
MIN_SPECKLE_COVERAGE = 0.7  # of the planes, and of the edge's segments
EDGE_SEGMENT_COUNT = 8
MIN_SOLID_WIDTH = 5  # pixels; noise fills no square of this side
MIN_DENSITY_RATIO = 0.5  # of the speckles in two parts of the same background


def find_speckles(mask: np.ndarray) -> np.ndarray:
    """Select the pixels of a (Z, Y, X) `mask` that lack a neighbor along y or x and are not near a solid region."""
    along_y, along_x = (ndimage.grey_opening(mask, 2, axes=(axis,), mode="constant") for axis in (1, 2))
    is_solid = ndimage.minimum_filter(mask, MIN_SOLID_WIDTH, axes=(1, 2))
    return mask & ~(along_y & along_x) & ~ndimage.maximum_filter(is_solid, 2 * MIN_SOLID_WIDTH + 1, axes=(1, 2))


def is_cut_edge(is_speckle: np.ndarray, blank_row_count: int) -> bool:
    """Check that the (N, Y, X) speckles end at a crop edge: their density is uniform up to and along the first rows."""
    band = is_speckle[:, :EDGE_BAND_ROWS]
    inner_band = is_speckle[:, EDGE_BAND_ROWS : 2 * EDGE_BAND_ROWS]
    missing_count = band.sum() * blank_row_count / EDGE_BAND_ROWS
    is_step = band[:, : EDGE_BAND_ROWS // 2].mean() >= MIN_DENSITY_RATIO * inner_band.mean()
    is_uniform = inner_band.mean() >= MIN_DENSITY_RATIO * band.mean()
    plane_coverage = band.any(axis=(1, 2)).mean()
    edge_coverage = _measure_coverage(np.any(band[:, : EDGE_BAND_ROWS // 2], axis=(0, 1)))
    is_covered = min(plane_coverage, edge_coverage) >= MIN_SPECKLE_COVERAGE
    return bool(missing_count >= MIN_MISSING_SPECKLE_COUNT and is_step and is_uniform and is_covered)


def is_speckled_throughout(is_speckle: np.ndarray) -> bool:
    """Check that all (N, Y, X) planes have high and similar speckle counts, distributed over the entire field."""
    speckle_counts = is_speckle.sum(axis=(1, 2))
    if speckle_counts.min() < max(MIN_MISSING_SPECKLE_COUNT, MIN_DENSITY_RATIO * np.median(speckle_counts)):
        return False
    strips = np.array_split(is_speckle.any(axis=0), EDGE_SEGMENT_COUNT)
    return bool(np.mean([_measure_coverage(np.any(strip, axis=0)) for strip in strips]) >= MIN_SPECKLE_COVERAGE)


def _measure_coverage(row: np.ndarray) -> float:
    """Measure the fraction of the `EDGE_SEGMENT_COUNT` segments of a boolean row that contain any True."""
    return float(np.mean([segment.any() for segment in np.array_split(row, EDGE_SEGMENT_COUNT)]))
