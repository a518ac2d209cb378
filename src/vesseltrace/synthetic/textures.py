"""Random textures for tissue and stains."""

import numpy as np
from scipy import ndimage

from ..graph.graph import Graph
from ..graph.rasterization import compute_signed_distance
from ..image.grid import Grid

MIN_KERNEL_WEIGHT = 1e-4  # smaller weights are set to 0, because denormal numbers are slow
NOISE_KERNEL_SHARPNESS = 1.5  # per squared lattice step
MAX_CELL_SHAPE_ATTRIBUTES = {"oval": 0.2, "lobed": 0.15, "twist": 6}


def generate_smooth_noise(
    rng: np.random.Generator, grid: Grid, feature_size: float | tuple[float, float, float]
) -> np.ndarray:
    """Generate smooth noise of mean 0 and variance 1.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    grid : Grid
        The grid of the result.
    feature_size : float or (z, y, x)
        The approximate correlation length, in the unit of `grid`.

    Returns
    -------
    (Z, Y, X) ndarray of float32
    """
    lattice_steps = np.minimum(np.divide(grid.spacing, feature_size), 1)  # per voxel
    axes = list(zip(grid.shape, lattice_steps, strict=True))
    field = rng.standard_normal([int(size * lattice_step) + 4 for size, lattice_step in axes], np.float32)
    for size, lattice_step in axes:
        coordinates = np.arange(size) * lattice_step + 1 + rng.random()
        offsets = coordinates - np.arange(len(field))[:, None]
        weights = np.exp(-(offsets**2) * NOISE_KERNEL_SHARPNESS)
        weights[weights < MIN_KERNEL_WEIGHT] = 0
        unit_weights = weights / np.linalg.norm(weights, axis=0)
        field = np.tensordot(field, unit_weights.astype(np.float32), axes=(0, 0))
    return field


def generate_correlated_noise(rng: np.random.Generator, node_count: int, span: float = 12.0) -> np.ndarray:
    """Generate (node_count,) noise of variance 1, smoothed along the node order with a σ of `span` nodes."""
    return ndimage.gaussian_filter1d(rng.standard_normal(node_count), span) * np.sqrt(2 * span * np.sqrt(np.pi))


def sample_positions(rng: np.random.Generator, grid: Grid, density_per_mm3: float) -> np.ndarray:
    """Sample the (N, 3) positions, in µm, of a Poisson process within `grid`."""
    lower_corner, upper_corner = grid.bounds
    position_count = rng.poisson(density_per_mm3 * 1e-9 * np.prod(upper_corner - lower_corner))
    return rng.uniform(lower_corner, upper_corner, (position_count, 3))


def render_cells(rng: np.random.Generator, grid: Grid, centers: np.ndarray, radius_um: float) -> np.ndarray:
    """Render irregular cells at (N, 3) `centers`, in µm, as a (Z, Y, X) image in which their brightness is about 1."""
    cell_count = len(centers)
    if not cell_count:
        return np.zeros(grid.shape, np.float32)
    radii = radius_um * rng.uniform(0.5, 1.3, cell_count)
    half_axes = rng.normal(0, 0.3, (cell_count, 3)) * radii[:, None]
    attributes = {
        name: np.tile(rng.uniform(0, maximum, cell_count), 2) for name, maximum in MAX_CELL_SHAPE_ATTRIBUTES.items()
    }
    edges = np.arange(2 * cell_count).reshape(2, cell_count).T
    capsules = Graph(np.concatenate([centers - half_axes, centers + half_axes]), np.tile(radii, 2), edges, attributes)
    distance, node_indices = compute_signed_distance(capsules, grid, max_distance_um=1.0)
    node_brightness = rng.uniform(0.3, 1.4, 2 * cell_count).astype(np.float32)
    return np.clip(0.5 - 0.5 * distance, 0, 1) * node_brightness[node_indices]
