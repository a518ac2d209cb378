"""Score wall maps as the BSDS benchmark scores boundaries, in 3D (Merkow et al. 2016)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .masks import dilate_mask
from .matching import compute_f1, count_maximum_matches, find_candidate_pairs

THRESHOLDS = (np.arange(20) + 0.5) / 20
MAX_MATCH_DISTANCE_VOXELS = 2.0
SMOOTHING_SIGMA_VOXELS = 0.6


class WallCounts(NamedTuple):
    """The numbers of wall voxels in one volume."""

    matched: np.ndarray  # (20,) at each of `THRESHOLDS`
    predicted: np.ndarray  # (20,)
    true: int


def find_mask_boundary(mask: np.ndarray) -> np.ndarray:
    """Return the voxels of a boolean `mask` that share a face with the background."""
    return mask & ~ndimage.binary_erosion(mask, border_value=1)


def suppress_non_maxima(wall_map: np.ndarray) -> np.ndarray:
    """Thin a (Z, Y, X) map to one voxel: zero each voxel that is not a maximum along its axis of highest curvature."""
    smoothed_map = ndimage.gaussian_filter(wall_map.astype(np.float32), SMOOTHING_SIGMA_VOXELS)
    padded_map = np.pad(smoothed_map, 1, mode="edge")
    interior = (slice(1, -1),) * 3
    max_curvature = np.zeros_like(smoothed_map)
    is_maximum = np.zeros(smoothed_map.shape, bool)
    for axis in range(3):
        previous_values = np.roll(padded_map, 1, axis=axis)[interior]
        next_values = np.roll(padded_map, -1, axis=axis)[interior]
        curvature = 2 * smoothed_map - previous_values - next_values
        is_axis_maximum = (smoothed_map > previous_values) & (smoothed_map >= next_values)
        is_maximum = np.where(curvature > max_curvature, is_axis_maximum, is_maximum)
        max_curvature = np.maximum(max_curvature, curvature)
    return wall_map * is_maximum


def count_wall_matches(thinned_map: np.ndarray, true_mask: np.ndarray) -> WallCounts:
    """Match a thinned (Z, Y, X) wall map, from 0 to 1, to the boundary of `true_mask`, in and around that mask."""
    predicted_voxels = np.argwhere((thinned_map >= THRESHOLDS[0]) & dilate_mask(true_mask))
    true_voxels = np.argwhere(find_mask_boundary(true_mask))
    candidate_pairs = find_candidate_pairs(true_voxels, predicted_voxels, MAX_MATCH_DISTANCE_VOXELS)
    threshold_masks = thinned_map[tuple(predicted_voxels.T)] >= THRESHOLDS[:, None]
    predicted_counts = threshold_masks.sum(axis=1)
    # Thresholds with equal counts select the same voxels, so they are matched once.
    _, unique_indices, inverse_indices = np.unique(predicted_counts, return_index=True, return_inverse=True)
    match_counts = [count_maximum_matches(candidate_pairs[:, mask]) for mask in threshold_masks[unique_indices]]
    return WallCounts(np.array(match_counts)[inverse_indices], predicted_counts, len(true_voxels))


def compute_precision_recall(volumes: Sequence[WallCounts]) -> tuple[np.ndarray, np.ndarray]:
    """Return the precision and the recall at each threshold, pooled over `volumes`."""
    match_counts, predicted_counts, true_count = (np.sum(counts, axis=0) for counts in zip(*volumes, strict=True))
    return match_counts / np.maximum(predicted_counts, 1), match_counts / max(true_count, 1)


def wall_scores(volumes: Sequence[WallCounts]) -> dict[str, float]:
    """Score the walls of several volumes together, as the BSDS benchmark does.

    Parameters
    ----------
    volumes : sequence of WallCounts
        The ``walls`` of one or more results of ``evaluate(..., walls=True)``.

    Returns
    -------
    dict of str to float
        Each is from 0 to 1. ``wall_ods`` is the F1 score at the one threshold that is best for all volumes,
        ``wall_ois`` the F1 score with the best threshold for each volume, and ``wall_ap`` the average precision.

    See Also
    --------
    plot_walls : The precision-recall curves.

    Examples
    --------
    >>> evaluations = [vt.evaluate(extraction, true_mask, walls=True) for extraction, true_mask in pairs]
    >>> scores = vt.wall_scores([evaluation.walls for evaluation in evaluations])
    """
    precision, recall = compute_precision_recall(volumes)
    optimal_counts = []
    for counts in volumes:
        threshold_index = compute_f1(*compute_precision_recall([counts])).argmax()
        optimal_counts.append(
            WallCounts(counts.matched[threshold_index], counts.predicted[threshold_index], counts.true)
        )
    # Recall falls as the threshold rises. Each recall increment is weighted by the interpolated precision.
    average_precision = np.maximum.accumulate(precision) @ -np.diff(recall, append=0)
    return {
        "wall_ods": float(compute_f1(precision, recall).max()),
        "wall_ois": float(compute_f1(*compute_precision_recall(optimal_counts))),
        "wall_ap": float(average_precision),
    }
