"""Cross-correlation of the overlap of two tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product

import numpy as np
from scipy import fft, ndimage

from ..image.grid import Region, get_region_shape, intersect_regions, pad_region, to_local_region
from ..image.stack import Stack, Tile

MIN_SEARCH_RADIUS_PIXELS = 24  # how far two neighbors may be displaced, or 5% of a tile if that is more
MIN_OVERLAP_PIXELS = 6
MAX_REGISTRATION_PIXELS = 1024  # the length of an overlap that is registered
MAX_COMPARISON_PIXELS = 512  # the length of an overlap that is tested for agreement
SAMPLE_PLANE_COUNT = 4
SLAB_PLANE_COUNT = 8
MAX_CHANNELS = 4
MIN_PEAK_SIGMAS = 7.0  # how far a peak must exceed the background, in standard deviations of chance matches
MIN_SIGNAL_FRACTION = 0.1  # the correlation of neighboring pixels, below which an overlap is classified as noise
# Correlations, as fractions of what the noise in the two overlaps permits.
MIN_MATCH_CORRELATION = 0.6
MIN_ZERO_SHIFT_CORRELATION = 0.8
ZERO_SHIFT_RADIUS_PIXELS = 3
MIN_VALID_SHIFT_COUNT = 50
PEAK_RADIUS_PIXELS = 4
MIN_PEAK_RATIO = 1.25  # of the peak's score to the highest score outside it
MIN_SHARED_SIDE_FRACTION = 0.3  # tiles that share less of their sides meet only at a corner
BACKGROUND_WINDOW_PIXELS = 11
MAX_DETAIL_SIGMAS = 4  # limits the influence of hot pixels
MIN_STRUCTURE_SIGMAS = 5
TRIAL_PAIRS_PER_AXIS = 6

Pair = tuple[int, int]
Slabs = list[list[slice]]
"""The planes that are summed into each compared image."""


class Agreement(Enum):
    """Whether two tiles show the same structures in their overlap."""

    MATCH = auto()  # the same structures
    MISMATCH = auto()  # different structures
    UNKNOWN = auto()  # too little overlap or structure to decide


@dataclass(frozen=True)
class Correlation:
    """The normalized correlation of two overlaps at each (y, x) shift, with zero shift at the center."""

    coefficients: np.ndarray  # 0 where `is_valid` is False
    pixel_counts: np.ndarray
    is_valid: np.ndarray

    def find_shift(self) -> np.ndarray | None:
        """Return the (y, x) shift of the peak, or None if no peak is significant."""
        if self.is_valid.sum() < MIN_VALID_SHIFT_COUNT:
            return None
        radius = len(self.coefficients) // 2
        # Chance correlation scales with 1 / sqrt(area), so these scores have the same noise variance at all shifts.
        scores = self.coefficients * np.sqrt(self.pixel_counts.clip(0))
        peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
        # A single straight vessel matches at every shift along its axis.
        peak_distances = np.abs(np.indices(scores.shape) - peak[:, None, None]).max(axis=0)
        is_off_peak = self.is_valid & (peak_distances > PEAK_RADIUS_PIXELS)
        if not is_off_peak.any():
            return None
        threshold = max(MIN_PEAK_SIGMAS * scores[is_off_peak].std(), MIN_PEAK_RATIO * scores[is_off_peak].max())
        shift = peak - radius
        is_inside_window = np.abs(shift).max() < radius
        return shift if scores.max() > threshold and is_inside_window else None


def find_overlapping_pairs(stack: Stack) -> list[Pair]:
    """Return the index pairs of the tiles that overlap along a side."""
    starts = np.array([tile.origin for tile in stack.tiles])
    sizes = np.array([tile.shape for tile in stack.tiles])
    pairs = []
    for index in range(len(starts)):
        shared_sizes = np.minimum(starts + sizes, starts[index] + sizes[index]) - np.maximum(starts, starts[index])
        is_wide = (shared_sizes >= (1, MIN_OVERLAP_PIXELS, MIN_OVERLAP_PIXELS)).all(axis=1)
        is_long = (shared_sizes / sizes[index])[:, 1:].max(axis=1) > MIN_SHARED_SIDE_FRACTION
        pairs += [
            (index, neighbor_index)
            for neighbor_index in np.flatnonzero(is_wide & is_long).tolist()
            if neighbor_index > index
        ]
    return pairs


def measure_shift(stack: Stack, pair: Pair, use_all_planes: bool = True) -> np.ndarray | None:
    """Return the (y, x) pixel shift that registers the second tile of `pair` to the first, or None if ambiguous."""
    tiles = [stack.tiles[index] for index in pair]
    shared_region = intersect_regions(tiles[0].region, tiles[1].region) or ()
    search_region, radius_pixels = _get_search_region(stack, tiles[0], shared_region, MAX_REGISTRATION_PIXELS)
    slab_sets = [_sample_planes(shared_region[0]), _split_into_slabs(shared_region[0])]
    has_planes = shared_region[0].stop - shared_region[0].start > 1
    for slabs in slab_sets if use_all_planes and has_planes else slab_sets[:1]:
        first_filtered, second_filtered = (_read_filtered_slabs(stack, tile, search_region, slabs) for tile in tiles)
        shift = _correlate_masked(*first_filtered, *second_filtered, radius_pixels).find_shift()
        if shift is not None:
            return shift
    return None


def compare_overlap(stack: Stack, pair: Pair) -> Agreement:
    """Test whether the two tiles of `pair` show the same structures where they overlap."""
    tiles = [stack.tiles[index] for index in pair]
    shared_region = intersect_regions(tiles[0].region, tiles[1].region)
    if not shared_region:
        return Agreement.UNKNOWN
    width_pixels = min(get_region_shape(shared_region[1:]))
    if width_pixels < MIN_OVERLAP_PIXELS:
        return Agreement.UNKNOWN
    search_region, radius = _get_search_region(stack, tiles[0], shared_region, MAX_COMPARISON_PIXELS)
    local_overlap = to_local_region(intersect_regions(shared_region[1:], search_region) or (), search_region)
    zero_shift_window = (slice(radius - ZERO_SHIFT_RADIUS_PIXELS, radius + ZERO_SHIFT_RADIUS_PIXELS + 1),) * 2
    all_slabs = _split_into_slabs(shared_region[0])
    agreement = Agreement.UNKNOWN
    # Slabs are slower to read than planes, but capture sparse vessels and tolerate drift in z.
    for slabs in (_sample_planes(shared_region[0]), all_slabs[:: math.ceil(len(all_slabs) / SAMPLE_PLANE_COUNT)]):
        first_filtered, second_filtered = (_read_filtered_slabs(stack, tile, search_region, slabs) for tile in tiles)
        correlation = _correlate_masked(*first_filtered, *second_filtered, radius)
        signal_fractions = [
            _estimate_signal_fraction(images[:, *local_overlap]) for images, _ in (first_filtered, second_filtered)
        ]
        max_attainable_correlation = math.sqrt(signal_fractions[0] * signal_fractions[1])
        is_correlated = correlation.coefficients.max() >= MIN_MATCH_CORRELATION * max_attainable_correlation
        if is_correlated and correlation.find_shift() is not None:
            return Agreement.MATCH
        if min(signal_fractions) >= MIN_SIGNAL_FRACTION:
            if (
                correlation.coefficients[zero_shift_window].max()
                >= MIN_ZERO_SHIFT_CORRELATION * max_attainable_correlation
            ):
                return Agreement.MATCH
            # The stage's error can exceed a narrow overlap.
            is_mismatch = not is_correlated and width_pixels >= 2 * MIN_OVERLAP_PIXELS
            agreement = Agreement.MISMATCH if is_mismatch else Agreement.UNKNOWN
    return agreement


def orient_tiles(stack: Stack) -> Stack:
    """Flip or swap the stage axes to maximize the matching overlaps. Files rarely specify the axis orientation."""
    best_stack = stack
    best_count = 0
    for candidate in _generate_orientations(stack):
        pairs = _sample_pairs(candidate)
        match_count = sum(measure_shift(candidate, pair, use_all_planes=False) is not None for pair in pairs)
        if match_count > best_count:
            best_stack = candidate
            best_count = match_count
        if pairs and match_count == len(pairs) and len({tile.origin[0] for tile in stack.tiles}) == 1:
            break
    return best_stack


def _generate_orientations(stack: Stack) -> Iterator[Stack]:
    origins = np.array([tile.origin for tile in stack.tiles])
    z_signs = (1, -1) if np.ptp(origins[:, 0]) else (1,)
    for z_sign, order, y_sign, x_sign in product(z_signs, ([0, 1, 2], [0, 2, 1]), (1, -1), (1, -1)):
        yield stack.with_tile_origins(origins[:, order] * (z_sign, y_sign, x_sign))


def _sample_pairs(stack: Stack) -> list[Pair]:
    """Sample adjacent tile pairs along both y and x, since flipping one axis does not affect pairs along the other."""
    pairs_by_axis: dict[int, list[Pair]] = {}
    for first_index, second_index in find_overlapping_pairs(stack):
        offset = np.subtract(stack.tiles[first_index].origin[1:], stack.tiles[second_index].origin[1:])
        pairs_by_axis.setdefault(int(np.abs(offset).argmax()), []).append((first_index, second_index))
    return [pair for pairs in pairs_by_axis.values() for pair in pairs[:: math.ceil(len(pairs) / TRIAL_PAIRS_PER_AXIS)]]


def _get_search_region(stack: Stack, tile: Tile, shared_region: Region, max_size: int) -> tuple[Region, int]:
    """Return the (Y, X) region to compare around an overlap, and the search radius in pixels."""
    radius = max(MIN_SEARCH_RADIUS_PIXELS, min(tile.shape[1:]) // 20)
    margins = [min(radius, (max_size - axis.stop + axis.start) // 2) for axis in shared_region[1:]]
    return pad_region(shared_region[1:], margins, stack.shape[1:]), radius


def _sample_planes(depths: slice) -> Slabs:
    planes = range(depths.start, depths.stop)
    sampled_planes = planes[len(planes) // (2 * SAMPLE_PLANE_COUNT) :: len(planes) // SAMPLE_PLANE_COUNT or 1]
    return [[slice(z, z + 1) for z in sampled_planes]]


def _split_into_slabs(depths: slice) -> Slabs:
    starts = range(depths.start, depths.stop, SLAB_PLANE_COUNT)
    return [[slice(z, min(z + SLAB_PLANE_COUNT, depths.stop))] for z in starts]


def _read_filtered_slabs(
    stack: Stack, tile: Tile, search_region: Region, slabs: Slabs
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, Y, X) high-pass filtered slabs of each channel in `search_region`, and the (Y, X) tile mask."""
    tile_region = intersect_regions(search_region, tile.region[1:]) or ()
    channel_count = min(len(stack.channels), MAX_CHANNELS)
    images = np.zeros((channel_count, len(slabs), *get_region_shape(tile_region)), np.float32)
    for channel, slab in np.ndindex(images.shape[:2]):
        for planes in slabs[slab]:
            voxels = tile.read(stack.time, channel, to_local_region((planes, *tile_region), tile.region))
            images[channel, slab] += voxels.sum(axis=0, dtype=np.float32)
    np.nan_to_num(images, copy=False, posinf=0, neginf=0)
    # Uneven illumination is the same in every tile, and would match best at the wrong shift.
    images -= ndimage.uniform_filter(images, BACKGROUND_WINDOW_PIXELS, axes=(2, 3))
    images /= images.std(axis=(1, 2, 3), keepdims=True) + 1e-30
    images.clip(-MAX_DETAIL_SIGMAS, MAX_DETAIL_SIGMAS, out=images)
    margins = [
        (inner.start - outer.start, outer.stop - inner.stop)
        for inner, outer in zip(tile_region, search_region, strict=True)
    ]
    images = images.reshape(-1, *images.shape[2:])
    return np.pad(images, [(0, 0), *margins]), np.pad(np.ones(images.shape[1:], np.float32), margins)


