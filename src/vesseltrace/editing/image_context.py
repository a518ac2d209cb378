"""The image and the probability maps that guide an edit."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..graph.graph import Graph
from ..image.grid import Grid, Region, Volume
from ..image.probability_maps import MAX_MAP_VALUE, ProbabilityMaps
from ..image.resampling import resample_volume
from ..tracing.map_sampling import MapBlock, sample_volume
from ..tracing.radii import measure_radii
from ..tracing.refinement import recenter_nodes, smooth_centerlines
from .geometry import compute_point_bounds, expand_box
from .ring_fitting import FIRST_VOXEL, fit_rings

MIN_INTERIOR_DISTANCE_VOXELS = 4  # map voxels; a map border closer than this to the image border coincides with it

VESSELNESS_VOXEL_PIXELS = 2
VESSELNESS_LUMEN_WEIGHT = 0.15  # the centerline map has a weight of 1
VESSELNESS_BRIGHTNESS_WEIGHT = 0.3
BLUR_SIZE_VOXELS = 4
STATISTICS_STRIDE = 3
NOISE_REDUCTION_FACTOR = 7  # the standard deviation of neighbors' differences over that of the blurred image
BRIGHTNESS_QUANTILES = (0.35, 0.998)  # the background and the brightest vessels
NOISE_MARGIN_SIGMAS = 3
MIN_CONTRAST = 1e-30  # avoids a division by zero in a constant image

RECENTER_MARGIN_RADII = 2
RECENTER_MARGIN_VOXELS = 16
RECENTER_ITERATION_COUNT = 3
MIN_LUMEN_VALUE = 110  # of MAX_MAP_VALUE; above it, the maps show a vessel


@dataclass(frozen=True)
class ImageContext:
    """The data around the edited region.

    Attributes
    ----------
    image : (Z, Y, X) Volume
        The vessel channel.
    grid : Grid
        The grid of `image`.
    maps : ProbabilityMaps or None
        The model's output. It may cover only one tile.
    """

    image: Volume
    grid: Grid
    maps: ProbabilityMaps | None

    @property
    def mean_voxel_size(self) -> float:
        """The mean voxel size of the image in µm."""
        return self.grid.mean_voxel_size

    def read_map_block(self, box: np.ndarray) -> MapBlock:
        """Read the maps in the (2, 3) `box` in µm. If no map intersects `box`, return a single voxel of zeros."""
        region = None if self.maps is None else self.maps.grid.find_region(box)
        if self.maps is None or region is None:
            return MapBlock(self.grid.crop(FIRST_VOXEL), *np.zeros((3, 1, 1, 1), np.uint8))
        # Sampling extends the border voxels outward, so a tile's maps are padded with zeros where the image continues.
        padding = self._compute_map_padding(self.maps.grid, region)
        grid = self.maps.grid.crop(region)
        padded_shape = grid.shape + padding.sum(axis=1)
        padded_origin = grid.to_position(-padding[:, 0])
        padded_grid = Grid(tuple(padded_shape.tolist()), grid.spacing, tuple(padded_origin.tolist()))
        volumes = (self.maps.lumen, self.maps.wall, self.maps.centerline)
        return MapBlock(padded_grid, *(np.pad(volume[region], padding) for volume in volumes))

    def compute_vesselness(self, box: np.ndarray) -> tuple[Grid, np.ndarray]:
        """Compute a centerline score for each voxel in the (2, 3) `box` in µm.

        Returns
        -------
        grid : Grid
            A downsampled grid that covers `box`.
        vesselness : (Z, Y, X) ndarray
            From 0 to slightly above 1.
        """
        target_size_um = VESSELNESS_VOXEL_PIXELS * self.grid.spacing[2]
        grid = self.grid.crop(self.grid.find_region(box) or FIRST_VOXEL)
        grid = grid.rescale([1 / max(round(target_size_um / size_um), 1) for size_um in grid.spacing])
        block = self.read_map_block(box)
        brightness = _compute_brightness(resample_volume(self.image, self.grid, grid))
        centerline = resample_volume(block.ridge_map, block.grid, grid) / MAX_MAP_VALUE
        lumen = resample_volume(block.lumen, block.grid, grid) / MAX_MAP_VALUE
        return grid, centerline + VESSELNESS_LUMEN_WEIGHT * lumen + VESSELNESS_BRIGHTNESS_WEIGHT * brightness

    def recenter_nodes(self, graph: Graph, is_movable: np.ndarray) -> Graph:
        """Move the nodes in the (N,) mask `is_movable` to the center of their vessel, and measure their radii.

        Nodes in the lumen map use the maps. The others use a ring fit to the image, if its score exceeds the noise.
        """
        margin_um = RECENTER_MARGIN_RADII * graph.radii.max() + RECENTER_MARGIN_VOXELS * self.mean_voxel_size
        block = self.read_map_block(expand_box(compute_point_bounds(graph.positions), margin_um))
        is_in_lumen = _find_nodes_in_lumen(graph, block)
        needs_ring_fit = is_movable & ~is_in_lumen
        if needs_ring_fit.any():
            fitted_graph, is_significant = fit_rings(self.image, self.grid, graph, needs_ring_fit)
            graph = _update_nodes(graph, fitted_graph, is_significant)
            is_in_lumen = _find_nodes_in_lumen(graph, block)
        uses_maps = is_movable & is_in_lumen
        for _ in range(RECENTER_ITERATION_COUNT):
            graph = _update_nodes(graph, recenter_nodes(measure_radii(graph, block), block), uses_maps)
        graph = _update_nodes(graph, smooth_centerlines(graph, self.mean_voxel_size), is_movable)
        return _update_nodes(graph, measure_radii(graph, block), uses_maps)

    def _compute_map_padding(self, map_grid: Grid, region: Region) -> np.ndarray:
        """Return (3, 2) pad widths: 1 on each y or x side of `region` at a `map_grid` border inside the image."""
        min_distances_um = MIN_INTERIOR_DISTANCE_VOXELS * np.array(map_grid.spacing)
        is_interior = np.abs(map_grid.bounds - self.grid.bounds) > min_distances_um
        padding = np.zeros((3, 2), int)
        for axis in (1, 2):
            padding[axis, 0] = is_interior[0, axis] and region[axis].start == 0
            padding[axis, 1] = is_interior[1, axis] and region[axis].stop == map_grid.shape[axis]
        return padding


def _compute_brightness(intensities: np.ndarray) -> np.ndarray:
    """Blur `intensities`, and normalize them so that the noise threshold is 0 and the upper quantile is 1."""
    blurred_image = ndimage.uniform_filter(intensities, BLUR_SIZE_VOXELS, axes=(1, 2))
    blurred_image = ndimage.uniform_filter(blurred_image, BLUR_SIZE_VOXELS, axes=(1, 2), origin=-1)
    sampled_rows = intensities[:, ::STATISTICS_STRIDE]
    noise_sigma = np.std(np.diff(sampled_rows, axis=2, prepend=sampled_rows[..., :1])) / NOISE_REDUCTION_FACTOR
    noise_margin = NOISE_MARGIN_SIGMAS * noise_sigma
    noise_threshold, vessel_intensity = np.quantile(
        blurred_image[:, ::STATISTICS_STRIDE, ::STATISTICS_STRIDE], BRIGHTNESS_QUANTILES
    )
    noise_threshold += noise_margin  # otherwise a path through the background would follow the noise
    return (
        (blurred_image - noise_threshold) / max(vessel_intensity - noise_threshold, noise_margin, MIN_CONTRAST)
    ).clip(0, 1)


def _find_nodes_in_lumen(graph: Graph, block: MapBlock) -> np.ndarray:
    """Return the (N,) mask of the nodes at which `block.lumen` exceeds `MIN_LUMEN_VALUE`."""
    return sample_volume(block.lumen, block.grid, graph.positions) > MIN_LUMEN_VALUE


def _update_nodes(graph: Graph, source_graph: Graph, node_mask: np.ndarray) -> Graph:
    """Copy the positions and radii of the nodes in `node_mask` from `source_graph`."""
    positions = np.where(node_mask[:, None], source_graph.positions, graph.positions)
    return graph.replace(positions, np.where(node_mask, source_graph.radii, graph.radii))
