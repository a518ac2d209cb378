"""Ordered homotopic thinning: remove simple points in ascending order of value, which preserves topology.

A voxel's 3 × 3 × 3 neighborhood is a set of 27 bits, with x varying fastest.
"""

import heapq
from functools import partial

import numpy as np

from ..utils.jit import njit
from ..utils.parallel import map_chunks

NEIGHBORHOOD_SIZE = 27
CENTER_BIT = 13
NEIGHBOR_OFFSETS = np.indices((3, 3, 3)).reshape(3, -1).T - 1
MANHATTAN_DISTANCES = abs(NEIGHBOR_OFFSETS).sum(axis=1)
BINOMIAL_KERNEL = 0.5**MANHATTAN_DISTANCES / 8


def _pack_bits(mask: np.ndarray) -> int:
    """Convert a (27,) mask of a neighborhood to its bit set."""
    return sum(1 << int(bit) for bit in np.flatnonzero(mask))


FACES = _pack_bits(MANHATTAN_DISTANCES == 1)
FACES_AND_EDGES = FACES | _pack_bits(MANHATTAN_DISTANCES == 2)
NOT_FIRST_X = _pack_bits(NEIGHBOR_OFFSETS[:, 2] > -1)
NOT_LAST_X = _pack_bits(NEIGHBOR_OFFSETS[:, 2] < 1)
NOT_FIRST_Y = _pack_bits(NEIGHBOR_OFFSETS[:, 1] > -1)
NOT_LAST_Y = _pack_bits(NEIGHBOR_OFFSETS[:, 1] < 1)
AXIS_PLANES = tuple(_pack_bits(offsets == 0) for offsets in NEIGHBOR_OFFSETS.T)

# The states of a voxel. Each is one bit, so that a bitwise OR shows which occur in a neighborhood.
REMOVED = 0
PENDING = 1
RETAINED = 2
ANCHOR = 4

MAX_RIDGE_SLOPE = 1.03  # the next value along a ridge over the voxel's own
CACHE_SIZE = 2**16  # neighborhoods
CACHE_HASH_MULTIPLIER = 2654435761  # Knuth's multiplicative hash
MIN_VOXELS_PER_THREAD = 30_000


