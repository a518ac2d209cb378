"""Score a mask against the ground truth."""

import numpy as np
from scipy import ndimage

from ..graph.graph import Graph
from ..image.grid import Grid
from .centerlines import resample_centerlines
from .matching import compute_f1

LABEL_MARGIN_VOXELS = 20  # around the labeled vessels, as in Merkow et al. 2016


def compute_dice(predicted_mask: np.ndarray, true_mask: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean masks, which is 1 if both are empty."""
    voxel_count = np.count_nonzero(predicted_mask) + np.count_nonzero(true_mask)
    if not voxel_count:
        return 1.0
    return float(2 * np.count_nonzero(predicted_mask & true_mask) / voxel_count)


def compute_graph_cl_dice(
    predicted_mask: np.ndarray, true_mask: np.ndarray, predicted_graph: Graph, true_graph: Graph, grid: Grid
) -> float:
    """Return clDice (Shit et al. 2021) of two (Z, Y, X) masks on `grid`, with their graphs as the skeletons."""
    precision = _compute_fraction_in_mask(predicted_graph, true_mask, grid)
    sensitivity = _compute_fraction_in_mask(true_graph, predicted_mask, grid)
    return float(compute_f1(precision, sensitivity))


def sample_nearest(volume: np.ndarray, grid: Grid, positions: np.ndarray) -> np.ndarray:
    """Return the (N,) values of the voxels of `volume` that are nearest to (N, 3) `positions` in µm."""
    indices = grid.to_index(positions).round().clip(0, np.subtract(grid.shape, 1)).astype(int)
    return volume[tuple(indices.T)]


def dilate_mask(mask: np.ndarray, radius_voxels: float = LABEL_MARGIN_VOXELS) -> np.ndarray:
    """Dilate a boolean `mask` by a ball, processing only its bounding box."""
    dilated_mask = np.zeros_like(mask)
    margin = int(radius_voxels)
    for bounding_region in ndimage.find_objects(mask.view(np.uint8)):
        region = tuple(slice(max(axis.start - margin, 0), axis.stop + margin) for axis in bounding_region)
        dilated_mask[region] = ndimage.distance_transform_edt(~mask[region]) <= radius_voxels
    return dilated_mask


def _compute_fraction_in_mask(graph: Graph, mask: np.ndarray, grid: Grid) -> float:
    """Return the fraction of the centerline length that is in `mask`; 0 for an empty graph."""
    is_inside = sample_nearest(mask, grid, resample_centerlines(graph, min(grid.spacing)).positions)
    return is_inside.sum() / max(len(is_inside), 1)