def _estimate_signal_fraction(images: np.ndarray) -> float:
    """Estimate the fraction of variance that is not noise. Diagonal neighbors avoid a scanner's line correlation."""
    covariance = (images[:, 1:, 1:] * images[:, :-1, :-1]).mean()
    variance = (images**2).mean()
    is_significant = covariance > MIN_STRUCTURE_SIGMAS * variance / math.sqrt(images.size)
    return float(covariance / variance) if is_significant else 0.0


def _correlate_masked(
    first_images: np.ndarray, first_mask: np.ndarray, second_images: np.ndarray, second_mask: np.ndarray, radius: int
) -> Correlation:
    """Correlate two masked (N, Y, X) images at all shifts up to `radius` pixels."""
    fft_shape = [fft.next_fast_len(max(size + radius, 2 * radius + 1), real=True) for size in first_mask.shape]
    window = np.ix_(*[np.arange(-radius, radius + 1)] * 2)

    def sum_products(left_images: np.ndarray, right_images: np.ndarray) -> np.ndarray:
        spectrum = fft.rfft2(left_images, fft_shape) * fft.rfft2(right_images, fft_shape).conj()
        return fft.irfft2(spectrum.sum(axis=0), fft_shape)[window]

    pixel_counts = sum_products(first_mask[None], second_mask[None])
    first_energy = sum_products((first_images**2).sum(axis=0)[None], second_mask[None])
    second_energy = sum_products(first_mask[None], (second_images**2).sum(axis=0)[None])
    energy = first_energy * second_energy
    is_large = pixel_counts > 0.5 * MIN_OVERLAP_PIXELS * max(first_mask.shape)
    is_valid = is_large & (energy > 1e-6 * max(energy.max(), 1))
    coefficients = np.where(is_valid, sum_products(first_images, second_images) / np.sqrt(energy.clip(1e-9)), 0)
    return Correlation(coefficients, pixel_counts, is_valid)