def thin_ridges(values: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Thin the voxels above a threshold to curves along the ridges of their values.

    Connected components and loops are preserved, and cavities are opened. Ridge voxels anchor the curves, so a tube of
    any width or direction is not eroded from its ends.

    Parameters
    ----------
    values : (Z, Y, X) ndarray
        In C order.
    threshold : float
        The exclusive lower bound of the foreground. It must not be negative.

    Returns
    -------
    voxel_indices : (N, 3) ndarray of int
        The voxels of the curves.
    edges : (E, 2) ndarray of int
        The pairs of those voxels that are 26-connected.
    """
    states = np.pad(values > threshold, 1).ravel().view(np.uint8)  # REMOVED or PENDING
    padded_values = np.pad(values, 1, "edge")
    flat_offsets = NEIGHBOR_OFFSETS @ (np.array(padded_values.strides) // padded_values.itemsize)
    flat_indices = np.flatnonzero(states.view(bool))

    blurred_values = map_chunks(
        partial(_blur_voxels, padded_values.ravel(), flat_offsets), flat_indices, min_chunk_size=MIN_VOXELS_PER_THREAD
    )
    blurred_volume = np.zeros(padded_values.size, np.float32)
    blurred_volume[flat_indices] = blurred_values
    is_ridge = map_chunks(
        partial(_find_ridge_voxels, blurred_volume, flat_offsets), flat_indices, min_chunk_size=MIN_VOXELS_PER_THREAD
    )
    states[flat_indices[is_ridge]] = ANCHOR

    removal_order = flat_indices[_argsort_positive_floats(blurred_values)]
    _remove_simple_points(states, removal_order, flat_offsets, min_neighbor_count=1, open_cavities=False)
    # Anchors may be adjacent. Thinning the interior of their curves before the ends preserves the length.
    for min_neighbor_count, open_cavities in ((3, False), (2, True)):
        removal_order = removal_order[states[removal_order] != REMOVED]
        states[removal_order] = PENDING
        _remove_simple_points(states, removal_order, flat_offsets, min_neighbor_count, open_cavities)

    flat_indices = flat_indices[states[flat_indices] != REMOVED]
    forward_offsets = flat_offsets[CENTER_BIT + 1 :]
    first_nodes, directions = np.nonzero(states[flat_indices[:, None] + forward_offsets])
    second_nodes = np.searchsorted(flat_indices, flat_indices[first_nodes] + forward_offsets[directions])
    voxel_indices = np.column_stack(np.unravel_index(flat_indices, padded_values.shape)) - 1
    return voxel_indices, np.column_stack([first_nodes, second_nodes])


def _argsort_positive_floats(values: np.ndarray) -> np.ndarray:
    """Compute a stable argsort of positive float32 `values`."""
    # Positive floats sort as their bit patterns do, and sorting packed keys is many times faster than np.argsort.
    keys = values.view(np.int32).astype(np.int64) << 32 | np.arange(len(values))
    return np.sort(keys) & 0xFFFFFFFF


@njit(cache=True, nogil=True)
def _blur_voxels(ridge_values: np.ndarray, flat_offsets: np.ndarray, flat_indices: np.ndarray) -> np.ndarray:
    """Apply the binomial filter to `ridge_values` at `flat_indices`, to suppress ridges caused by noise."""
    blurred_values = np.empty(len(flat_indices), np.float32)
    for output_index, flat_index in enumerate(flat_indices):
        weighted_sum = 0.0
        for bit in range(NEIGHBORHOOD_SIZE):
            weighted_sum += BINOMIAL_KERNEL[bit] * ridge_values[np.uint64(flat_index + flat_offsets[bit])]
        blurred_values[output_index] = weighted_sum
    return blurred_values


@njit(cache=True, nogil=True)
def _find_ridge_voxels(ridge_values: np.ndarray, flat_offsets: np.ndarray, flat_indices: np.ndarray) -> np.ndarray:
    """Select the voxels that are a maximum within an axis plane, with almost no increase along its normal."""
    is_ridge = np.zeros(len(flat_indices), np.bool_)
    for output_index, flat_index in enumerate(flat_indices):
        center_value = ridge_values[flat_index]
        higher_bits = 0
        steep_bits = 0
        for bit in range(NEIGHBORHOOD_SIZE):
            value = ridge_values[np.uint64(flat_index + flat_offsets[bit])]
            # Ties are broken in favor of the voxel with the higher flat index.
            higher_bits |= (value > center_value if bit <= CENTER_BIT else value >= center_value) << bit
            steep_bits |= (value > center_value * MAX_RIDGE_SLOPE) << bit
        for plane_bits in AXIS_PLANES:
            is_ridge[output_index] |= not higher_bits & plane_bits and not steep_bits & FACES & ~plane_bits
    return is_ridge


@njit(cache=True, nogil=True)
def _remove_simple_points(
    states: np.ndarray,
    removal_order: np.ndarray,
    flat_offsets: np.ndarray,
    min_neighbor_count: int,
    open_cavities: bool,
) -> None:
    """Remove, in `removal_order`, each simple point with at least `min_neighbor_count` neighbors.

    Any surface that remains encloses a cavity. With `open_cavities`, a second pass punctures it, and it is thinned too.
    """
    retained_ranks = {-1: -1}  # a later removal may make these voxels simple; the entry gives numba the type
    rank_heap = [0][:0]  # numba can't infer the type of []
    cache = np.zeros(CACHE_SIZE, np.int32)
    for pass_index in range(2 if open_cavities else 1):
        for first_rank in range(len(removal_order)):
            if states[removal_order[first_rank]] in (REMOVED, ANCHOR):
                continue
            may_open_cavity = pass_index == 1
            rank_heap.append(first_rank)
            while rank_heap:
                rank = heapq.heappop(rank_heap)
                flat_index = removal_order[rank]
                neighbor_bits = 0
                neighbor_count = 0
                neighbor_states = 0
                for bit in range(NEIGHBORHOOD_SIZE):
                    if bit != CENTER_BIT:
                        state = states[np.uint64(flat_index + flat_offsets[bit])]
                        neighbor_bits |= (state != REMOVED) << bit
                        neighbor_count += state != REMOVED
                        neighbor_states |= state
                if neighbor_count < min_neighbor_count:
                    is_removable = False
                elif may_open_cavity:
                    is_removable = _is_simple_point(neighbor_bits, True)
                else:
                    is_removable = _is_simple_point_cached(cache, neighbor_bits)
                if not is_removable:
                    states[flat_index] = RETAINED
                    retained_ranks[flat_index] = rank
                    continue
                states[flat_index] = REMOVED
                may_open_cavity = False
                if neighbor_states & RETAINED:
                    for offset in flat_offsets:
                        if states[flat_index + offset] == RETAINED:
                            states[flat_index + offset] = PENDING
                            heapq.heappush(rank_heap, retained_ranks[flat_index + offset])


@njit(cache=True, nogil=True, inline="always")
def _is_simple_point_cached(cache: np.ndarray, neighbor_bits: int) -> bool:
    """Memoize `_is_simple_point` in the direct-mapped `cache`. A few thousand `neighbor_bits` values are frequent."""
    slot = np.uint64((neighbor_bits * CACHE_HASH_MULTIPLIER >> 24) & (CACHE_SIZE - 1))
    if cache[slot] >> 1 != neighbor_bits:
        cache[slot] = neighbor_bits << 1 | _is_simple_point(neighbor_bits, False)
    return bool(cache[slot] & 1)


@njit(cache=True, nogil=True)
def _is_simple_point(neighbor_bits: int, ignore_background: bool) -> bool:
    """Return whether removing the center voxel preserves topology.

    The foreground in `neighbor_bits` must be one 26-connected component. Unless `ignore_background` is set, the
    background voxels at the faces must be one 6-connected component.
    """
    background_faces = FACES & ~neighbor_bits
    # `bits & -bits` is the lowest set bit.
    if not background_faces or _flood_fill(neighbor_bits & -neighbor_bits, neighbor_bits, True) != neighbor_bits:
        return False
    background_bits = _flood_fill(background_faces & -background_faces, FACES_AND_EDGES & ~neighbor_bits, False)
    return ignore_background or background_bits & background_faces == background_faces


@njit(cache=True, nogil=True)
def _flood_fill(seed_bits: int, allowed_bits: int, is_26_connected: bool) -> int:
    """Dilate `seed_bits` within `allowed_bits` until convergence, with 26- or 6-connectivity."""
    while True:
        dilated_bits = seed_bits | (seed_bits & NOT_LAST_X) << 1 | (seed_bits & NOT_FIRST_X) >> 1
        source_bits = dilated_bits if is_26_connected else seed_bits
        dilated_bits |= (source_bits & NOT_LAST_Y) << 3 | (source_bits & NOT_FIRST_Y) >> 3
        source_bits = dilated_bits if is_26_connected else seed_bits
        dilated_bits = (dilated_bits | source_bits << 9 | source_bits >> 9) & allowed_bits
        if dilated_bits == seed_bits:
            return seed_bits
        seed_bits = dilated_bits
