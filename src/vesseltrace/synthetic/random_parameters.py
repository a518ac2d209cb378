"""Sample the voxel size, growth and imaging parameters of microscopy phantoms.

The order of the random draws defines the seeded phantoms, so some values are drawn even if they are not used.
"""

from dataclasses import replace

import numpy as np

from ..image.grid import Spacing
from .growth import GrowthParameters
from .imaging import ImagingParameters

NETWORK_TYPE_PROBABILITIES = {"tumour": 0.4, "capillaries": 0.17, "mixed": 0.23, "wide": 0.16, "empty": 0.04}
STAIN_PROBABILITIES = {"hollow": 0.48, "filled": 0.42, "both": 0.1}
DRAWING_PROBABILITY = 0.06  # of a drawing or a mask, which has no optics


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample a value between `low` and `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_microscope_spacing(rng: np.random.Generator) -> Spacing:
    """Sample a voxel size (z, y, x): pixels of 0.4 to 2.5 µm and z steps of 1 to 8 µm.

    Values near the voxel size of Bates et al. 2017 are the most probable.
    """
    pixel_um = sample_log_uniform(rng, 0.4, 2.5) if rng.random() < 0.4 else sample_log_uniform(rng, 0.72, 1.1)
    z_step_um = sample_log_uniform(rng, 1, 8) if rng.random() < 0.5 else rng.uniform(4.5, 5.5)
    return z_step_um, pixel_um, pixel_um


def sample_growth_parameters(rng: np.random.Generator) -> GrowthParameters:
    """Sample the statistics of a network, of one of the types in `NETWORK_TYPE_PROBABILITIES`."""
    network_type = _sample_category(rng, NETWORK_TYPE_PROBABILITIES)
    growth_by_type = {
        "tumour": GrowthParameters(
            min_radius=rng.uniform(2.5, 5),
            max_radius=rng.uniform(10, 22),
            thin_bias=rng.uniform(0.6, 1.5),
            density=sample_log_uniform(rng, 300, 1100),
        ),
        "capillaries": GrowthParameters(
            min_radius=rng.uniform(1.5, 2.2),
            max_radius=rng.uniform(3, 8),
            thin_bias=rng.uniform(1, 3),
            density=sample_log_uniform(rng, 300, 1500),
        ),
        "mixed": GrowthParameters(
            min_radius=rng.uniform(1.5, 3),
            max_radius=rng.uniform(10, 40),
            thin_bias=rng.uniform(1.5, 4),
            density=sample_log_uniform(rng, 200, 1100),
        ),
        "wide": GrowthParameters(
            min_radius=sample_log_uniform(rng, 2, 14),
            max_radius=rng.uniform(25, 60),
            thin_bias=rng.uniform(0.6, 2),
            density=sample_log_uniform(rng, 80, 500),
        ),
        "empty": GrowthParameters(min_radius=4, max_radius=4, thin_bias=1, density=0),
    }
    growth = growth_by_type[network_type]
    is_straight = rng.random() < 0.07
    is_touching = rng.random() < 0.5
    is_sparse = rng.random() < 0.08
    return growth._replace(
        density=growth.density * (0.15 if is_sparse else 1),
        curvature=0 if is_straight else sample_log_uniform(rng, 0.5, 2.2),
        flatness=rng.uniform(0, 0.9),
        gap=0 if is_touching else rng.uniform(0.5, 5),
        overlap=rng.choice([0, 0.07, 0.6], p=[0.6, 0.2, 0.2]) if is_touching else 0,
        branching_fraction=rng.uniform(0.3 if is_straight else 0.7, 0.97),
        joining_fraction=rng.uniform(0.3, 0.9),
        contact_fraction=rng.uniform(0, 0.3) if is_touching else 0,
        segment_length=sample_log_uniform(rng, 70, 250),
        axis_aligned_fraction=0.7 if is_straight else 0,
    )


def sample_imaging_parameters(rng: np.random.Generator) -> ImagingParameters:
    """Sample the stain, tissue, optics and detector parameters of one acquisition."""

    def sample_value_or_zero(probability: float, low: float, high: float) -> float:
        return sample_log_uniform(rng, low, high) if rng.random() < probability else 0.0

    stain = _sample_category(rng, STAIN_PROBABILITIES)
    has_wall = stain != "filled"
    photons = sample_log_uniform(rng, 4, 40) if rng.random() < 0.65 else sample_log_uniform(rng, 40, 1000)
    background = sample_log_uniform(rng, 0.01, 0.3)
    imaging = ImagingParameters(
        wall=rng.uniform(1, 1.8) if has_wall else 0.0,
        lumen={"hollow": sample_value_or_zero(0.35, 0.03, 0.3), "filled": 1.0, "both": rng.uniform(0.3, 1.2)}[stain],
        wall_width=sample_log_uniform(rng, 0.5, 2.5),
        wall_edge=rng.choice([1.0, 2.0, 2.0, 5.0]),
        wall_inset=rng.choice([0, 0, 0, rng.uniform(0, 1)]),
        unfilled=sample_value_or_zero(0.5, 0.2, 0.7) if stain == "both" else 0.0,
        variation=rng.uniform(0.05, 0.6),
        thin_dimming=sample_value_or_zero(0.35, 0.15, 0.6),
        patchiness=sample_value_or_zero(0.5, 0.1, 1.1 if has_wall else 0.5),
        patch_size=sample_log_uniform(rng, 2.5, 20),
        nuclei=sample_value_or_zero(0.3, 0.5, 2.5) if has_wall else 0.0,
        background=background,
        mottling=sample_value_or_zero(0.55, 0.1, 0.6),
        mottle_size=sample_log_uniform(rng, 10, 80),
        leak=sample_value_or_zero(0.25, 0.1, 0.6),
        clumps=sample_value_or_zero(0.15, 0.08, 0.35),
        cell_density=sample_value_or_zero(0.4, 500, 15000),
        cell_radius=sample_log_uniform(rng, 1.2, 7),
        cell_brightness=sample_log_uniform(rng, 0.2, 2),
        fading=rng.uniform(0.3, 1),
        shading=sample_value_or_zero(0.5, 0.1, 0.5),
        blur=sample_log_uniform(rng, 0.25, 0.9) if rng.random() < 0.85 else sample_log_uniform(rng, 0.9, 2.5),
        axial_blur=sample_log_uniform(rng, 4, 8) if rng.random() < 0.2 else sample_value_or_zero(0.85, 1, 5),
        haze=sample_value_or_zero(0.35, 0.1, 0.5),
        jitter=sample_value_or_zero(0.6, 0.3, 1.6),
        photons=photons,
        read_noise=sample_value_or_zero(0.7, 0.01, 0.17),
        salt_and_pepper=sample_value_or_zero(0.35, 1e-4, 1e-2),
        denoising=sample_value_or_zero(0.3, 0.5, 1.5),
        clip_minimum=rng.choice([-1, 0, background * rng.uniform(0.5, 1.3)], p=[0.45, 0.4, 0.15]),
        clip_maximum=sample_log_uniform(rng, 0.6, 1.3) if rng.random() < 0.2 else sample_log_uniform(rng, 2, 8),
        gamma=rng.uniform(0.7, 1.3) if rng.random() < 0.2 else 1.0,
        levels=sample_log_uniform(rng, 12, 500),
    )
    if rng.random() >= DRAWING_PROBABILITY:
        return imaging
    return ImagingParameters(
        wall=imaging.wall,
        lumen=imaging.lumen,
        wall_edge=imaging.wall_edge,
        variation=0.0,
        fading=1,
        blur=0.0,
        axial_blur=0.0,
        jitter=0.0,
        photons=1e6,
        read_noise=sample_value_or_zero(0.5, 0.02, 0.2),
        salt_and_pepper=0.0,
    )


def with_low_photon_count(rng: np.random.Generator, imaging: ImagingParameters) -> ImagingParameters:
    """Return a copy of `imaging` with `photons` of at most 4, and `read_noise` and `levels` scaled accordingly."""
    photons = sample_log_uniform(rng, 0.8, 4)
    return replace(
        imaging,
        photons=photons,
        read_noise=rng.uniform(0, 0.6) / photons,
        levels=photons * sample_log_uniform(rng, 1, 30),
    )


def _sample_category(rng: np.random.Generator, probabilities: dict[str, float]) -> str:
    return str(rng.choice(list(probabilities), p=list(probabilities.values())))
