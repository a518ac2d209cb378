"""Random phantoms of common tissue types and imaging conditions. Lengths are in µm."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..graph.graph import Graph
from ..image.grid import Grid, Spacing
from . import deformations
from .growth import GrowthParameters, grow_network
from .imaging import ImagingParameters
from .phantoms import Phantom, limit_jitter_and_wall_width, make_phantom
from .random_parameters import (
    sample_growth_parameters,
    sample_imaging_parameters,
    sample_log_uniform,
    with_low_photon_count,
)

MAX_WALL_WIDTH_RADII = 0.5


def make_varied_phantom(rng: np.random.Generator, grid: Grid) -> Phantom:
    """Make a network of any density with acute branches, sacs and elliptical cross-sections."""
    growth = sample_growth_parameters(rng)
    if rng.random() < 0.3:  # clustered junctions
        growth = growth._replace(segment_length=sample_log_uniform(rng, 30, 80), branching_fraction=0.97)
    vessels = _apply_random_deformations(
        rng, _grow_network_with_random_stretch(rng, grid, growth), max_aspect_ratio=3.5
    )
    return _make_tissue_phantom(rng, grid, vessels, _sample_tissue_imaging(rng), growth.min_radius)


def make_wide_phantom(rng: np.random.Generator, grid: Grid) -> Phantom:
    """Make a sparse network of wide vessels, with random curvature and aspect ratio, and optional capillaries."""
    max_radius_um = sample_log_uniform(rng, 14, 90) * grid.spacing[2] ** 0.5
    has_capillaries = rng.random() < 0.6
    is_straight = rng.random() < 0.25
    min_radius_um = sample_log_uniform(rng, 2, 6) if has_capillaries else max_radius_um * rng.uniform(0.3, 1)
    growth = GrowthParameters(
        min_radius=min_radius_um,
        max_radius=max_radius_um,
        thin_bias=sample_log_uniform(rng, 1, 5),
        density=sample_log_uniform(rng, 60, 500) if has_capillaries else sample_log_uniform(rng, 8, 120),
        curvature=0 if is_straight else sample_log_uniform(rng, 0.4, 1.8),
        flatness=rng.uniform(-0.3, 1),
        gap=0 if rng.random() < 0.35 else rng.uniform(1, 8),
        branching_fraction=rng.uniform(0.4, 0.95),
        contact_fraction=rng.choice([0, 0.25]),
        segment_length=sample_log_uniform(rng, 120, 500),
        axis_aligned_fraction=0.7 if is_straight else 0,
    )
    vessels = _apply_random_deformations(rng, grow_network(rng, grid.bounds, growth), max_aspect_ratio=5.5)
    return _make_tissue_phantom(rng, grid, vessels, _sample_tissue_imaging(rng), min_radius_um)


def make_layer_phantom(rng: np.random.Generator, grid: Grid) -> Phantom:
    """Make a flat endothelial network, as in a culture or a membrane: ribbons, webbed junctions and sprouts."""
    compression = sample_log_uniform(rng, 1.2, 5)
    thickness_um = sample_log_uniform(rng, 25, 90) * compression**0.5
    center_depth_um = rng.uniform(*np.quantile(grid.bounds[:, 0], [0.2, 0.8]))
    bounds = grid.bounds
    bounds[:, 0] = (center_depth_um - thickness_um / 2, center_depth_um + thickness_um / 2)
    growth = GrowthParameters(
        min_radius=sample_log_uniform(rng, 2, 6),
        max_radius=sample_log_uniform(rng, 8, 32),
        thin_bias=sample_log_uniform(rng, 0.5, 1.5),
        density=sample_log_uniform(rng, 10000, 35000) / thickness_um,
        curvature=sample_log_uniform(rng, 0.4, 1.5),
        flatness=rng.uniform(0.8, 1),
        gap=rng.uniform(3, 10),
        joining_fraction=rng.uniform(0.4, 0.9),
        segment_length=sample_log_uniform(rng, 70, 220),
    )
    vessels = deformations.widen_junctions(grow_network(rng, bounds, growth), rng.uniform(1, 1.5))
    vessels = deformations.taper_sprouts(deformations.add_sacs_and_stenoses(rng, vessels, 0.01))
    vessels = deformations.add_lobes(rng, vessels, rng.uniform(0.03, 0.2))
    vessels = deformations.compress_depth(vessels, compression, center_depth_um)
    imaging = replace(
        _sample_tissue_imaging(rng),
        wall=rng.uniform(0.3, 1.5),
        lumen=sample_log_uniform(rng, 0.1, 1),
        unfilled=0,
        wall_width=sample_log_uniform(rng, 1, 3.5),
        wall_inset=rng.uniform(0, 1),
        patchiness=rng.uniform(0.2, 0.8),
        cell_contrast=rng.uniform(0.1, 0.8),
        nuclei=rng.uniform(0, 1.5),
        axial_blur=sample_log_uniform(rng, 2, 8),
        leak=0,
        jitter=0,
    )
    return make_phantom(rng, grid, vessels, imaging)


def make_capillary_bed_phantom(rng: np.random.Generator, grid: Grid) -> Phantom:
    """Make dense, dye-filled capillaries whose radius is comparable to the blur sigma, as in cleared tissue."""
    min_radius_um = rng.uniform(1.3, 2.8)
    growth = GrowthParameters(
        min_radius=min_radius_um,
        max_radius=min_radius_um * sample_log_uniform(rng, 1.3, 5),
        thin_bias=sample_log_uniform(rng, 2, 6),
        density=sample_log_uniform(rng, 900, 4000),
        curvature=sample_log_uniform(rng, 1, 3.5),
        flatness=rng.uniform(-0.2, 0.5),
        gap=rng.uniform(2, 7),
        joining_fraction=rng.uniform(0.6, 0.95),
        segment_length=sample_log_uniform(rng, 25, 90),
    )
    vessels = _grow_network_with_random_stretch(rng, grid, growth)
    blur_um = min_radius_um * sample_log_uniform(rng, 0.3, 1.1)
    imaging = replace(
        sample_imaging_parameters(rng),
        wall=0,
        lumen=1,
        unfilled=0,
        nuclei=0,
        leak=0,
        clumps=0,
        cell_density=0,
        blur=blur_um,
        axial_blur=blur_um * sample_log_uniform(rng, 1, 2.5),
        jitter=0,
        clip_maximum=sample_log_uniform(rng, 0.35, 3),
    )
    imaging = replace(imaging, background=imaging.background / 2, clip_minimum=imaging.clip_minimum / 2)
    return make_phantom(rng, grid, deformations.add_lobes(rng, vessels, 0.08), imaging)


def make_regular_phantom(rng: np.random.Generator, grid: Grid) -> Phantom:
    """Make tumor vessels with circular cross-sections and the default stain model, as in Bates et al. 2017."""
    is_packed = rng.random() < 0.4
    growth = GrowthParameters(
        min_radius=rng.uniform(2, 5),
        max_radius=rng.uniform(12, 20),
        density=rng.uniform(400, 800),
        gap=0 if is_packed else rng.uniform(1, 3),
        contact_fraction=0.25 if is_packed else 0,
    )
    stain = ImagingParameters(wall=rng.uniform(1.2, 1.8)) if rng.random() < 0.6 else ImagingParameters(wall=0, lumen=1)
    imaging = replace(
        stain, photons=sample_log_uniform(rng, 5, 40), jitter=rng.uniform(0, 1.2), axial_blur=rng.uniform(1.2, 3)
    )
    return make_phantom(rng, grid, grow_network(rng, grid.bounds, growth), imaging)


def sample_spacing(rng: np.random.Generator, make_tissue: Callable[..., Phantom]) -> Spacing:
    """Sample a voxel size for the tissue type of `make_tissue`.

    The voxel size is never finer than a network's input: finer voxels would only take longer to render.
    """
    if make_tissue is make_capillary_bed_phantom:
        pixel_um = sample_log_uniform(rng, 0.8, 1.8)
        return sample_log_uniform(rng, 1.9, 3.5), pixel_um, pixel_um
    is_coarse = rng.random() < (0.5 if make_tissue is make_layer_phantom else 0.15)
    pixel_um = sample_log_uniform(rng, 1.4, 2.8) if is_coarse else sample_log_uniform(rng, 0.7, 1.4)
    z_step_um = sample_log_uniform(rng, 1.9, 8) if rng.random() < 0.6 else rng.uniform(4.5, 5.5)
    return z_step_um, pixel_um, pixel_um


def _grow_network_with_random_stretch(rng: np.random.Generator, grid: Grid, growth: GrowthParameters) -> Graph:
    if rng.random() < 0.5:
        return grow_network(rng, grid.bounds, growth)
    stretch = sample_log_uniform(rng, 1.2, 2.8)
    stretched_growth = growth._replace(density=growth.density * stretch**0.5)
    return deformations.grow_stretched_network(rng, grid.bounds, stretched_growth, stretch)


def _apply_random_deformations(rng: np.random.Generator, vessels: Graph, max_aspect_ratio: float) -> Graph:
    if not len(vessels):
        return vessels
    if rng.random() < 0.4:
        vessels = deformations.add_sacs_and_stenoses(rng, vessels, sample_log_uniform(rng, 0.004, 0.03))
    if rng.random() < 0.25:
        vessels = deformations.taper_sprouts(vessels)
    if rng.random() < 0.6:
        vessels = deformations.add_lobes(rng, vessels, rng.uniform(0.02, 0.16))
    if rng.random() < 0.6:
        vessels = deformations.set_aspect_ratio(rng, vessels, sample_log_uniform(rng, 1 / 3, max_aspect_ratio))
    return vessels


def _sample_tissue_imaging(rng: np.random.Generator) -> ImagingParameters:
    imaging = sample_imaging_parameters(rng)
    if not imaging.axial_blur and not imaging.blur:  # a simulated drawing or mask, which has no optical blur
        return imaging
    if rng.random() < 0.08:
        imaging = with_low_photon_count(rng, imaging)
    if imaging.wall and rng.random() < 0.5:
        imaging = replace(
            imaging, cell_contrast=rng.uniform(0.1, 0.8), cell_borders=rng.choice([0, sample_log_uniform(rng, 0.5, 3)])
        )
    if rng.random() < 0.25:
        imaging = replace(imaging, axial_tail=sample_log_uniform(rng, 4, 25))
    if rng.random() < 0.25:
        imaging = replace(imaging, absorption=sample_log_uniform(rng, 0.004, 0.035))
    return replace(imaging, cell_size=sample_log_uniform(rng, 10, 35))


def _make_tissue_phantom(
    rng: np.random.Generator, grid: Grid, vessels: Graph, imaging: ImagingParameters, min_radius_um: float
) -> Phantom:
    """Simulate an image of `vessels`, with the jitter and the wall width clamped relative to `min_radius_um`."""
    imaging = limit_jitter_and_wall_width(imaging, min_radius_um, MAX_WALL_WIDTH_RADII)
    return make_phantom(rng, grid, vessels, imaging)
