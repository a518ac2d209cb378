"""The tissues around the arteries of a body angiogram. The intensity is 0 in air and 1 in muscle."""

import numpy as np

from ..graph.rasterization import compute_signed_distance
from ..image.grid import Grid
from .deformations import add_lobes
from .growth import GrowthParameters, grow_network
from .random_parameters import sample_log_uniform
from .textures import generate_correlated_noise, generate_smooth_noise

PIXEL_UM = 2.8  # the pixel size at which an angiogram is built
DISC_VALUE = 1.05  # of the intervertebral discs
HEART_PROBABILITY = 0.4
AIR_PROBABILITY = 0.7  # of lungs, bowel gas, or the air around the body
AIRWAY_PROBABILITY = 0.3
NO_BONE_PROBABILITY = 0.25


def render_soft_tissue(rng: np.random.Generator, grid: Grid, blood_value: float, is_ct: bool) -> np.ndarray:
    """Render muscle, fat, organs and air.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    grid : Grid
        With pixels of `PIXEL_UM`.
    blood_value : float
        The intensity of contrast-enhanced blood.
    is_ct : bool
        CT, or else MR.

    Returns
    -------
    (Z, Y, X) ndarray
    """

    def sample_fat_value() -> float:
        return rng.uniform(0.84, 0.91) if is_ct else rng.uniform(0.25, min(1.6, 0.6 * blood_value))

    muscle_sigma = 0.015 if is_ct else rng.uniform(0.03, 0.2)
    body = 1 + muscle_sigma * generate_pixel_noise(rng, grid, sample_log_uniform(rng, 3, 15))
    fat_value = sample_fat_value()
    fat_depth = _sample_region_depth(rng, grid, sample_log_uniform(rng, 6, 20), roughness=0.25) - rng.uniform(0, 10)
    _overlay_tissue(body, fat_value, fat_depth)
    fascia_value = sample_fat_value()
    fascia_half_width = rng.uniform(0.2, 1)
    muscle_depth = _sample_region_depth(rng, grid, sample_log_uniform(rng, 12, 30), roughness=0.1)
    _overlay_tissue(body, fascia_value, fascia_half_width - np.abs(muscle_depth))

    # Organs have a fractional contrast uptake; that of the heart's chambers equals the vessels'.
    uptake_fractions = rng.uniform(0, 0.6, rng.integers(3)).tolist()
    heart_uptake_fraction = rng.uniform(0.7, 1.1)
    if rng.random() < HEART_PROBABILITY:
        uptake_fractions.append(heart_uptake_fraction)
    for uptake_fraction in uptake_fractions:
        size_pixels = sample_log_uniform(rng, 22, 45)
        organ_depth = _sample_region_depth(rng, grid, size_pixels, roughness=rng.uniform(0.05, 0.3))
        organ_depth = organ_depth - size_pixels * rng.uniform(0.3, 1.1)
        capsule_value = rng.uniform(0.87, 1.08)
        _overlay_tissue(body, capsule_value, organ_depth + rng.uniform(0, 6))
        organ_value = 1 + (blood_value - 1) * uptake_fraction * (1 + 0.08 * generate_pixel_noise(rng, grid, 6))
        _overlay_tissue(body, organ_value, organ_depth)

    if rng.random() < AIR_PROBABILITY:
        size_pixels = sample_log_uniform(rng, 30, 80)
        air_value = rng.uniform(0, 0.25) * (1 + 0.3 * generate_pixel_noise(rng, grid, 2)).clip(0)
        air_depth = _sample_region_depth(rng, grid, size_pixels, roughness=0.06) - size_pixels * rng.uniform(-0.2, 1)
        _overlay_tissue(body, air_value, air_depth)
    if rng.random() < AIRWAY_PROBABILITY:
        _add_airways(rng, body, grid)
    return body


