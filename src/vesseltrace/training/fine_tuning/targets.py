"""Convert painted labels and traced graphs to target maps. NaN is where they give no information."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from ...graph.graph import Graph
from ...graph.rasterization import compute_signed_distance
from ...image.grid import Grid, Volume
from ...image.labels import CENTERLINE, VESSEL
from ...image.probability_maps import MAP_NAMES
from ...image.resampling import resample_volume
from ..annotation import Annotation
from ..examples import compute_centerline_target

MIN_LABEL_COVERAGE = 0.3  # of an output voxel, relative to the crop's maximum
PAINTED_RIDGE_SIGMA_VOXELS = 1.3  # of the maps
PAINTED_RIDGE_RADIUS_VOXELS = 2
IN_PLANE_SAMPLING = (1e3, 1, 1)  # keeps a distance transform within each plane

# Traced radii are imprecise, so the targets between these distances from a centerline are unknown.
CORE_RADII = 0.7
BACKGROUND_RADII = 1.4
BACKGROUND_MARGIN_PLANES = 1.5  # in addition to those radii and one pixel
MIN_TRACED_RIDGE_VALUE = 0.05
MIN_DELETED_RIDGE_VALUE = 0.2


def compute_label_targets(annotation: Annotation, input_grid: Grid, zoom: tuple[float, ...]) -> np.ndarray:
    """Compute the targets of one crop.

    Parameters
    ----------
    annotation : Annotation
        The labels. Voxel labels override the graphs.
    input_grid : Grid
        The crop's grid, at the network's input resolution.
    zoom : (z, y, x)
        The network's `zoom`.

    Returns
    -------
    (maps, Z, Y, X) ndarray of float32
        On the output grid; NaN where unknown.
    """
    output_grid = input_grid.rescale(zoom)
    targets = np.full((len(MAP_NAMES), *output_grid.shape), np.nan, np.float32)
    if annotation.complete or len(annotation.traced) or len(annotation.deleted):
        _rasterize_graphs(targets, annotation, output_grid)
    if annotation.labels is not None:
        _rasterize_labels(targets, annotation.labels, annotation.grid, input_grid)
    targets[:, ~make_box_mask(annotation.grid.bounds, output_grid)] = np.nan
    return targets


def make_box_mask(box: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the (Z, Y, X) mask of the voxels whose centers are in the (2, 3) `box`, in µm."""
    starts, stops = grid.to_index(box)
    axes = zip(np.ogrid[*map(slice, grid.shape)], starts, stops, strict=True)
    z_mask, y_mask, x_mask = ((indices >= start) & (indices < stop) for indices, start, stop in axes)
    return z_mask & y_mask & x_mask


def _rasterize_labels(targets: np.ndarray, labels: Volume, label_grid: Grid, input_grid: Grid) -> None:
    region = label_grid.find_region(input_grid.bounds)
    if not region:
        return
    region_labels = np.asarray(labels[region])
    if not region_labels.any():
        return
    masks = (region_labels > 0, (region_labels == VESSEL) | (region_labels == CENTERLINE), region_labels == CENTERLINE)
    input_coverages = np.stack([resample_volume(mask, label_grid.crop(region), input_grid) for mask in masks])
    # Area interpolation prevents a plane's labels from propagating to the adjacent planes.
    coverages = F.interpolate(torch.from_numpy(input_coverages)[None], targets.shape[1:], mode="area")[0]
    label_coverage, vessel_coverage, centerline_coverage = coverages.numpy()

    vessel, centerline, _, lumen = targets
    is_painted = label_coverage > MIN_LABEL_COVERAGE * label_coverage.max()
    vessel[is_painted] = vessel_coverage[is_painted] / label_coverage[is_painted]
    is_background = is_painted & (vessel_coverage == 0)
    centerline[is_background] = 0
    lumen[is_background] = 0
    if centerline_coverage.any():
        is_centerline = centerline_coverage > MIN_LABEL_COVERAGE * centerline_coverage.max()
        distance = ndimage.distance_transform_edt(~is_centerline, IN_PLANE_SAMPLING)
        is_ridge = distance <= PAINTED_RIDGE_RADIUS_VOXELS
        centerline[is_ridge] = np.exp(-0.5 * (distance[is_ridge] / PAINTED_RIDGE_SIGMA_VOXELS) ** 2)


def _rasterize_graphs(targets: np.ndarray, annotation: Annotation, grid: Grid) -> None:
    vessel, centerline, _, lumen = targets
    pixel_um = grid.spacing[2]
    all_vessels = Graph.union([annotation.traced, annotation.found])
    confirmed_vessels = all_vessels if annotation.complete else annotation.traced
    ridge = compute_centerline_target(all_vessels, grid)
    background_margin_um = BACKGROUND_MARGIN_PLANES * grid.spacing[0] + pixel_um
    is_background = ~_make_tube_mask(all_vessels, grid, BACKGROUND_RADII, background_margin_um)
    if annotation.complete:
        centerline[:] = ridge
    else:
        is_traced = compute_centerline_target(confirmed_vessels, grid) > MIN_TRACED_RIDGE_VALUE
        is_deleted = compute_centerline_target(annotation.deleted, grid) > MIN_DELETED_RIDGE_VALUE
        has_centerline_target = is_traced | (is_deleted & (ridge < MIN_DELETED_RIDGE_VALUE))
        centerline[has_centerline_target] = ridge[has_centerline_target]
        is_background &= _make_tube_mask(annotation.deleted, grid, radius_factor=1, margin_um=pixel_um)
    is_core = _make_tube_mask(confirmed_vessels, grid, CORE_RADII, margin_um=0)
    for target in (vessel, lumen):
        target[is_background] = 0
        target[is_core] = 1


def _make_tube_mask(graph: Graph, grid: Grid, radius_factor: float, margin_um: float) -> np.ndarray:
    """Return the mask of the voxels within `radius_factor` radii plus `margin_um` of a centerline."""
    scaled_graph = graph.replace(radii=radius_factor * graph.radii)
    return compute_signed_distance(scaled_graph, grid, margin_um).distance < np.float32(margin_um)
