"""The tissues of a synthetic head: a brain in a skull, and muscle, fat, bones and air around it. Lengths are in mm."""

from typing import NamedTuple

import numpy as np

from ..image.grid import Grid
from .random_parameters import sample_log_uniform
from .textures import generate_smooth_noise

SKULL_BASE_PROBABILITY = 0.4


class Anatomy(NamedTuple):
    """The fraction of each voxel that each tissue fills. A later tissue replaces the earlier ones, and muscle."""

    grid: Grid
    cranium_center: np.ndarray  # (3,) in mm; the cranial cavity is about spherical
    cranium_radius: float
    fat: np.ndarray
    brain: np.ndarray
    fluid: np.ndarray  # of the brain: sulci, cisterns and ventricles
    dura: np.ndarray  # of the brain: the falx and the tentorium
    bone: np.ndarray
    marrow: np.ndarray  # of the bone
    air: np.ndarray


def make_anatomy(rng: np.random.Generator, grid: Grid) -> Anatomy:
    """Make a random part of a head, in a random orientation.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    grid : Grid
        The voxels, in mm.

    Returns
    -------
    Anatomy
    """
    radius_mm = rng.uniform(50, 85)
    outward_direction = sample_direction(rng)
    if rng.random() < SKULL_BASE_PROBABILITY:
        center_distance_mm = radius_mm * rng.uniform(0.8, 1.35)
        neck_shift = rng.uniform(25, 50) * outward_direction
    else:
        center_distance_mm = radius_mm * rng.uniform(0.2, 0.9)
        neck_shift = rng.uniform(0, 30) * sample_direction(rng)
    center = grid.bounds.mean(axis=0) - center_distance_mm * outward_direction
    cranium_depth = radius_mm - _compute_distance(grid, center) + 0.6 * generate_smooth_noise(rng, grid, 12.0)
    skull_thickness_mm = (rng.uniform(4, 8) + 1.5 * generate_smooth_noise(rng, grid, 25.0)).clip(1.2)
    skull_depth = np.minimum(-cranium_depth, cranium_depth + skull_thickness_mm)

    # The skin is a larger sphere. It is a scalp on one side, and encloses the face and the neck on the other.
    skin_radius_mm = radius_mm + float(np.linalg.norm(neck_shift)) + rng.uniform(11, 17)
    skin_depth = skin_radius_mm - _compute_distance(grid, center + neck_shift)
    skin_depth = skin_depth + 1.5 * generate_smooth_noise(rng, grid, 25.0)
    neck_depth = np.minimum(skin_depth - 18, rng.uniform(0, 14) - cranium_depth)

    base_depth = _sample_region_depth(rng, grid, sample_log_uniform(rng, 6, 15), rng.uniform(0.3, 1.1))
    base_depth = np.minimum(base_depth, neck_depth)
    cavity_depth = _sample_region_depth(rng, grid, sample_log_uniform(rng, 9, 20), rng.uniform(0.8, 1.8))
    cavity_depth = np.minimum(cavity_depth, np.minimum(neck_depth, -cranium_depth - 2))
    septum_depth = rng.uniform(0.1, 0.6) - np.abs(_sample_region_depth(rng, grid, sample_log_uniform(rng, 3, 12), 0.0))
    cavity_wall_depth = np.minimum(cavity_depth + rng.uniform(0, 2), 3.0)
    calcification_depth = np.minimum(_sample_region_depth(rng, grid, 3.0, rng.uniform(3.4, 4.5)), cranium_depth)
    bone_depth = np.maximum.reduce([skull_depth, base_depth, cavity_wall_depth, calcification_depth])
    air_depth = np.maximum(-skin_depth, np.minimum(cavity_depth, -septum_depth))

    subcutaneous_depth = np.minimum(skin_depth - 1.5, rng.uniform(4, 11) - skin_depth)
    fascia_depth = rng.uniform(0, 1.2) - np.abs(_sample_region_depth(rng, grid, sample_log_uniform(rng, 8, 18), 0.0))
    fascia_depth += 0.6 * generate_smooth_noise(rng, grid, 5.0)
    fat_pad_depth = _sample_region_depth(rng, grid, sample_log_uniform(rng, 4, 12), rng.uniform(0.4, 1.3))

    sulcus_depth = rng.uniform(-0.2, 0.9) - np.abs(_sample_region_depth(rng, grid, sample_log_uniform(rng, 6, 12), 0.0))
    sulcus_depth += 0.5 * generate_smooth_noise(rng, grid, 12.0)
    cistern_depth = _sample_region_depth(rng, grid, sample_log_uniform(rng, 10, 22), rng.uniform(0.7, 1.8))
    fluid_depth = np.maximum.reduce([sulcus_depth, cistern_depth, rng.uniform(0, 3) - cranium_depth])
    return Anatomy(
        grid,
        center,
        radius_mm,
        fat=compute_coverage(np.maximum.reduce([subcutaneous_depth, fascia_depth, fat_pad_depth]), grid),
        brain=compute_coverage(cranium_depth + 1, grid),
        fluid=compute_coverage(fluid_depth, grid),
        dura=compute_coverage(0.6 - np.abs(60 * generate_smooth_noise(rng, grid, 60.0)), grid),
        bone=compute_coverage(bone_depth, grid),
        marrow=compute_coverage(bone_depth - rng.uniform(0.8, 2.8), grid),
        air=compute_coverage(air_depth, grid),
    )


def compute_coverage(depth_mm: np.ndarray, grid: Grid) -> np.ndarray:
    """Convert the signed distance into a region, in mm, to the fraction of each voxel that the region fills."""
    return (0.5 + depth_mm / grid.spacing[2]).clip(0, 1)


def blend_values(background: np.ndarray | float, foreground: np.ndarray | float, coverage: np.ndarray) -> np.ndarray:
    """Interpolate linearly from `background`, where `coverage` is 0, to `foreground`, where it is 1."""
    return background + (foreground - background) * coverage


def sample_direction(rng: np.random.Generator) -> np.ndarray:
    """Sample a (3,) unit vector uniformly."""
    vector = rng.standard_normal(3)
    return vector / np.linalg.norm(vector)


def _compute_distance(grid: Grid, point: np.ndarray) -> np.ndarray:
    """Compute each voxel's distance to `point`."""
    axes = zip(grid.shape, grid.spacing, point, strict=True)
    offsets = (np.arange(size) * voxel_size - coordinate for size, voxel_size, coordinate in axes)
    z, y, x = np.ix_(*(offset.astype(np.float32) for offset in offsets))
    return np.sqrt(z**2 + y**2 + x**2)


def _sample_region_depth(rng: np.random.Generator, grid: Grid, size_mm: float, threshold: float) -> np.ndarray:
    """Return the approximate signed distance into the regions where noise exceeds `threshold` standard deviations."""
    noise = generate_smooth_noise(rng, grid, size_mm) + 0.15 * generate_smooth_noise(rng, grid, 0.35 * size_mm)
    return 0.8 * size_mm * (noise - threshold)
