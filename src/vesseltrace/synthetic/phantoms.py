"""Seeded synthetic microscopy stacks with their true graphs."""

from dataclasses import dataclass, replace

import numpy as np

from ..graph.graph import Graph
from ..graph.regions import split_at_box
from ..image.grid import Grid, Spacing
from .deformations import add_ellipticity, add_lobes
from .distance_fields import SignedDistanceField
from .growth import GrowthParameters, grow_network
from .imaging import ImagingParameters, simulate_image
from .random_parameters import (
    sample_growth_parameters,
    sample_imaging_parameters,
    sample_microscope_spacing,
    with_low_photon_count,
)

PAPER_SPACING = (5.0, 0.83, 0.83)  # µm, as in Bates et al. 2017
# Blur spreads a thin wall's light, so both of these give about 12 photons at the walls.
HOLLOW_IMAGING = ImagingParameters(wall=1.6)
FILLED_IMAGING = ImagingParameters(wall=0.0, lumen=1.0)
# These limits, relative to the minimum radius, keep the thinnest vessels visible.
MAX_JITTER_RADII = 0.35
MAX_WALL_WIDTH_RADII = 0.4


@dataclass(frozen=True)
class Phantom:
    """A synthetic image and its vessels. Lengths are in µm."""

    image: np.ndarray  # (Z, Y, X)
    grid: Grid
    vessels: Graph  # they extend beyond the image
    imaging: ImagingParameters
    shifts: np.ndarray  # (Z, 2): each plane's displacement
    distance_field: SignedDistanceField | None = None  # the vessels' surface, instead of the graph's tubes

    @property
    def graph(self) -> Graph:
        """The true graph within the image."""
        return split_at_box(self.vessels, self.grid.bounds)[0]


def make_phantom(
    rng: np.random.Generator,
    grid: Grid,
    vessels: Graph,
    imaging: ImagingParameters,
    distance_field: SignedDistanceField | None = None,
) -> Phantom:
    """Simulate an image of any graph.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    grid : Grid
        The image's grid.
    vessels : Graph
        In µm.
    imaging : ImagingParameters
        The stain, tissue, optics and detector.
    distance_field : SignedDistanceField, optional
        The vessels' surface, instead of the graph's tubes. With it, the planes do not move.

    Returns
    -------
    Phantom
    """
    jitter_um = 0 if distance_field else imaging.jitter
    shifts = rng.normal(0, jitter_um, (grid.shape[0], 2))
    image = simulate_image(rng, vessels, grid, imaging, shifts, distance_field)
    return Phantom(image, grid, vessels, imaging, shifts, distance_field)


def make_standard_phantom(
    seed: int, shape: tuple[int, int, int] = (40, 512, 512), spacing: Spacing = PAPER_SPACING
) -> Phantom:
    """Make vessels as in Bates' experiments: hollow for an even `seed`, filled for an odd one. `spacing` is in µm."""
    rng = np.random.default_rng([0, seed])
    grid = Grid(shape, spacing)
    imaging = FILLED_IMAGING if seed % 2 else HOLLOW_IMAGING
    return make_phantom(rng, grid, grow_network(rng, grid.bounds, GrowthParameters()), imaging)


def make_packed_phantom(rng: np.random.Generator, grid: Grid) -> Phantom:
    """Make densely packed hollow vessels with the default radii. A quarter of them are in contact, as in a tumor."""
    growth = GrowthParameters(density=750, gap=0, contact_fraction=0.25)
    return make_phantom(rng, grid, grow_network(rng, grid.bounds, growth), HOLLOW_IMAGING)


def make_hard_phantom(
    seed: int, shape: tuple[int, int, int] = (40, 512, 512), spacing: Spacing | None = None
) -> Phantom:
    """Call `make_random_phantom` with `seed`. If `spacing`, in µm, is None, the voxel size is also sampled."""
    rng = np.random.default_rng([1, seed])
    return make_random_phantom(rng, Grid(shape, spacing or sample_microscope_spacing(rng)))


def make_random_phantom(
    rng: np.random.Generator, grid: Grid, is_dim: bool = False, is_elliptical: bool = False
) -> Phantom:
    """Make a phantom with growth and imaging parameters from their full ranges.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    grid : Grid
        The image's grid, in µm.
    is_dim : bool, optional
        Whether to apply `with_low_photon_count`.
    is_elliptical : bool, optional
        Whether to apply `add_ellipticity`.

    Returns
    -------
    Phantom
    """
    growth = sample_growth_parameters(rng)
    vessels = grow_network(rng, grid.bounds, growth)
    if rng.random() < 0.6:
        vessels = add_lobes(rng, vessels, rng.uniform(0.02, 0.16))
    if is_elliptical:
        vessels = add_ellipticity(rng, vessels)
    imaging = sample_imaging_parameters(rng)
    if is_dim:
        imaging = with_low_photon_count(rng, imaging)
    return make_phantom(rng, grid, vessels, limit_jitter_and_wall_width(imaging, growth.min_radius))


def limit_jitter_and_wall_width(
    imaging: ImagingParameters, min_radius_um: float, max_wall_width_radii: float = MAX_WALL_WIDTH_RADII
) -> ImagingParameters:
    """Return a copy of `imaging` with `jitter` and `wall_width` clamped to fractions of `min_radius_um`."""
    return replace(
        imaging,
        jitter=min(imaging.jitter, MAX_JITTER_RADII * min_radius_um),
        wall_width=min(imaging.wall_width, max_wall_width_radii * min_radius_um),
    )
