"""Estimate the center and radius of a vessel from only the image, by matching ring templates to cross-sections.

Lengths in this module are in samples of a cross-section, unless their name has another unit.
"""

from functools import cache

import numpy as np
from scipy import fft, ndimage

from ..graph.graph import Graph
from ..image.grid import Grid, Region, Volume
from ..tracing.map_sampling import sample_volume
from ..tracing.refinement import compute_tangents
from .geometry import compute_point_bounds, normalize_vectors

FIRST_VOXEL: Region = (slice(0, 1), slice(0, 1), slice(0, 1))  # a placeholder for a region outside the image
SAMPLE_SIZE_PIXELS = 1.5
SECTION_SIZE = 48
SECTION_OFFSETS = np.arange(SECTION_SIZE) - SECTION_SIZE // 2
CENTER_DISTANCES = np.hypot(SECTION_OFFSETS[:, None], SECTION_OFFSETS)
REFERENCE_AXIS = (1, 1e-6, 0)  # z, tilted so that the cross product with an axial vessel is not zero
POOLING_DISTANCE = 8  # nodes within this distance share their cross-sections and fits

# A template is a positive Gaussian ring minus a larger one, at these offsets from its radius.
RING_RADII = np.geomspace(1.5, 17, 14)
INNER_RING_OFFSET = -0.4
INNER_RING_SIGMA = 0.8
OUTER_RING_OFFSET = 2.6
OUTER_RING_SIGMA = 1.2
RADIUS_WEIGHT_EXPONENT = 0.35
MAX_DISTANCE_OUTSIDE_RING = 2  # a node is inside its vessel or on the wall

# The best ring is slightly outside a wall, and slightly inside the edge of a filled vessel.
HOLLOW_RADIUS_CORRECTION = -0.8
FILLED_RADIUS_CORRECTION = 1.0
MIN_SIGNIFICANT_FRACTION = 0.5  # of the pooled nodes, whose score must exceed the noise


def fit_rings(image: Volume, grid: Grid, graph: Graph, node_mask: np.ndarray) -> tuple[Graph, np.ndarray]:
    """Fit a ring template to each cross-section: a stained wall, or the boundary of a dye-filled lumen.

    Parameters
    ----------
    image : (Z, Y, X) Volume
        The vessel channel.
    grid : Grid
        The grid of `image`.
    graph : Graph
    node_mask : (N,) ndarray of bool
        The nodes to fit.

    Returns
    -------
    graph : Graph
        The input with the fitted positions and radii.
    is_significant : (N,) ndarray of bool
        The fitted nodes whose ring is stronger than the noise.
    """
    sample_um = SAMPLE_SIZE_PIXELS * grid.spacing[2]
    nodes = np.flatnonzero(node_mask)
    centers = graph.positions[nodes]
    tangents = compute_tangents(graph)[nodes]
    row_axes = normalize_vectors(np.cross(tangents, REFERENCE_AXIS))
    column_axes = np.cross(tangents, row_axes)
    row_offsets = SECTION_OFFSETS[:, None, None] * row_axes[:, None, None]
    column_offsets = SECTION_OFFSETS[:, None] * column_axes[:, None, None]
    sections, noise = _sample_sections(image, grid, centers[:, None, None] + sample_um * (row_offsets + column_offsets))

    is_pooled = np.linalg.norm(centers[:, None] - centers, axis=2) < POOLING_DISTANCE * sample_um
    pooling_weights = is_pooled / is_pooled.sum(axis=1, keepdims=True)
    sections = np.tensordot(pooling_weights, sections, axes=1).astype(np.float32)
    row_indices, column_indices, ring_radii, scores = _match_rings(sections)
    shifts = SECTION_OFFSETS[row_indices, None] * row_axes + SECTION_OFFSETS[column_indices, None] * column_axes
    fits_um = np.column_stack([shifts, ring_radii]) * sample_um
    fits_um = np.array([np.median(fits_um[neighbor_mask], axis=0) for neighbor_mask in is_pooled])

    positions = graph.positions.copy()
    positions[nodes] += fits_um[:, :3]
    radii = graph.radii.copy()
    radii[nodes] = fits_um[:, 3]
    significant_counts = (is_pooled & (scores > noise)).sum(axis=1)
    is_significant = np.zeros(len(graph), bool)
    is_significant[nodes] = significant_counts > MIN_SIGNIFICANT_FRACTION * is_pooled.sum(axis=1)
    return graph.replace(positions, radii), is_significant


def _sample_sections(image: Volume, grid: Grid, points: np.ndarray) -> tuple[np.ndarray, float]:
    """Sample the smoothed image at (K, rows, columns, 3) `points`, and estimate its noise."""
    region = grid.find_region(compute_point_bounds(points.reshape(-1, 3))) or FIRST_VOXEL
    pixels = np.nan_to_num(np.asarray(image[region], np.float32))
    pixels = ndimage.uniform_filter(pixels, 2, axes=(1, 2))
    filter_shift_um = 0.5 * np.array([0, *grid.spacing[1:]])  # a filter of even size shifts by half a pixel
    sections = sample_volume(pixels, grid.crop(region), points + filter_shift_um)
    noise = np.abs(pixels[..., 2:] - pixels[..., :-2]).sum() / pixels.size
    return sections, noise


def _match_rings(sections: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the row index, column index, radius and score of the highest-scoring ring in each of the K `sections`."""
    templates = _make_ring_templates()
    scores = fft.irfft2(fft.rfft2(sections)[:, None] * fft.rfft2(fft.ifftshift(templates, axes=(1, 2))))
    contains_node = RING_RADII[:, None, None] + MAX_DISTANCE_OUTSIDE_RING >= CENTER_DISTANCES
    scores = np.where(contains_node, scores, -np.inf).reshape(len(sections), -1)
    ring_indices, row_indices, column_indices = np.unravel_index(scores.argmax(axis=1), templates.shape)
    half_maxima = (sections.max(axis=(1, 2)) + np.median(sections, axis=(1, 2))) / 2
    is_hollow = sections[np.arange(len(sections)), row_indices, column_indices] < half_maxima
    radii = RING_RADII[ring_indices] + np.where(is_hollow, HOLLOW_RADIUS_CORRECTION, FILLED_RADIUS_CORRECTION)
    return row_indices, column_indices, radii, scores.max(axis=1)


@cache
def _make_ring_templates() -> np.ndarray:
    """Make a zero-mean (rows, columns) template for each of `RING_RADII`."""
    inner_rings = _make_gaussian_rings(INNER_RING_OFFSET, INNER_RING_SIGMA)
    outer_rings = _make_gaussian_rings(OUTER_RING_OFFSET, OUTER_RING_SIGMA)
    return ((inner_rings - outer_rings) * RING_RADII[:, None, None] ** RADIUS_WEIGHT_EXPONENT).astype(np.float32)


def _make_gaussian_rings(offset: float, sigma: float) -> np.ndarray:
    """Make a ring of unit sum at `offset` from each of `RING_RADII`."""
    rings = np.exp(-0.5 * ((CENTER_DISTANCES - RING_RADII[:, None, None] - offset) / sigma) ** 2)
    return rings / rings.sum(axis=(1, 2), keepdims=True)
