"""The data and the features that all error detectors share."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...graph.graph import Graph
from ...graph.segments import Segments
from ...image.probability_maps import MAX_MAP_VALUE
from ...tracing.map_sampling import sample_volume
from ..geometry import MIN_DISTANCE_UM, expand_box
from ..image_context import ImageContext
from ..operations import get_edited_mask

# The weights were fitted to features with the constants of this package. Changing one requires refitting them.
NEIGHBORHOOD_RADII = 3
NEIGHBORHOOD_VOXELS = 10
MIN_RADIUS_VOXELS = 0.3
RADIUS_OFFSET_VOXELS = 0.1  # keeps the logarithm of a radius finite
LENGTH_RATIO_OFFSET = 0.1  # keeps the logarithm of a ratio of lengths finite
WALL_MARGIN_VOXELS = 2  # is added to a radius for the uncertainty of the wall's position


class MapSamples(NamedTuple):
    """The probabilities, from 0 to 1, at an array of points."""

    lumen: np.ndarray
    wall: np.ndarray
    centerline: np.ndarray


class DetectionContext:
    """A graph with its spatial index and its maps. See `ErrorDetector` for the parameters."""

    def __init__(self, graph: Graph, image_context: ImageContext, is_boundary_end: np.ndarray) -> None:
        self.graph = graph
        self.image_context = image_context
        self.is_boundary_end = is_boundary_end
        self.is_edited = get_edited_mask(graph)
        self.voxel_um = image_context.mean_voxel_size
        self.wall_margin_um = WALL_MARGIN_VOXELS * self.voxel_um
        self.radius_offset_um = RADIUS_OFFSET_VOXELS * self.voxel_um
        self.segments = Segments(graph)
        self.tree = KDTree(graph.positions)
        self._block = image_context.read_map_block(expand_box(np.zeros(3), np.inf))
        self.node_samples = self.sample_maps(graph.positions)
        self._median_centerline = float(np.median(self.node_samples.centerline)) if len(graph) else 0.0

    def sample_maps(self, points: np.ndarray) -> MapSamples:
        """Interpolate the maps at (..., 3) `points` in µm."""
        block = self._block
        volumes = (block.lumen, block.wall, block.ridge_map)
        return MapSamples(*(sample_volume(volume, block.grid, points) / MAX_MAP_VALUE for volume in volumes))

    def compute_log_radius_ratio(self, radius_um: float, reference_radius_um: float) -> float:
        """Return the logarithm of the ratio of two radii, which may be zero."""
        return np.log((radius_um + self.radius_offset_um) / (reference_radius_um + self.radius_offset_um))

    def compute_context_features(self, points: np.ndarray, radius_um: float) -> dict[str, float]:
        """Compute the features common to all error kinds, from (N, 3) `points` and their neighborhood."""
        chord = points[-1] - points[0]
        search_radius_um = NEIGHBORHOOD_RADII * radius_um + NEIGHBORHOOD_VOXELS * self.voxel_um
        neighbors = self.tree.query_ball_point(points[len(points) // 2], search_radius_um)
        degrees = self.graph.degrees[neighbors]
        return {
            "log radius": np.log(max(radius_um / self.voxel_um, MIN_RADIUS_VOXELS)),
            "steepness": abs(chord[0]) / max(float(np.linalg.norm(chord)), MIN_DISTANCE_UM),
            "typical centerline": self._median_centerline,
            "centerline around": self.node_samples.centerline[neighbors].mean() if neighbors else 0.0,
            "junctions around": np.log1p((degrees > 2).sum()),
            "ends around": np.log1p((degrees == 1).sum()),
        }
