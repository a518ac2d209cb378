"""The shapes of real vessels as signed distance fields, so that a mask can be imaged like a grown network."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..graph.graph import Graph
from ..graph.rasterization import Surface, compute_signed_distance
from ..image.grid import Grid
from ..image.resampling import resample_volume

FIELD_Z_STEP_PIXELS = 1.5
SMOOTHING_SIGMA_VOXELS = (0.3, 0.7, 0.7)
NODE_SEARCH_MARGIN_PIXELS = 4  # a mask's surface can lie outside its graph's tubes


class SignedDistanceField(NamedTuple):
    """The distance to a mask's surface."""

    grid: Grid
    distance: np.ndarray  # (Z, Y, X) µm, negative inside


def compute_mask_distance_field(mask: np.ndarray, grid: Grid) -> SignedDistanceField:
    """Compute the signed distance field of a (Z, Y, X) `mask` on `grid`, upsampled along z to reduce aliasing."""
    pixel_um = grid.spacing[2]
    z_zoom = max(round(grid.spacing[0] / pixel_um / FIELD_Z_STEP_PIXELS), 1)
    fine_grid = grid.rescale((z_zoom, 1, 1))
    is_inside = resample_volume(mask, grid, fine_grid) > 0.5
    outside_distance = ndimage.distance_transform_edt(~is_inside, fine_grid.spacing).astype(np.float32)
    inside_distance = ndimage.distance_transform_edt(is_inside, fine_grid.spacing).astype(np.float32)
    distance = np.where(is_inside, pixel_um / 2 - inside_distance, outside_distance - pixel_um / 2)
    return SignedDistanceField(fine_grid, ndimage.gaussian_filter(distance, SMOOTHING_SIGMA_VOXELS))


def compute_vessel_surface(
    graph: Graph,
    distance_field: SignedDistanceField | None,
    grid: Grid,
    max_distance_um: float,
    shifts: np.ndarray | None,
) -> Surface:
    """Compute each voxel's signed distance to the vessels, and its nearest node.

    Parameters
    ----------
    graph : Graph
        The vessels, in µm.
    distance_field : SignedDistanceField or None
        If given, it replaces the surface of the graph's tubes, and `shifts` is ignored.
    grid : Grid
        The grid of the result.
    max_distance_um : float
        Larger distances are clipped.
    shifts : (Z, 2) ndarray or None
        Each plane's displacement in µm.

    Returns
    -------
    Surface
    """
    if distance_field is None:
        return compute_signed_distance(graph, grid, max_distance_um, shifts)
    search_distance_um = max_distance_um + NODE_SEARCH_MARGIN_PIXELS * distance_field.grid.spacing[2]
    node_indices = compute_signed_distance(graph, grid, search_distance_um).node_indices
    distance = resample_volume(distance_field.distance, distance_field.grid, grid)
    return Surface(distance.clip(max=max_distance_um), node_indices)