def add_bones(rng: np.random.Generator, body: np.ndarray, grid: Grid, blood_value: float, is_ct: bool) -> np.ndarray:
    """Draw bones over the (Z, Y, X) `body`. The other parameters are those of `render_soft_tissue`.

    Bones are tubular like vessels, but have a cortex, which is bright in CT and dark in MR.
    """
    if rng.random() < NO_BONE_PROBABILITY:
        return body
    growth = GrowthParameters(
        min_radius=2 * PIXEL_UM,
        max_radius=PIXEL_UM * rng.uniform(4, 16),
        thin_bias=2,
        density=sample_log_uniform(rng, 15, 70),
        curvature=0.6,
        flatness=-0.5,
        gap=6,
        branching_fraction=0.5,
        joining_fraction=0,
    )
    bones = add_lobes(rng, grow_network(rng, grid.bounds, growth), amplitude=0.35)
    if not len(bones):
        return body
    distance, node_indices = compute_signed_distance(bones, grid, 5 * PIXEL_UM)
    depth = -distance / PIXEL_UM + rng.uniform(0.2, 1.2) * generate_pixel_noise(rng, grid, rng.uniform(4, 9))
    if is_ct:
        cortex_value = rng.uniform(1.35, 2.4) * np.exp(0.12 * generate_pixel_noise(rng, grid, 5))
        mean_marrow_value = rng.uniform(1.05, 1.4)
    else:
        cortex_value = rng.uniform(0.1, 0.5)
        mean_marrow_value = rng.uniform(0.5, min(1.6, 0.6 * blood_value))
    marrow_value = mean_marrow_value * (1 + 0.06 * generate_pixel_noise(rng, grid, 1.5))
    bone_value = cortex_value + (marrow_value - cortex_value) * compute_ramp(depth - rng.uniform(0.7, 2.5))
    is_disc = (generate_correlated_noise(rng, len(bones), span=1.0) > 1)[node_indices]
    is_spine = bool(rng.integers(2))
    body = body + (1 - body) * compute_ramp(depth + 2)
    return body + (np.where(is_disc & is_spine, DISC_VALUE, bone_value) - body) * compute_ramp(depth)


def compute_ramp(depth_pixels: np.ndarray, slope: float = 1.0) -> np.ndarray:
    """Convert the signed distance into a region to the fraction of each voxel that the region fills."""
    return (0.5 + slope * depth_pixels).clip(0, 1)


def generate_pixel_noise(rng: np.random.Generator, grid: Grid, feature_size_pixels: float) -> np.ndarray:
    """Call `generate_smooth_noise` with a feature size in pixels."""
    return generate_smooth_noise(rng, grid, feature_size_pixels * PIXEL_UM)


def _add_airways(rng: np.random.Generator, body: np.ndarray, grid: Grid) -> None:
    """Draw air-filled tubes with walls of muscle over `body`, in place."""
    growth = GrowthParameters(
        min_radius=2 * PIXEL_UM,
        max_radius=PIXEL_UM * rng.uniform(3, 9),
        density=20,
        flatness=-1,
        joining_fraction=0,
        segment_length=300,
    )
    airways = grow_network(rng, grid.bounds, growth)
    distance_pixels = compute_signed_distance(airways, grid, 3 * PIXEL_UM).distance / PIXEL_UM
    _overlay_tissue(body, 1, 1.5 - distance_pixels)
    body *= compute_ramp(distance_pixels)


def _overlay_tissue(body: np.ndarray, intensity: np.ndarray | float, depth_pixels: np.ndarray) -> None:
    """Set `body` to `intensity`, in place, where `depth_pixels` is positive."""
    body += (intensity - body) * compute_ramp(depth_pixels)


def _sample_region_depth(rng: np.random.Generator, grid: Grid, size_pixels: float, roughness: float) -> np.ndarray:
    """Return the approximate signed distance, in pixels, into random regions that are elongated along z."""
    size_um = size_pixels * PIXEL_UM
    coarse_noise = generate_smooth_noise(rng, grid, (size_um * rng.uniform(1, 3), size_um, size_um))
    return size_pixels * (coarse_noise + roughness * generate_pixel_noise(rng, grid, 0.3 * size_pixels))
